//! The enforcer: it picks the limits, asks the store, applies the fail policy, and tells the hooks.

mod acquire;
mod builder;
mod future;
mod in_memory;
mod joint;
mod manage;
mod plan;
mod remote;
mod report;
mod reservation;
mod sync;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire};

use arc_swap::ArcSwap;

pub use builder::EnforcerBuilder;
use future::Enforcing;
pub(crate) use joint::spend_jointly;
pub use joint::{Charge, enforce_all};
pub use plan::Plan;
use plan::{Counters, Plans};
pub use remote::Fail;
use remote::Remote;
pub use report::Observer;
use report::Reporter;
pub(crate) use report::Throttle;
pub use reservation::Reservation;
pub use sync::SyncEnforcer;

use crate::clock::Time;
use crate::key::Key;
use crate::name::Name;
use crate::quota::{Lockout, Quota};
use crate::store::{Caller, Counter, MemoryStore, Operation, StoreError};
use crate::verdict::{Style, Verdict};

/// Decides whether a caller may spend. It is a cheap handle, and clones share one budget.
///
/// ```
/// use weirgate::{Enforcer, Outcome, Quota};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let enforcer = Enforcer::new(Quota::per_minute(100));
/// let verdict = enforcer.enforce("user:42", 1).await;
/// assert_eq!(verdict.outcome(), Outcome::Ok);
/// assert_eq!(verdict.remaining(), Some(99));
/// # }
/// ```
#[derive(Clone)]
pub struct Enforcer {
    shared: Arc<Shared>,
    choice: Choice,
}

/// Which limits a handle applies.
#[derive(Clone)]
enum Choice {
    Default,
    Plan(Name),
    Fixed(Counters),
}

struct Shared {
    style: Style,
    /// Tells this enforcer's holds from those of others in one memory store.
    hold_id: u64,
    time: Time,
    lockout: Option<Lockout>,
    fail: Fail,
    /// The store itself, or else where calls are counted while the remote one is down.
    memory: MemoryStore,
    remote: Option<Arc<Remote>>,
    reporter: Reporter,
    /// The default plan as built. Until it is `changed`, calls read this and skip the swap's atomics.
    initial: Counters,
    /// The same, if it is one enforced limit.
    sole: Option<[Counter; 1]>,
    changed: AtomicBool,
    plans: ArcSwap<Plans>,
}

impl Enforcer {
    /// An enforcer named `default`, which counts in memory.
    ///
    /// # Panics
    ///
    /// On an impossible quota, with the error that [`EnforcerBuilder::build`] would return.
    #[track_caller]
    pub fn new(quota: Quota) -> Self {
        match Self::builder(Name::DEFAULT.as_str()).quota(quota).build() {
            Ok(enforcer) => enforcer,
            Err(error) => panic!("{error}"),
        }
    }

    /// Starts to configure an enforcer. The name keeps enforcers on one store apart, and callers see it.
    ///
    /// Each distinct name, also of a limit or a plan, stays in memory for good: never make one from a request.
    pub fn builder(name: impl Into<String>) -> EnforcerBuilder {
        EnforcerBuilder::new(name.into())
    }

