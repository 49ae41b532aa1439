//! The answer to a call.

mod usage;

use std::fmt;
use std::time::Duration;

use smallvec::SmallVec;

pub use usage::Usage;
pub(crate) use usage::seconds;
use usage::wait_until;

use crate::clock::SECOND;
use crate::headers::Headers;
use crate::name::Name;
use crate::store::{Counter, Decision, Receipt, Reply, StoreError};
use crate::strategy::NEVER;

/// What came of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The cost fits.
    Ok,
    /// A limit, a lockout or a block refused the call, and nothing was spent.
    Limited,
    /// The store failed, and nothing counted the call. See [`Verdict::allowed`].
    Error,
}

/// The answer to a call. Its numbers are those of the tightest limit; [`usage`](Self::usage) has them all.
#[derive(Clone)]
#[must_use = "a verdict limits nothing until `allowed()` is checked"]
pub struct Verdict {
    /// The tightest enforced limit, with any hold folded in.
    pub(crate) shown: Usage,
    /// The time that the spans count from.
    pub(crate) at: u64,
    pub(crate) style: Style,
    outcome: Outcome,
    allowed: bool,
    detail: Option<Box<Detail>>,
}

/// How a verdict presents itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Style {
    pub(crate) name: Name,
    pub(crate) headers: Headers,
}

/// What the commonest verdicts can do without.
#[derive(Clone, Default)]
struct Detail {
    usage: SmallVec<[Usage; 2]>,
    error: Option<Box<StoreError>>,
    blocked: bool,
    /// How long the call must wait for the turn that it booked.
    delay: u64,
}

impl Verdict {
    /// What came of the call.
    #[inline]
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Whether to go ahead: the cost fitted, or the store failed and the policy is to fail open.
    #[inline]
    pub fn allowed(&self) -> bool {
        self.allowed
    }

    /// The name of the enforcer, or the policy name of the gate, that gave this verdict.
    pub fn name(&self) -> &'static str {
        self.style.name.as_str()
    }

    /// The size of the budget. Like the other numbers, it is `None` if no enforced limit was consulted:
    /// for a cost of 0, an unlimited plan, or a store that failed.
    #[inline]
    pub fn limit(&self) -> Option<u64> {
        self.shown.is_real().then_some(self.shown.limit)
    }

    /// The units left after this call.
    #[inline]
    pub fn remaining(&self) -> Option<u64> {
        self.shown.remaining()
    }

    /// How long until the whole budget is back, if nothing more is spent.
    #[inline]
    pub fn reset_after(&self) -> Option<Duration> {
        self.shown.is_real().then(|| self.shown.reset_after())
    }

    /// How long until this cost fits, to the microsecond. `None` unless the call was limited, and for a
    /// cost that can never fit.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        self.wait().map(Duration::from_micros)
    }

    /// Every limit that was consulted, shadow limits included, in the order that they were declared.
    pub fn usage(&self) -> &[Usage] {
        match &self.detail {
            Some(detail) => &detail.usage,
            None => &std::slice::from_ref(&self.shown)[..self.shown.is_real().into()],
        }
    }

    /// The names of the enforced limits that the cost did not fit.
    pub fn violated(&self) -> impl Iterator<Item = &'static str> {
        self.usage().iter().filter(|usage| usage.is_exceeded() && !usage.shadow).map(Usage::name)
    }

    /// The names of the shadow limits that would have refused this call.
    pub fn shadowed(&self) -> impl Iterator<Item = &'static str> {
        self.usage().iter().filter(|usage| usage.is_exceeded() && usage.shadow).map(Usage::name)
    }

    /// Whether the caller is locked out, blocked, or behind others who wait their turn.
    pub fn is_blocked(&self) -> bool {
        self.detail.as_ref().is_some_and(|detail| detail.blocked)
    }

    /// Whether the store failed, and this process counted the call instead.
    pub fn is_degraded(&self) -> bool {
        self.outcome != Outcome::Error && self.error().is_some()
    }

    /// The store's failure, for an error or a degraded verdict.
    #[inline]
    pub fn error(&self) -> Option<&StoreError> {
        self.detail.as_ref()?.error.as_deref()
    }
}

impl Verdict {
    /// An allowed call that consulted no limit.
    #[inline(always)]
    pub(crate) fn free(style: Style) -> Self {
        Self { shown: Usage::NONE, at: 0, style, outcome: Outcome::Ok, allowed: true, detail: None }
    }

    /// A call that went at `at` if it was `admitted`, and was asked at `at` if not.
    #[inline(always)]
    pub(crate) fn counted(
        style: Style,
        counters: &[Counter],
        decisions: &[Decision],
        at: u64,
        admitted: bool,
    ) -> Self {
        let outcome = if admitted { Outcome::Ok } else { Outcome::Limited };
        let (shown, detail) = match (counters, decisions) {
            ([counter], [decision]) if !counter.shadow => (Usage::new(counter, decision, at), None),
            _ => {
                let mut detail = Box::<Detail>::default();
                let mut shown = Usage::NONE;
                for (counter, decision) in counters.iter().zip(decisions) {
                    let usage = Usage::new(counter, decision, at);
                    if !usage.shadow && usage.tightness() > shown.tightness() {
                        shown = usage;
                    }
                    detail.usage.push(usage);
                }
                (shown, Some(detail))
            }
        };
        Self { shown, at, style, outcome, allowed: admitted, detail }
    }

