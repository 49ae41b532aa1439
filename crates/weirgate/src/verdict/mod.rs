//! The answer to a call.

mod usage;

use std::fmt;
use std::time::Duration;

pub use usage::Usage;
pub(crate) use usage::seconds;
use usage::wait_until;

use crate::clock::SECOND;
use crate::headers::Headers;
use crate::name::Name;
use crate::store::{Counter, CounterReply, Reply, StoreError};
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
    /// The tightest enforced limit, with any block or lockout folded in.
    pub(crate) shown: Usage,
    /// The time that the spans count from.
    pub(crate) at: u64,
    pub(crate) style: Style,
    outcome: Outcome,
    allowed: bool,
    blocked: bool,
    /// Every limit, unless `shown` says it all.
    all: Option<Box<[Usage]>>,
    error: Option<Box<StoreError>>,
}

/// How a verdict presents itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Style {
    pub(crate) name: Name,
    pub(crate) headers: Headers,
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
        match &self.all {
            Some(all) => all,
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
        self.blocked
    }

    /// Whether the store failed, and this process counted the call instead.
    pub fn is_degraded(&self) -> bool {
        self.outcome != Outcome::Error && self.error().is_some()
    }

    /// The store's failure, for an error or a degraded verdict.
    #[inline]
    pub fn error(&self) -> Option<&StoreError> {
        self.error.as_deref()
    }

    /// This verdict for a call that goes ahead at no cost, whether or not it was limited, as a cache's hit does.
    pub fn waived(mut self) -> Self {
        self.all_usage_mut().for_each(|usage| usage.wait = 0);
        let outcome = if self.outcome == Outcome::Limited { Outcome::Ok } else { self.outcome };
        Self { outcome, allowed: true, blocked: false, ..self }
    }
}

impl Verdict {
    /// An allowed call that consulted no limit.
    #[inline(always)]
    pub(crate) fn free(style: Style) -> Self {
        Self::new(style, Usage::NONE, 0, true, None)
    }

    /// The verdict of one enforced limit.
    #[inline(always)]
    pub(crate) fn sole(style: Style, counter: &Counter, reply: &CounterReply, at: u64) -> Self {
        Self::new(style, Usage::new(counter, reply, at), at, reply.retry_at == 0, None)
    }

    #[inline(always)]
    fn new(style: Style, shown: Usage, at: u64, allowed: bool, all: Option<Box<[Usage]>>) -> Self {
        Self {
            shown,
            at,
            style,
            outcome: if allowed { Outcome::Ok } else { Outcome::Limited },
            allowed,
            blocked: false,
            all,
            error: None,
        }
    }

    /// The verdict of these limits on a key that nothing else holds back.
    #[inline]
    pub(crate) fn counted(
        style: Style,
        counters: &[Counter],
        replies: &[CounterReply],
        at: u64,
    ) -> Self {
        let usage = counters.iter().zip(replies).map(|(counter, own)| Usage::new(counter, own, at));
        let mut shown = Usage::NONE;
        for other in usage.clone().filter(|usage| !usage.shadow) {
            if other.is_tighter_than(&shown) {
                shown = other;
            }
        }
        let all = (counters.len() > usize::from(shown.is_real())).then(|| usage.collect());
        Self::new(style, shown, at, shown.wait == 0, all)
    }

    /// The verdict of `reply`, as it stands at `at`.
    pub(crate) fn from_reply(style: Style, counters: &[Counter], reply: &Reply, at: u64) -> Self {
        let Self { shown, all, .. } = Self::counted(style, counters, &reply.counters, at);
        let mut verdict = Self::new(style, shown, at, reply.fits, all);
        if let Some((_, end)) = reply.obstacle.filter(|_| !reply.fits) {
            (verdict.blocked, verdict.all) = (true, Some(verdict.usage().into()));
            let shown = &mut verdict.shown;
            shown.wait = wait_until(reply.fits_at, at);
            shown.reset = shown.reset.max(end.saturating_sub(at));
            shown.used = shown.used.max(shown.limit);
        }
        verdict
    }

    /// A caller with too much work under way. Nobody knows when it ends, so the wait is a guess.
    pub(crate) fn crowded(style: Style, most: u64) -> Self {
        let usage =
            Usage { name: Name::IN_FLIGHT, limit: most, used: most, wait: SECOND, ..Usage::NONE };
        Self::new(style, Usage { wait: SECOND, ..Usage::NONE }, 0, false, Some([usage].into()))
    }

    pub(crate) fn failed(style: Style, error: Option<StoreError>, allowed: bool) -> Self {
        Self { outcome: Outcome::Error, allowed, ..Self::free(style) }.with_error(error)
    }

    /// Adds a failure, unless the verdict has one already.
    #[inline]
    pub(crate) fn with_error(mut self, error: Option<StoreError>) -> Self {
        self.error = self.error.or(error.map(Box::new));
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
        self.blocked |= other.blocked;
        if self.error.is_none() {
            self.error.clone_from(&other.error);
        }
        let has_one_limit = self.all.is_none()
            && other.all.is_none()
            && (!self.shown.is_real()
                || !other.shown.is_real()
                || self.shown.name == other.shown.name);
        if !has_one_limit || self.outcome == Outcome::Error {
            self.all = Some(self.usage_beside(other));
        }
        if other.shown.is_tighter_than(&self.shown) {
            (self.shown, self.at) = (other.shown, other.at);
        }
        if self.outcome == Outcome::Error {
            self.shown = Usage::NONE;
        }
    }

    fn usage_beside(&self, other: &Self) -> Box<[Usage]> {
        let mut all = self.usage().to_vec();
        for usage in other.usage() {
            match all.iter_mut().find(|own| (own.name, own.shadow) == (usage.name, usage.shadow)) {
                Some(own) if usage.is_tighter_than(own) => *own = *usage,
                Some(_) => {}
                None => all.push(*usage),
            }
        }
        all.into()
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

    /// Lists the shown limit as violated, for as long as the caller is blocked.
    pub(crate) fn blame_shown_limit(&mut self) {
        let shown = self.shown;
        let all = self.all.iter_mut().flatten();
        all.filter(|usage| usage.name == shown.name).for_each(|usage| usage.wait = shown.wait);
    }

    /// This allowed verdict, as it stands without `units` that were given back or not yet spent.
    #[inline]
    pub(crate) fn less_used(mut self, units: u64) -> Self {
        for usage in self.all_usage_mut().filter(|usage| !usage.is_exceeded()) {
            usage.used = usage.used().map_or(usage.used, |used| used.saturating_sub(units));
        }
        self
    }

    #[inline]
    fn all_usage_mut(&mut self) -> impl Iterator<Item = &mut Usage> {
        self.all.iter_mut().flatten().chain([&mut self.shown])
    }

    #[inline(always)]
    pub(crate) fn wait(&self) -> Option<u64> {
        Some(self.shown.wait).filter(|wait| *wait != 0 && *wait != NEVER)
    }

    /// Whether there is nothing to tell beyond an allowed call.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.allowed && self.all.is_none()
    }

    /// The same verdict, moved field by field. Where it meets one that was built in registers, a plain
    /// move would force both through memory.
    #[inline(always)]
    pub(crate) fn by_value(self) -> Self {
        Self {
            outcome: self.outcome,
            blocked: self.blocked,
            error: self.error,
            ..Self::new(self.style, self.shown, self.at, self.allowed, self.all)
        }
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
