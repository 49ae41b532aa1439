//! Sets of limits, and choosing and changing them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use super::{Choice, Enforcer};
use crate::error::ConfigError;
use crate::name::Name;
use crate::quota::{Lockout, Period, Quota, Strategy};
use crate::store::{Ability, Counter, Store};

pub(super) const MAX_LIMITS: usize = 16;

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

/// What a plan must agree with.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub(super) enforcer: Name,
    pub(super) lockout: Option<Lockout>,
    pub(super) store: Option<&'a dyn Store>,
}

impl Setting<'_> {
    pub(super) fn compile(self, plan: &Plan) -> Result<Counters, ConfigError> {
        match plan.limits.len() {
            0 if !plan.unlimited => {
                return Err(ConfigError::missing(
                    "quota",
                    "give a quota, a limit or a default plan",
                ));
            }
            1.. if plan.unlimited => {
                return Err(ConfigError::conflict(
                    "limit",
                    "unlimited",
                    "an unlimited plan has no limits",
                ));
            }
            0 | 1 => {}
            2..=MAX_LIMITS => self.require("limit", Ability::SeveralLimits)?,
            count => {
                return Err(ConfigError::invalid(
                    "limit count",
                    count,
                    "a plan has at most 16 limits",
                ));
            }
        }
        let mut counters = Vec::<Counter>::with_capacity(plan.limits.len());
        for limit in &plan.limits {
            let name =
                limit.name.as_deref().map_or(Ok(self.enforcer), |name| Name::new("limit", name))?;
            if counters.iter().any(|other| other.name().eq_ignore_ascii_case(name.as_str())) {
                return Err(ConfigError::invalid(
                    "limit",
                    name.as_str(),
                    "each limit of a plan needs a name of its own",
                ));
            }
            self.require("strategy", Ability::Strategy(limit.quota.counted_by()))?;
            counters.push(Counter::new(self.enforcer, name, limit.quota, limit.shadow)?);
        }
        self.check_lockout(&counters)?;
        Ok(counters.into())
    }

    pub(super) fn require(
        self,
        setting: &'static str,
        ability: Ability,
    ) -> Result<(), ConfigError> {
        match self.store {
            Some(store) if !store.supports(ability) => {
                let hint = match ability {
                    Ability::Strategy(_)
                        if store.supports(Ability::Strategy(Strategy::AlignedWindow)) =>
                    {
                        "; use `.strategy(Strategy::AlignedWindow)`"
                    }
                    _ => "",
                };
                Err(ConfigError::unsupported(setting, store.name(), format!("{ability:?}{hint}")))
            }
            _ => Ok(()),
        }
    }

    fn check_lockout(self, counters: &[Counter]) -> Result<(), ConfigError> {
        let period = |counter: &&Counter| match counter.quota.period() {
            Period::Span(span) => span,
            Period::Months(months) => Duration::from_secs(28 * 86_400) * months,
        };
        let shortest = counters.iter().filter(|counter| !counter.shadow).min_by_key(period);
        match (self.lockout, shortest) {
            (Some(lockout), Some(counter)) if lockout.first() < period(&counter) => {
                let first = humantime::format_duration(lockout.first());
                let rule = format!(
                    "a lockout of {first} ends before the window of {} does",
                    counter.quota
                );
                Err(ConfigError::conflict("lockout", "quota", rule))
            }
            _ => Ok(()),
        }
    }
}

/// Every plan of an enforcer.
#[derive(Clone)]
pub(super) struct Plans {
    pub(super) default: Counters,
    /// The named plan that the default one is, if any.
    pub(super) default_name: Option<Name>,
    pub(super) named: BTreeMap<&'static str, (Name, Counters)>,
    /// Limits that are in no plan, but that a reset must reach.
    pub(super) aside: Vec<Counter>,
}

impl Plans {
    pub(super) fn get(&self, name: Option<&str>) -> &Counters {
        name.and_then(|name| self.named.get(name)).map_or(&self.default, |(_, counters)| counters)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Counter> {
        self.named.values().flat_map(|(_, counters)| &**counters).chain(&*self.default)
    }

    fn set(&mut self, name: Option<Name>, counters: &Counters) {
        let name = name.or(self.default_name);
        if name == self.default_name {
            self.default = counters.clone();
        }
        if let Some(name) = name {
            self.named.insert(name.as_str(), (name, counters.clone()));
        }
    }
}

impl Enforcer {
    /// A handle that applies the named plan, or the default plan if there is none of that name.
    #[must_use]
    pub fn plan(&self, name: &str) -> Self {
        let choice = self
            .shared
            .plans
            .load()
            .named
            .get(name)
            .map_or(Choice::Default, |(name, _)| Choice::Plan(*name));
        Self { shared: self.shared.clone(), choice }
    }

    /// A handle that applies a quota or a plan of its own, such as one read from a customer's record.
    pub fn with_quota(&self, plan: impl Into<Plan>) -> Result<Self, ConfigError> {
        let choice = Choice::Fixed(self.setting().compile(&plan.into())?);
        Ok(Self { shared: self.shared.clone(), choice })
    }

    /// The same, for limits that [`reset`](Self::reset) is to forget too.
    pub(crate) fn with_lasting_quota(&self, plan: Plan) -> Result<Self, ConfigError> {
        let handle = self.with_quota(plan)?;
        self.shared.plans.rcu(|plans| {
            let mut plans = Plans::clone(plans);
            for counter in handle.counters().iter() {
                plans.aside.retain(|other| other.id != counter.id);
                plans.aside.push(*counter);
            }
            plans
        });
        Ok(handle)
    }

    /// Replaces all the limits of the default plan, for every clone.
    ///
    /// A limit that keeps its name, strategy and period keeps its counts: callers have used what they had.
    pub fn set_quota(&self, plan: impl Into<Plan>) -> Result<(), ConfigError> {
        self.swap(None, &plan.into())
    }

    /// Adds or replaces a named plan, for every clone. Counts are kept as by [`set_quota`](Self::set_quota).
    pub fn set_plan(&self, name: &str, plan: impl Into<Plan>) -> Result<(), ConfigError> {
        self.swap(Some(Name::new("plan", name)?), &plan.into())
    }

    fn swap(&self, name: Option<Name>, plan: &Plan) -> Result<(), ConfigError> {
        let counters = self.setting().compile(plan)?;
        self.shared.plans.rcu(|plans| {
            let mut plans = Plans::clone(plans);
            plans.set(name, &counters);
            plans
        });
        self.shared.changed.store(true, Release);
        Ok(())
    }

    /// Fails if the store lacks what a gate's `setting` needs.
    pub(crate) fn require(
        &self,
        setting: &'static str,
        ability: Ability,
    ) -> Result<(), ConfigError> {
        self.setting().require(setting, ability)
    }

    /// Whether it has limits, and all are shadows.
    pub(crate) fn only_counts(&self) -> bool {
        self.with_counters(|counters| {
            !counters.is_empty() && counters.iter().all(Counter::is_shadow)
        })
    }

    pub(crate) fn has_named_plans(&self) -> bool {
        !self.shared.plans.load().named.is_empty()
    }

    fn setting(&self) -> Setting<'_> {
        let store = self.shared.remote.as_ref().map(|remote| &*remote.store);
        Setting { enforcer: self.shared.style.name, lockout: self.shared.lockout, store }
    }
}
