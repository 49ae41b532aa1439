//! The store on Cloudflare's rate-limit binding, which answers only yes or no.

use std::time::Duration;

use weirgate::store::{
    Ability, BoxFuture, Call, Calls, CounterReply, Operation, Replies, Reply, Store, StoreErrorKind,
};
use weirgate::{ConfigError, Enforcer, EnforcerBuilder, Quota, StoreError, Strategy};
use worker::send::SendFuture;

use crate::unavailable;

const NAME: &str = "rate-limit binding";

/// Each unit of a cost is one call to the binding.
const MAX_COST: u64 = 10;

/// The rate-limit binding. Implement it to fake one.
pub trait Binding: Send + Sync + 'static {
    /// Counts one call, and says whether it is within the limit.
    fn limit(&self, key: &str) -> impl Future<Output = Result<bool, StoreError>> + Send;
}

impl Binding for worker::RateLimiter {
    fn limit(&self, key: &str) -> impl Future<Output = Result<bool, StoreError>> + Send {
        SendFuture::new(async {
            self.limit(key.into())
                .await
                .map(|outcome| outcome.success)
                .map_err(|error| unavailable(NAME, error))
        })
    }
}

/// Counts in Cloudflare's rate-limit binding: approximately, and in each location.
///
/// What remains is unknown, and the reset is always a whole period. A cost of n makes n calls, stopping at
/// the first refusal; one above 10 never fits. It cannot peek, reset or refund.
#[derive(Debug)]
pub struct BindingStore<B> {
    binding: B,
    quota: Quota,
    period: u64,
}

impl<B: Binding> BindingStore<B> {
    /// Takes the limit and the period that the binding was declared with, since it cannot tell them.
    pub fn new(binding: B, limit: u64, period: Duration) -> Result<Self, ConfigError> {
        if ![10, 60].map(Duration::from_secs).contains(&period) {
            return Err(ConfigError::invalid(
                "period",
                format!("{period:?}"),
                "the binding's is 10 or 60 seconds",
            ));
        }
        Ok(Self {
            binding,
            quota: Quota::new(limit, period).strategy(Strategy::FixedWindow),
            period: period.as_micros() as u64,
        })
    }

    /// Starts an enforcer on this store, with the declared quota.
    pub fn enforcer(self, name: impl Into<String>) -> EnforcerBuilder {
        Enforcer::builder(name).quota(self.quota).store(self)
    }

    async fn spend(&self, call: Call) -> Result<Reply, StoreError> {
        let cost = match (call.operation(), &**call.counters()) {
            (Operation::Spend { cost, .. }, [counter])
                if counter.quota() == self.quota && !counter.is_shadow() =>
            {
                *cost
            }
            _ => {
                return Err(StoreError::new(
                    NAME,
                    StoreErrorKind::Unsupported,
                    "it can only spend on the quota that was declared",
                ));
            }
        };
        let (now, key) = (call.now(), call.key().to_hex());
        let mut retry_at = if cost > MAX_COST.min(self.quota.limit()) { Reply::NEVER } else { 0 };
        for _ in 0..if retry_at == 0 { cost } else { 0 } {
            if !self.binding.limit(&key).await? {
                retry_at = now + self.period;
                break;
            }
        }
        let counter = CounterReply::new(CounterReply::UNKNOWN, now + self.period, retry_at);
        Ok(Reply::new(now, retry_at.max(now), [counter]))
    }
}

impl<B: Binding> Store for BindingStore<B> {
    fn name(&self) -> &'static str {
        NAME
    }

    fn execute(&self, call: Call) -> BoxFuture<'_, Result<Reply, StoreError>> {
        Box::pin(self.spend(call))
    }

    /// The binding cannot be asked without counting, so after a refusal the other keys are taken to fit.
    fn execute_all(&self, calls: Calls) -> BoxFuture<'_, Replies> {
        Box::pin(async move {
            let mut replies = Replies::new();
            for call in calls {
                if replies.iter().flatten().all(|reply| reply.fits) {
                    replies.push(self.spend(call).await);
                    continue;
                }
                let unknown = CounterReply::new(CounterReply::UNKNOWN, call.now(), 0);
                let mut unasked =
                    Reply::new(call.now(), call.now(), call.counters().iter().map(|_| unknown));
                unasked.is_spent = false;
                replies.push(Ok(unasked));
            }
            replies
        })
    }

    fn supports(&self, ability: Ability) -> bool {
        ability == Ability::Strategy(Strategy::FixedWindow)
    }
}
