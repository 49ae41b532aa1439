//! Lets rules that change at run time choose a gate for each request.

use std::collections::HashMap;
use std::sync::Arc;

use super::identity::{AddressLimit, Source};
use super::{Config, Framework, Gate, Ruling, Step};
use crate::enforcer::Enforcer;
use crate::key::Key;

/// Chooses how each request is limited. `weirgate-rules` implements it.
#[doc(hidden)]
pub trait Rulebook<F: Framework>: Send + Sync {
    /// Starts the request on each gate that it must pass, with [`Step::and`] if there are several. Each is a
    /// [`variant`](Gate::variant) of `base`, which may be kept for later requests.
    fn start(&self, base: &Gate<F>, request: &F::Request<'_>) -> Step<F>;

    /// The same rules, with no variants kept.
    fn for_another_gate(&self) -> Box<dyn Rulebook<F>>;
}

impl<F: Framework> Step<F> {
    /// Refuses if either step does, and otherwise speaks for the last. Both charges are settled together, but
    /// only the last keeps its place under an in-flight cap.
    #[doc(hidden)]
    #[must_use]
    pub fn and(self, next: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Done(Err(_)) => self,
            Self::Done(Ok(first)) => {
                let (earlier, step) = (first.into_reservation(), next());
                if let Self::Done(Ok(pass)) = &step {
                    pass.settle_with(earlier);
                }
                step
            }
            // Variants wait alike, so one that did not has counted nothing.
            Self::Pending(first) => match next() {
                Self::Done(Ok(_)) => Self::Pending(first),
                refused @ Self::Done(Err(_)) => refused,
                Self::Pending(second) => Self::Pending(Box::pin(async {
                    let earlier = Ruling { permits: None, ..first.await };
                    if earlier.verdict.allowed() { second.await.after(earlier) } else { earlier }
                })),
            },
        }
    }
}

impl<'a> Ruling<'a> {
    fn after(mut self, mut earlier: Self) -> Self {
        if let Some(own) = &mut self.reservation {
            own.take_in(earlier.reservation.take());
        }
        Self { earlier: Some(Box::new(earlier)), ..self }
    }
}

#[doc(hidden)]
impl<F: Framework> Gate<F> {
    /// Whether requests are keyed by this header and by address, with or without a lookup.
    pub fn is_keyed_by(&self, header: &str) -> bool {
        match &self.0.identity.source {
            Source::Header(own, _) => own.eq_ignore_ascii_case(header),
            Source::Lookup(directory) => directory.header.eq_ignore_ascii_case(header),
            _ => false,
        }
    }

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
        let mut config = Config {
            style: enforcer.style(),
            enforcer,
            rulebook: None,
            always_waits: self.0.identity.lookup().is_some(),
            plans_by_key,
            ..Config::clone(&self.0)
        };
        if let Source::Header(_, limit) = &mut config.identity.source {
            // If this enforcer is not to refuse, or cannot have that limit, the address gets the same as the key.
            *limit = limit
                .take()
                .filter(|_| !config.enforcer.only_counts())
                .and_then(|old| AddressLimit::new(&config.enforcer, old.quota).ok());
        }
        Self(Arc::new(config))
    }
}
