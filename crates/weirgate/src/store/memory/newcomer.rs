//! The path of a key that has no entries. Since expired ones are reused, most quiet callers take it.

use std::sync::atomic::Ordering::Relaxed;

use super::bucket::Entry;
use super::quick::{Quick, spend};
use super::table::{Table, fingerprint};
use crate::store::{Counter, Decision};

impl Table {
    /// Seats a key whose cost fits. Anything less plain is left to a transaction.
    #[inline(never)]
    pub(super) fn spend_as_newcomer<const N: usize>(
        &self,
        caller: u64,
        counters: &[Counter; N],
        cost: u64,
        clock: impl Fn() -> u64,
    ) -> Option<Quick<N>> {
        let (mut locked, now) = (self.lock(caller), clock());
        if now < locked.segment.held_until.load(Relaxed) {
            return None;
        }
        let (mut decisions, mut entries) = ([Decision::default(); N], [Entry::default(); N]);
        let (mut places, mut dropped) = ([usize::MAX; N], 0);
        for (index, counter) in counters.iter().enumerate() {
            let fingerprint = fingerprint(caller, counter.id);
            (decisions[index], entries[index]) = spend(counter, Entry::default(), cost, now)?;
            if decisions[index].retry_at != 0 || locked.find(fingerprint).is_some() {
                return None;
            }
            let (place, worth) =
                locked.claim(fingerprint, now, |place| places[..index].contains(&place))?;
            if locked.entry(place).is_spilled() || (worth > 0 && self.can_grow(&locked)) {
                return None;
            }
            (places[index], dropped) = (place, dropped + usize::from(worth > 0));
        }
        for (index, counter) in counters.iter().enumerate() {
            locked.put(places[index], fingerprint(caller, counter.id), entries[index]);
        }
        (0..dropped).for_each(|_| self.count_drop());
        Some(Quick { now, admitted: true, decisions })
    }
}
