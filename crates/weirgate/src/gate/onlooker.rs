//! A gate that spends nothing, for a cache that answers in place of the handler.

use std::sync::Arc;

use super::{Config, Framework, Gate};
use crate::enforcer::{Enforcer, Reservation};
use crate::key::Key;
use crate::verdict::Verdict;

#[derive(Clone)]
pub(super) struct Onlooker {
    /// For callers who have quota, and for those who are out of it.
    allowances: Option<[Enforcer; 2]>,
}

impl<F: Framework> Gate<F> {
    /// A gate that tells callers apart as this one does, but spends nothing and calls no hooks.
    ///
    /// It refuses those whom no wait for quota would let in, such as the locked out. Any other caller
    /// passes while they have some of their allowance left: the first if they have quota, else the second.
    /// The first is charged as the admission's reservation, to give back if the caller goes on to pay.
    #[doc(hidden)]
    #[must_use]
    pub fn onlooker(&self, allowances: Option<[Enforcer; 2]>) -> Self {
        Self(Arc::new(Config {
            onlooker: Some(Onlooker { allowances }),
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
    ) -> (Verdict, Option<Reservation>) {
        for (enforcer, key) in payers {
            verdict.merge(&enforcer.peek_at(key, cost).await);
        }
        let has_quota = verdict.allowed();
        if !has_quota && (verdict.retry_after().is_none() || verdict.is_blocked()) {
            return (verdict, None);
        }
        let mut reservation = None;
        if let Some(([with, without], (_, key))) = self.allowances.as_ref().zip(payers.first()) {
            match if has_quota { with } else { without }.reserve(*key, 1).await {
                Ok(charge) => reservation = has_quota.then_some(charge),
                Err(refused) => return (refused, None),
            }
        }
        (if has_quota { verdict } else { verdict.excused() }, reservation)
    }
}
