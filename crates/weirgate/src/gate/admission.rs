//! What a handler is told, and how refusals are worded.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use super::Framework;
use super::pass::{Passed, Ticket};
use crate::enforcer::Reservation;
use crate::key::Key;
use crate::refusal::Refusal;
use crate::task::lock;
use crate::verdict::{Style, Verdict};

pub(super) type Refuser<F> =
    Arc<dyn Fn(&<F as Framework>::Request<'_>, &Verdict) -> Refusal + Send + Sync>;

/// How a gate's refusals differ from the default.
pub(super) struct Format<F: Framework> {
    pub(super) status: Option<u16>,
    pub(super) body: Option<(&'static str, String)>,
    pub(super) refuser: Option<Refuser<F>>,
}

impl<F: Framework> Format<F> {
    pub(super) fn copy_of(format: Option<&Self>) -> Self {
        Self {
            status: format.and_then(|format| format.status),
            body: format.and_then(|format| format.body.clone()),
            refuser: format.and_then(|format| format.refuser.clone()),
        }
    }

    pub(super) fn refusal(
        format: Option<&Self>,
        request: Option<&F::Request<'_>>,
        verdict: &Verdict,
    ) -> Refusal {
        let Some(format) = format else { return Refusal::new(verdict) };
        let custom =
            format.refuser.as_ref().zip(request).map(|(refuse, request)| refuse(request, verdict));
        custom.unwrap_or_else(|| Refusal::new(verdict)).or_when_limited(format.status, &format.body)
    }
}

/// What an enforcer answered a handler: a verdict, or the result of [`reserve`](crate::Enforcer::reserve).
pub trait Answer {
    /// What the handler goes on with.
    type Allowed;

    /// That, or the verdict that refused.
    fn allowed_or_refused(self) -> Result<Self::Allowed, Verdict>;
}

impl Answer for Verdict {
    type Allowed = ();

    fn allowed_or_refused(self) -> Result<(), Self> {
        if self.allowed() { Ok(()) } else { Err(self) }
    }
}

impl<T> Answer for Result<T, Verdict> {
    type Allowed = T;

    fn allowed_or_refused(self) -> Self {
        self
    }
}

/// What the limiters that a request passed have to tell its handler.
///
/// It speaks for the innermost limiter; [`named`](Self::named) reaches the others.
pub struct Admission<F: Framework> {
    verdict: Verdict,
    client: Option<IpAddr>,
    ipv6_prefix: u8,
    format: Option<Arc<Format<F>>>,
    ticket: Option<Arc<Mutex<Ticket>>>,
    outer: Option<Arc<Self>>,
}

impl<F: Framework> Admission<F> {
    /// For adapters: what to say when a handler asks for an admission, and there is none.
    pub const MISSING: &'static str =
        "this handler needs a `RateLimit` in front of it, one that is not hidden from handlers";

    #[inline(always)]
    pub(super) fn new(
        passed: &Passed<F>,
        ipv6_prefix: u8,
        format: Option<Arc<Format<F>>>,
        outer: Option<Arc<Self>>,
    ) -> Self {
        let (verdict, ticket) =
            (passed.verdict.clone(), passed.held.as_ref().and_then(|held| held.ticket.clone()));
        Self { verdict, client: passed.client, ipv6_prefix, format, ticket, outer }
    }

    /// The verdict that let the request in. It has no numbers if the request was exempt.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// The client's address, as far as trusted proxies vouch for it.
    pub fn client(&self) -> Option<IpAddr> {
        self.client
    }

    /// The key of the client's address, to use with an enforcer of your own. Callers who have no address
    /// share one.
    pub fn client_key(&self) -> Key<'static> {
        self.client.map_or(Key::anonymous(), |address| Key::address(address, self.ipv6_prefix))
    }

    /// The innermost limiter that has this name.
    pub fn named(&self, name: &str) -> Option<&Self> {
        self.chain().find(|admission| admission.verdict.name() == name)
    }

    /// Takes the request's charge, to settle once the real cost is known. It is there once, and only
    /// under [`Options::reserve`](super::Options::reserve) or [`count_if`](super::Options::count_if).
    pub fn reservation(&self) -> Option<Reservation> {
        lock(self.ticket.as_ref()?).reservation.take()
    }

    /// Says whether this request counts, whatever its status, to this and every outer limiter that has
    /// [`Options::count_if`](super::Options::count_if).
    pub fn count(&self, counts: bool) {
        for ticket in self.chain().filter_map(|admission| admission.ticket.as_ref()) {
            lock(ticket).counts = Some(counts);
        }
    }

    /// For adapters: whether [`judge`](Self::judge) has a use for the request.
    #[inline]
    pub fn needs_request(&self) -> bool {
        self.format.as_ref().is_some_and(|format| format.refuser.is_some())
    }

    /// For adapters: passes an allowed answer through, and words any other as this limiter would.
    pub fn judge<A: Answer>(
        &self,
        request: Option<&F::Request<'_>>,
        answer: A,
    ) -> Result<A::Allowed, Refusal> {
        answer.allowed_or_refused().map_err(|mut verdict| {
            verdict.restyle(Style { headers: self.verdict.style.headers, ..verdict.style });
            Format::refusal(self.format.as_deref(), request, &verdict)
        })
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |admission| admission.outer.as_deref())
    }
}

impl<F: Framework> Clone for Admission<F> {
    fn clone(&self) -> Self {
        Self {
            verdict: self.verdict.clone(),
            format: self.format.clone(),
            ticket: self.ticket.clone(),
            outer: self.outer.clone(),
            ..*self
        }
    }
}

impl<F: Framework> fmt::Debug for Admission<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission")
            .field("verdict", &self.verdict)
            .field("outer", &self.outer)
            .finish_non_exhaustive()
    }
}
