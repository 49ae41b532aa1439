//! One limit, as a store sees it.

use std::time::Duration;

use crate::clock::micros;
use crate::error::ConfigError;
use crate::key::{Key, sha256};
use crate::name::Name;
use crate::quota::{Period, Quota, Strategy};
use crate::strategy::{Rule, Shape};

/// The weight of an exhausted counter, which the memory store is the most loath to forget.
pub(crate) const FULL_WEIGHT: u64 = 127;

/// One limit of an enforcer.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub(crate) id: u64,
    pub(crate) name: Name,
    pub(crate) quota: Quota,
    pub(crate) rule: Rule,
    pub(crate) shadow: bool,
    /// The weight of one unit, times 2^56.
    unit_weight: u64,
}

impl Counter {
    pub(crate) fn new(
        enforcer: Name,
        name: Name,
        quota: Quota,
        shadow: bool,
    ) -> Result<Self, ConfigError> {
        let rule = Rule::new(&quota)?;
        Ok(Self::from_parts(identity(enforcer, name, &quota), name, quota, rule, shadow))
    }

    fn from_parts(id: u64, name: Name, quota: Quota, rule: Rule, shadow: bool) -> Self {
        let unit_weight = (FULL_WEIGHT << 56).div_ceil(rule.capacity.max(1));
        Self { id, name, quota, rule, shadow, unit_weight }
    }

    /// The same counter with one replica's share of the quota, for a call of this cost.
    pub(crate) fn shared_by(&self, replicas: u64, cost: u64) -> Self {
        Self::from_parts(
            self.id,
            self.name,
            self.quota,
            self.rule.shared_by(replicas, cost),
            self.shadow,
        )
    }

    /// How much a caller who has `used` units stands to gain if they are forgotten.
    #[inline(always)]
    pub(crate) fn weight(&self, used: u64) -> u64 {
        (used.min(self.rule.capacity) * self.unit_weight) >> 56
    }

    /// A stable digest of the enforcer's name, the limit's name, the strategy and the period. The
    /// limit's number is left out, so that it can change without losing counts.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The limit's name.
    pub fn name(&self) -> &'static str {
        self.name.as_str()
    }

    /// The quota, as configured.
    pub fn quota(&self) -> Quota {
        self.quota
    }

    /// The quota, as numbers to compute with.
    pub fn shape(&self) -> Shape {
        self.rule.shape
    }

    /// Whether the limit only counts, and never refuses.
    pub fn is_shadow(&self) -> bool {
        self.shadow
    }
}

/// Part of the stored format.
fn identity(enforcer: Name, name: Name, quota: &Quota) -> u64 {
    let strategy = match quota.strategy {
        Strategy::Gcra => "gcra",
        Strategy::TokenBucket => "token-bucket",
        Strategy::FixedWindow => "fixed-window",
        Strategy::AlignedWindow => "aligned-window",
        Strategy::SlidingWindow => "sliding-window",
        Strategy::SlidingLog => "sliding-log",
    };
    let period = match quota.period {
        Period::Span(span) => Key::from(micros(span)),
        Period::Months(months) => Key::from(-i64::from(months)),
    };
    let step = micros(quota.step.unwrap_or(Duration::ZERO));
    let names = [enforcer.as_str(), name.as_str(), strategy].map(Key::from);
    short_digest(&[&names[0], &names[1], &names[2], &period, &step.into()])
}

/// Stands where a counter's id would, for an enforcer's holds.
pub(crate) fn hold_id(enforcer: Name) -> u64 {
    short_digest(&[&enforcer.as_str().into()])
}

fn short_digest(parts: &[&Key<'_>]) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = sha256(parts);
    u64::from_be_bytes([a, b, c, d, e, f, g, h])
}
