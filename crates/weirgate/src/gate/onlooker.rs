//! A gate that spends nothing, for a cache that answers in place of the handler.

use std::sync::Arc;

use super::{Config, Framework, Gate};
use crate::enforcer::Enforcer;
use crate::key::Key;
use crate::verdict::Verdict;

#[derive(Clone)]
pub(super) struct Onlooker {
    allowance: Option<Enforcer>,
}

impl<F: Framework> Gate<F> {
    /// A gate that tells callers apart as this one does, but spends nothing and calls no hooks.
    ///
    /// It refuses those whom no wait for quota would let in, such as the locked out. A caller who is only
    /// out of quota passes, for as long as they have some of the `allowance` left.
    #[doc(hidden)]
    #[must_use]
    pub fn onlooker(&self, allowance: Option<Enforcer>) -> Self {
        Self(Arc::new(Config {
            onlooker: Some(Onlooker { allowance }),
            format: None,
            hooks: Vec::new(),
            exposes: true,
            ..Config::clone(&self.0)
        }))
    }
}

impl Onlooker {
    /// Of the keys that a request would be charged to, the first is the hardest to invent.
    pub(super) async fn look(
        &self,
        payers: &[(&Enforcer, &Key<'_>)],
        cost: u64,
        mut verdict: Verdict,
    ) -> Verdict {
        for (enforcer, key) in payers {
            verdict.merge(&enforcer.peek_at(key, cost).await);
        }
        if verdict.retry_after().is_none() || verdict.is_blocked() {
            return verdict;
        }
        match self.allowance.as_ref().zip(payers.first()) {
            Some((allowance, (_, key))) if !allowance.enforce(*key, 1).await.allowed() => verdict,
            _ => verdict.excused(),
        }
    }
}
