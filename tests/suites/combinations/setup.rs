//! A random combination of settings: as a limiter, and as the charges that the manual says each request makes.

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use fastrand::Rng;
use weirgate::gate::{Account, Framework, Gate, Options, PlanLookup};
use weirgate::{ConfigError, Enforcer, EnforcerBuilder, Lockout, Plan, Quota, Strategy};
use weirgate_rules::Rules;

use super::model::{Charge, LOCKOUT, Limit};

const DAY: u64 = 86_400;

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) host: u8,
    pub(super) path: &'static str,
    /// `vip` has an override, and the lookup knows `paid`.
    pub(super) api_key: Option<&'static str>,
    pub(super) user: Option<&'static str>,
    pub(super) is_pro: bool,
    pub(super) cost: u64,
}

impl Request {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let api_key = rng
            .choice([None, Some("one"), Some("two"), Some("pro"), Some("vip"), Some("paid")])
            .unwrap();
        let name = if matches!(api_key, Some("paid" | "pro")) { api_key } else { Some("ann") };
        let user = name.filter(|_| rng.u8(..4) == 0);
        Self {
            host: rng.u8(1..=2),
            path: rng.choice(["/", "/", "/", "/export", "/login", "/login/", "/trial"]).unwrap(),
            // A key keeps to one plan, as a customer does.
            is_pro: api_key.map_or(user.is_none() && rng.bool(), |key| key == "pro"),
            cost: rng.u64(1..=2),
            api_key,
            user,
        }
    }

    pub(super) fn address(&self) -> String {
        format!("ip:192.0.2.{}", self.host)
    }
}

pub(super) enum Plain {}

impl Framework for Plain {
    type Request<'r> = Request;
    type Status = u16;

    fn peer(request: &Request) -> Option<IpAddr> {
        Some([192, 0, 2, request.host].into())
    }

    fn header_lines<'a>(
        request: &'a Self::Request<'_>,
        name: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        request.api_key.filter(|_| name == "x-api-key").map(str::as_bytes).into_iter()
    }

    fn method<'a>(_: &'a Self::Request<'_>) -> &'a str {
        "POST"
    }

    fn path<'a>(request: &'a Self::Request<'_>) -> &'a str {
        request.path
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Memory,
    /// A store whose replies come late, and out of order.
    Distant,
    Leased,
}

#[derive(Clone, Debug)]
pub(super) struct Setup {
    pub(super) place: Place,
    pub(super) has_rules: bool,
    strategy: Option<Strategy>,
    has_daily_limit: bool,
    has_shadow: bool,
    locks_out: bool,
    /// Whether there is a key header, and then whether it is verified.
    header: Option<bool>,
    has_key_closure: bool,
    has_lookup: bool,
    has_plan_closure: bool,
    has_address_limit: bool,
    has_cost_closure: bool,
    pub(super) counts_failures: bool,
    pub(super) reserves: bool,
    pub(super) in_flight: Option<u64>,
}

