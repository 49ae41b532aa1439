//! All request logic, once: skip, key, plan, cost, enforce, refuse.
//!
//! Users meet it as the [`Options`] of an adapter's `RateLimit`, and as the [`Admission`] that a handler
//! gets. The rest is for writing an adapter: implement [`Framework`], wrap a [`Gate`], and translate.

mod admission;
mod charge;
mod identity;
mod lookup;
mod mistakes;
mod onlooker;
mod options;
mod pass;
mod routes;
mod rulebook;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use admission::Format;
pub use admission::{Admission, Answer};
pub use charge::Ruling;
use charge::{Inquiry, Who};
use identity::Identity;
pub use lookup::{Account, PlanLookup};
use onlooker::Onlooker;
pub use options::Options;
use pass::{Held, Passed};
pub use pass::{Pass, Permits};
pub use routes::Routes;
pub use rulebook::Rulebook;

use crate::enforcer::Enforcer;
use crate::headers::Headers;
use crate::in_flight::InFlight;
use crate::ip::Networks;
use crate::key::Key;
use crate::refusal::Refusal;
use crate::task::{BoxFuture, at_once};
use crate::verdict::{Style, Verdict};

/// How a gate sees one framework's requests.
pub trait Framework: Sized + 'static {
    /// The request that users' closures get.
    type Request<'r>;

    /// The response status that [`Options::count_if`] gets.
    type Status: Copy + Send + 'static;

    /// What to tell a user whose requests have no peer address.
    const NO_PEER_ADVICE: &'static str =
        "behind a Unix socket, say which proxies to trust with `trust`";

    /// Whether the framework drops header lines that a caller has spoilt, so that a missing one proves nothing.
    const DROPS_HEADERS: bool = false;

    /// The address of the socket's peer. It must not come from a header that the caller can write.
    fn peer(request: &Self::Request<'_>) -> Option<IpAddr>;

    /// Every line of the header, in order. `name` is in lower case.
    fn header_lines<'a>(
        request: &'a Self::Request<'_>,
        name: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]>;

    /// The method, in upper case.
    fn method<'a>(request: &'a Self::Request<'_>) -> &'a str;

    /// The whole path as it was sent: not decoded, with any mount point, and with no query.
    fn path<'a>(request: &'a Self::Request<'_>) -> &'a str;
}

