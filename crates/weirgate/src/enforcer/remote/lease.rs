//! Units that were taken from the store in a block, to be spent in this process.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use quick_cache::sync::Cache;

use super::Remote;
use crate::clock::micros;
use crate::enforcer::Shared;
use crate::enforcer::plan::Counters;
use crate::key::Key;
use crate::store::{Caller, Counter, Operation, Receipt, Reply, Shape, StoreError};
use crate::task::lock;
use crate::verdict::Verdict;

/// How many keys can hold a lease. The coldest makes way, and its units lie unused.
const KEYS: usize = 10_000;

pub(in crate::enforcer) struct Leases {
    most: u64,
    lifetime: u64,
    held: Cache<u64, Arc<Mutex<Slot>>>,
}

#[derive(Default)]
struct Slot {
    lease: Option<Lease>,
    /// Whether a call is fetching the next lease. The others pay their own way meanwhile.
    is_renewing: bool,
}

/// The store's last answer about a key: a block of units, or a denial.
struct Lease {
    counters: Counters,
    reply: Reply,
    /// What was asked for.
    units: u64,
    left: u64,
    /// When it was asked for and when it ends, on this process's clock.
    start: u64,
    end: u64,
}

impl Leases {
    pub(super) fn new(most: u64, lifetime: Duration) -> Self {
        Self { most, lifetime: micros(lifetime), held: Cache::new(KEYS) }
    }

    pub(in crate::enforcer) fn spend(
        &self,
        shared: &Shared,
        key: &Key<'_>,
        counters: &Counters,
        cost: u64,
    ) -> Option<Verdict> {
        let slot = self.held.get(&shared.caller(key).fingerprint)?;
        let (now, mut slot) = (shared.time.now(), lock(&slot));
        let lease = slot.lease.as_mut().filter(|lease| (lease.start..lease.end).contains(&now))?;
        if !Arc::ptr_eq(&lease.counters, counters) || (!lease.reply.admitted && cost != lease.units)
        {
            return None;
        }
        if lease.reply.admitted {
            lease.left = lease.left.checked_sub(cost)?;
        }
        Some(lease.verdict(shared, now))
    }

    /// Forgets a lease that the operation would make untrue.
    pub(super) fn make_way_for(&self, operation: &Operation, caller: Caller) {
        match operation {
            Operation::Reset | Operation::Block { .. } => {
                drop(self.held.remove(&caller.fingerprint))
            }
            Operation::Refund { .. } => {
                if let Some(slot) = self.held.get(&caller.fingerprint) {
                    lock(&slot).lease.take_if(|lease| !lease.reply.admitted);
                }
            }
            _ => {}
        }
    }

    pub(in crate::enforcer) fn clear(&self) {
        self.held.clear();
    }

    /// Twice what the last lease spent, but at most half of what the store had left for everyone.
    fn next_size(&self, last: Option<&Lease>, cost: u64) -> u64 {
        let Some(last) = last.filter(|last| last.reply.admitted) else { return cost };
        let limits = last.counters.iter().zip(&last.reply.decisions);
        let halves = limits
            .map(|(counter, decision)| counter.rule.capacity.saturating_sub(decision.used) / 2);
        halves.fold(self.most.min((last.units - last.left).saturating_mul(2)), u64::min).max(cost)
    }

    /// How long a reply holds for.
    fn span(&self, counters: &Counters, reply: &Reply) -> u64 {
        if !reply.admitted {
            // A block may be lifted from another process, so it is asked about again.
            let is_sure = reply.held_until == 0 && reply.fits_at != Reply::NEVER;
            return reply.fits_at.saturating_sub(reply.now).min(if is_sure {
                u64::MAX
            } else {
                self.lifetime
            });
        }
        // Units from one window must not be spent in the next.
        let is_window = |counter: &Counter| {
            matches!(
                counter.shape(),
                Shape::Fixed { .. } | Shape::Aligned { .. } | Shape::Months { .. }
            )
        };
        let windows =
            counters.iter().zip(&reply.decisions).filter(|(counter, _)| is_window(counter));
        windows
            .map(|(_, decision)| decision.until.saturating_sub(reply.now))
            .fold(self.lifetime, u64::min)
    }
}

impl Lease {
    fn verdict(&self, shared: &Shared, now: u64) -> Verdict {
        let now = self.reply.now + now.saturating_sub(self.start);
        if !self.reply.admitted {
            return Verdict::from_reply(
                shared.style,
                &self.counters,
                &Reply { now, ..self.reply.clone() },
            );
        }
        Verdict::counted(shared.style, &self.counters, &self.reply.decisions, now, true)
            .less_used(self.left)
    }

    fn refund(&self) -> Operation {
        let receipts = self
            .reply
            .decisions
            .iter()
            .map(|decision| Some(Receipt { until: decision.until, used: decision.used }));
        Operation::Refund { cost: self.left, receipts: receipts.collect(), turn: None }
    }
}

/// Lets another call renew, even if this one is cancelled.
struct Renewal(Arc<Mutex<Slot>>);

impl Drop for Renewal {
    fn drop(&mut self) {
        lock(&self.0).is_renewing = false;
    }
}

impl Remote {
    /// Spends through a lease where there is one to be had.
    pub(in crate::enforcer) async fn spend(
        self: &Arc<Self>,
        shared: &Shared,
        key: &Key<'_>,
        counters: &Counters,
        cost: u64,
    ) -> Verdict {
        let exactly = shared.spending(cost);
        if let Some(leases) =
            self.leases.as_ref().filter(|_| !counters.iter().any(Counter::is_shadow))
        {
            if let Some(verdict) = leases.spend(shared, key, counters, cost) {
                return verdict;
            }
            if let Some(renewed) =
                Box::pin(self.renew(leases, shared, key, counters, cost)).await.transpose()
            {
                return renewed.unwrap_or_else(|error| {
                    self.apply_policy(shared, key, counters, &exactly, error)
                });
            }
        }
        self.run(shared, key, counters, exactly).await
    }

    /// Hands back what is left of the last lease, and takes the next; unless another call is doing so.
    async fn renew(
        self: &Arc<Self>,
        leases: &Leases,
        shared: &Shared,
        key: &Key<'_>,
        counters: &Counters,
        cost: u64,
    ) -> Result<Option<Verdict>, StoreError> {
        let slot = leases.held.get_or_insert_with(&shared.caller(key).fingerprint, || {
            Ok::<_, StoreError>(Arc::default())
        })?;
        if std::mem::replace(&mut lock(&slot).is_renewing, true) {
            return Ok(None);
        }
        let renewal = Renewal(slot);
        let last = lock(&renewal.0).lease.take();
        if let Some(last) = last.as_ref().filter(|last| last.left > 0) {
            self.ask(shared, key, &last.counters, last.refund()).await?;
        }

        let mut units = leases.next_size(last.as_ref(), cost);
        loop {
            // A block that does not fit is no offence, so it earns no lockout.
            let lockout = shared.lockout.filter(|_| units == cost);
            let start = shared.time.now();
            let reply = self
                .ask(shared, key, counters, Operation::Spend { cost: units, max_wait: 0, lockout })
                .await?;
            if reply.admitted || units == cost {
                let (left, end) = (units - cost, start + leases.span(counters, &reply));
                let lease = Lease { counters: counters.clone(), reply, units, left, start, end };
                return Ok(Some(lock(&renewal.0).lease.insert(lease).verdict(shared, start)));
            }
            units = cost;
        }
    }
}
