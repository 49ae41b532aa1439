//! Checks the rules as written, and builds their enforcers.

use std::collections::HashMap;
use std::fmt::Display;

use toml::Spanned;
use weirgate::gate::Routes;
use weirgate::{
    ConfigError, Enforcer, EnforcerBuilder, Headers, Lockout, Period, Plan, Proxies, Quota,
};

use crate::error::{RulesError, suggestion};
use crate::model::{self, File, KeySource, List, Text};
use crate::ruleset::{Budget, Rule, RuleSet, TRIAL, key};
use crate::store::Opened;

const DEFAULT: &str = "default";
const EXEMPT: &str = "exempt";

pub(crate) struct Compiler<'a> {
    pub(crate) text: &'a str,
    pub(crate) file: &'a File,
    /// Starts an enforcer of this name, on the store and with the app's own settings.
    pub(crate) builder: &'a (dyn Fn(&str) -> EnforcerBuilder + Sync),
    /// Whether the environment is left unread.
    pub(crate) is_offline: bool,
}

impl Compiler<'_> {
    pub(crate) fn compile(&self, store: Opened) -> Result<RuleSet, RulesError> {
        let file = self.file;
        let default = model::Rule {
            name: Spanned::new(file.limits.span(), DEFAULT.into()),
            routes: Spanned::new(0..0, List(Vec::new())),
            cost: None,
            key: None,
            limits: Some(file.limits.clone()),
            strategy: file.strategy,
            burst: file.burst,
            shadow: file.shadow,
            shadow_limits: file.shadow_limits.clone(),
            tiers: file.tiers.clone(),
            lockout: None,
        };
        let mut set = RuleSet {
            text: self.text.into(),
            store,
            budgets: Vec::new(),
            rules: Vec::new(),
            routes: Routes::default(),
            proxies: file
                .proxies
                .as_ref()
                .map(|proxies| self.at(proxies, trust(proxies.get_ref())))
                .transpose()?,
            exempt_networks: file
                .exempt
                .networks
                .as_ref()
                .map(|list| list.get_ref().0.clone())
                .unwrap_or_default(),
        };
        for rule in [&default].into_iter().chain(&file.rules) {
            self.add(&mut set, rule)?;
        }
        if let Some(paths) = &file.exempt.paths {
            self.route(&mut set, paths, Rule { name: EXEMPT.into(), cost: 0, budget: 0 })?;
        }
        if let Some(networks) = &file.exempt.networks {
            self.at(networks, crate::mount::check(&set, &set.budgets[0]))?;
        }
        Ok(set)
    }

    fn add(&self, set: &mut RuleSet, rule: &model::Rule) -> Result<(), RulesError> {
        let (name, cost) = (rule.name.get_ref(), rule.cost.unwrap_or(1));
        if name.trim().is_empty() {
            return self.at(&rule.name, Err("a rule needs a name"));
        }
        if name == EXEMPT || set.rules.iter().any(|other| other.name == *name) {
            return self.at(&rule.name, Err(format!("the name `{name}` is taken")));
        }
        let shapes_limits = rule.key.is_some()
            || rule.strategy.is_some()
            || rule.burst.is_some()
            || rule.lockout.is_some();
        let budget = match &rule.limits {
            Some(limits) => {
                set.budgets.push(self.budget(rule, limits, set.budgets.is_empty())?);
                set.budgets.len() - 1
            }
            None if shapes_limits
                || rule.shadow
                || rule.shadow_limits.is_some()
                || !rule.tiers.is_empty() =>
            {
                return self.at(&rule.name, Err("a rule with no `limits` spends the default budget, and can set only `cost`"));
            }
            None => 0,
        };
        self.route(set, &rule.routes, Rule { name: name.clone(), cost, budget })
    }

    fn route(
        &self,
        set: &mut RuleSet,
        routes: &Spanned<List>,
        rule: Rule,
    ) -> Result<(), RulesError> {
        for route in &routes.get_ref().0 {
            self.at(routes, set.routes.insert("route", route, set.rules.len()))?;
        }
        set.rules.push(rule);
        Ok(())
    }

    fn budget(
        &self,
        rule: &model::Rule,
        limits: &Spanned<List>,
        is_default: bool,
    ) -> Result<Budget, RulesError> {
        let mut builder = (self.builder)(rule.name.get_ref()).fail(self.file.fail.into());
        if let Some(families) = &self.file.headers {
            let headers =
                families.get_ref().iter().fold(Headers::NONE, |all, family| all | (*family).into());
            self.at(
                families,
                Enforcer::builder(DEFAULT).quota(Quota::per_second(1)).headers(headers).build(),
            )?;
            builder = builder.headers(headers);
        }
        if let Some(lockout) = &rule.lockout {
            builder = builder.lockout(self.at(lockout, parse_lockout(lockout.get_ref()))?);
        }
        let plan = self.plan(rule, limits, rule.shadow_limits.as_ref())?;
        let enforcer =
            self.at(limits, builder.plan(DEFAULT, plan).default_plan(DEFAULT).build())?;
        let add_tier = |name: &str, limits: &Spanned<List>| {
            self.at(limits, enforcer.set_plan(name, self.plan(rule, limits, None)?))
        };
        for (name, limits) in &rule.tiers {
            add_tier(name, limits)?;
        }

        let source = rule.key.as_ref().or(self.file.key.as_ref());
        let mut overrides = HashMap::new();
        for (index, model::Override { key: typed, tier, limits }) in
            self.file.overrides.iter().enumerate()
        {
            let tier = match (tier, limits) {
                (Some(tier), None) => match self.known_tier(tier)? {
                    name if rule.tiers.contains_key(&name) => name,
                    _ => continue,
                },
                (None, Some(limits)) if is_default => {
                    let name = format!("override-{}", index + 1);
                    add_tier(&name, limits).map(|()| name)?
                }
                (None, Some(_)) => continue,
                _ => return self.at(typed, Err("an override has either `tier` or `limits`")),
            };
            let text =
                if self.is_offline { typed.get_ref().clone() } else { expand(self.text, typed)? };
            if overrides
                .insert(key(source.map(Spanned::get_ref), &text).into_owned(), tier)
                .is_some()
            {
                return self.at(typed, Err("this key has an override already"));
            }
        }
        if let Some((source, KeySource::Header(name) | KeySource::VerifiedHeader(name))) =
            source.map(|source| (source, source.get_ref()))
        {
            self.at(
                source,
                Proxies::platform(name)
                    .map(drop)
                    .map_err(|_| format!("`{name}` is not the name of a header")),
            )?;
        }
        let (key, tiers) =
            (source.map(|source| source.get_ref().clone()), rule.tiers.keys().cloned().collect());
        Ok(Budget { enforcer, tiers, key, is_shadow: rule.shadow, overrides: overrides.into() })
    }

    /// A limit is named for its period, so that a new number, or a new tier, keeps its counts.
    fn plan(
        &self,
        rule: &model::Rule,
        limits: &Spanned<List>,
        shadows: Option<&Spanned<List>>,
    ) -> Result<Plan, RulesError> {
        let is_unlimited =
            matches!(&*limits.get_ref().0, [only] if only.trim().eq_ignore_ascii_case("unlimited"));
        if is_unlimited && shadows.is_none() {
            return Ok(Plan::unlimited());
        }
        let mut plan = Plan::new();
        for (list, is_trial) in (!is_unlimited)
            .then_some((limits, false))
            .into_iter()
            .chain(shadows.map(|list| (list, true)))
        {
            for (index, text) in list.get_ref().0.iter().enumerate() {
                let mut quota: Quota = self.at(list, text.parse())?;
                if let (Some(strategy), Period::Span(_)) = (rule.strategy, quota.period()) {
                    quota = quota.strategy(strategy.into());
                }
                let is_own_first =
                    index == 0 && rule.limits.as_ref().is_some_and(|own| own.span() == list.span());
                quota =
                    rule.burst.filter(|_| is_own_first).map_or(quota, |burst| quota.burst(burst));

                let written = quota.to_string();
                let period = written.split_once('/').map_or(&*written, |(_, period)| period);
                let name = if is_trial { format!("{period}{TRIAL}") } else { period.into() };
                plan = if is_trial || rule.shadow {
                    plan.shadow(name, quota)
                } else {
                    plan.limit(name, quota)
                };
            }
        }
        Ok(plan)
    }

    fn known_tier(&self, tier: &Text) -> Result<String, RulesError> {
        let tables = || self.file.rules.iter().map(|rule| &rule.tiers).chain([&self.file.tiers]);
        let (name, known) =
            (tier.get_ref(), || tables().flat_map(|tiers| tiers.keys()).map(String::as_str));
        if known().any(|other| other == name) {
            return Ok(name.clone());
        }
        self.at(tier, Err(format!("there is no tier `{name}`{}", suggestion(name, known()))))
    }

    fn at<T, U>(
        &self,
        place: &Spanned<U>,
        result: Result<T, impl Display>,
    ) -> Result<T, RulesError> {
        result.map_err(|error| RulesError::at(self.text, place.span(), error))
    }
}

