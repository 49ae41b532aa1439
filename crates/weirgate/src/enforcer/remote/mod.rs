//! What every store outside the process needs: digests, a deadline, a breaker, and the fail policy.

mod breaker;
mod lease;

use std::sync::Arc;
use std::time::Duration;

use breaker::Breaker;
use lease::Leases;

use super::Shared;
use super::plan::{Counters, Setting};
use crate::clock::{Time, micros};
use crate::error::ConfigError;
use crate::key::{Key, Keyer, sha256};
use crate::store::{Ability, Call, Operation, Reply, Store, StoreError, StoreErrorKind, StoreKey};
use crate::verdict::Verdict;

const MAX_PLAIN_KEY: usize = 200;

/// What an enforcer does when its store fails or misses the deadline.
///
/// A contended key or a full queue is not an outage, since callers can cause it. It is treated as
/// `Closed` unless the policy is `Open`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Fail {
    /// Count in this process, starting from what the store last said. Nobody is locked out, and each
    /// process admits at most one more quota. The verdict is marked degraded.
    #[default]
    Local,
    /// Allow the call, uncounted and with no fields.
    Open,
    /// Refuse the call: 503 over HTTP, `UNAVAILABLE` over gRPC.
    Closed,
}

impl Fail {
    fn applied_to(self, error: &StoreError) -> Self {
        match (self, error.kind()) {
            (Self::Local, StoreErrorKind::Busy | StoreErrorKind::Unsupported) => Self::Closed,
            _ => self,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct RemoteOptions {
    pub(super) deadline: Option<Duration>,
    pub(super) replicas: Option<u32>,
    pub(super) plain_keys: bool,
    pub(super) lease: Option<(u64, Duration)>,
}

impl RemoteOptions {
    pub(super) fn check(&self, fail: Fail, setting: Setting<'_>) -> Result<(), ConfigError> {
        if self.deadline == Some(Duration::ZERO) {
            return Err(ConfigError::invalid("deadline", "0s", "every call would fail"));
        }
        if let Some((units, lifetime)) = self.lease {
            if units == 0 || lifetime.is_zero() {
                return Err(ConfigError::invalid(
                    "lease",
                    format!("{units}, {lifetime:?}"),
                    "neither can be 0",
                ));
            }
            if setting.store.is_none() {
                return Err(ConfigError::conflict(
                    "lease",
                    "store",
                    "the memory store is local already",
                ));
            }
            setting.require("lease", Ability::Adjustments)?;
        }
        match self.replicas {
            Some(0) => Err(ConfigError::invalid("replicas", 0, "there is at least this one")),
            Some(_) if fail != Fail::Local => Err(ConfigError::conflict(
                "replicas",
                "fail",
                "only `Fail::Local` counts in each replica",
            )),
            _ => Ok(()),
        }
    }
}

pub(super) struct Remote {
    pub(super) store: Box<dyn Store>,
    pub(super) leases: Option<Leases>,
    keyer: Option<Keyer>,
    plain_keys: bool,
    deadline: Duration,
    replicas: u64,
    time: Time,
    breaker: Breaker,
}

impl Remote {
    pub(super) fn new(
        store: Box<dyn Store>,
        keyer: Option<Keyer>,
        options: RemoteOptions,
        time: Time,
    ) -> Self {
        let deadline = options.deadline.unwrap_or_else(|| store.deadline());
        Self {
            store,
            leases: options.lease.map(|(units, lifetime)| Leases::new(units, lifetime)),
            keyer,
            plain_keys: options.plain_keys,
            deadline,
            replicas: options.replicas.unwrap_or(1).into(),
            time,
            breaker: Breaker::new(micros(deadline)),
        }
    }

    pub(super) async fn run(
        self: &Arc<Self>,
        shared: &Shared,
        key: &Key<'_>,
        counters: &Counters,
        operation: Operation,
    ) -> Verdict {
        if let Some(leases) = &self.leases {
            leases.make_way_for(&operation, shared.caller(key));
        }
        match self.ask(shared, key, counters, operation.clone()).await {
            Ok(reply) => Verdict::from_reply(shared.style, counters, &reply),
            Err(error) => self.apply_policy(shared, key, counters, &operation, error),
        }
    }

    fn apply_policy(
        &self,
        shared: &Shared,
        key: &Key<'_>,
        counters: &Counters,
        operation: &Operation,
        error: StoreError,
    ) -> Verdict {
        shared.reporter.error(key, operation.cost(), &error);
        match shared.fail.applied_to(&error) {
            Fail::Local => self.run_locally(shared, key, counters, operation).with_error(error),
            policy => Verdict::failed(shared.style, error, policy == Fail::Open),
        }
    }

    pub(super) fn run_locally(
        &self,
        shared: &Shared,
        key: &Key<'_>,
        counters: &Counters,
        operation: &Operation,
    ) -> Verdict {
        let share = self.local_share(counters, operation.cost());
        shared.run_in_memory(shared.caller(key), share.as_ref().unwrap_or(counters), operation)
    }

    fn local_share(&self, counters: &Counters, cost: u64) -> Option<Counters> {
        (self.replicas > 1).then(|| {
            counters.iter().map(|counter| counter.shared_by(self.replicas, cost)).collect()
        })
    }

    async fn ask(
        self: &Arc<Self>,
        shared: &Shared,
        key: &Key<'_>,
        counters: &Counters,
        operation: Operation,
    ) -> Result<Reply, StoreError> {
        let now = self.time.now();
        self.breaker.admit(now)?;
        let (enforcer, deadline) = (shared.style.name, self.deadline);
        let call = |operation| Call {
            enforcer,
            key: self.store_key(shared, key),
            counters: counters.clone(),
            operation,
            now,
            deadline,
        };

        let (is_spend, is_peek) = (
            matches!(operation, Operation::Spend { .. }),
            matches!(operation, Operation::Peek { .. }),
        );
        let result = self.send(call(operation)).await;
        let answered = self.time.now();
        if let Some(observer) = &shared.reporter.observer {
            observer.store_answered(
                self.store.name(),
                Duration::from_micros(answered.saturating_sub(now)),
                result.as_ref().err(),
            );
        }
        match &result {
            Ok(reply) => {
                self.breaker.succeeded(answered, enforcer, self.store.name());
                if shared.fail == Fail::Local {
                    let share = self.local_share(counters, 0);
                    shared.memory.mirror(
                        shared.caller(key),
                        share.as_ref().unwrap_or(counters),
                        reply,
                        if is_spend { reply.admitted } else { !is_peek },
                        self.replicas,
                        answered,
                    );
                }
            }
            Err(error) => {
                if self.breaker.failed(answered, error, enforcer, shared.fail) {
                    self.watch_for_return(call(Operation::Peek { cost: 1 }));
                }
            }
        }
        result
    }

    /// Starts the call before the future is built, which keeps the future small.
    fn send(&self, mut call: Call) -> impl Future<Output = Result<Reply, StoreError>> {
        call.deadline = self.deadline.saturating_add(self.store.warm_up(&call));
        let (expected, deadline) = (call.counters.len(), call.deadline);
        let reply = self.time.within(deadline, self.store.execute(call));
        let error = |kind, cause: String| Err(StoreError::new(self.store.name(), kind, cause));
        async move {
            match reply.await {
                Some(Ok(reply)) if !reply.is_sound(expected) => {
                    error(StoreErrorKind::BadState, "its reply makes no sense".into())
                }
                Some(answered) => answered,
                None => error(StoreErrorKind::Timeout, format!("no answer in {deadline:?}")),
            }
        }
    }

    fn store_key(&self, shared: &Shared, key: &Key<'_>) -> StoreKey {
        let parts = [&shared.style.name.as_str().into(), key];
        StoreKey {
            digest: self
                .keyer
                .as_ref()
                .map_or_else(|| sha256(&parts), |keyer| keyer.digest(&parts)),
            plain: self
                .plain_keys
                .then(|| key.reveal())
                .filter(|text| text.len() <= MAX_PLAIN_KEY)
                .map(Into::into),
        }
    }

    /// Tries the store in the background while the breaker is open, so that no request has to.
    #[cfg(feature = "tokio")]
    fn watch_for_return(self: &Arc<Self>, mut probe: Call) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (remote, time) = (Arc::downgrade(self), self.time.clone());
        runtime.spawn(async move {
            loop {
                time.sleep(breaker::PROBE_INTERVAL).await;
                let Some(remote) = remote.upgrade().filter(|remote| remote.breaker.is_open())
                else {
                    return;
                };
                // Another key each time, since only part of the store may be down.
                probe.key.digest = sha256(&[&(&probe.key.digest).into()]);
                match remote.send(Call { now: time.now(), ..probe.clone() }).await {
                    Err(error) if breaker::is_down(&error) => remote.breaker.stay_open(time.now()),
                    _ => return remote.breaker.try_again(),
                }
            }
        });
    }

    #[cfg(not(feature = "tokio"))]
    fn watch_for_return(self: &Arc<Self>, _probe: Call) {}
}
