//! GCRA and the token bucket: spending fills a bucket that drains at a steady rate.
//!
//! The level is counted in drops, small enough that a whole number drains at each step, so nothing is
//! ever rounded. `until` is when the bucket is empty, `major` the drip that it was last written under,
//! and `minor` how many drops the last step is short of a full drip. Keeping the old drip means that a
//! changed limit does not rewrite the past.

use super::{HORIZON, MAX_UNITS, Meter, Receipt, State, divide, divide_up, product};

#[derive(Clone, Copy)]
pub(super) struct Bucket {
    pub(super) unit: u64,
    pub(super) drip: u64,
    pub(super) step: u64,
}

impl Bucket {
    #[inline(always)]
    fn steps_before(self, until: u64, now: u64) -> u64 {
        let left = until.saturating_sub(now);
        if self.step == 1 { left } else { left.div_ceil(self.step) }
    }

    #[inline(always)]
    fn level(self, state: &State, now: u64) -> u128 {
        product(self.steps_before(state.until, now), state.major).saturating_sub(state.minor.into())
    }

    #[inline(always)]
    fn fill(self, state: &mut State, level: u128, drip: u64, now: u64) {
        // A live bucket keeps the rhythm of its steps.
        let last_step = if self.step != 1 && now < state.until {
            state
                .until
                .saturating_sub(self.steps_before(state.until, now).saturating_mul(self.step))
        } else {
            now
        };
        // One drop less, so that the last step is the one that may be short.
        let (full_steps, rest) = divide(level - 1, drip);
        let span = product(full_steps, self.step) + u128::from(self.step);
        (state.until, state.minor) = if span <= HORIZON.into() {
            (last_step + span as u64, drip.saturating_sub(rest + 1))
        } else {
            (last_step + HORIZON - HORIZON % self.step, 0)
        };
        state.major = drip;
    }
}

impl Meter for Bucket {
    #[inline(always)]
    fn used(self, state: &State, now: u64) -> u64 {
        // The cap is for a fast bucket under a clock that stepped back.
        divide_up(self.level(state, now), self.unit).min(MAX_UNITS)
    }

    #[inline(always)]
    fn falls_to(self, state: &State, room: u64, _now: u64) -> u64 {
        let (steps, _) = divide(product(room, self.unit) + u128::from(state.minor), state.major);
        state.until.saturating_sub(steps.saturating_mul(self.step))
    }

    #[inline(always)]
    fn charge(self, state: &mut State, units: u64, now: u64) {
        let level = self.level(state, now) + product(units, self.unit);
        self.fill(state, level, self.drip, now);
    }

    fn refund(self, state: &mut State, units: u64, receipt: Option<Receipt>, now: u64) {
        let drip = state.major.max(1);
        let mut credit = product(units, self.unit);
        if let Some(receipt) = receipt {
            // What has drained since the charge came back already.
            let short = if self.unit == 1 { (drip - receipt.used % drip) % drip } else { 0 };
            let undrained = product(self.steps_before(receipt.until, now), drip);
            credit = credit.min(undrained.saturating_sub(short.into()));
        }
        match self.level(state, now).saturating_sub(credit) {
            0 => state.clear(),
            level => self.fill(state, level, drip, now),
        }
    }
}
