//! What handlers take and return.

use std::ops::Deref;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use weirgate::Refusal;
use weirgate::gate::Admission;

use crate::Axum;

/// Extracts what the limiters that a request passed have to tell: the quota, and the client's address.
///
/// ```
/// use axum::extract::State;
/// use weirgate_axum::{Enforcer, Limits, Refused};
///
/// async fn log_in(limits: Limits, State(logins): State<Enforcer>, user: String) -> Result<String, Refused> {
///     limits.check(logins.enforce((limits.client_key(), &user), 1).await)?;
///     Ok(format!("{:?} requests left", limits.verdict().remaining()))
/// }
/// # let _: axum::Router<Enforcer> = axum::Router::new().route("/", axum::routing::post(log_in));
/// ```
#[derive(Debug)]
pub struct Limits(weirgate_tower::Limits<Axum>);

impl<S: Sync> FromRequestParts<S> for Limits {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let found = weirgate_tower::Limits::find(&head.extensions, || head.clone());
        found.map(Self).ok_or((StatusCode::INTERNAL_SERVER_ERROR, Admission::<Axum>::MISSING))
    }
}

impl Deref for Limits {
    type Target = weirgate_tower::Limits<Axum>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A [`Refusal`] that a handler can return.
#[derive(Debug)]
pub struct Refused(Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        self.0.into()
    }
}
