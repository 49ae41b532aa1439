//! The rules as a policy, behind any adapter.

use weirgate::gate::{Caller, Charges, Networks, Options, Policy};
use weirgate::{Enforcer, Headers, Proxies};

use crate::{RuleSet, Rules};

impl Rules {
    /// An adapter's limiter that follows these rules: `rules.mount(RateLimit::new)`.
    ///
    /// Its other options still apply, such as a refusal's wording, a hook, or a `plan` closure that picks the
    /// tier. Where the rules name a cost, a key, proxies or headers, they win.
    pub fn mount<O: Options>(&self, new: impl FnOnce(Enforcer) -> O) -> O {
        let mut limit = new(self.current().budgets[0].enforcer.clone());
        limit.gate_mut().follow(self.0.policy.clone());
        limit
    }
}

impl Policy for RuleSet {
    fn list<'a>(&'a self, caller: &'a Caller<'a>, charges: &mut Charges<'a>) {
        for rule in self.matching(caller.method(), caller.path(), caller.cost()) {
            self.budget_of(rule).payers.charge(caller, rule.cost_or(caller.cost()), charges);
        }
        // The default budget keeps operators' blocks, so that they reach rules which are added later.
        self.budgets[0].payers.check_blocks(caller, &self.key_headers, charges);
    }

    fn proxies(&self) -> Option<&Proxies> {
        self.proxies.as_ref()
    }

    fn exempt_networks(&self) -> Option<&Networks> {
        Some(&self.exempt_networks)
    }

    fn headers(&self) -> Option<Headers> {
        self.headers
    }
}
