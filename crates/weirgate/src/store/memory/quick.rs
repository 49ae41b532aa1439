//! The path of a known key: read without a lock, decide, and lock only to write.

use std::sync::atomic::Ordering::Relaxed;

use super::bucket::{Bucket, Entry};
use super::platform::pause;
use super::segment::{Segment, reach};
use super::table::{Table, fingerprint};
use crate::store::apply::{Span, spend};
use crate::store::{Counter, Decision};
use crate::strategy::Shape;

/// After this many lost races, a call queues at the mutex.
const ATTEMPTS: u32 = 8;

/// A denial this close to passing may only mean that a thread with a later time got in first.
const CLOSE_CALL: u64 = 50;

#[derive(Clone, Copy)]
struct Sighting<'a> {
    bucket: &'a Bucket,
    slot: usize,
    version: u64,
}

impl Segment {
    /// May miss an entry that is being moved, which only sends the call to the mutex.
    #[inline(always)]
    fn sight(&self, fingerprint: u64) -> Option<Sighting<'_>> {
        for index in reach(fingerprint) {
            let bucket = &self.buckets[index];
            bucket.prefetch();
            let version = bucket.version();
            if let Some(slot) = bucket.find(fingerprint) {
                return Some(Sighting { bucket, slot, version });
            }
            if bucket.has_vacancy() {
                break;
            }
        }
        None
    }
}

impl Table {
    /// Returns the time, when the cost fits, and the decisions; or `None` if nothing was decided.
    #[inline(always)]
    pub(super) fn spend_quickly<const N: usize>(
        &self,
        caller: u64,
        counters: &[Counter; N],
        cost: u64,
        clock: impl Fn() -> u64,
    ) -> Option<(u64, u64, [Decision; N])> {
        let segment = self.segment(caller);
        let fingerprints = counters.each_ref().map(|counter| fingerprint(caller, counter.id));
        for index in fingerprints.iter().filter_map(|fingerprint| reach(*fingerprint).next()) {
            crate::cpu::prefetch(&segment.buckets[index]);
            segment.buckets[index].prefetch();
        }
        let mut now = clock();
        let mut rechecked = false;

        for attempt in 0..ATTEMPTS {
            let mut sightings = [segment.sight(fingerprints[0])?; N];
            for index in 1..N {
                sightings[index] = segment.sight(fingerprints[index])?;
            }
            let entries = sightings.map(|seen| seen.bucket.entry(seen.slot));
            let is_log =
                counters.iter().any(|counter| matches!(counter.rule.shape, Shape::Log { .. }));
            if is_log
                || entries.iter().any(|entry| entry.is_spilled())
                || now < segment.held_until.load(Relaxed)
            {
                return None;
            }

            let mut states = entries.map(Entry::state);
            let mut decisions = [Decision::default(); N];
            let span = Span { now, start: now, book_before: now + 1 };
            let fits_at = spend(counters, &mut states, &mut decisions, cost, span);

            if fits_at == now {
                let entries: [Entry; N] = std::array::from_fn(|i| {
                    Entry::new(&states[i], counters[i].weight(decisions[i].used))
                });
                if entries.iter().any(|entry| entry.is_spilled()) {
                    return None;
                }
                if commit(&sightings, &entries) {
                    return Some((now, fits_at, decisions));
                }
            } else if fits_at - now <= CLOSE_CALL && !rechecked {
                (now, rechecked) = (clock(), true);
                continue;
            } else if sightings.iter().all(|seen| seen.bucket.is_still(seen.version)) {
                return Some((now, fits_at, decisions));
            }
            pause(attempt);
        }
        None
    }
}

/// Writes every entry if no bucket has changed since it was sighted, and otherwise none.
#[inline(always)]
fn commit<const N: usize>(sightings: &[Sighting<'_>; N], entries: &[Entry; N]) -> bool {
    // Two counters may share a bucket. The first sighting has the older version, and speaks for both.
    let is_first = |i: usize| {
        !sightings[..i].iter().any(|seen| std::ptr::eq(seen.bucket, sightings[i].bucket))
    };
    let locked = (0..N)
        .take_while(|&i| !is_first(i) || sightings[i].bucket.try_lock(sightings[i].version))
        .count();
    if locked == N {
        sightings
            .iter()
            .zip(entries)
            .for_each(|(seen, entry)| seen.bucket.update(seen.slot, *entry));
    }
    for i in (0..locked).filter(|&i| is_first(i)) {
        sightings[i].bucket.unlock_from(sightings[i].version);
    }
    locked == N
}
