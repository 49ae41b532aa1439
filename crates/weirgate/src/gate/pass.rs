//! What an adapter holds while an allowed request is handled.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use super::{Framework, StatusTest};
use crate::enforcer::Reservation;
use crate::headers::FieldMap;
use crate::in_flight::{InFlight, Permit};
use crate::key::Key;
use crate::task::lock;
use crate::verdict::Verdict;

/// An allowed request. Once it has a response, call [`settle`](Self::settle) if it
/// [`needs_status`](Self::needs_status), then [`finish`](Self::finish).
#[must_use]
pub struct Pass<F: Framework>(
    /// Boxed, since adapters move a pass many times; and absent if nobody will be told anything.
    pub(super) Option<Box<Passed<F>>>,
);

pub(super) struct Passed<F: Framework> {
    pub(super) verdict: Verdict,
    pub(super) client: Option<IpAddr>,
    pub(super) held: Option<Box<Held<F>>>,
}

pub(super) struct Held<F: Framework> {
    permits: Option<Permits>,
    pub(super) ticket: Option<Arc<Mutex<Ticket>>>,
    count_if: Option<StatusTest<F>>,
}

/// What the handler and the adapter share.
pub(super) struct Ticket {
    pub(super) reservation: Option<Reservation>,
    pub(super) counts: Option<bool>,
}

/// A request's places under the in-flight cap. Drop them when its response body ends.
#[derive(Debug)]
pub struct Permits {
    _key: Permit,
    _address: Option<Permit>,
}

impl Permits {
    /// A function that changes nothing, and holds these permits for as long as it lives. Map a body's
    /// errors through it.
    pub fn keeper<T>(self) -> impl Fn(T) -> T + Send + Sync {
        move |value| {
            let _held = &self;
            value
        }
    }

    pub(super) fn take(cap: &InFlight, key: &Key<'_>, address: Option<&Key<'_>>) -> Option<Self> {
        let address = match address {
            Some(address) => Some(cap.enter(address)?),
            None => None,
        };
        Some(Self { _key: cap.enter(key)?, _address: address })
    }
}

impl<F: Framework> Held<F> {
    pub(super) fn new(
        permits: Option<Permits>,
        reservation: Option<Reservation>,
        count_if: &Option<StatusTest<F>>,
    ) -> Option<Box<Self>> {
        let ticket = reservation
            .is_some()
            .then(|| Arc::new(Mutex::new(Ticket { reservation, counts: None })));
        (permits.is_some() || ticket.is_some())
            .then(|| Box::new(Self { permits, ticket, count_if: count_if.clone() }))
    }
}

impl<F: Framework> Pass<F> {
    /// Whether the charge depends on the response.
    #[inline]
    pub fn needs_status(&self) -> bool {
        self.held().is_some_and(|held| held.count_if.is_some())
    }

    /// Whether anything is left to do once the fields are written: a charge to settle, or permits to hold.
    #[doc(hidden)]
    #[inline]
    pub fn follows_response(&self) -> bool {
        self.held().is_some()
    }

    /// Gives the charge back, if a response with this status does not count.
    pub async fn settle(&mut self, status: F::Status) {
        let Some(Held { ticket: Some(ticket), count_if: Some(count_if), .. }) = self.held() else {
            return;
        };
        let refund = {
            let mut ticket = lock(ticket);
            let counts = ticket.counts.unwrap_or_else(|| count_if(status));
            ticket.reservation.take_if(|_| !counts)
        };
        if let (Some(reservation), Some(passed)) = (refund, &mut self.0) {
            let after = reservation.settle(0).await;
            // Others may have emptied the budget since, but this request was not refused.
            if after.allowed() {
                passed.verdict = after;
            }
        }
    }

    /// Adds the quota fields to the response.
    #[inline]
    pub fn write_headers(&self, response: &mut impl FieldMap) {
        if let Some(passed) = &self.0 {
            passed.verdict.write_headers(response);
        }
    }

    /// Adds the quota fields to the response, and returns what its body must hold until it ends.
    #[inline]
    pub fn finish(self, response: &mut impl FieldMap) -> Option<Permits> {
        self.write_headers(response);
        self.0?.held.take()?.permits
    }

    pub(super) fn into_reservation(self) -> Option<Reservation> {
        lock(self.held()?.ticket.as_ref()?).reservation.take()
    }

    /// Has another charge settled along with this one.
    pub(super) fn settle_with(&self, other: Option<Reservation>) {
        if let Some(ticket) = self.held().and_then(|held| held.ticket.as_ref())
            && let Some(own) = &mut lock(ticket).reservation
        {
            own.take_in(other);
        }
    }

    #[inline]
    fn held(&self) -> Option<&Held<F>> {
        self.0.as_ref()?.held.as_deref()
    }
}

impl<F: Framework> fmt::Debug for Pass<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pass").field(&self.0.as_ref().map(|passed| &passed.verdict)).finish()
    }
}
