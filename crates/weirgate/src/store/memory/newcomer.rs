//! The path of a key that has no entry. Since expired ones are reused, most quiet callers take it.

use super::bucket::Entry;
use super::quick::spend;
use super::table::{Table, fingerprint};
use crate::store::{Counter, CounterReply};

impl Table {
    /// Gives a slot to a key whose cost fits, and returns the time too. Anything less plain is left to a
    /// transaction.
    #[inline(never)]
    pub(super) fn spend_as_newcomer(
        &self,
        caller: u64,
        counter: &Counter,
        cost: u64,
        clock: impl Fn() -> u64,
    ) -> Option<(CounterReply, u64)> {
        let (mut locked, now) = (self.lock(caller), clock());
        let fingerprint = fingerprint(caller, counter.id);
        let (reply, entry) = spend(counter, Entry::default(), cost, now)?;
        if reply.retry_at != 0
            || self.may_have_extras(locked.segment, now)
            || locked.find(fingerprint).is_some()
        {
            return None;
        }
        let (place, worth) = locked.claim(fingerprint, now, |_| false)?;
        if locked.entry(place).is_spilled() || (worth > 0 && self.can_grow(&locked)) {
            return None;
        }
        locked.put(place, fingerprint, entry);
        if worth > 0 {
            self.count_drop();
        }
        Some((reply, now))
    }

    /// Gives each fingerprint a blank entry, which changes no count. `None` if that would take a slot that is in use.
    pub(super) fn add_blanks(
        &self,
        caller: u64,
        fingerprints: impl Iterator<Item = u64>,
        now: u64,
        is_spared: impl Fn(u64) -> bool,
    ) -> Option<()> {
        let mut locked = self.lock(caller);
        let segment = locked.segment;
        for fingerprint in fingerprints {
            if locked.find(fingerprint).is_none() {
                let (place, worth) = locked
                    .claim(fingerprint, now, |place| is_spared(segment.fingerprint(place)))?;
                (worth == 0 && !locked.entry(place).is_spilled()).then_some(())?;
                locked.put(place, fingerprint, Entry::default());
            }
        }
        Some(())
    }
}
