//! The rules, checked and ready to apply.

use std::collections::HashMap;
use std::sync::Arc;

use weirgate::gate::Routes;
use weirgate::{Enforcer, Key, Proxies};

use crate::model::KeySource;
use crate::store::Opened;

/// One version of the rules.
pub struct RuleSet {
    pub(crate) text: String,
    pub(crate) store: Opened,
    /// The first of each is the default.
    pub(crate) budgets: Vec<Budget>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) routes: Routes<usize>,
    pub(crate) proxies: Option<Proxies>,
    pub(crate) exempt_networks: Vec<String>,
}

/// What a request costs, and whose budget pays.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rule {
    /// Its name. `default` takes what no other matches, and `exempt` is for the exempt paths.
    pub name: String,
    /// What a request costs.
    pub cost: u64,
    pub(crate) budget: usize,
    /// The seconds that one request takes to earn back.
    pub(crate) strictness: f64,
}

/// The default limits, or those of a rule that has its own.
#[non_exhaustive]
pub struct Budget {
    /// Its enforcer, which has its name, and a plan for each tier.
    pub enforcer: Enforcer,
    /// The names of its tiers.
    pub tiers: Vec<String>,
    pub(crate) key: Option<KeySource>,
    pub(crate) overrides: Arc<HashMap<Key<'static>, String>>,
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

    /// The budget that a rule of this set spends.
    pub fn budget_of(&self, rule: &Rule) -> &Budget {
        &self.budgets[rule.budget]
    }

    /// The rule with the most specific route. A path that can be read in several ways gets the strictest.
    pub fn rule_for(&self, method: &str, path: &str) -> &Rule {
        &self.rules[self.index_for(method, path)]
    }

    pub(crate) fn index_for(&self, method: &str, path: &str) -> usize {
        let readings = self.routes.readings(method, path).map(|found| found.copied().unwrap_or(0));
        readings
            .max_by(|a, b| self.rules[*a].strictness.total_cmp(&self.rules[*b].strictness))
            .unwrap_or(0)
    }
}

impl Budget {
    /// The key that an operator means: as [`Key::typed`] reads it, or else the value of this budget's key
    /// header, or else text.
    pub fn key<'a>(&self, typed: &'a str) -> Key<'a> {
        key(self.key.as_ref(), typed)
    }
}

pub(crate) fn key<'a>(source: Option<&KeySource>, typed: &'a str) -> Key<'a> {
    let typed = typed.trim();
    Key::typed(typed).unwrap_or_else(|| match source {
        Some(KeySource::Header(_) | KeySource::VerifiedHeader(_)) => Key::header(typed),
        _ => typed.into(),
    })
}
