//! Puts the rules behind any adapter.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use weirgate::gate::{Framework, Gate, Options, Rulebook, Step};
use weirgate::{ConfigError, Enforcer};

use crate::model::KeySource;
use crate::{Budget, RuleSet, Rules};

impl Rules {
    /// An adapter's limiter that follows these rules: `rules.mount(RateLimit::new)`.
    ///
    /// Its other options still apply, such as a refusal's wording, a hook, or a `plan` closure that picks the
    /// tier. The rules set the cost and the fields, and the key and the proxies if they name any.
    pub fn mount<O: Options>(&self, new: impl FnOnce(Enforcer) -> O) -> O {
        let mut limit = new(self.current().budgets[0].enforcer.clone());
        limit.gate_mut().follow(Mounted { rules: self.clone(), gates: ArcSwapOption::empty() });
        limit
    }
}

struct Mounted<F: Framework> {
    rules: Rules,
    gates: ArcSwapOption<Gates<F>>,
}

/// A gate for each rule of one version, built when it is first needed.
struct Gates<F: Framework> {
    set: Arc<RuleSet>,
    by_rule: Vec<OnceLock<Gate<F>>>,
}

impl<F: Framework> Rulebook<F> for Mounted<F> {
    fn start(&self, base: &Gate<F>, request: &F::Request<'_>) -> Step<F> {
        let set = self.rules.0.current.load();
        if let Some(gates) =
            self.gates.load().as_ref().filter(|gates| Arc::ptr_eq(&gates.set, &set))
        {
            return gates.start(base, request);
        }
        let gates = Arc::new(Gates {
            set: set.clone(),
            by_rule: set.rules.iter().map(|_| OnceLock::new()).collect(),
        });
        self.gates.store(Some(gates.clone()));
        gates.start(base, request)
    }

    fn for_another_gate(&self) -> Box<dyn Rulebook<F>> {
        Box::new(Self { rules: self.rules.clone(), gates: ArcSwapOption::empty() })
    }
}

impl<F: Framework> Gates<F> {
    fn start(&self, base: &Gate<F>, request: &F::Request<'_>) -> Step<F> {
        let indices = self.set.indices_for(F::method(request), F::path(request));
        let start = |index| self.gate(base, index).start(request);
        indices[1..].iter().fold(start(indices[0]), |step, index| step.and(|| start(*index)))
    }

    fn gate(&self, base: &Gate<F>, index: usize) -> &Gate<F> {
        let build = || {
            let (rule, set) = (&self.set.rules[index], &self.set);
            let budget = set.budget_of(rule);
            let gate =
                base.variant(budget.enforcer.clone(), budget.overrides.clone()).cost(rule.cost);
            // The settings were checked when the rules were loaded.
            configure(gate.clone(), set, budget).unwrap_or(gate)
        };
        self.by_rule[index].get_or_init(build)
    }
}

fn configure<F: Framework>(
    gate: Gate<F>,
    set: &RuleSet,
    budget: &Budget,
) -> Result<Gate<F>, ConfigError> {
    let gate = match &budget.key {
        None => gate,
        Some(KeySource::Address) => gate.key(|_| None),
        Some(KeySource::Global) => gate.key_global(),
        // The app's own lookup or address limit stays.
        Some(KeySource::Header(name)) if gate.is_keyed_by(name) => gate,
        Some(KeySource::Header(name)) => gate.key_header(name)?,
        Some(KeySource::VerifiedHeader(name)) => gate.key_verified_header(name)?,
    };
    set.proxies.iter().cloned().fold(gate, Gate::trust).exempt_networks(&set.exempt_networks)
}

/// Tries the settings on a gate that no request reaches.
pub(crate) fn check(set: &RuleSet, budget: &Budget) -> Result<(), ConfigError> {
    enum Unused {}

    impl Framework for Unused {
        type Request<'r> = ();
        type Status = ();

        fn peer((): &()) -> Option<IpAddr> {
            None
        }

        fn header_lines<'a>(
            (): &'a Self::Request<'_>,
            _: &'a str,
        ) -> impl DoubleEndedIterator<Item = &'a [u8]> {
            std::iter::empty()
        }

        fn method<'a>((): &'a Self::Request<'_>) -> &'a str {
            ""
        }

        fn path<'a>((): &'a Self::Request<'_>) -> &'a str {
            ""
        }
    }
    configure(Gate::<Unused>::new(budget.enforcer.clone()), set, budget).map(drop)
}
