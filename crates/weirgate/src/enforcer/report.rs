//! Tells hooks and the log what was decided.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::SECOND;
use crate::key::Key;
use crate::name::Name;
use crate::store::StoreError;
use crate::verdict::{Outcome, Verdict};

type Hook<T> = Box<dyn Fn(&Key<'_>, u64, &T) + Send + Sync>;

/// Watches an enforcer, for analytics. It is called on the request's own path, so it must be quick.
pub trait Observer: Send + Sync + 'static {
    /// A call tried to spend on the enforcer of this name, under a named plan or else the default one.
    fn decided(
        &self,
        enforcer: &'static str,
        plan: Option<&'static str>,
        key: &Key<'_>,
        verdict: &Verdict,
    );

    /// A store outside the process answered, or failed, after this long.
    fn store_answered(&self, backend: &'static str, took: Duration, error: Option<&StoreError>);
}

#[derive(Default)]
pub(super) struct Reporter {
    pub(super) observer: Option<Box<dyn Observer>>,
    pub(super) on_decision: Vec<Hook<Verdict>>,
    pub(super) on_error: Vec<Hook<StoreError>>,
    exceeded: Throttle,
    shadowed: Throttle,
}

impl Reporter {
    /// Whether a verdict on one enforced limit would be told to anyone.
    #[inline(always)]
    pub(super) fn is_interested(&self, admitted: bool, now: u64) -> bool {
        self.observer.is_some()
            || !self.on_decision.is_empty()
            || (!admitted && is_logged() && self.exceeded.is_due(now))
    }

    #[inline(always)]
    pub(super) fn decision(
        &self,
        enforcer: Name,
        plan: Option<&'static str>,
        key: &Key<'_>,
        cost: u64,
        verdict: &Verdict,
    ) {
        if let Some(observer) = &self.observer {
            observer.decided(enforcer.as_str(), plan, key, verdict);
        }
        if !self.on_decision.is_empty() || (!verdict.is_plain() && is_logged()) {
            self.tell(key, cost, verdict);
        }
    }

    #[inline(never)]
    fn tell(&self, key: &Key<'_>, cost: u64, verdict: &Verdict) {
        self.on_decision.iter().for_each(|hook| hook(key, cost, verdict));

        let shadowed = || verdict.usage().iter().find(|usage| usage.shadow && usage.is_exceeded());
        let (usage, throttle) = match verdict.outcome() {
            Outcome::Limited => (Some(&verdict.shown), &self.exceeded),
            Outcome::Ok | Outcome::Error => (shadowed(), &self.shadowed),
        };
        if let Some(usage) = usage
            && throttle.lets_through(verdict.at)
        {
            tracing::info!(
                name: "rate_limit.exceeded",
                target: "weirgate",
                { enforcer = verdict.name(), policy = usage.name(), limit = usage.limit(),
                  remaining = usage.remaining(), shadow = usage.shadow, blocked = verdict.is_blocked() },
                "rate_limit.exceeded"
            );
        }
    }

    pub(super) fn error(&self, key: &Key<'_>, cost: u64, error: &StoreError) {
        self.on_error.iter().for_each(|hook| hook(key, cost, error));
    }
}

#[inline(always)]
fn is_logged() -> bool {
    tracing::Level::INFO <= tracing::level_filters::LevelFilter::current()
}

/// Lets one event a second through, so that a flood of requests is not a flood of log lines.
#[derive(Default)]
pub(crate) struct Throttle {
    last: AtomicU64,
}

impl Throttle {
    #[inline(always)]
    fn is_due(&self, now: u64) -> bool {
        now.abs_diff(self.last.load(Relaxed)) >= SECOND
    }

    pub(crate) fn lets_through(&self, now: u64) -> bool {
        self.is_due(now) && now.abs_diff(self.last.swap(now, Relaxed)) >= SECOND
    }
}
