//! The memory store: a hash table of fingerprints that grows a segment at a time.
//!
//! A known key takes the quick path, which locks only its own bucket, and only to write. Everything else
//! (new keys, holds, large states, growth and eviction) happens under the mutex of one segment.

mod bucket;
#[cfg(test)]
mod model;
mod newcomer;
mod quick;
mod segment;
mod table;
mod transaction;

/// What the model checker replaces.
mod platform {
    pub(super) use std::sync::atomic::{AtomicU64, AtomicUsize, fence};
    pub(super) use std::sync::{Mutex, MutexGuard};

    pub(super) const SLOTS: usize = 5;
    pub(super) const BUCKETS: usize = 32;
    /// How many buckets, from its home on, may hold a fingerprint.
    pub(super) const REACH: usize = 8;

    /// Waits a little for a lock holder, who has a few instructions left unless it was preempted.
    /// A shorter wait would only pull the cache line away from it again.
    pub(crate) fn pause(attempt: u32) {
        if attempt < 8 {
            (0..32 << attempt.min(2)).for_each(|_| std::hint::spin_loop());
        } else {
            std::thread::yield_now();
        }
    }
}

use std::fmt;
use std::sync::Arc;

pub(crate) use platform::pause;
pub(crate) use quick::{Miss, Quick};
use table::Table;
use transaction::Access;

use super::apply::apply;
use super::{BoxFuture, Call, Counter, Decision, Operation, Reply, Store, StoreError};
use crate::clock::Time;
use crate::key::{Fingerprinter, Key};
use crate::strategy::{Shape, State};

const DEFAULT_CAP: usize = 64 << 20;
const MIN_CAP: usize = 256 << 10;

/// Counts in this process. Clones share their counts.
///
/// It starts at about 10 KiB, grows up to a cap, and needs no clean-up task. At the cap it forgets the
/// keys that have used the least of their budgets, so a flood of new keys neither frees an exhausted
/// caller nor locks newcomers out. Among exhausted keys, the soonest to recover goes.
#[derive(Clone)]
pub struct MemoryStore(Arc<Inner>);

struct Inner {
    fingerprinter: Fingerprinter,
    table: Table,
}

/// An enforcer's name and a caller key, as a fingerprint.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub(crate) fingerprint: u64,
    pub(crate) hold: u64,
}

impl MemoryStore {
    /// A store with a cap of 64 MiB, which holds about 1.5 million keys.
    pub fn new() -> Self {
        Self::with_cap(DEFAULT_CAP)
    }

    /// A store that grows to about `bytes`, which counts as at least 256 KiB and at most 64 GiB.
    pub fn with_cap(bytes: usize) -> Self {
        Self(Arc::new(Inner {
            fingerprinter: Fingerprinter::new(),
            table: Table::new(bytes.max(MIN_CAP)),
        }))
    }

    /// The bytes in use.
    pub fn bytes(&self) -> usize {
        self.0.table.bytes()
    }