impl Setup {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let place =
            rng.choice([Place::Memory, Place::Distant, Place::Distant, Place::Leased]).unwrap();
        let strategies = [None, None, Some(Strategy::SlidingLog), Some(Strategy::AlignedWindow)];
        let header = rng.choice([None, Some(false), Some(false), Some(true)]).unwrap();
        let any = Self {
            place,
            has_rules: rng.bool(),
            // A lease is charged before it is spent, which only a window on the clock cannot tell.
            strategy: if place == Place::Leased {
                strategies[3]
            } else {
                rng.choice(strategies).unwrap()
            },
            has_daily_limit: rng.bool(),
            has_shadow: rng.u8(..3) == 0,
            locks_out: rng.bool(),
            header,
            has_key_closure: rng.bool(),
            has_lookup: rng.bool(),
            has_plan_closure: rng.bool(),
            has_address_limit: header == Some(false) && rng.bool(),
            has_cost_closure: rng.bool(),
            counts_failures: rng.bool(),
            reserves: rng.u8(..3) == 0,
            in_flight: rng.bool().then(|| rng.u64(1..=4)),
        };
        // A gate that only charges addresses has a path of its own, which chance would seldom reach.
        let by_address = Self {
            has_rules: false,
            header: None,
            has_key_closure: false,
            has_lookup: false,
            has_plan_closure: false,
            has_address_limit: false,
            counts_failures: false,
            reserves: false,
            in_flight: None,
            ..any.clone()
        };
        if rng.u8(..8) == 0 { by_address } else { any }
    }

    pub(super) fn budget(&self) -> &'static str {
        if self.has_rules { "default" } else { "api" }
    }

    fn limit(&self, name: &str, units: u64, period: u64, is_shadow: bool) -> Limit {
        let usual = if period < DAY { Strategy::Gcra } else { Strategy::AlignedWindow };
        Limit {
            name: name.into(),
            id: name.into(),
            units,
            period,
            strategy: self.strategy.unwrap_or(usual),
            is_shadow,
        }
    }

    pub(super) fn limits(&self, is_pro: bool) -> Vec<Limit> {
        let times = if is_pro { 2 } else { 1 };
        let mut limits = vec![self.limit("1m", 6 * times, 60, false)];
        limits.extend(self.has_daily_limit.then(|| self.limit("1day", 20 * times, DAY, false)));
        limits.extend((self.has_shadow && !is_pro).then(|| self.limit("1m-trial", 3, 60, true)));
        limits
    }

    fn quota(&self, limit: &Limit) -> Quota {
        let quota = Quota::new(limit.units, Duration::from_secs(limit.period));
        self.strategy.map_or(quota, |strategy| quota.strategy(strategy))
    }

    /// The limiter, and its rules if it has any. `each` gives an enforcer its clock, its store and its hooks.
    pub(super) async fn build(
        &self,
        rng: &mut Rng,
        each: impl Fn(EnforcerBuilder) -> EnforcerBuilder + Send + Sync + 'static,
    ) -> (Gate<Plain>, Enforcer, Option<Rules>) {
        if self.has_rules {
            let rules = Rules::loader().each_enforcer(each).text(self.rules()).await.unwrap();
            let gate = self.with_options(rules.mount(Gate::new), rng);
            return (gate, rules.enforcer("default").unwrap(), Some(rules));
        }
        let plan = |is_pro| {
            self.limits(is_pro).iter().fold(Plan::new(), |plan, limit| match limit.is_shadow {
                true => plan.shadow(&limit.name, self.quota(limit)),
                false => plan.limit(&limit.name, self.quota(limit)),
            })
        };
        let mut builder =
            Enforcer::builder("api").plan("free", plan(false)).plan("pro", plan(true));
        if self.locks_out {
            builder = builder.lockout(Lockout::new(Duration::from_secs(LOCKOUT)));
        }
        let enforcer = each(builder.default_plan("free")).build().unwrap();
        (self.with_options(Gate::new(enforcer.clone()), rng), enforcer, None)
    }

    fn rules(&self) -> String {
        let when = |is_on: bool, line: &'static str| if is_on { line } else { "" };
        let strategy = match self.strategy {
            Some(Strategy::SlidingLog) => "strategy = 'sliding-log'",
            Some(_) => "strategy = 'aligned-window'",
            None => "",
        };
        [
            "name = 'test'",
            if self.has_daily_limit { "limits = ['6/min', '20/day']" } else { "limits = '6/min'" },
            if self.has_daily_limit { "tiers.pro = ['12/min', '40/day']" } else { "tiers.pro = '12/min'" },
            when(self.has_shadow, "shadow_limits = '3/min'"),
            when(self.has_address_limit, "address_limits = '10/min'"),
            when(self.header == Some(false), "key = { header = 'x-api-key' }"),
            when(self.header == Some(true), "key = { verified_header = 'x-api-key' }"),
            strategy,
            "[[override]]\nkey = 'header:vip'\ntier = 'pro'",
            "[[rule]]\nname = 'export'\nroutes = '/export'\ncost = 3",
            "[[rule]]\nname = 'login'\nroutes = '/login'\nkey = 'address'\nlimits = '3/min'",
            when(self.locks_out, "lockout = '2m'"),
            strategy,
            "[[rule]]\nname = 'trial'\nroutes = '/trial'\nkey = 'global'\nlimits = '2/min'\nshadow = true",
            strategy,
        ]
        .join("\n")
    }

    /// Applies the options in a random order, which must not matter.
    fn with_options(&self, gate: Gate<Plain>, rng: &mut Rng) -> Gate<Plain> {
        type Change<'a> = &'a dyn Fn(Gate<Plain>) -> Result<Gate<Plain>, ConfigError>;
        let lookup = || {
            PlanLookup::new("x-api-key", async |key| {
                Ok::<_, Infallible>((key == "paid").then(|| Account::on_plan("pro").key("acme")))
            })
        };
        let address_limit = self.quota(&self.limit("address", 10, 60, false));
        let mut changes: [(bool, Change<'_>); 12] = [
            (!self.has_rules && self.header == Some(false), &|gate| gate.key_header("x-api-key")),
            (!self.has_rules && self.header == Some(true), &|gate| {
                gate.key_verified_header("x-api-key")
            }),
            (!self.has_rules && self.has_address_limit, &|gate| gate.address_limit(address_limit)),
            (!self.has_rules, &|gate| gate.route_cost("/export", 3)),
            (self.has_key_closure, &|gate| Ok(gate.key(|request| request.user.map(Into::into)))),
            (self.has_lookup, &|gate| gate.plan_lookup(lookup())),
            (self.has_plan_closure, &|gate| {
                gate.plan(|request| request.is_pro.then_some("pro".into()))
            }),
            (self.has_cost_closure, &|gate| Ok(gate.cost_with(|request| request.cost))),
            (true, &|gate| Ok(gate.cost(1))),
            (self.counts_failures, &|gate| gate.count_if(|status| status == 401)),
            (self.reserves, &Options::reserve),
            (self.in_flight.is_some(), &|gate| Ok(gate.in_flight(self.in_flight.unwrap_or(0)))),
        ];
        rng.shuffle(&mut changes);
        changes
            .iter()
            .filter(|(is_on, _)| *is_on)
            .fold(gate, |gate, (_, change)| change(gate).unwrap())
    }

    /// The request's own key, whether anybody vouches for it, and whether it is on the plan `pro`.
    fn identify(&self, request: &Request) -> Option<(String, bool, bool)> {
        let is_paid = self.has_lookup && request.api_key == Some("paid");
        // A key in the rules replaces the app's closure.
        let reads_closure = self.has_key_closure && !(self.has_rules && self.header.is_some());
        if let Some(user) = request.user.filter(|_| reads_closure) {
            return Some((format!("text:{user}"), true, is_paid));
        }
        if is_paid {
            return Some(("text:acme".into(), true, true));
        }
        let (key, is_verified) = request.api_key.zip(self.header)?;
        let is_vip = self.has_rules && key == "vip";
        Some((format!("header:{key}"), is_verified || is_vip, is_vip))
    }

    /// What the request is charged, in the order that its budgets are reported.
    pub(super) fn charges(&self, request: &Request) -> Vec<Charge> {
        let usual = if self.has_cost_closure { request.cost } else { 1 };
        let own_budget = |budget, key, limit, locks_out| Charge {
            payer: (budget, key),
            limits: vec![limit],
            cost: usual,
            locks_out,
        };
        let mut charges = Vec::new();
        if self.has_rules && request.path == "/trial" {
            charges.push(own_budget(
                "trial",
                "global".into(),
                self.limit("1m", 2, 60, true),
                false,
            ));
        }
        if self.has_rules && request.path.starts_with("/login") {
            charges.push(own_budget(
                "login",
                request.address(),
                self.limit("1m", 3, 60, false),
                self.locks_out,
            ));
            if request.path == "/login" {
                return charges;
            }
        }

        let identity = self.identify(request);
        let is_pro = identity.as_ref().is_some_and(|(.., is_pro)| *is_pro)
            || (self.has_plan_closure && request.is_pro);
        let cost = if request.path == "/export" { 3 } else { usual };
        let charge = |key, limits| Charge {
            payer: (self.budget(), key),
            limits,
            cost,
            locks_out: self.locks_out && !self.has_rules,
        };
        let for_address = |limits: Vec<Limit>, prefix: &str| {
            let apart = |limit: Limit| Limit {
                name: format!("{prefix}{}", limit.name),
                id: format!("{} {is_pro}", limit.id),
                ..limit
            };
            charge(request.address(), limits.into_iter().map(apart).collect())
        };
        match identity {
            None => charges.push(for_address(self.limits(is_pro), "")),
            Some((key, is_known, _)) => {
                charges.push(charge(key, self.limits(is_pro)));
                let name = if self.has_rules { "address-1m" } else { "address" };
                let own_limit = Limit { id: "address".into(), ..self.limit(name, 10, 60, false) };
                charges.extend((!is_known).then(|| match self.has_address_limit {
                    true => for_address(vec![own_limit], ""),
                    false => for_address(self.limits(is_pro), "address-"),
                }));
            }
        }
        charges
    }

    /// The keys on which an operator's block refuses this request, whatever its route.
    pub(super) fn blockable_keys(&self, request: &Request) -> Vec<String> {
        let mut keys = vec![request.address()];
        keys.extend(
            request.user.filter(|_| self.has_key_closure).map(|user| format!("text:{user}")),
        );
        keys.extend(
            (self.has_lookup && request.api_key == Some("paid")).then(|| "text:acme".into()),
        );
        keys.extend(
            request
                .api_key
                .filter(|_| self.has_lookup || self.header.is_some())
                .map(|key| format!("header:{key}")),
        );
        if self.has_rules { keys } else { Vec::new() }
    }

    /// The keys whose places in flight the request takes.
    pub(super) fn keys_in_flight(&self, request: &Request) -> Vec<String> {
        let is_capped = |charge: &Charge| {
            charge.payer.0 != "trial" && !charge.limits[0].id.starts_with("address")
        };
        let mut keys = Vec::from_iter(
            self.charges(request).into_iter().filter(is_capped).map(|charge| charge.payer.1),
        );
        keys.sort();
        keys.dedup();
        keys
    }
}
