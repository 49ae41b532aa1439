//! Looking at a budget and correcting it, apart from spending.

use std::time::Duration;

use super::Enforcer;
use super::limits::Limits;
use super::run::Ask;
use crate::clock::micros;
use crate::key::Key;
use crate::store::{Operation, StoreError};
use crate::verdict::{Usage, Verdict};

impl Enforcer {
    /// Tells what remains, and whether a cost of 1 would pass. It spends nothing, and stores nothing.
    pub async fn peek<'k>(&self, key: impl Into<Key<'k>>) -> Verdict {
        let (limits, key) = (self.limits(), key.into());
        Ask::new(&limits, &key, Operation::Peek { cost: 1 }).run().await.verdict(&limits)
    }

    /// Where the key stands on each enforced limit, for a customer's usage page. It spends nothing.
    pub async fn usage<'k>(&self, key: impl Into<Key<'k>>) -> Result<Vec<Usage>, StoreError> {
        let verdict = self.peek(key).await;
        let usage = verdict.usage().iter().filter(|usage| !usage.shadow).copied().collect();
        verdict.error().cloned().map_or(Ok(usage), Err)
    }

    /// Gives back the key's latest `units`, never lifting a budget above its limit. To undo one
    /// particular charge, use [`reserve`](Self::reserve).
    pub async fn refund<'k>(&self, key: impl Into<Key<'k>>, units: u64) -> Result<(), StoreError> {
        let refund =
            Operation::Settle { charged: units, actual: 0, receipts: Vec::new(), lockout: None };
        change(&self.limits(), &key.into(), refund).await
    }

    /// Forgets what the key has used under every plan, and lifts any lockout or block.
    pub async fn reset<'k>(&self, key: impl Into<Key<'k>>) -> Result<(), StoreError> {
        let key = key.into();
        let all = Limits::new(&self.limits().core, self.every_counter(key.is_address()).into());
        change(&all, &key, Operation::Reset).await
    }

    /// Refuses the key for `duration`, under every plan, in place of any earlier block or lockout. Calls
    /// that [wait for a turn](Self::acquire) keep their order, and go on when the block ends.
    pub async fn block<'k>(
        &self,
        key: impl Into<Key<'k>>,
        duration: Duration,
    ) -> Result<(), StoreError> {
        change(&self.limits(), &key.into(), Operation::Block { duration: micros(duration) }).await
    }

    /// Lifts a block or a lockout, and forgets earlier lockouts. What the key has used stays used.
    pub async fn unblock<'k>(&self, key: impl Into<Key<'k>>) -> Result<(), StoreError> {
        self.block(key, Duration::ZERO).await
    }

    /// Forgets everything in the store, other enforcers' counts included, for tests.
    #[cfg(feature = "testing")]
    pub async fn clear(&self) -> Result<(), StoreError> {
        self.memory().forget_all();
        let Some(remote) = &self.core().remote else { return Ok(()) };
        remote.leases.iter().for_each(|leases| leases.clear());
        remote.store.clear().await
    }

    /// Finishes the calls that are queued for the store. Call it before the process exits.
    pub async fn close(&self) {
        if let Some(remote) = &self.limits().core.remote {
            remote.store.close().await;
        }
    }
}

/// An operator must know that a change did not reach the store, even if this process applied it.
async fn change(limits: &Limits, key: &Key<'_>, operation: Operation) -> Result<(), StoreError> {
    Ask::new(limits, key, operation).run().await.error.map_or(Ok(()), Err)
}
