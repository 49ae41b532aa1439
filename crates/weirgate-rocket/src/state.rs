//! What one request has been through. Fairings cannot answer and guards cannot set headers, so both
//! leave their decisions here, for the response to pick up.

use std::any::TypeId;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rocket::Request;
use smallvec::SmallVec;
use weirgate::Refusal;
use weirgate::gate::{Admission, Gate, Pass, Permits};

use crate::Rocket;

#[derive(Default)]
pub(crate) struct RequestState {
    /// The latest pass, and those before it.
    pub(crate) pass: Option<Pass<Rocket>>,
    pub(crate) outer: Vec<Pass<Rocket>>,
    pub(crate) admission: Option<Admission<Rocket>>,
    pub(crate) refusal: Option<Refusal>,
    /// Whether the response is a refusal, so that the passes give their charges back.
    pub(crate) is_refused: bool,
    /// Set from when a fairing refuses until the request is turned away, which another fairing can prevent.
    pub(crate) is_turning_away: bool,
    /// The guards that have let it in. They run again on a forward, and when HEAD is retried as GET.
    pub(crate) guards: SmallVec<[TypeId; 2]>,
    /// A request lives until its response body has been sent, and these with it.
    pub(crate) permits: Vec<Permits>,
}

impl RequestState {
    pub(crate) fn of<'a>(request: &'a Request<'_>) -> &'a Mutex<Self> {
        request.local_cache(Mutex::default)
    }

    /// Takes what is still to be applied to the response.
    pub(crate) fn take_decisions(&mut self) -> Self {
        let (refusal, pass, outer) =
            (self.refusal.take(), self.pass.take(), std::mem::take(&mut self.outer));
        let Self { is_refused, is_turning_away, .. } = *self;
        Self { refusal, pass, outer, is_refused, is_turning_away, ..Self::default() }
    }
}

pub(crate) fn lock(state: &Mutex<RequestState>) -> MutexGuard<'_, RequestState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes a request through a gate, unless another has refused it. The error is the refusal's status.
pub(crate) async fn pass_through(
    gate: &Gate<Rocket>,
    request: &Request<'_>,
    state: &Mutex<RequestState>,
) -> Result<(), u16> {
    if let Some(refusal) = &lock(state).refusal {
        return Err(refusal.status_code());
    }
    let decision = gate.admit(request).await;
    let state = &mut *lock(state);
    let pass = decision.map_err(|refusal| state.refusal.insert(refusal).status_code())?;
    if let Some(admission) = pass.admission(|| state.admission.take()) {
        state.admission = Some(admission);
    }
    state.outer.extend(state.pass.replace(pass));
    Ok(())
}

/// Why a limiter refused this request, for a catcher.
///
/// ```
/// #[rocket::catch(429)]
/// fn too_many(request: &rocket::Request<'_>) -> String {
///     let wait = weirgate_rocket::refusal(request).and_then(|refusal| refusal.verdict().retry_after());
///     format!("Come back in {wait:?}")
/// }
/// ```
pub fn refusal(request: &Request<'_>) -> Option<Refusal> {
    lock(RequestState::of(request)).refusal.clone()
}
