//! Lets rules that change at run time choose a gate for each request.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Config, Framework, Gate};
use crate::enforcer::Enforcer;
use crate::key::Key;

/// Chooses how each request is limited. `weirgate-rules` implements it.
pub trait Rulebook<F: Framework>: Send + Sync {
    /// The gate for this request: a [`variant`](Gate::variant) of `base`, which may be kept for later ones.
    fn gate_for(&self, base: &Gate<F>, request: &F::Request<'_>) -> Gate<F>;

    /// The same rules, with no variants kept.
    fn for_another_gate(&self) -> Box<dyn Rulebook<F>>;
}

impl<F: Framework> Gate<F> {
    /// Leaves every request to the gate that `rulebook` chooses.
    pub fn follow(&mut self, rulebook: impl Rulebook<F> + 'static) {
        Arc::make_mut(&mut self.0).rulebook = Some(Box::new(rulebook));
    }

    /// A gate with these options and another enforcer, whose name and fields it takes. The keys in
    /// `plans_by_key` get those plans, whatever else would choose.
    #[must_use]
    pub fn variant(
        &self,
        enforcer: Enforcer,
        plans_by_key: Arc<HashMap<Key<'static>, String>>,
    ) -> Self {
        let plans_by_key = Some(plans_by_key).filter(|plans| !plans.is_empty());
        Self(Arc::new(Config {
            style: enforcer.style(),
            enforcer,
            rulebook: None,
            plans_by_key,
            ..Config::clone(&self.0)
        }))
    }
}