    /// How many counts were forgotten before their time, to stay under the cap. If this keeps rising
    /// outside an attack, raise the cap.
    pub fn dropped(&self) -> u64 {
        self.0.table.dropped()
    }

    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) fn forget_all(&self) {
        self.0.table.clear();
    }

    /// `hold` tells one enforcer's holds from another's, as a counter's id does for counts.
    #[inline(always)]
    pub(crate) fn caller(&self, key: &Key<'_>, hold: u64) -> Caller {
        Caller { fingerprint: self.0.fingerprinter.of(key), hold }
    }

    /// Spends without the segment's mutex, if the caller is known and nothing about them is unusual.
    #[inline(always)]
    pub(crate) fn spend_quickly<const N: usize>(
        &self,
        caller: Caller,
        counters: &[Counter; N],
        cost: u64,
        time: &Time,
    ) -> Option<Quick<N>> {
        self.0.table.spend_quickly(
            caller.fingerprint,
            counters,
            cost,
            #[inline(always)]
            || time.now(),
        )
    }

    /// One attempt at that, for the commonest call of all.
    #[inline(always)]
    pub(crate) fn try_spend(
        &self,
        caller: Caller,
        counter: &[Counter; 1],
        cost: u64,
        time: &Time,
    ) -> Result<Quick<1>, Miss> {
        self.0.table.try_spend(
            caller.fingerprint,
            counter,
            cost,
            #[inline(always)]
            || time.now(),
            false,
        )
    }

    /// What follows an attempt that found no entry.
    pub(crate) fn spend_as_newcomer(
        &self,
        caller: Caller,
        counter: &[Counter; 1],
        cost: u64,
        time: &Time,
    ) -> Option<Quick<1>> {
        self.0.table.spend_as_newcomer(caller.fingerprint, counter, cost, || time.now())
    }

    pub(crate) fn apply(
        &self,
        caller: Caller,
        counters: &[Counter],
        operation: &Operation,
        now: impl Fn() -> u64,
    ) -> Reply {
        let access = match *operation {
            Operation::Spend { max_wait, lockout, .. } => {
                Access { counters: true, hold: max_wait > 0 || lockout.is_some() }
            }
            Operation::Charge { .. } => Access { counters: true, hold: false },
            Operation::Block { duration } => Access { counters: false, hold: duration > 0 },
            _ => Access { counters: false, hold: false },
        };
        self.0.table.transact(
            caller.fingerprint,
            caller.hold,
            counters,
            access,
            now,
            |hold, states, now| apply(operation, counters, hold, states, now),
        )
    }

    /// Makes the caller's state here agree with what another store replied, for one of `replicas`. Only a
    /// write can lower it: a store that takes no writes may still answer reads, with stale counts.
    pub(crate) fn mirror(
        &self,
        caller: Caller,
        counters: &[Counter],
        reply: &Reply,
        has_written: bool,
        replicas: u64,
        now: u64,
    ) {
        let access = Access { counters: true, hold: reply.held_until != 0 };
        let in_local_time = |time: u64| now + time.saturating_sub(reply.now);
        let copy = |hold: &mut State, states: &mut [State], now| {
            let until = if reply.held_until == 0 { 0 } else { in_local_time(reply.held_until) };
            if has_written || until > hold.major {
                *hold = State { until, major: until, ..State::default() };
            }

            for ((counter, state), decision) in counters.iter().zip(states).zip(&reply.decisions) {
                let used = match decision.used {
                    Decision::UNKNOWN if decision.retry_at == 0 => 0,
                    Decision::UNKNOWN => counter.rule.capacity,
                    used => used.div_ceil(replicas),
                };
                if !has_written && used <= counter.rule.used(state, now) {
                    continue;
                }
                *state = State::default();
                if used > 0 && counter.rule.capacity > 0 {
                    counter.rule.charge(state, used, now);
                    // A window ends when the store's does; a bucket's end follows from its level.
                    if let Shape::Fixed { .. } | Shape::Log { .. } = counter.rule.shape {
                        state.until = in_local_time(decision.until);
                        state.hits.iter_mut().for_each(|hit| hit.0 = state.until);
                    }
                }
            }
        };
        self.0.table.transact(caller.fingerprint, caller.hold, counters, access, || now, copy);
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("bytes", &self.bytes())
            .field("dropped", &self.dropped())
            .finish()
    }
}

/// An enforcer bypasses this. It serves stores that wrap the memory store.
impl Store for MemoryStore {
    fn name(&self) -> &'static str {
        "memory"
    }

    fn execute(&self, call: Call) -> BoxFuture<'_, Result<Reply, StoreError>> {
        let caller = self.caller(&call.key.digest().into(), 0);
        Box::pin(
            async move { Ok(self.apply(caller, &call.counters, &call.operation, || call.now)) },
        )
    }

    fn clear(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        self.forget_all();
        Box::pin(std::future::ready(Ok(())))
    }
}
