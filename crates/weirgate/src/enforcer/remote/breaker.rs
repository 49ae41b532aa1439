//! Stops calling a store that is down, and logs when an outage starts and ends.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::clock::SECOND;
use crate::enforcer::Fail;
use crate::enforcer::report::Throttle;
use crate::name::Name;
use crate::store::{StoreError, StoreErrorKind};
use crate::task::lock;

const FAILURES_TO_OPEN: u32 = 3;

/// How long after the last sign of failure a request may try the store itself. A background probe keeps
/// putting that off, unless there is no runtime or the process was frozen.
const REST: u64 = SECOND;

#[cfg(feature = "tokio")]
pub(super) const PROBE_INTERVAL: std::time::Duration = std::time::Duration::from_millis(200);

pub(super) struct Breaker {
    deadline: u64,
    /// Whether `trouble` holds anything. While it does not, calls take no lock.
    troubled: AtomicBool,
    last_success: AtomicU64,
    trouble: Mutex<Trouble>,
    log: Throttle,
}

#[derive(Default)]
struct Trouble {
    failures: u32,
    announced: bool,
    /// While open: when a request may next try the store, and what the others are told.
    open: Option<(u64, StoreError)>,
}

/// Whether the error speaks of the store as a whole, rather than of one key or call.
pub(super) fn is_down(error: &StoreError) -> bool {
    matches!(error.kind(), StoreErrorKind::Unavailable | StoreErrorKind::Timeout)
}

impl Breaker {
    pub(super) fn new(deadline: u64) -> Self {
        let (troubled, last_success, trouble, log) = Default::default();
        Self { deadline, troubled, last_success, trouble, log }
    }

    pub(super) fn admit(&self, now: u64) -> Result<(), StoreError> {
        if self.troubled.load(Relaxed)
            && let Some((retry_at, error)) = &mut lock(&self.trouble).open
        {
            // The lower bound is for a clock that stepped back.
            if (retry_at.saturating_sub(2 * REST + self.deadline)..*retry_at).contains(&now) {
                return Err(error.clone());
            }
            *retry_at = now + REST + self.deadline;
        }
        Ok(())
    }

    pub(super) fn succeeded(&self, now: u64, enforcer: Name, backend: &str) {
        self.last_success.store(now, Relaxed);
        if self.troubled.load(Relaxed) {
            let mut trouble = lock(&self.trouble);
            self.troubled.store(false, Relaxed);
            let announced = std::mem::take(&mut *trouble).announced;
            drop(trouble);
            if announced {
                let enforcer = enforcer.as_str();
                tracing::info!(name: "rate_limit.restored", target: "weirgate", { enforcer, backend }, "rate_limit.restored");
            }
        }
    }

    /// Returns whether this failure opened the breaker.
    pub(super) fn failed(&self, now: u64, error: &StoreError, enforcer: Name, fail: Fail) -> bool {
        let mut trouble = lock(&self.trouble);
        let announce = !trouble.announced && self.log.lets_through(now);
        let mut opened = false;
        if is_down(error) {
            self.troubled.store(true, Relaxed);
            trouble.announced |= announce;
            trouble.failures = trouble.failures.saturating_add(1);
            // While other calls succeed, only part of the store is down, and their keys stay shared.
            let all_down = now.abs_diff(self.last_success.load(Relaxed)) >= 2 * self.deadline;
            if trouble.failures >= FAILURES_TO_OPEN && all_down {
                opened =
                    trouble.open.replace((now + REST + self.deadline, error.clone())).is_none();
            }
        }
        drop(trouble);
        if announce {
            let policy = fail.applied_to(error);
            tracing::warn!(
                name: "rate_limit.unavailable",
                target: "weirgate",
                { enforcer = enforcer.as_str(), backend = error.backend(), ?policy, %error },
                "rate_limit.unavailable"
            );
        }
        opened
    }
}

#[cfg(feature = "tokio")]
impl Breaker {
    pub(super) fn is_open(&self) -> bool {
        lock(&self.trouble).open.is_some()
    }

    pub(super) fn stay_open(&self, now: u64) {
        if let Some((retry_at, _)) = &mut lock(&self.trouble).open {
            *retry_at = now + REST + self.deadline;
        }
    }

    /// Lets requests through again. The outage ends when one succeeds, and one failure reopens.
    pub(super) fn try_again(&self) {
        lock(&self.trouble).open = None;
    }
}
