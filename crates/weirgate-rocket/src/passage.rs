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
pub(crate) struct Passage {
    /// The latest pass, and those before it.
    pub(crate) pass: Option<Pass<Rocket>>,
    pub(crate) outer: Vec<Pass<Rocket>>,
    pub(crate) admission: Option<Admission<Rocket>>,
    pub(crate) refusal: Option<Refusal>,
    /// Set from when a fairing refuses until the request is turned away, which another fairing can prevent.
    pub(crate) is_turning_away: bool,
    /// The guards that have let it in. They run again on a forward, and when HEAD is retried as GET.
    pub(crate) guards: SmallVec<[TypeId; 2]>,
    /// A request lives until its response body has been sent, and these with it.
    pub(crate) permits: Vec<Permits>,
}

impl Passage {
    pub(crate) fn of<'a>(request: &'a Request<'_>) -> &'a Mutex<Self> {
        request.local_cache(Mutex::default)
    }
}

pub(crate) fn lock(passage: &Mutex<Passage>) -> MutexGuard<'_, Passage> {
    passage.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes a request through a gate, unless another has refused it. The error is the refusal's status.
pub(crate) async fn pass_through(
    gate: &Gate<Rocket>,
    request: &Request<'_>,
    passage: &Mutex<Passage>,
) -> Result<(), u16> {
    if let Some(refusal) = &lock(passage).refusal {
        return Err(refusal.status_code());
    }
    let decision = gate.admit(request).await;
    let passage = &mut *lock(passage);
    let pass = decision.map_err(|refusal| passage.refusal.insert(refusal).status_code())?;
    if let Some(admission) = gate.admission(&pass, || passage.admission.take()) {
        passage.admission = Some(admission);
    }
    passage.outer.extend(passage.pass.replace(pass));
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
    lock(Passage::of(request)).refusal.clone()
}
