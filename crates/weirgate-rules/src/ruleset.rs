//! The rules, checked and ready to apply.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smallvec::SmallVec;
use weirgate::gate::{self, KeySource, Networks, Routes};
use weirgate::{Enforcer, Headers, Key, Proxies};

use crate::store::Opened;

/// Ends the name of each of a budget's `shadow_limits`.
pub(crate) const TRIAL: &str = "-trial";

/// One version of the rules.
pub struct RuleSet {
    pub(crate) text: String,
    pub(crate) store: Opened,
    /// The first of each is the default.
    pub(crate) budgets: Vec<Budget>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) routes: Routes<usize>,
    /// The same, less those of shadow rules.
    pub(crate) enforced_routes: Routes<usize>,
    pub(crate) is_secret_unset: bool,
    pub(crate) proxies: Option<Proxies>,
    pub(crate) exempt_networks: Networks,
    pub(crate) headers: Option<Headers>,
    /// Every header that a budget is keyed by.
    pub(crate) key_headers: Vec<String>,
}

/// What a request costs, and whose budget pays.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rule {
    /// Its name. `default` takes what no other matches, and `exempt` is for the exempt paths.
    pub name: String,
    /// What a request costs. If the rule does not say, this is 1, and the limiter's own options can change it.
    pub cost: u64,
    pub(crate) has_cost: bool,
    pub(crate) budget: usize,
}

impl Rule {
    pub(crate) fn cost_or(&self, usual: u64) -> u64 {
        if self.has_cost { self.cost } else { usual }
    }
}

/// The default limits, or those of a rule that has its own.
#[non_exhaustive]
pub struct Budget {
    /// Its enforcer, which has its name, and a plan for each tier.
    pub enforcer: Enforcer,
    pub(crate) tiers: Vec<String>,
    pub(crate) is_shadow: bool,
    pub(crate) payers: gate::Budget,
}

/// A rule and the limits that it spends.
#[derive(Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Summary<'a> {
    /// The rule's name.
    pub rule: &'a str,
    /// What a request costs.
    pub cost: u64,
    /// The budget's name.
    pub budget: &'a str,
    /// Its default limits.
    pub limits: String,
    /// The limits of each of its tiers.
    pub tiers: BTreeMap<&'a str, String>,
}

impl RuleSet {
    /// The TOML that these rules came from, with no variables filled in.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Every rule.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Every budget.
    pub fn budgets(&self) -> &[Budget] {
        &self.budgets
    }

    /// Whether counts are kept outside this process.
    pub fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    /// Whether the `secret` fell back on its default, so that another process may digest keys differently.
    pub fn is_secret_unset(&self) -> bool {
        self.is_secret_unset
    }

    /// Whether the rule's own budget only counts.
    pub(crate) fn is_on_trial(&self, rule: &Rule) -> bool {
        rule.budget != 0 && self.budget_of(rule).is_shadow
    }

    pub(crate) fn enforcer(&self, rule: &str) -> Option<&Enforcer> {
        self.rules
            .iter()
            .find(|other| other.name == rule)
            .map(|rule| &self.budget_of(rule).enforcer)
    }

    pub(crate) fn budget_of(&self, rule: &Rule) -> &Budget {
        &self.budgets[rule.budget]
    }

    /// A rule of this set, for people and for JSON.
    pub fn summary<'a>(&'a self, rule: &'a Rule) -> Summary<'a> {
        let budget = self.budget_of(rule);
        let tiers =
            budget.tiers.iter().map(|tier| (tier.as_str(), budget.limits(Some(tier)))).collect();
        Summary {
            rule: &rule.name,
            cost: rule.cost,
            budget: budget.enforcer.name(),
            limits: budget.limits(None),
            tiers,
        }
    }

    /// The rule with the most specific route. A path that routers can read in several ways falls under the
    /// costliest rule of each budget that it can lead to. A shadow rule comes with the one that it would replace.
    pub fn rules_for(&self, method: &str, path: &str) -> impl Iterator<Item = &Rule> {
        self.matching(method, path, 1).into_iter()
    }

    /// There is at least one. Shadow rules come first, and the default budget, which most routes share, last.
    pub(crate) fn matching(
        &self,
        method: &str,
        path: &str,
        usual_cost: u64,
    ) -> SmallVec<[&Rule; 3]> {
        let or_default = |found: Option<&usize>| &self.rules[found.copied().unwrap_or(0)];
        let is_on_trial = |rule: &&Rule| self.is_on_trial(rule);
        let mut rules: SmallVec<[_; 3]> =
            self.routes.readings(method, path).map(or_default).collect();
        if rules.iter().any(is_on_trial) {
            rules.extend(self.enforced_routes.readings(method, path).map(or_default));
        }
        if rules.iter().all(is_on_trial) {
            rules.push(&self.rules[0]);
        }
        rules.dedup_by(|a, b| std::ptr::eq(*a, *b));
        if rules.len() > 1 {
            if rules.iter().any(|rule| rule.cost_or(usual_cost) > 0) {
                rules.retain(|rule| rule.cost_or(usual_cost) > 0);
            }
            rules.sort_unstable_by_key(|rule| {
                (!is_on_trial(rule), Reverse((rule.budget, rule.cost_or(usual_cost))))
            });
            rules.dedup_by_key(|rule| rule.budget);
        }
        rules
    }
}

impl Budget {
    /// The limits of a tier, or else the default ones, as people read them.
    fn limits(&self, tier: Option<&str>) -> String {
        let quotas = self.on_tier(tier).quotas();
        let mark =
            |name: &str| if self.is_shadow || name.ends_with(TRIAL) { " (shadow)" } else { "" };
        let limits: Vec<_> =
            quotas.iter().map(|(name, quota)| format!("{quota}{}", mark(name))).collect();
        if limits.is_empty() { "unlimited".into() } else { limits.join(", ") }
    }

    pub(crate) fn on_tier(&self, tier: Option<&str>) -> Enforcer {
        tier.map_or_else(|| self.enforcer.clone(), |tier| self.enforcer.plan(tier))
    }

    /// The key that an operator means: as [`Key::typed`] reads it, or else the value of this budget's key
    /// header, or else text.
    pub fn key<'a>(&self, typed: &'a str) -> Key<'a> {
        key(self.payers.key_source(), typed)
    }
}

pub(crate) fn key<'a>(source: Option<&KeySource>, typed: &'a str) -> Key<'a> {
    let typed = typed.trim();
    Key::typed(typed).ok().flatten().unwrap_or_else(|| match source {
        Some(KeySource::Header(_) | KeySource::VerifiedHeader(_)) => Key::header(typed),
        _ => typed.into(),
    })
}