fn parse_lockout(text: &str) -> Result<Lockout, String> {
    // humantime panics on exactly 2^64 seconds, which takes more digits than this to write.
    if text.bytes().filter(u8::is_ascii_digit).count() > 15 {
        return Err("a lockout has at most 15 digits".into());
    }
    humantime::parse_duration(text).map(Lockout::new).map_err(|error| error.to_string())
}

fn trust(proxies: &model::Proxies) -> Result<Proxies, ConfigError> {
    let networks = proxies.networks.as_ref().map_or(&[][..], |list| &list.0);
    let trusted = match (proxies.hops, &proxies.header) {
        (Some(hops), _) => Proxies::hops(hops)?.and_peers(networks)?,
        (None, Some(_)) if networks.is_empty() => Proxies::hops(1)?,
        (None, _) => Proxies::networks(networks)?,
    };
    proxies.header.iter().try_fold(trusted, |trusted, header| trusted.header(header))
}

/// Reads a value that is `${NAME}` or `${NAME:-default}` from the environment.
pub(crate) fn expand(text: &str, value: &Text) -> Result<String, RulesError> {
    let Some(variable) = value.get_ref().strip_prefix("${").and_then(|rest| rest.strip_suffix('}'))
    else {
        return Ok(value.get_ref().clone());
    };
    let (name, default) =
        variable.split_once(":-").map_or((variable, None), |(name, default)| (name, Some(default)));
    let found =
        std::env::var(name).ok().filter(|found| !found.is_empty()).or(default.map(Into::into));
    found.ok_or_else(|| {
        RulesError::at(text, value.span(), format!("the environment variable `{name}` is not set"))
    })
}
