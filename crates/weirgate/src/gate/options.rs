//! The options that every adapter shares.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use super::admission::Format;
use super::identity::{AddressLimit, Source};
use super::lookup::{Directory, PlanLookup};
use super::{Config, Framework, Gate};
use crate::error::ConfigError;
use crate::headers::Headers;
use crate::in_flight::InFlight;
use crate::ip::Proxies;
use crate::key::Key;
use crate::name::{Name, header_name};
use crate::quota::Quota;
use crate::refusal::{JSON, Refusal, TEXT};
use crate::store::{Ability, StoreError};
use crate::verdict::{Outcome, Verdict};

type Request<'r, O> = <<O as Options>::Framework as Framework>::Request<'r>;

/// The options of every adapter's `RateLimit`. Those that can be wrong return a `Result`.
///
/// Closures get the framework's own request. Of the options that choose a key, the last one wins. A
/// request that lacks the chosen key counts against its address.
pub trait Options: Sized {
    /// The framework that is being limited.
    type Framework: Framework;

    /// For adapters: the gate that the options change.
    fn gate_mut(&mut self) -> &mut Gate<Self::Framework>;

    /// Keys requests by a function, such as one that reads the signed-in user.
    ///
    /// Each key is a budget of its own, so return only what the caller cannot invent.
    #[must_use]
    fn key(
        mut self,
        read: impl for<'a> Fn(&'a Request<'_, Self>) -> Option<Key<'a>> + Send + Sync + 'static,
    ) -> Self {
        set_source(&mut self, Source::Address);
        config(&mut self).identity.reader = Some(Arc::new(read));
        self
    }

    /// Counts all callers together, under [`Key::global`]. One caller can then use it all up.
    #[must_use]
    fn key_global(mut self) -> Self {
        set_source(&mut self, Source::Global);
        self
    }

    /// Keys requests by a header, under [`Key::header`], *and* by address, since callers can invent values.
    ///
    /// The address has the same quota, unless [`address_limit`](Self::address_limit) gives it another. A
    /// header that is empty counts as missing, and `Authorization` is read less its scheme.
    fn key_header(mut self, name: &str) -> Result<Self, ConfigError> {
        set_source(&mut self, Source::Header(header_name("key_header", name)?, None));
        Ok(self)
    }

    /// Keys requests by a header alone. Use it only where something in front refuses invented values.
    fn key_verified_header(mut self, name: &str) -> Result<Self, ConfigError> {
        set_source(&mut self, Source::VerifiedHeader(header_name("key_verified_header", name)?));
        Ok(self)
    }

    /// After [`key_header`](Self::key_header): what all the keys from one address may spend together.
    fn address_limit(mut self, quota: Quota) -> Result<Self, ConfigError> {
        let config = config(&mut self);
        let Source::Header(_, limit) = &mut config.identity.source else {
            return Err(ConfigError::conflict(
                "address_limit",
                "key",
                "it applies only after `key_header`",
            ));
        };
        *limit = Some(AddressLimit::new(&config.enforcer, quota)?);
        Ok(self)
    }

    /// Believes these proxies about the client's address. By default no forwarding header is read.
    #[must_use]
    fn trust(mut self, proxies: Proxies) -> Self {
        config(&mut self).identity.proxies = Some(proxies);
        self
    }

    /// Groups IPv6 callers by this many leading bits. The default is 56; a subscriber who holds a shorter
    /// prefix than this has many budgets.
    fn ipv6_prefix(mut self, bits: u8) -> Result<Self, ConfigError> {
        if !(1..=128).contains(&bits) {
            return Err(ConfigError::invalid(
                "ipv6_prefix",
                bits,
                "a prefix is from 1 to 128 bits",
            ));
        }
        config(&mut self).identity.ipv6_prefix = bits;
        Ok(self)
    }

    /// Chooses one of the enforcer's plans for each request. `None` or an unknown name is the default plan.
    fn plan(
        mut self,
        read: impl for<'a> Fn(&'a Request<'_, Self>) -> Option<Cow<'a, str>> + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        with_plans(&mut self, "plan")?.plan = Some(Arc::new(read));
        Ok(self)
    }