type Reader<F, T> = Arc<dyn Fn(&<F as Framework>::Request<'_>) -> T + Send + Sync>;
type PlanReader<F> =
    Arc<dyn for<'a> Fn(&'a <F as Framework>::Request<'_>) -> Option<Cow<'a, str>> + Send + Sync>;
type Hook<F> = Arc<dyn Fn(&<F as Framework>::Request<'_>, &Key<'_>, u64, &Verdict) + Send + Sync>;
type StatusTest<F> = Arc<dyn Fn(<F as Framework>::Status) -> bool + Send + Sync>;

/// Decides on requests. It is a cheap handle, and clones share one budget.
pub struct Gate<F: Framework>(Arc<Config<F>>);

struct Config<F: Framework> {
    enforcer: Enforcer,
    style: Style,
    identity: Identity<F>,
    rulebook: Option<Box<dyn Rulebook<F>>>,
    /// For a variant, whether others of the same gate may have to.
    always_waits: bool,
    plan: Option<PlanReader<F>>,
    plans_by_key: Option<Arc<HashMap<Key<'static>, String>>>,
    cost: u64,
    cost_reader: Option<Reader<F, u64>>,
    route_costs: Routes<u64>,
    exempt_paths: Routes<()>,
    exempt_networks: Networks,
    skips: Vec<Reader<F, bool>>,
    in_flight: Option<InFlight>,
    count_if: Option<StatusTest<F>>,
    reserves: bool,
    exposes: bool,
    format: Option<Arc<Format<F>>>,
    hooks: Vec<Hook<F>>,
    onlooker: Option<Onlooker>,
}

/// How far a gate got without waiting.
pub enum Step<F: Framework> {
    /// The request may go on, or is refused. With the memory store and no lookup, it is always this.
    Done(Result<Pass<F>, Refusal>),
    /// Await this, and hand the result to [`Gate::resume`].
    Pending(BoxFuture<'static, Ruling<'static>>),
}

impl<F: Framework> Gate<F> {
    /// A gate that charges each client address 1 for a request.
    pub fn new(enforcer: Enforcer) -> Self {
        Self(Arc::new(Config {
            style: enforcer.style(),
            enforcer,
            identity: Identity::new(),
            rulebook: None,
            always_waits: false,
            plan: None,
            plans_by_key: None,
            cost: 1,
            cost_reader: None,
            route_costs: Routes::new(),
            exempt_paths: Routes::new(),
            exempt_networks: Networks::default(),
            skips: Vec::new(),
            in_flight: None,
            count_if: None,
            reserves: false,
            exposes: true,
            format: None,
            hooks: Vec::new(),
            onlooker: None,
        }))
    }

    /// Decides on a request.
    pub async fn admit(&self, request: &F::Request<'_>) -> Result<Pass<F>, Refusal> {
        let pending = match self.start(request) {
            Step::Done(result) => return result,
            Step::Pending(pending) => pending,
        };
        self.resume(request, pending.await)
    }

    /// [`admit`](Self::admit) in two steps, for an adapter that names its future.
    pub fn start(&self, request: &F::Request<'_>) -> Step<F> {
        let config = &*self.0;
        if let Some(rulebook) = &config.rulebook {
            return rulebook.start(self, request);
        }
        let client = config.identity.client(request);
        let cost =
            if config.is_exempt(request, client.vouched()) { 0 } else { config.cost_of(request) };
        if cost == 0 {
            return Step::Done(Ok(config.pass(Verdict::free(config.style), client.address, None)));
        }
        let who = config.identity.who(request, client.address);

        if let (Who::Key(key), true) = (&who, config.is_plain()) {
            let mut verdict = config.enforcer.enforce_in_memory(key, cost);
            verdict.restyle(config.style);
            return Step::Done(config.conclude(request, key, cost, verdict, client.address, None));
        }
        self.start_slowly(request, who, cost, client.address)
    }

    #[inline(never)]
    fn start_slowly(
        &self,
        request: &F::Request<'_>,
        who: Who<'_>,
        cost: u64,
        client: Option<IpAddr>,
    ) -> Step<F> {
        let config = &*self.0;
        let plan = config
            .plan
            .as_ref()
            .and_then(|read| read(request))
            .map(|name| config.enforcer.plan(&name));
        let inquiry = Inquiry { who, plan, cost, client };
        if !self.may_wait() {
            return Step::Done(self.resume(request, at_once(config.charge(inquiry))));
        }
        let (config, inquiry) = (self.0.clone(), inquiry.into_owned());
        Step::Pending(Box::pin(async move { config.charge(inquiry).await }))
    }

    /// Finishes what [`start`](Self::start) left pending.
    pub fn resume(&self, request: &F::Request<'_>, ruling: Ruling<'_>) -> Result<Pass<F>, Refusal> {
        let Ruling { key, cost, client, verdict, permits, reservation, earlier } = ruling;
        for Ruling { key, cost, verdict, .. } in
            std::iter::successors(earlier.as_deref(), |ruling| ruling.earlier.as_deref())
        {
            self.0.hooks.iter().for_each(|hook| hook(request, key, *cost, verdict));
        }
        self.0.conclude(
            request,
            &key,
            cost,
            verdict,
            client,
            Held::new(permits, reservation, &self.0.count_if),
        )
    }

    /// What to hand to the handler, unless the user turned that off. Pass what outer gates handed on.
    #[inline(always)]
    pub fn admission(
        &self,
        pass: &Pass<F>,
        outer: impl FnOnce() -> Option<Admission<F>>,
    ) -> Option<Admission<F>> {
        let passed = pass.0.as_deref().filter(|_| self.0.exposes)?;
        let outer = outer().map(Arc::new);
        Some(Admission::new(passed, self.0.identity.ipv6_prefix, self.0.format.clone(), outer))
    }

    /// Undoes [`Options::hide_from_handlers`], for an adapter whose handlers must get the admission.
    #[doc(hidden)]
    #[must_use]
    pub fn exposed(mut self) -> Self {
        Arc::make_mut(&mut self.0).exposes = true;
        self
    }

    /// Whether [`start`](Self::start) can be left pending.
    #[doc(hidden)]
    pub fn may_wait(&self) -> bool {
        !self.0.enforcer.is_in_memory()
            || self.0.rulebook.is_some()
            || self.0.always_waits
            || self.0.identity.lookup().is_some()
    }

    /// Whether a pass may have to outlive the request's head, to see the status or to hold permits.
    #[doc(hidden)]
    pub fn follows_responses(&self) -> bool {
        self.0.count_if.is_some() || self.0.in_flight.is_some()
    }

    /// Whether the path can change what a request costs.
    #[doc(hidden)]
    pub fn reads_paths(&self) -> bool {
        !(self.0.route_costs.is_empty() && self.0.exempt_paths.is_empty())
    }

    /// Whether this gate counts in a memory store that nothing else can reach.
    #[doc(hidden)]
    pub fn is_isolated(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && self.0.enforcer.is_isolated()
    }
}

impl<F: Framework> Config<F> {
    #[inline(always)]
    fn is_exempt(&self, request: &F::Request<'_>, client: Option<IpAddr>) -> bool {
        (!self.exempt_networks.is_empty()
            && client.is_some_and(|client| self.exempt_networks.contains(client))
            && !self.identity.is_unknown_proxy(request))
            || (!self.exempt_paths.is_empty()
                && self
                    .exempt_paths
                    .readings(F::method(request), F::path(request))
                    .all(|found| found.is_some()))
            || self.skips.iter().any(|skip| skip(request))
    }

    #[inline(always)]
    fn cost_of(&self, request: &F::Request<'_>) -> u64 {
        let usual = || self.cost_reader.as_ref().map_or(self.cost, |read| read(request));
        if self.route_costs.is_empty() {
            return usual();
        }
        let usual = std::cell::LazyCell::new(usual);
        let readings = self.route_costs.readings(F::method(request), F::path(request));
        readings.map(|found| found.copied().unwrap_or_else(|| *usual)).max().unwrap_or(self.cost)
    }

    /// Whether a request needs one decision in memory, and nothing more.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.enforcer.is_in_memory()
            && self.plan.is_none()
            && self.plans_by_key.is_none()
            && self.in_flight.is_none()
            && self.onlooker.is_none()
            && !self.always_waits
            && !self.keeps_reservation()
    }

    #[inline(always)]
    fn keeps_reservation(&self) -> bool {
        self.reserves || self.count_if.is_some()
    }

    #[inline(always)]
    fn conclude(
        &self,
        request: &F::Request<'_>,
        key: &Key<'_>,
        cost: u64,
        verdict: Verdict,
        client: Option<IpAddr>,
        held: Option<Box<Held<F>>>,
    ) -> Result<Pass<F>, Refusal> {
        for hook in &self.hooks {
            hook(request, key, cost, &verdict);
        }
        if verdict.allowed() {
            Ok(self.pass(verdict, client, held))
        } else {
            Err(Format::refusal(self.format.as_deref(), Some(request), &verdict))
        }
    }

    #[inline(always)]
    fn pass(
        &self,
        verdict: Verdict,
        client: Option<IpAddr>,
        held: Option<Box<Held<F>>>,
    ) -> Pass<F> {
        if self.style.headers == Headers::NONE && !self.exposes && held.is_none() {
            return Pass(None);
        }
        Pass(Some(Box::new(Passed { verdict: verdict.by_value(), client, held })))
    }
}

impl<F: Framework> Clone for Config<F> {
    fn clone(&self) -> Self {
        Self {
            enforcer: self.enforcer.clone(),
            identity: self.identity.clone(),
            rulebook: self.rulebook.as_ref().map(|rulebook| rulebook.for_another_gate()),
            plan: self.plan.clone(),
            plans_by_key: self.plans_by_key.clone(),
            cost_reader: self.cost_reader.clone(),
            route_costs: self.route_costs.clone(),
            exempt_paths: self.exempt_paths.clone(),
            exempt_networks: self.exempt_networks.clone(),
            skips: self.skips.clone(),
            in_flight: self.in_flight.clone(),
            count_if: self.count_if.clone(),
            format: self.format.clone(),
            hooks: self.hooks.clone(),
            onlooker: self.onlooker.clone(),
            ..*self
        }
    }
}

impl<F: Framework> Clone for Gate<F> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: Framework> fmt::Debug for Gate<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("enforcer", &self.0.enforcer).finish_non_exhaustive()
    }
}
