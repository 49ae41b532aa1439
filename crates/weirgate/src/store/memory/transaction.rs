//! The path for everything else: one caller's states, changed together under the segment's mutex.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::bucket::{Entry, VACANT};
use super::segment::{Locked, Place, spilled_bytes};
use super::table::{Table, fingerprint};
use crate::store::Counter;
use crate::store::counter::FULL_WEIGHT;
use crate::strategy::State;

/// Which states a change may create. Those that exist can always be changed.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) counters: bool,
    pub(super) hold: bool,
}

/// Where a state is, or will be if it is created.
#[derive(Clone, Copy)]
struct Seat {
    fingerprint: u64,
    place: Option<Place>,
    exists: bool,
}

/// The hold's seat, then each counter's.
type Seats = SmallVec<[Seat; 4]>;

impl Table {
    pub(super) fn transact<R>(
        &self,
        caller: u64,
        hold: u64,
        counters: &[Counter],
        access: Access,
        clock: impl Fn() -> u64,
        change: impl FnOnce(&mut State, &mut [State], u64) -> R,
    ) -> R {
        let ids = || std::iter::once(hold).chain(counters.iter().map(|counter| counter.id));
        let mut seats = Seats::new();
        let (mut locked, now) = loop {
            let mut locked = self.lock(caller);
            seats.clear();
            seats.extend(ids().map(|id| Seat {
                fingerprint: fingerprint(caller, id),
                place: None,
                exists: false,
            }));
            if let Some(now) = self.take_seats(&mut locked, &mut seats, access, &clock) {
                break (locked, now);
            }
        };

        let mut bytes = Bytes::default();
        let mut states: SmallVec<[State; 4]> =
            seats.iter().map(|seat| load(&mut locked, seat, &mut bytes)).collect();
        let (hold, counts) = states.split_at_mut(1);
        let result = change(&mut hold[0], counts, now);

        if hold[0].major > locked.segment.held_until.load(Relaxed) {
            locked.segment.held_until.store(hold[0].major, Relaxed);
            self.held_until.fetch_max(hold[0].major, Relaxed);
        }
        for (index, (seat, state)) in seats.iter().zip(&mut states).enumerate() {
            let Some(place) = seat.place else { continue };
            if seat.exists || now < state.until {
                let weight = match index.checked_sub(1).map(|index| &counters[index]) {
                    Some(counter) => counter.weight(counter.rule.used(state, now)),
                    None => FULL_WEIGHT,
                };
                if !seat.exists {
                    self.evict(&mut locked, place, now, &mut bytes);
                }
                save(
                    &mut locked,
                    place,
                    seat.fingerprint,
                    std::mem::take(state),
                    weight,
                    &mut bytes,
                );
            } else if index > 0 && locked.fingerprint(place) == VACANT {
                // A search ends at a vacant slot, and a seat claimed after this one may lie past it.
                locked.put(place, seat.fingerprint, Entry::default());
            }
        }

        if bytes.saved < bytes.freed {
            self.free_bytes(bytes.freed - bytes.saved);
        } else if bytes.saved > bytes.freed {
            self.add_bytes(bytes.saved - bytes.freed);
            drop(locked);
            self.shed(now, |fingerprint| seats.iter().any(|seat| seat.fingerprint == fingerprint));
        }
        result
    }

    /// Holds every seat and returns the time, or `None` if the segment had to be split first.
    fn take_seats(
        &self,
        locked: &mut Locked<'_>,
        seats: &mut Seats,
        access: Access,
        clock: impl Fn() -> u64,
    ) -> Option<u64> {
        let never_held = locked.segment.held_until.load(Relaxed) == 0;
        for seat in seats.iter_mut().skip(never_held.into()) {
            seat.place = locked.find(seat.fingerprint);
            seat.exists = seat.place.is_some();
            seat.place.into_iter().for_each(|place| locked.hold(place));
        }
        // Read under the locks, so that no write to these states had a later time.
        let now = clock();
        // The hold claims last, as it is the likeliest to go unused.
        for index in (0..seats.len()).rev() {
            let may_create = if index == 0 { access.hold } else { access.counters };
            if may_create && !seats[index].exists {
                let is_taken = |place| seats.iter().any(|seat| seat.place == Some(place));
                let claim = locked.claim(seats[index].fingerprint, now, is_taken);
                if claim.is_none_or(|(_, worth)| worth > 0) && self.can_grow(locked) {
                    self.grow(locked);
                    return None;
                }
                seats[index].place = claim.map(|(place, _)| place);
            }
        }
        Some(now)
    }

    fn evict(&self, locked: &mut Locked<'_>, place: Place, now: u64, bytes: &mut Bytes) {
        let (fingerprint, entry) = (locked.fingerprint(place), locked.entry(place));
        if entry.is_spilled() {
            bytes.freed += locked.spilled().remove(&fingerprint).as_ref().map_or(0, spilled_bytes);
        }
        if entry.worth(now) > 0 {
            self.count_drop();
        }
    }
}

#[derive(Default)]
struct Bytes {
    freed: usize,
    saved: usize,
}

fn load(locked: &mut Locked<'_>, seat: &Seat, bytes: &mut Bytes) -> State {
    let Some(entry) = seat.place.filter(|_| seat.exists).map(|place| locked.entry(place)) else {
        return State::default();
    };
    if !entry.is_spilled() {
        return entry.state();
    }
    let state = locked.spilled().remove(&seat.fingerprint).unwrap_or_default();
    bytes.freed += spilled_bytes(&state);
    state
}

fn save(
    locked: &mut Locked<'_>,
    place: Place,
    fingerprint: u64,
    state: State,
    weight: u64,
    bytes: &mut Bytes,
) {
    let entry = Entry::new(&state, weight);
    locked.put(place, fingerprint, entry);
    if entry.is_spilled() {
        bytes.saved += spilled_bytes(&state);
        locked.spilled().insert(fingerprint, state);
    }
}
