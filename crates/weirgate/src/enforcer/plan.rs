//! Sets of limits, as they are configured, and their checks.

use std::sync::Arc;
use std::time::Duration;

use super::Core;
use crate::error::ConfigError;
use crate::name::Name;
use crate::quota::{Period, Quota, Strategy};
use crate::store::{Ability, Counter};

const MAX_LIMITS: usize = 16;

pub(super) type Counters = Arc<[Counter]>;

/// The limits of one kind of customer. A call must fit them all.
///
/// Limits with the same name, strategy and period share their counts across plans, so a caller who
/// changes plan keeps what they have used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Plan {
    limits: Vec<Limit>,
    unlimited: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Limit {
    /// The enforcer's name, if none.
    name: Option<String>,
    quota: Quota,
    shadow: bool,
}

impl Plan {
    /// A plan to add limits to, at most 16. One that is left empty is an error.
    pub fn new() -> Self {
        Self::default()
    }

    /// A plan that counts nothing. A blocked key is still refused.
    pub fn unlimited() -> Self {
        Self { unlimited: true, ..Self::new() }
    }

    /// Adds a limit.
    pub fn limit(self, name: impl Into<String>, quota: Quota) -> Self {
        self.with(Some(name.into()), quota, false)
    }

    /// Adds a limit that counts and reports, but never refuses and is never shown to the caller.
    pub fn shadow(self, name: impl Into<String>, quota: Quota) -> Self {
        self.with(Some(name.into()), quota, true)
    }

    pub(super) fn with(mut self, name: Option<String>, quota: Quota, shadow: bool) -> Self {
        self.limits.push(Limit { name, quota, shadow });
        self
    }
}

/// A plan of one limit, which takes the enforcer's name.
impl From<Quota> for Plan {
    fn from(quota: Quota) -> Self {
        Self::new().with(None, quota, false)
    }
}

impl Core {
    pub(super) fn compile(&self, plan: &Plan) -> Result<Counters, ConfigError> {
        match plan.limits.len() {
            0 if !plan.unlimited => {
                let rule = "give a quota, a limit or a default plan";
                return Err(ConfigError::missing("quota", rule));
            }
            1.. if plan.unlimited => {
                let rule = "an unlimited plan has no limits";
                return Err(ConfigError::conflict("limit", "unlimited", rule));
            }
            0 | 1 => {}
            2..=MAX_LIMITS => self.require("limit", Ability::SeveralLimits)?,
            count => {
                let rule = "a plan has at most 16 limits";
                return Err(ConfigError::invalid("limit count", count, rule));
            }
        }
        let enforcer = self.style.name;
        let mut counters = Vec::<Counter>::with_capacity(plan.limits.len());
        for limit in &plan.limits {
            let name =
                limit.name.as_deref().map_or(Ok(enforcer), |name| Name::new("limit", name))?;
            if counters.iter().any(|other| other.name().eq_ignore_ascii_case(name.as_str())) {
                let rule = "each limit of a plan needs a name of its own";
                return Err(ConfigError::invalid("limit", name.as_str(), rule));
            }
            self.require("strategy", Ability::Strategy(limit.quota.counted_by()))?;
            counters.push(Counter::new(enforcer, name, limit.quota, limit.shadow)?);
        }
        Ok(counters.into())
    }

    pub(crate) fn supports(&self, ability: Ability) -> bool {
        self.remote.as_ref().is_none_or(|remote| remote.store.supports(ability))
    }

    /// Fails if the store lacks what `setting` needs.
    pub(crate) fn require(
        &self,
        setting: &'static str,
        ability: Ability,
    ) -> Result<(), ConfigError> {
        let Some(remote) = self.remote.as_ref().filter(|_| !self.supports(ability)) else {
            return Ok(());
        };
        let has_another = matches!(ability, Ability::Strategy(_))
            && self.supports(Ability::Strategy(Strategy::AlignedWindow));
        let hint = if has_another { "; use `.strategy(Strategy::AlignedWindow)`" } else { "" };
        Err(ConfigError::unsupported(setting, remote.store.name(), format!("{ability:?}{hint}")))
    }

    /// A lockout must outlast the shortest window, or it would add nothing.
    pub(super) fn check_lockout(&self, counters: &[Counter]) -> Result<(), ConfigError> {
        let period = |counter: &&Counter| match counter.quota.period() {
            Period::Span(span) => span,
            Period::Months(months) => Duration::from_secs(28 * 86_400) * months,
        };
        let shortest = counters.iter().filter(|counter| !counter.shadow).min_by_key(period);
        match (self.lockout, shortest) {
            (Some(lockout), Some(counter)) if lockout.first() < period(&counter) => {
                let (first, quota) = (humantime::format_duration(lockout.first()), counter.quota);
                let rule = format!("a lockout of {first} ends before the window of {quota} does");
                Err(ConfigError::conflict("lockout", "quota", rule))
            }
            _ => Ok(()),
        }
    }
}
