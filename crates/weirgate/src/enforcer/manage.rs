//! Looking at a budget and correcting it, apart from spending.

use std::time::Duration;

use super::Enforcer;
use super::plan::MAX_LIMITS;
use crate::clock::micros;
use crate::key::Key;
use crate::store::{Operation, StoreError};
use crate::verdict::{Usage, Verdict};

impl Enforcer {
    /// Tells what remains, and whether a cost of 1 would pass. It spends nothing, and stores nothing.
    pub async fn peek<'k>(&self, key: impl Into<Key<'k>>) -> Verdict {
        self.peek_at(&key.into(), 1).await
    }

    pub(crate) async fn peek_at(&self, key: &Key<'_>, cost: u64) -> Verdict {
        self.run(key, &self.counters(), Operation::Peek { cost }).await
    }

    /// Where the key stands on each enforced limit, for a customer's usage page. It spends nothing.
    pub async fn usage<'k>(&self, key: impl Into<Key<'k>>) -> Result<Vec<Usage>, StoreError> {
        let verdict = stored(self.peek(key).await)?;
        Ok(verdict.usage().iter().filter(|usage| !usage.shadow).copied().collect())
    }

    /// Gives back the key's latest `units`, never lifting a budget above its limit. To undo one
    /// particular charge, use [`reserve`](Self::reserve).
    pub async fn refund<'k>(&self, key: impl Into<Key<'k>>, units: u64) -> Result<(), StoreError> {
        let refund = Operation::Refund { cost: units, receipts: Vec::new(), turn: None };
        stored(self.run(&key.into(), &self.counters(), refund).await).map(drop)
    }

    /// Forgets what the key has used under every plan, and lifts any lockout or block.
    pub async fn reset<'k>(&self, key: impl Into<Key<'k>>) -> Result<(), StoreError> {
        let key = key.into();
        let mut counters = self.counters().to_vec();
        let plans = self.shared.plans.load_full();
        counters.extend(plans.all().chain(&plans.aside));
        counters.sort_by_key(|counter| counter.id);
        counters.dedup_by_key(|counter| counter.id);
        for some in counters.chunks(MAX_LIMITS).chain(counters.is_empty().then_some(&[][..])) {
            let _ = stored(self.run(&key, &some.into(), Operation::Reset).await)?;
        }
        Ok(())
    }

    /// Refuses the key for `duration`, under every plan, in place of any earlier block or lockout.
    pub async fn block<'k>(
        &self,
        key: impl Into<Key<'k>>,
        duration: Duration,
    ) -> Result<(), StoreError> {
        let block = Operation::Block { duration: micros(duration) };
        stored(self.run(&key.into(), &self.counters(), block).await).map(drop)
    }

    /// Lifts a block or a lockout, and forgets earlier lockouts. What the key has used stays used.
    pub async fn unblock<'k>(&self, key: impl Into<Key<'k>>) -> Result<(), StoreError> {
        self.block(key, Duration::ZERO).await
    }

    /// Forgets everything in the store, other enforcers' counts included. Meant for tests.
    pub async fn clear(&self) -> Result<(), StoreError> {
        self.shared.memory.forget_all();
        match &self.shared.remote {
            Some(remote) => {
                remote.leases.iter().for_each(|leases| leases.clear());
                remote.store.clear().await
            }
            None => Ok(()),
        }
    }

    /// Finishes the calls that are queued for the store. Call it before the process exits.
    pub async fn close(&self) {
        if let Some(remote) = &self.shared.remote {
            remote.store.close().await;
        }
    }
}

/// An operator must know that a change did not reach the store, even if this process applied it.
fn stored(verdict: Verdict) -> Result<Verdict, StoreError> {
    verdict.error().cloned().map_or(Ok(verdict), Err)
}