    pub(crate) fn from_reply(style: Style, counters: &[Counter], reply: &Reply) -> Self {
        let at = if reply.admitted { reply.fits_at } else { reply.now };
        let mut verdict = Self::counted(style, counters, &reply.decisions, at, reply.admitted);
        if at > reply.now {
            verdict.detail().delay = at - reply.now;
        }
        if reply.held_until != 0 && !reply.admitted {
            verdict.detail().blocked = true;
            let shown = &mut verdict.shown;
            shown.wait = wait_until(reply.fits_at, at);
            shown.reset = shown.reset.max(reply.held_until.saturating_sub(at));
            shown.used = shown.used.max(shown.limit);
        }
        verdict
    }

    /// A caller with too much work under way. Nobody knows when it ends, so the wait is a guess.
    pub(crate) fn crowded(style: Style, most: u64) -> Self {
        let usage =
            Usage { name: Name::IN_FLIGHT, limit: most, used: most, wait: SECOND, ..Usage::NONE };
        let mut verdict = Self { outcome: Outcome::Limited, allowed: false, ..Self::free(style) };
        verdict.detail().usage.push(usage);
        verdict.shown.wait = SECOND;
        verdict
    }

    pub(crate) fn failed(style: Style, error: StoreError, allowed: bool) -> Self {
        Self { outcome: Outcome::Error, allowed, ..Self::free(style) }.with_error(error)
    }

    pub(crate) fn with_error(mut self, error: StoreError) -> Self {
        self.detail().error = Some(Box::new(error));
        self
    }

    /// Combines the verdicts of one all-or-nothing call. Of limits with one name, the tighter is kept.
    pub(crate) fn merge(&mut self, other: &Self) {
        let severity = |verdict: &Self| {
            (
                verdict.outcome == Outcome::Limited,
                !verdict.allowed,
                verdict.outcome == Outcome::Error,
            )
        };
        if severity(other) > severity(self) {
            (self.outcome, self.allowed) = (other.outcome, other.allowed);
        }
        let detail = self.detail();
        detail.blocked |= other.is_blocked();
        detail.error = detail.error.take().or_else(|| other.error().cloned().map(Box::new));
        for usage in other.usage() {
            match detail
                .usage
                .iter_mut()
                .find(|own| (own.name, own.shadow) == (usage.name, usage.shadow))
            {
                Some(own) => *own = std::cmp::max_by_key(*own, *usage, Usage::tightness),
                None => detail.usage.push(*usage),
            }
        }
        if other.shown.tightness() > self.shown.tightness() {
            (self.shown, self.at) = (other.shown, other.at);
        }
        if self.outcome == Outcome::Error {
            self.shown = Usage::NONE;
        }
    }

    /// Presents the verdict as a gate's, renaming the limit that had the enforcer's name.
    #[inline(always)]
    pub(crate) fn restyle(&mut self, style: Style) {
        let old = std::mem::replace(&mut self.style, style).name;
        if old != style.name {
            for usage in self.all_usage_mut().filter(|usage| usage.name == old) {
                usage.name = style.name;
            }
        }
    }

    /// This allowed verdict, as it stands once its `cost` has been given back.
    pub(crate) fn before_spending(&self, cost: u64) -> Self {
        let mut verdict = self.clone();
        for usage in verdict.all_usage_mut().filter(|usage| !usage.is_exceeded()) {
            usage.used = usage.used().map_or(usage.used, |used| used.saturating_sub(cost));
        }
        verdict
    }

    fn all_usage_mut(&mut self) -> impl Iterator<Item = &mut Usage> {
        self.detail.iter_mut().flat_map(|detail| &mut detail.usage).chain([&mut self.shown])
    }

    /// The proof of each charge that this verdict made.
    pub(crate) fn receipts(&self) -> Vec<Option<Receipt>> {
        self.usage().iter().map(|usage| usage.receipt(self.at)).collect()
    }

    #[inline(always)]
    pub(crate) fn wait(&self) -> Option<u64> {
        Some(self.shown.wait).filter(|wait| *wait != 0 && *wait != NEVER)
    }

    pub(crate) fn delay(&self) -> u64 {
        self.detail.as_ref().map_or(0, |detail| detail.delay)
    }

    /// Whether there is nothing to tell beyond an allowed call.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.allowed && self.detail.is_none()
    }

    fn detail(&mut self) -> &mut Detail {
        let usage = if self.detail.is_none() { self.usage().into() } else { SmallVec::new() };
        self.detail.get_or_insert_with(|| Box::new(Detail { usage, ..Detail::default() }))
    }
}

impl fmt::Debug for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verdict")
            .field("name", &self.name())
            .field("outcome", &self.outcome)
            .field("allowed", &self.allowed)
            .field("retry_after", &self.retry_after())
            .field("blocked", &self.is_blocked())
            .field("usage", &self.usage())
            .field("error", &self.error())
            .finish()
    }
}
