//! Deciding in memory, by the shortest path that the call allows.

use std::sync::atomic::Ordering::Acquire;

use super::{Choice, Enforcer, Shared};
use crate::key::Key;
use crate::store::{Caller, Counter, Miss, Operation, Quick, pause};
use crate::verdict::Verdict;

impl Enforcer {
    /// The key is hashed where its kind is known, and the verdict built where it is read.
    #[inline(always)]
    pub(crate) fn enforce_in_memory(&self, key: &Key<'_>, cost: u64) -> Verdict {
        let shared = &*self.shared;
        let caller = shared.caller(key);
        if let (Choice::Default, Some(counter), 1..) = (&self.choice, &shared.sole, cost)
            && let Some(Quick { now, admitted, decisions }) =
                shared.spend_on_sole(caller, counter, cost)
        {
            let verdict = || Verdict::sole(shared.style, &counter[0], &decisions[0], now, admitted);
            if shared.reporter.is_interested(admitted, now) {
                self.report(key, cost, &verdict());
            }
            return verdict();
        }
        let verdict = self.spend_in_memory(caller, cost);
        self.report(key, cost, &verdict);
        verdict.by_value()
    }

    #[inline(never)]
    pub(super) fn spend_in_memory(&self, caller: Caller, cost: u64) -> Verdict {
        self.with_counters(|counters| self.shared.spend_in_memory(caller, counters, cost))
    }
}

impl Shared {
    /// One limit and a known key take a straight line through here.
    #[inline(never)]
    fn spend_on_sole(&self, caller: Caller, counter: &[Counter; 1], cost: u64) -> Option<Quick<1>> {
        if self.changed.load(Acquire) {
            return None;
        }
        match self.memory.try_spend(caller, counter, cost, &self.time) {
            Ok(quick) => self.stands(quick.admitted).then_some(quick),
            Err(Miss::Unknown) => self.memory.spend_as_newcomer(caller, counter, cost, &self.time),
            Err(Miss::Unusual) => None,
            Err(Miss::Raced) => {
                pause(0);
                None
            }
        }
    }

    /// A quick denial wrote nothing, so a lockout starts afresh on the other path.
    #[inline(always)]
    fn stands(&self, admitted: bool) -> bool {
        admitted || self.lockout.is_none()
    }

    #[inline(always)]
    pub(super) fn spend_in_memory(
        &self,
        caller: Caller,
        counters: &[Counter],
        cost: u64,
    ) -> Verdict {
        let spend = match counters.len() {
            _ if cost == 0 => return Verdict::free(self.style),
            1 => Self::spend_on::<1>,
            2 => Self::spend_on::<2>,
            3 => Self::spend_on::<3>,
            4 => Self::spend_on::<4>,
            5 => Self::spend_on::<5>,
            _ => return self.run_in_memory(caller, counters, &self.spending(cost)),
        };
        spend(self, caller, counters, cost)
    }

    fn spend_on<const N: usize>(&self, caller: Caller, counters: &[Counter], cost: u64) -> Verdict {
        if let Some(all) = counters.first_chunk::<N>()
            && let Some(quick) = self.memory.spend_quickly(caller, all, cost, &self.time)
            && self.stands(quick.admitted)
        {
            return Verdict::counted(self.style, all, &quick.decisions, quick.now, quick.admitted);
        }
        self.run_in_memory(caller, counters, &self.spending(cost))
    }

    pub(super) fn run_in_memory(
        &self,
        caller: Caller,
        counters: &[Counter],
        operation: &Operation,
    ) -> Verdict {
        let reply = self.memory.apply(caller, counters, operation, || self.time.now());
        Verdict::from_reply(self.style, counters, &reply)
    }
}
