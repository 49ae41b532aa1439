//! What a handler is told.

use std::future::{Ready, ready};
use std::ops::Deref;

use actix_web::dev::Payload;
use actix_web::error::ErrorInternalServerError;
use actix_web::{Error, FromRequest, HttpMessage, HttpRequest};
use weirgate::gate::{Admission, Answer};

use crate::{Actix, Refused};

/// Extracts what the limiters that a request passed have to tell: the quota, and the client's address.
///
/// ```
/// use actix_web::web::Data;
/// use weirgate_actix::{Enforcer, Limits};
///
/// async fn log_in(limits: Limits, logins: Data<Enforcer>, user: String) -> actix_web::Result<String> {
///     limits.check(logins.enforce((limits.client_key(), &user), 1).await)?;
///     Ok(format!("{:?} requests left", limits.verdict().remaining()))
/// }
/// # actix_web::web::to(log_in);
/// ```
#[derive(Clone)]
pub struct Limits {
    admission: Admission<Actix>,
    request: HttpRequest,
}

impl Limits {
    pub(crate) fn of(request: &HttpRequest) -> Result<Self, Error> {
        let admission = request.extensions().get().cloned();
        let admission =
            admission.ok_or_else(|| ErrorInternalServerError(Admission::<Actix>::MISSING))?;
        Ok(Self { admission, request: request.clone() })
    }

    /// Takes the result of `enforce` or `reserve`, and turns a denial into this limiter's refusal, for `?`.
    pub fn check<A: Answer>(&self, answer: A) -> Result<A::Allowed, Refused> {
        Ok(self.judge(Some(&self.request), answer)?)
    }
}

impl FromRequest for Limits {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::of(request))
    }
}

impl Deref for Limits {
    type Target = Admission<Actix>;

    fn deref(&self) -> &Admission<Actix> {
        &self.admission
    }
}
