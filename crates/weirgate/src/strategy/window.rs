//! Fixed, aligned and calendar windows. `until` is the window's end, and `major` the units used in it.

use super::{Meter, Receipt, Shape, State};
use crate::clock::DAY;

#[derive(Clone, Copy)]
pub(super) struct Window(pub(super) Shape);

impl Meter for Window {
    #[inline(always)]
    fn used(self, state: &State, _now: u64) -> u64 {
        state.major
    }

    #[inline(always)]
    fn falls_to(self, state: &State, _room: u64, _now: u64) -> u64 {
        state.until
    }

    #[inline(always)]
    fn charge(self, state: &mut State, units: u64, now: u64) {
        if now >= state.until {
            state.major = 0;
            state.until = match self.0 {
                Shape::Fixed { period } => now + period,
                Shape::Aligned { period, lead } => aligned_end(period, lead, now),
                Shape::Months { count } => months_end(count, now),
                Shape::Bucket { .. } | Shape::Sliding { .. } | Shape::Log { .. } => now,
            };
        }
        state.major = state.major.saturating_add(units);
    }

    fn refund(self, state: &mut State, units: u64, receipt: Option<Receipt>, _now: u64) {
        if receipt.is_none_or(|receipt| receipt.until == state.until) {
            state.major = state.major.saturating_sub(units);
        }
        if state.major == 0 {
            state.clear();
        }
    }
}

#[inline(always)]
pub(super) fn aligned_end(period: u64, lead: u64, now: u64) -> u64 {
    now + period - (now + lead) % period
}

#[cold]
fn months_end(count: u32, now: u64) -> u64 {
    let (year, month, _) = datealgo::rd_to_date((now / DAY) as i32);
    let this = (year - 1970) as u32 * 12 + u32::from(month - 1);
    let next = this - this % count + count;
    datealgo::date_to_rd((1970 + (next / 12) as i32, (next % 12) as u8 + 1, 1)) as u64 * DAY
}
