//! The sliding log. `hits` holds each charge, `major` their sum, and `until` the last one's expiry.

use super::{MAX_LOG, Meter, Receipt, State};

#[derive(Clone, Copy)]
pub(super) struct Log {
    pub(super) period: u64,
}

impl Meter for Log {
    fn used(self, state: &State, now: u64) -> u64 {
        let expired = state.hits.iter().take_while(|(expiry, _)| *expiry <= now);
        expired.fold(state.major, |used, (_, units)| used.saturating_sub(*units))
    }

    fn falls_to(self, state: &State, room: u64, _now: u64) -> u64 {
        let mut used = state.major;
        let last_to_go = state.hits.iter().find(|(_, units)| {
            used = used.saturating_sub(*units);
            used <= room
        });
        last_to_go.map_or(state.until, |(expiry, _)| *expiry)
    }

    fn charge(self, state: &mut State, units: u64, now: u64) {
        state.major = self.used(state, now).saturating_add(units);
        while state.hits.pop_front_if(|(expiry, _)| *expiry <= now).is_some() {}

        // Hits stay in order even if the clock steps back.
        state.until = state.until.max(now + self.period);
        // Only debts can overfill the log. They join the last hit, which errs on the strict side.
        let full = state.hits.len() >= MAX_LOG;
        match state.hits.back_mut() {
            Some(last) if last.0 == state.until || full => {
                *last = (state.until, last.1.saturating_add(units));
            }
            _ => state.hits.push_back((state.until, units)),
        }
    }

    fn refund(self, state: &mut State, mut units: u64, receipt: Option<Receipt>, _now: u64) {
        for (expiry, charged) in state.hits.iter_mut().rev() {
            if receipt.is_none_or(|receipt| receipt.until == *expiry) {
                let credit = units.min(*charged);
                *charged -= credit;
                units -= credit;
                state.major = state.major.saturating_sub(credit);
            }
        }
        state.hits.retain(|(_, units)| *units > 0);
        match state.hits.back() {
            Some((expiry, _)) => state.until = *expiry,
            None => state.clear(),
        }
    }
}
