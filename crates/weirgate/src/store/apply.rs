//! What each operation does to one caller's state. Pure, and shared by every store written in Rust.
//!
//! Beside its counters a caller has a *hold*: a [`State`] whose `major` is the time before which nothing
//! passes, and whose `minor` counts lockouts. Blocks, lockouts and the line of waiting calls all use it.

use smallvec::smallvec;

use super::{Call, Counter, Decision, Operation, Reply};
use crate::clock::micros;
use crate::quota::Lockout;
use crate::strategy::{HORIZON, MAX_UNITS, NEVER, State};

impl Call {
    /// Applies this call at `now` to the caller's `hold`, and to one state for each counter.
    ///
    /// A state that is not stored is `State::default()`. Save those that change, until their `until`.
    pub fn apply(&self, hold: &mut State, states: &mut [State], now: u64) -> Reply {
        apply(&self.operation, &self.counters, hold, states, now)
    }
}

pub(crate) fn apply(
    operation: &Operation,
    counters: &[Counter],
    hold: &mut State,
    states: &mut [State],
    now: u64,
) -> Reply {
    adjust(operation, counters, hold, states, now);
    let (cost, book_before) = match *operation {
        Operation::Spend { cost, max_wait, .. } => (cost, now + max_wait.min(HORIZON) + 1),
        Operation::Peek { cost } => (cost, 0),
        _ => (1, 0),
    };

    let start = now.max(hold.major);
    let mut decisions = smallvec![Decision::default(); counters.len()];
    let mut fits_at =
        spend(counters, states, &mut decisions, cost, Span { now, start, book_before });
    let admitted = fits_at == now || fits_at < book_before;

    if admitted && fits_at > now {
        hold.major = fits_at;
        hold.until = hold.until.max(fits_at);
    } else if let Operation::Spend { lockout: Some(lockout), .. } = operation
        && !admitted
        && start == now
        && fits_at != NEVER
    {
        lock_out(hold, lockout, now);
        fits_at = fits_at.max(hold.major);
    }
    let held_until = if admitted || hold.major <= now { 0 } else { hold.major };
    Reply { now, admitted, fits_at, held_until, decisions }
}

/// When a call is made, when it could go at the earliest, and the time that it must go before.
struct Span {
    now: u64,
    start: u64,
    book_before: u64,
}

/// Finds when `cost` fits every enforced counter, and charges it then if that is soon enough.
fn spend(
    counters: &[Counter],
    states: &mut [State],
    decisions: &mut [Decision],
    cost: u64,
    Span { now, start, book_before }: Span,
) -> u64 {
    let mut turn = start;
    for ((counter, state), decision) in counters.iter().zip(&*states).zip(&mut *decisions) {
        let used = counter.rule.used(state, now);
        let used_at_start = if start == now { used } else { counter.rule.used(state, start) };
        let fits_at = counter.rule.fits_at(state, used_at_start, cost, start);
        let retry_at = if fits_at == start { 0 } else { fits_at };
        *decision = Decision { used, until: state.until.max(now), retry_at };
        if !counter.shadow {
            turn = turn.max(fits_at);
        }
    }
    if turn < book_before {
        for ((counter, state), decision) in counters.iter().zip(states).zip(decisions) {
            // A shadow limit that would have refused counts as if it had.
            if decision.retry_at <= turn {
                let used = if turn == now { decision.used } else { counter.rule.used(state, turn) };
                counter.rule.charge(state, cost, turn);
                *decision = Decision { used: used + cost, until: state.until, retry_at: 0 };
            }
        }
    }
    turn
}

fn adjust(
    operation: &Operation,
    counters: &[Counter],
    hold: &mut State,
    states: &mut [State],
    now: u64,
) {
    let rules = counters.iter().map(|counter| &counter.rule);
    match *operation {
        Operation::Spend { .. } | Operation::Peek { .. } => {}
        Operation::Charge { cost } => {
            for (rule, state) in rules.zip(states) {
                let units = cost.min(MAX_UNITS.saturating_sub(rule.used(state, now)));
                if units > 0 && rule.capacity > 0 {
                    rule.charge(state, units, now);
                }
            }
        }
        Operation::Refund { turn: Some(turn), .. } if turn != hold.major || turn <= now => {}
        Operation::Refund { cost, ref receipts, .. } => {
            for (index, (rule, state)) in rules.zip(states).enumerate() {
                match receipts.get(index) {
                    Some(None) => {}
                    receipt => {
                        rule.refund(state, cost.min(MAX_UNITS), receipt.copied().flatten(), now)
                    }
                }
            }
        }
        Operation::Reset => {
            states.fill(State::default());
            *hold = State::default();
        }
        Operation::Block { duration: 0 } => *hold = State::default(),
        Operation::Block { duration } => {
            let until = now + duration.min(HORIZON);
            *hold = State { until, major: until, ..State::default() };
        }
    }
}

fn lock_out(hold: &mut State, lockout: &Lockout, now: u64) {
    let repeats = if now < hold.until { hold.minor.min(62) } else { 0 };
    let ceiling = micros(lockout.ceiling()).min(HORIZON / 2);
    hold.major = now + micros(lockout.first()).saturating_mul(1 << repeats).min(ceiling);
    hold.minor = repeats + 1;
    hold.until = hold.major + ceiling;
}
