//! Charges for a request, once the gate has read all that it needs from it.

use std::collections::HashMap;
use std::net::IpAddr;

use smallvec::SmallVec;

use super::identity::Source;
use super::pass::Permits;
use super::{Config, Framework};
use crate::enforcer::{Enforcer, Fail, Reservation, spend_jointly};
use crate::key::Key;
use crate::verdict::Verdict;

pub(super) enum Who<'a> {
    Key(Key<'a>),
    /// A key that the caller could have invented, so the address pays too.
    Claimed {
        key: Key<'a>,
        address: Key<'static>,
    },
    /// A credential that must be looked up.
    Unchecked {
        credential: String,
        address: Key<'static>,
    },
}

pub(super) struct Inquiry<'a> {
    pub(super) who: Who<'a>,
    pub(super) plan: Option<Enforcer>,
    pub(super) cost: u64,
    pub(super) client: Option<IpAddr>,
}

impl Inquiry<'_> {
    pub(super) fn into_owned(self) -> Inquiry<'static> {
        let who = match self.who {
            Who::Key(key) => Who::Key(key.into_owned()),
            Who::Claimed { key, address } => Who::Claimed { key: key.into_owned(), address },
            Who::Unchecked { credential, address } => Who::Unchecked { credential, address },
        };
        Inquiry { who, plan: self.plan, cost: self.cost, client: self.client }
    }
}

/// A decision that has yet to meet its request again, in [`Gate::resume`](super::Gate::resume).
#[derive(Debug)]
pub struct Ruling<'a> {
    pub(super) key: Key<'a>,
    pub(super) cost: u64,
    pub(super) client: Option<IpAddr>,
    pub(super) verdict: Verdict,
    pub(super) permits: Option<Permits>,
    pub(super) reservation: Option<Reservation>,
    /// Another budget that the request has passed, which hooks have yet to hear of.
    pub(super) earlier: Option<Box<Self>>,
}

fn plan_of<'a>(plans: &'a HashMap<Key<'a>, String>, key: &Key<'a>) -> Option<&'a str> {
    plans.get(key).map(String::as_str)
}

impl<F: Framework> Config<F> {
    pub(super) async fn charge<'a>(
        &self,
        Inquiry { who, mut plan, cost, client }: Inquiry<'a>,
    ) -> Ruling<'a> {
        let mut lookup_error = None;
        let (key, address) = match (who, self.identity.lookup()) {
            (Who::Key(key), _) | (Who::Unchecked { address: key, .. }, None) => (key, None),
            (Who::Claimed { key, address }, _) => (key, Some(address)),
            (Who::Unchecked { credential, address }, Some(directory)) => {
                let found = Box::pin(directory.find(&credential, &address)).await;
                let account = found.map_err(|error| lookup_error = Some(error)).ok().flatten();
                if let Some(account) = &account {
                    plan = Some(self.enforcer.plan(&account.plan));
                }
                let key = account.map_or(address, |account| {
                    account.key.clone().unwrap_or_else(|| Key::header(&credential).into_owned())
                });
                (key, None)
            }
        };
        if let Some(name) = self.plans_by_key.as_deref().and_then(|plans| plan_of(plans, &key)) {
            plan = Some(self.enforcer.plan(name));
        }
        let enforcer = plan.as_ref().unwrap_or(&self.enforcer);
        let mut ruling = Ruling {
            key,
            cost,
            client,
            verdict: Verdict::free(self.style),
            permits: None,
            reservation: None,
            earlier: None,
        };

        match lookup_error {
            None => self.spend(enforcer, address, &mut ruling).await,
            Some(error) => {
                enforcer.report_error(&ruling.key, cost, &error);
                if enforcer.fail_policy() == Fail::Closed {
                    ruling.verdict = Verdict::failed(self.style, error, false);
                } else {
                    self.spend(enforcer, address, &mut ruling).await;
                    ruling.verdict = ruling.verdict.with_error(error);
                }
            }
        }
        if self.onlooker.is_none() {
            enforcer.report(&ruling.key, cost, &ruling.verdict);
        }
        ruling.verdict.restyle(self.style);
        ruling
    }

    async fn spend(
        &self,
        enforcer: &Enforcer,
        address: Option<Key<'static>>,
        ruling: &mut Ruling<'_>,
    ) {
        let address_plan = self
            .plans_by_key
            .as_deref()
            .zip(address.as_ref())
            .and_then(|(plans, address)| plan_of(plans, address));
        let address_plan = address_plan.map(|name| self.enforcer.plan(name));
        let (address_enforcer, address_has_own_limit) = match (&address_plan, &self.identity.source)
        {
            (Some(own), _) => (own, true),
            (None, Source::Header(_, Some(limit))) => (&limit.enforcer, true),
            _ => (enforcer, false),
        };
        if let Some(onlooker) = &self.onlooker {
            let address = address.as_ref().map(|address| (address_enforcer, address));
            let payers: SmallVec<[_; 2]> =
                address.into_iter().chain([(enforcer, &ruling.key)]).collect();
            (ruling.verdict, ruling.reservation) =
                Box::pin(onlooker.look(&payers, ruling.cost, Verdict::free(enforcer.style())))
                    .await;
            return;
        }
        if let Some(in_flight) = &self.in_flight {
            let address = address.as_ref().filter(|_| !address_has_own_limit);
            ruling.permits = Permits::take(in_flight, &ruling.key, address);
            if ruling.permits.is_none() {
                ruling.verdict = Verdict::crowded(self.style, in_flight.most());
                return;
            }
        }
        if address.is_none() && !self.keeps_reservation() {
            ruling.verdict = Box::pin(enforcer.spend_unreported(&ruling.key, ruling.cost)).await;
            return;
        }

        // The address goes first, so that once it is refused, invented keys are not even stored.
        let address = address.map(|address| address_enforcer.charge(address, ruling.cost));
        let own = enforcer.charge(&ruling.key, ruling.cost);
        let charges: SmallVec<[_; 2]> = address.into_iter().chain([own]).collect();
        let (mut verdict, parts) = spend_jointly(&charges).await;
        verdict.restyle(self.style);
        if verdict.allowed() && self.keeps_reservation() {
            ruling.reservation = Some(Reservation::new(parts, verdict.clone()));
        }
        ruling.verdict = verdict;
    }
}
