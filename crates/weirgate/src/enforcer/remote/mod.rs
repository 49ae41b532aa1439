//! What every store outside the process needs: digests, a deadline and a breaker.

mod breaker;
mod lease;

use std::sync::Arc;
use std::time::Duration;

use breaker::Breaker;
pub(super) use lease::{Lease, Leases};
use smallvec::{SmallVec, smallvec};

use super::run::Ask;
use super::{Core, Event, Fail};
use crate::clock::{Time, micros};
use crate::error::ConfigError;
use crate::key::{Key, Keyer, sha256};
use crate::name::Name;
use crate::store::{
    Ability, Call, Calls, Replies, Reply, Store, StoreError, StoreErrorKind, StoreKey,
};

const MAX_PLAIN_KEY: usize = 200;

#[derive(Clone, Copy, Default)]
pub(super) struct RemoteOptions {
    pub(super) deadline: Option<Duration>,
    pub(super) replicas: Option<u32>,
    pub(super) plain_keys: bool,
    pub(super) lease: Option<(u64, Duration)>,
}

impl RemoteOptions {
    pub(super) fn check(&self, core: &Core) -> Result<(), ConfigError> {
        if self.deadline == Some(Duration::ZERO) {
            return Err(ConfigError::invalid("deadline", "0s", "every call would fail"));
        }
        if let Some((units, lifetime)) = self.lease {
            if units == 0 || lifetime.is_zero() {
                let lease = format!("{units}, {lifetime:?}");
                return Err(ConfigError::invalid("lease", lease, "neither can be 0"));
            }
            if core.remote.is_none() {
                let rule = "the memory store is local already";
                return Err(ConfigError::conflict("lease", "store", rule));
            }
            core.require("lease", Ability::Adjustments)?;
        }
        match self.replicas {
            Some(0) => Err(ConfigError::invalid("replicas", 0, "there is at least this one")),
            Some(_) if core.fail != Fail::Local => {
                let rule = "only `Fail::Local` counts in each replica";
                Err(ConfigError::conflict("replicas", "fail", rule))
            }
            _ => Ok(()),
        }
    }
}

pub(super) struct Remote {
    pub(super) store: Box<dyn Store>,
    pub(super) leases: Option<Leases>,
    pub(super) replicas: u64,
    service: Name,
    keyer: Option<Keyer>,
    plain_keys: bool,
    deadline: Duration,
    time: Time,
    breaker: Breaker,
}

impl Remote {
    pub(super) fn new(
        store: Box<dyn Store>,
        service: Name,
        keyer: Option<Keyer>,
        options: RemoteOptions,
        time: Time,
    ) -> Self {
        let deadline = options.deadline.unwrap_or_else(|| store.deadline());
        Self {
            store,
            leases: options.lease.map(|(units, lifetime)| Leases::new(units, lifetime)),
            service,
            keyer,
            plain_keys: options.plain_keys,
            deadline,
            replicas: options.replicas.unwrap_or(1).into(),
            time,
            breaker: Breaker::new(micros(deadline)),
        }
    }

    /// Whether one request can take the calls of both.
    pub(super) fn shares_store_with(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.store.id().is_some_and(|id| other.store.id() == Some(id))
    }

    /// Sends the asks of one request together. They are all for this store, and this breaker speaks for them.
    pub(super) async fn ask(self: &Arc<Self>, core: &Core, asks: &[Ask<'_>]) -> Replies {
        let now = self.time.now();
        if let Err(error) = self.breaker.admit(now) {
            return smallvec![Err(error); asks.len()];
        }
        let replies = self.send(asks.iter().map(|ask| self.call(ask)).collect()).await;
        let (answered, backend) = (self.time.now(), self.store.name());
        let took = Duration::from_micros(answered.saturating_sub(now));
        let error = replies.iter().find_map(|reply| reply.as_ref().err());
        core.reporter.tell(&Event::StoreAnswered { backend, took, error });
        if replies.iter().any(Result::is_ok) {
            self.breaker.succeeded(answered, core.style.name, backend);
        }
        if let Some(error) = error
            && self.breaker.failed(answered, error, core.style.name, core.fail)
        {
            self.watch_for_return(self.call(&asks[0]).to_peek(1));
        }
        replies
    }

    fn call(&self, Ask { limits, key, operation }: &Ask<'_>) -> Call {
        let core = &*limits.core;
        let own = core.remote.as_deref().unwrap_or(self);
        Call {
            enforcer: core.style.name,
            key: own.store_key(core.style.name, key),
            counters: limits.counters.clone(),
            operation: operation.clone(),
            now: core.time.now(),
            deadline: own.deadline,
        }
    }

    /// Starts the calls before the future is built, which keeps the future small.
    fn send(&self, mut calls: Calls) -> impl Future<Output = Replies> {
        let warm_up = calls.iter().map(|call| self.store.warm_up(call)).max().unwrap_or_default();
        let deadline =
            calls.iter().map(Call::deadline).min().unwrap_or_default().saturating_add(warm_up);
        calls.iter_mut().for_each(|call| call.deadline = deadline);
        let sizes: SmallVec<[_; 4]> = calls.iter().map(|call| call.counters.len()).collect();
        let replies = self.time.within(deadline, self.store.execute_all(calls));

        let error = |kind, cause: String| Err(StoreError::new(self.store.name(), kind, cause));
        let checked = move |reply: Option<Result<Reply, _>>, size| match reply {
            Some(reply) if reply.as_ref().map_or(true, |reply| reply.is_sound(size)) => reply,
            _ => error(StoreErrorKind::BadState, "its reply makes no sense".into()),
        };
        async move {
            let Some(mut replies) = replies.await.map(Replies::into_iter) else {
                let late = error(StoreErrorKind::Timeout, format!("no answer in {deadline:?}"));
                return smallvec![late; sizes.len()];
            };
            sizes.into_iter().map(|size| checked(replies.next(), size)).collect()
        }
    }

    /// The digest is part of the stored format. That of the service `default` leaves its name out.
    fn store_key(&self, enforcer: Name, key: &Key<'_>) -> StoreKey {
        let parts = [&self.service.as_str().into(), &enforcer.as_str().into(), key];
        let parts = &parts[usize::from(self.service == Name::DEFAULT)..];
        let plain =
            self.plain_keys.then(|| key.reveal()).filter(|text| text.len() <= MAX_PLAIN_KEY);
        StoreKey {
            digest: self.keyer.as_ref().map_or_else(|| sha256(parts), |keyer| keyer.digest(parts)),
            plain: plain.map(Into::into),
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
                match &*remote.send([Call { now: time.now(), ..probe.clone() }].into()).await {
                    [Err(error)] if breaker::is_down(error) => remote.breaker.stay_open(time.now()),
                    _ => return remote.breaker.try_again(),
                }
            }
        });
    }

    #[cfg(not(feature = "tokio"))]
    fn watch_for_return(self: &Arc<Self>, _probe: Call) {}
}
