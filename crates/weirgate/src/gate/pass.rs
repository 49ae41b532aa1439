//! What an adapter keeps while an allowed request is handled.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::admission::Facts;
use super::config::Config;
use super::mistakes::Mistake;
use super::{Admission, Charges, Framework};
use crate::enforcer::Paid;
use crate::headers::FieldMap;
use crate::in_flight::Permit;
use crate::task::lock;

/// An allowed request. Once it has a response, call [`settle`](Self::settle) if it
/// [`needs_settling`](Self::needs_settling), then [`finish`](Self::finish).
#[must_use]
pub struct Pass<F: Framework>(
    /// Boxed, since adapters move a pass many times.
    Box<Passed<F>>,
);

struct Passed<F: Framework> {
    admission: Admission<F>,
    /// The charges, unless they are shared with the handler.
    paid: Paid,
    permits: Option<Permits>,
}

/// What the handler and the adapter share, when the charges are estimates.
pub(super) struct RequestState {
    pub(super) charges: Option<Charges<'static>>,
    pub(super) counts: Option<bool>,
}

impl RequestState {
    pub(super) fn share(charges: &mut Charges<'_>) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { charges: Some(charges.take()), counts: None }))
    }
}

/// A request's places under an in-flight cap. They come free when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Permits(pub(super) Arc<[Permit]>);

impl Permits {
    /// A function that changes nothing, and keeps these permits for as long as it lives. Map a body's
    /// errors through it.
    pub fn keeper<T>(self) -> impl Fn(T) -> T + Send + Sync {
        move |value| {
            let _kept = &self;
            value
        }
    }
}

impl<F: Framework> Pass<F> {
    #[inline(always)]
    pub(super) fn new(
        config: Arc<Config<F>>,
        facts: Facts,
        paid: Paid,
        permits: Option<Permits>,
    ) -> Self {
        let admission = Admission { config, facts, outer: None };
        Self(Box::write(Box::new_uninit(), Passed { admission, paid, permits }))
    }

    /// What to hand to the handler, unless the user turned that off. Pass what outer gates handed on.
    #[inline]
    pub fn admission(&self, outer: impl FnOnce() -> Option<Admission<F>>) -> Option<Admission<F>> {
        let own = Some(&self.0.admission).filter(|own| !own.config.settings.is_hidden)?;
        Some(Admission { outer: outer().map(Arc::new), ..own.clone() })
    }

    /// The request's places under the in-flight cap, for whatever outlives its response.
    #[inline]
    pub fn permits(&self) -> Option<&Permits> {
        self.0.permits.as_ref()
    }

    /// Whether the charges depend on the response, given whether that bears a
    /// [`RefusalMark`](super::RefusalMark) from a limiter further in.
    #[inline]
    pub fn needs_settling(&self, is_refusal: bool) -> bool {
        is_refusal || self.0.admission.config.closures.count_if.is_some()
    }

    /// Gives the charges back, if this response does not count. A refusal does not, unless `count_if` says so.
    pub async fn settle(&mut self, status: F::Status, is_refusal: bool) {
        let Passed { admission: Admission { config, facts, .. }, paid, .. } = &mut *self.0;
        let mut charges = std::mem::take(paid).into_charges(facts.key.as_ref(), &facts.verdict);
        let mut counts =
            config.closures.count_if.as_ref().map_or(!is_refusal, |counts| counts(status));
        if let Some(mut state) = facts.state.as_deref().map(lock) {
            counts = state.counts.unwrap_or(counts);
            // Under `reserve`, the handler may yet settle a request that counts.
            let is_due = |charges: &mut Charges<'_>| {
                !counts || (charges.is_unsettled() && !config.settings.reserves)
            };
            charges = state.charges.take_if(is_due).unwrap_or_default();
        }
        if counts {
            charges.confirm().await;
        } else if charges.is_paid() {
            let mut after = charges.settle(0).await;
            after.restyle(facts.verdict.style);
            // Others may have emptied the budget since, but this request was not refused here.
            if after.allowed() {
                facts.verdict = after;
            }
        }
    }

    /// Adds the quota headers to the response.
    #[inline]
    pub fn write_headers(&self, response: &mut impl FieldMap) {
        self.0.admission.verdict().write_headers(response);
    }

    /// Adds the quota headers to the response, and returns what its body must keep until it ends.
    #[inline]
    pub fn finish(mut self, response: &mut impl FieldMap) -> Option<Permits> {
        self.write_headers(response);
        let permits = self.0.permits.take()?;
        if let Some(framework) = F::HIDES_UPGRADES
            && Arc::strong_count(&permits.0) == 1
            && response.get("upgrade").is_some()
        {
            self.0
                .admission
                .config
                .settings
                .clients
                .mistakes
                .report(Mistake::UncappedUpgrade, framework);
        }
        Some(permits)
    }
}

impl<F: Framework> fmt::Debug for Pass<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pass").field(self.0.admission.verdict()).finish()
    }
}
