//! The path of a known key: read without a lock, decide, and lock only to write.

use std::sync::atomic::Ordering::Relaxed;

use super::bucket::{Bucket, Entry};
use super::platform::pause;
use super::segment::{Segment, home, reach};
use super::table::{Table, fingerprint};
use crate::store::{Counter, Decision};

/// After this many lost races, a call queues at the mutex.
const ATTEMPTS: u32 = 8;

/// A denial this close to passing may only mean that a thread with a later time got in first.
const CLOSE_CALL: u64 = 50;

/// What the quick path decided.
pub(crate) struct Quick<const N: usize> {
    pub(crate) now: u64,
    pub(crate) admitted: bool,
    pub(crate) decisions: [Decision; N],
}

/// Why it decided nothing.
pub(crate) enum Miss {
    /// A counter has no entry.
    Unknown,
    /// The key is held, or too large for its entry.
    Unusual,
    /// Another thread got in the way.
    Raced,
}

#[derive(Clone, Copy)]
struct Sighting<'a> {
    bucket: &'a Bucket,
    slot: usize,
    version: u64,
}

impl Segment {
    /// May miss an entry that is being moved, which only sends the call to the mutex.
    #[inline(always)]
    fn sight(&self, fingerprint: u64) -> Result<Sighting<'_>, Miss> {
        let mut bucket = &self.buckets[home(fingerprint)];
        let mut version = bucket.version();
        let mut slot = bucket.find(fingerprint);
        if slot.is_none() {
            bucket = self.search(fingerprint).ok_or(Miss::Unknown)?;
            version = bucket.version();
            slot = bucket.find(fingerprint);
        }
        Ok(Sighting { bucket, slot: slot.ok_or(Miss::Raced)?, version })
    }

    #[inline(never)]
    fn search(&self, fingerprint: u64) -> Option<&Bucket> {
        for index in reach(fingerprint).skip(1) {
            let bucket = &self.buckets[index];
            bucket.prefetch();
            if bucket.find(fingerprint).is_some() {
                return Some(bucket);
            }
            if bucket.has_vacancy() {
                break;
            }
        }
        None
    }
}

impl Table {
    /// Tries until the call is decided, or belongs under the mutex.
    #[inline(always)]
    pub(super) fn spend_quickly<const N: usize>(
        &self,
        caller: u64,
        counters: &[Counter; N],
        cost: u64,
        clock: impl Fn() -> u64 + Copy,
    ) -> Option<Quick<N>> {
        for attempt in 0..ATTEMPTS {
            match self.try_spend(caller, counters, cost, clock, attempt > 0) {
                Ok(quick) => return Some(quick),
                Err(Miss::Unknown) => return self.spend_as_newcomer(caller, counters, cost, clock),
                Err(Miss::Unusual) => break,
                Err(Miss::Raced) => pause(attempt),
            }
        }
        None
    }

    /// The loops here are plain ones, since iterators of arrays cost this path a third of its speed.
    #[inline(always)]
    pub(super) fn try_spend<const N: usize>(
        &self,
        caller: u64,
        counters: &[Counter; N],
        cost: u64,
        clock: impl Fn() -> u64,
        trust_close_calls: bool,
    ) -> Result<Quick<N>, Miss> {
        let segment = self.segment(caller);
        for counter in counters {
            segment.buckets[home(fingerprint(caller, counter.id))].prefetch();
        }
        let now = clock();
        if now < self.held_until.load(Relaxed) && now < segment.held_until.load(Relaxed) {
            return Err(Miss::Unusual);
        }

        let mut sightings = [Sighting { bucket: &segment.buckets[0], slot: 0, version: 0 }; N];
        let (mut before, mut after) = ([Entry::default(); N], [Entry::default(); N]);
        let (mut decisions, mut retry_at) = ([Decision::default(); N], 0);
        for i in 0..N {
            let Sighting { bucket, slot, version } =
                segment.sight(fingerprint(caller, counters[i].id))?;
            (sightings[i], before[i]) = (Sighting { bucket, slot, version }, bucket.entry(slot));
            (decisions[i], after[i]) =
                spend(&counters[i], before[i], cost, now).ok_or(Miss::Unusual)?;
            retry_at = retry_at.max(if counters[i].shadow { 0 } else { decisions[i].retry_at });
        }
        if retry_at == 0 {
            return commit(&sightings, &after)
                .then_some(Quick { now, admitted: true, decisions })
                .ok_or(Miss::Raced);
        }

        for i in 0..N {
            if !sightings[i].bucket.is_still(sightings[i].version) {
                return Err(Miss::Raced);
            }
            if decisions[i].retry_at == 0 {
                decisions[i].used -= cost;
                decisions[i].until = before[i].until().max(now);
            }
        }
        let is_sure = trust_close_calls || retry_at - now > CLOSE_CALL;
        is_sure.then_some(Quick { now, admitted: false, decisions }).ok_or(Miss::Raced)
    }
}

/// What one counter would decide alone, and its entry afterwards, unless either entry is spilled.
#[inline(always)]
pub(super) fn spend(
    counter: &Counter,
    entry: Entry,
    cost: u64,
    now: u64,
) -> Option<(Decision, Entry)> {
    if entry.is_spilled() {
        return None;
    }
    let mut state = entry.state();
    let (used, retry_at) = counter.rule.spend_in_place(&mut state, cost, now)?;
    let after = if retry_at == 0 { Entry::packed(&state, counter.weight(used))? } else { entry };
    Some((Decision { used, until: state.until.max(now), retry_at }, after))
}

/// Writes every entry if no bucket has changed since it was sighted, and otherwise none.
#[inline(always)]
fn commit<const N: usize>(sightings: &[Sighting<'_>; N], entries: &[Entry; N]) -> bool {
    // Two counters may share a bucket. The first sighting has the older version, and speaks for both.
    let mut is_first = [true; N];
    let mut locked = 0;
    while locked < N {
        let seen = sightings[locked];
        for earlier in &sightings[..locked] {
            is_first[locked] &= !std::ptr::eq(earlier.bucket, seen.bucket);
        }
        if is_first[locked] && !seen.bucket.try_lock(seen.version) {
            break;
        }
        locked += 1;
    }
    // Backwards, so that a shared bucket is unlocked after both writes.
    for i in (0..N).rev() {
        if locked == N {
            sightings[i].bucket.update(sightings[i].slot, entries[i]);
        }
        if i < locked && is_first[i] {
            sightings[i].bucket.unlock_from(sightings[i].version);
        }
    }
    locked == N
}