    /// Spends `cost` units of the key's budget if they fit, and nothing if they do not.
    ///
    /// It never panics and never fails: if the store does, the [`Fail`] policy decides. A cost of 0 is
    /// always allowed, and does not touch the store.
    #[inline(always)]
    pub fn enforce<'a>(
        &'a self,
        key: impl Into<Key<'a>>,
        cost: u64,
    ) -> impl Future<Output = Verdict> + Send + 'a {
        Enforcing { enforcer: self, key: key.into(), cost, remote: None }
    }

    /// The enforcer's name.
    pub fn name(&self) -> &'static str {
        self.shared.style.name.as_str()
    }

    /// The name and quota of each limit that this handle applies, shadow limits included.
    pub fn quotas(&self) -> Vec<(&'static str, Quota)> {
        self.counters().iter().map(|counter| (counter.name(), counter.quota())).collect()
    }

    /// What happens when the store fails.
    pub fn fail_policy(&self) -> Fail {
        self.shared.fail
    }

    /// The memory store that counts, or that would during an outage, to watch its size and its drops.
    pub fn memory(&self) -> &MemoryStore {
        &self.shared.memory
    }

    #[inline(always)]
    pub(crate) fn is_in_memory(&self) -> bool {
        self.shared.remote.is_none()
    }

    /// Whether nothing but this handle can reach its counts.
    pub(crate) fn is_isolated(&self) -> bool {
        self.is_in_memory()
            && Arc::strong_count(&self.shared) == 1
            && !self.shared.memory.is_shared()
    }

    pub(crate) fn style(&self) -> Style {
        self.shared.style
    }

    pub(crate) fn time(&self) -> &Time {
        &self.shared.time
    }

    /// Spends, through a lease if there is one. Its future is large, so box it.
    pub(crate) async fn spend_unreported(&self, key: &Key<'_>, cost: u64) -> Verdict {
        let shared = &*self.shared;
        match &shared.remote {
            Some(remote) if cost > 0 => remote.spend(shared, key, &self.counters(), cost).await,
            _ => self.spend_in_memory(shared.caller(key), cost),
        }
    }

    /// Decides from this process's lease, if it has one that can.
    fn enforce_leased(&self, key: &Key<'_>, cost: u64) -> Option<Verdict> {
        let leases = self.shared.remote.as_ref()?.leases.as_ref().filter(|_| cost > 0)?;
        let verdict =
            self.with_counters(|counters| leases.spend(&self.shared, key, counters, cost))?;
        self.report(key, cost, &verdict);
        Some(verdict)
    }

    async fn spend(&self, key: &Key<'_>, counters: &Counters, cost: u64) -> Verdict {
        if self.is_in_memory() || cost == 0 {
            return self.shared.spend_in_memory(self.shared.caller(key), counters, cost);
        }
        self.run(key, counters, self.shared.spending(cost)).await
    }

    /// Runs any operation on any store.
    async fn run(&self, key: &Key<'_>, counters: &Counters, operation: Operation) -> Verdict {
        let shared = &*self.shared;
        match &shared.remote {
            None => shared.run_in_memory(shared.caller(key), counters, &operation),
            Some(remote) => Box::pin(remote.run(shared, key, counters, operation)).await,
        }
    }

    #[inline(always)]
    pub(crate) fn report(&self, key: &Key<'_>, cost: u64, verdict: &Verdict) {
        let plan = if let Choice::Plan(name) = &self.choice { Some(name.as_str()) } else { None };
        self.shared.reporter.decision(self.shared.style.name, plan, key, cost, verdict);
    }

    pub(crate) fn report_error(&self, key: &Key<'_>, cost: u64, error: &StoreError) {
        self.shared.reporter.error(key, cost, error);
    }

    fn counters(&self) -> Counters {
        self.with_counters(Counters::clone)
    }

    #[inline(always)]
    fn with_counters<R>(&self, read: impl FnOnce(&Counters) -> R) -> R {
        let plans;
        read(match &self.choice {
            Choice::Fixed(counters) => counters,
            Choice::Default if !self.shared.changed.load(Acquire) => &self.shared.initial,
            choice => {
                plans = self.shared.plans.load();
                plans.get(if let Choice::Plan(name) = choice { Some(name.as_str()) } else { None })
            }
        })
    }
}

impl Shared {
    #[inline(always)]
    fn caller(&self, key: &Key<'_>) -> Caller {
        self.memory.caller(key, self.hold_id)
    }

    fn spending(&self, cost: u64) -> Operation {
        Operation::Spend { cost, max_wait: 0, lockout: self.lockout }
    }
}

/// An enforcer made by [`Enforcer::new`], so that a middleware takes either.
impl From<Quota> for Enforcer {
    #[track_caller]
    fn from(quota: Quota) -> Self {
        Self::new(quota)
    }
}

impl fmt::Debug for Enforcer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Enforcer")
            .field("name", &self.name())
            .field("quotas", &self.quotas())
            .field(
                "store",
                &self.shared.remote.as_ref().map_or("memory", |remote| remote.store.name()),
            )
            .field("fail", &self.shared.fail)
            .finish_non_exhaustive()
    }
}