    /// Chooses the key and the plan by looking up a credential.
    fn plan_lookup(mut self, lookup: PlanLookup) -> Result<Self, ConfigError> {
        let directory =
            Directory::new(lookup, with_plans(&mut self, "plan_lookup")?.enforcer.time())?;
        set_source(&mut self, Source::Lookup(Arc::new(directory)));
        Ok(self)
    }

    /// Sets what a request costs. The default is 1, and 0 is free.
    #[must_use]
    fn cost(mut self, cost: u64) -> Self {
        let config = config(&mut self);
        (config.cost, config.cost_reader) = (cost, None);
        self
    }

    /// Works out what each request costs. 0 is free, so never let the caller choose it.
    #[must_use]
    fn cost_with(
        mut self,
        read: impl Fn(&Request<'_, Self>) -> u64 + Send + Sync + 'static,
    ) -> Self {
        config(&mut self).cost_reader = Some(Arc::new(read));
        self
    }

    /// Sets the cost of a route, such as `POST /login`, `/users/{id}` or `/export/*`.
    ///
    /// The path is the whole path, whatever the limiter is mounted on. The most specific pattern wins,
    /// and `GET` covers `HEAD`. A path with escapes, dots or extra slashes pays for its dearest reading.
    fn route_cost(mut self, route: &str, cost: u64) -> Result<Self, ConfigError> {
        config(&mut self).route_costs.insert("route_cost", route, cost)?;
        Ok(self)
    }

    /// Lets these routes through uncounted, if the path matches as it was sent and however it is read.
    /// The patterns are those of [`route_cost`](Self::route_cost).
    fn exempt_paths(
        mut self,
        routes: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        for route in routes {
            config(&mut self).exempt_paths.insert("exempt path", route.as_ref(), ())?;
        }
        Ok(self)
    }

    /// Lets clients at these addresses or CIDR blocks through uncounted. Until a proxy is
    /// [trusted](Self::trust), a request with a forwarding header is not exempt, as its peer may be one.
    fn exempt_networks(
        mut self,
        networks: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        config(&mut self).exempt_networks.add("exempt network", networks)?;
        Ok(self)
    }

    /// Lets a request through uncounted when `skip` says so. Never go by what the caller can write.
    #[must_use]
    fn skip(mut self, skip: impl Fn(&Request<'_, Self>) -> bool + Send + Sync + 'static) -> Self {
        config(&mut self).skips.push(Arc::new(skip));
        self
    }

    /// Counts only responses whose status passes the test, such as failed logins.
    ///
    /// Every request is charged first and refunded after, so concurrent ones cannot slip through. A
    /// handler overrules the test with [`Admission::count`](super::Admission::count).
    fn count_if(
        mut self,
        counts: impl Fn(<Self::Framework as Framework>::Status) -> bool + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let config = config(&mut self);
        config.enforcer.require("count_if", Ability::Adjustments)?;
        config.count_if = Some(Arc::new(counts));
        Ok(self)
    }

    /// Treats the cost as an estimate, which the handler settles through
    /// [`Admission::reservation`](super::Admission::reservation).
    fn reserve(mut self) -> Result<Self, ConfigError> {
        let config = config(&mut self);
        config.enforcer.require("reserve", Ability::Adjustments)?;
        config.reserves = true;
        check_exposure(self)
    }

    /// Refuses a key that already has `most` requests under way in this process, at no charge. A request
    /// is under way until its response body ends.
    #[must_use]
    fn in_flight(mut self, most: u64) -> Self {
        config(&mut self).in_flight = Some(InFlight::new(most));
        self
    }

    /// Chooses the quota fields. The default is the enforcer's choice.
    fn headers(mut self, headers: Headers) -> Result<Self, ConfigError> {
        config(&mut self).style.headers = headers.check()?;
        Ok(self)
    }

    /// Sets the name that callers and handlers see. The default is the enforcer's. Counts are not affected.
    fn policy_name(mut self, name: &str) -> Result<Self, ConfigError> {
        config(&mut self).style.name = Name::new("policy_name", name)?;
        Ok(self)
    }

    /// Hands nothing to handlers, which saves an allocation a request.
    fn hide_from_handlers(mut self) -> Result<Self, ConfigError> {
        config(&mut self).exposes = false;
        check_exposure(self)
    }

    /// Replaces the status of a limited request. The default is 429.
    fn status(mut self, status: u16) -> Result<Self, ConfigError> {
        if !(400..600).contains(&status) {
            return Err(ConfigError::invalid(
                "status",
                status,
                "a refusal's status is from 400 to 599",
            ));
        }
        format(&mut self, |format| format.status = Some(status));
        Ok(self)
    }

    /// Replaces the body of a limited request with plain text.
    #[must_use]
    fn message(mut self, text: impl Into<String>) -> Self {
        format(&mut self, |format| format.body = Some((TEXT, text.into())));
        self
    }

    /// Replaces the body of a limited request with JSON: a string of it, or a value that displays as it.
    #[must_use]
    fn message_json(mut self, json: impl Display) -> Self {
        format(&mut self, |format| format.body = Some((JSON, json.to_string())));
        self
    }

    /// Builds the whole response to a refused request, also when the store failed. What it leaves alone
    /// follows [`status`](Self::status) and [`message`](Self::message).
    #[must_use]
    fn refusal(
        mut self,
        refuse: impl Fn(&Request<'_, Self>, &Verdict) -> Refusal + Send + Sync + 'static,
    ) -> Self {
        format(&mut self, |format| format.refuser = Some(Arc::new(refuse)));
        self
    }

    /// Calls `hook` with the request, the key, the cost and the verdict of every request that is counted.
    #[must_use]
    fn on_decision(
        mut self,
        hook: impl Fn(&Request<'_, Self>, &Key<'_>, u64, &Verdict) + Send + Sync + 'static,
    ) -> Self {
        config(&mut self).hooks.push(Arc::new(hook));
        self
    }

    /// Calls `hook` with the request, the key, the cost and the verdict of every limited request.
    #[must_use]
    fn on_limited(
        self,
        hook: impl Fn(&Request<'_, Self>, &Key<'_>, u64, &Verdict) + Send + Sync + 'static,
    ) -> Self {
        self.on_decision(move |request, key, cost, verdict| {
            if verdict.outcome() == Outcome::Limited {
                hook(request, key, cost, verdict);
            }
        })
    }

    /// Calls `hook` with the request, the key, the cost and the error when the store fails a request.
    #[must_use]
    fn on_error(
        self,
        hook: impl Fn(&Request<'_, Self>, &Key<'_>, u64, &StoreError) + Send + Sync + 'static,
    ) -> Self {
        self.on_decision(move |request, key, cost, verdict| {
            if let Some(error) = verdict.error() {
                hook(request, key, cost, error);
            }
        })
    }
}

impl<F: Framework> Options for Gate<F> {
    type Framework = F;

    fn gate_mut(&mut self) -> &mut Self {
        self
    }
}

fn config<O: Options>(options: &mut O) -> &mut Config<O::Framework> {
    Arc::make_mut(&mut options.gate_mut().0)
}

fn set_source(options: &mut impl Options, source: Source) {
    let identity = &mut config(options).identity;
    (identity.source, identity.reader) = (source, None);
}

fn with_plans<'a, O: Options>(
    options: &'a mut O,
    setting: &'static str,
) -> Result<&'a mut Config<O::Framework>, ConfigError> {
    let config = config(options);
    if !config.enforcer.has_named_plans() {
        return Err(ConfigError::conflict(
            setting,
            "quota",
            "the enforcer has no named plans to choose from",
        ));
    }
    Ok(config)
}

fn check_exposure<O: Options>(mut options: O) -> Result<O, ConfigError> {
    let config = config(&mut options);
    if config.reserves && !config.exposes {
        return Err(ConfigError::conflict(
            "reserve",
            "hide_from_handlers",
            "no handler could settle",
        ));
    }
    Ok(options)
}

fn format<O: Options>(options: &mut O, change: impl FnOnce(&mut Format<O::Framework>)) {
    let config = config(options);
    let mut format = Format::copy_of(config.format.as_deref());
    change(&mut format);
    config.format = Some(Arc::new(format));
}
