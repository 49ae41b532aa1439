//! A call as it travels to a store that runs this crate too, such as a Durable Object.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Call, Counter, Operation, StoreKey};
use crate::clock::micros;
use crate::error::ConfigError;
use crate::name::Name;
use crate::quota::{Period, Quota, Strategy};

#[derive(Serialize, Deserialize)]
struct Wire {
    enforcer: String,
    digest: [u8; 32],
    limits: Vec<Limit>,
    operation: Operation,
    now: u64,
}

#[derive(Serialize, Deserialize)]
struct Limit {
    id: u64,
    gcra_id: Option<u64>,
    name: String,
    shadow: bool,
    limit: u64,
    period: Period,
    strategy: Option<Strategy>,
    burst: Option<u64>,
    step: Option<Duration>,
}

impl Serialize for Call {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let limits = self.counters.iter().map(|counter| {
            let Quota { limit, period, strategy, burst, step } = counter.quota;
            Limit {
                id: counter.id,
                gcra_id: counter.gcra_id,
                name: counter.name().into(),
                shadow: counter.shadow,
                limit,
                period,
                strategy,
                burst,
                step,
            }
        });
        let (enforcer, operation) = (self.enforcer().into(), self.operation.clone());
        Wire {
            enforcer,
            digest: self.key.digest,
            limits: limits.collect(),
            operation,
            now: self.now,
        }
        .serialize(serializer)
    }
}

/// The quotas are checked again, as when an enforcer is built. Names are kept for good, so take calls only
/// from your own enforcers.
impl<'de> Deserialize<'de> for Call {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Wire::deserialize(deserializer)?.into_call().map_err(D::Error::custom)
    }
}

impl Wire {
    fn into_call(self) -> Result<Call, ConfigError> {
        let enforcer = Name::new("name", &self.enforcer)?;
        let counters = self.limits.into_iter().map(|sent| {
            let Limit { limit, period, strategy, burst, step, .. } = sent;
            let quota = Quota { limit, period, strategy, burst, step };
            let mut counter =
                Counter::new(enforcer, Name::new("limit", &sent.name)?, quota, sent.shadow)?;
            (counter.id, counter.gcra_id) = (sent.id, sent.gcra_id);
            Ok::<_, ConfigError>(counter)
        });
        Ok(Call {
            enforcer,
            key: StoreKey { digest: self.digest, plain: None },
            counters: counters.collect::<Result<_, _>>()?,
            operation: self.operation,
            now: micros(Duration::from_micros(self.now)),
            deadline: Duration::ZERO,
        })
    }
}
