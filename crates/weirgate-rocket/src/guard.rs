//! The request guards.

use std::any::{TypeId, type_name};
use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Mutex;

use rocket::fairing::{self, Fairing, Info, Kind};
use rocket::http::Status;
use rocket::request::{FromRequest, Outcome};
use rocket::{Build, Ignite, Request, Response, Sentinel};
use weirgate::gate::{Admission, Answer, Gate};
use weirgate::{Refusal, Verdict};

use crate::response::finish;
use crate::state::{RequestState, lock, pass_through};
use crate::{RateLimit, Refused, Rocket};

/// A request guard that tells what the limiters so far have decided: the quota, and the client's address.
///
/// ```
/// use rocket::State;
/// use weirgate_rocket::{Enforcer, Limits, Refused};
///
/// #[rocket::post("/login", data = "<user>")]
/// async fn log_in(limits: Limits<'_>, logins: &State<Enforcer>, user: &str) -> Result<String, Refused> {
///     limits.check(logins.enforce((limits.client_key(), user), 1).await)?;
///     Ok(format!("{:?} requests left", limits.verdict().remaining()))
/// }
/// ```
#[derive(Clone)]
pub struct Limits<'r> {
    admission: Admission<Rocket>,
    request: &'r dyn Judge,
}

/// Hides a request's own lifetime, which cannot be shortened.
trait Judge: Sync {
    fn refuse(&self, admission: &Admission<Rocket>, verdict: Verdict) -> Refusal;
}

impl Judge for Request<'_> {
    fn refuse(&self, admission: &Admission<Rocket>, verdict: Verdict) -> Refusal {
        let Err(refusal) = admission.judge(Some(self), Err::<Infallible, _>(verdict));
        refusal
    }
}

impl<'r> Limits<'r> {
    fn of(request: &'r Request<'_>, state: &Mutex<RequestState>) -> Outcome<Self, &'static str> {
        match lock(state).admission.clone() {
            Some(admission) => Outcome::Success(Self { admission, request }),
            None => Outcome::Error((Status::InternalServerError, Admission::<Rocket>::MISSING)),
        }
    }

    /// Takes the result of `enforce` or `reserve`, and turns a denial into this limiter's refusal, for `?`.
    pub fn check<A: Answer>(&self, answer: A) -> Result<A::Allowed, Refused> {
        answer.allowed_or_refused().map_err(|verdict| self.request.refuse(self, verdict).into())
    }
}

#[rocket::async_trait]
impl<'r> FromRequest<'r> for Limits<'r> {
    type Error = &'static str;

    async fn from_request(request: &'r Request<'_>) -> Outcome<Self, Self::Error> {
        Self::of(request, RequestState::of(request))
    }
}

impl Deref for Limits<'_> {
    type Target = Admission<Rocket>;

    fn deref(&self) -> &Admission<Rocket> {
        &self.admission
    }
}

/// A request guard that charges the limit named by the type `Name`, once a request. A route can take
/// several. If the limit was not set up, the app does not launch.
///
/// ```
/// use weirgate_rocket::{Limit, Quota, RateLimit};
///
/// struct Exports;
///
/// #[rocket::get("/export")]
/// fn export(limit: Limit<'_, Exports>) -> String {
///     format!("{:?} exports left", limit.verdict().remaining())
/// }
///
/// let app = rocket::build()
///     .attach(RateLimit::new(Quota::per_hour(5)).guard::<Exports>())
///     .mount("/", rocket::routes![export]);
/// ```
pub struct Limit<'r, Name>(Limits<'r>, PhantomData<fn() -> Name>);

/// The fairing that sets up a [`Limit`].
pub struct Guard<Name>(Gate<Rocket>, PhantomData<fn() -> Name>);

impl RateLimit {
    /// Applies this limit only to the routes that take a [`Limit<Name>`], whatever it was [`under`](Self::under).
    /// Attach the result.
    pub fn guard<Name>(self) -> Guard<Name> {
        Guard(self.gate.exposed(), PhantomData)
    }
}

#[rocket::async_trait]
impl<Name: 'static> Fairing for Guard<Name> {
    fn info(&self) -> Info {
        Info { name: type_name::<Self>(), kind: Kind::Ignite | Kind::Response }
    }

    async fn on_ignite(&self, rocket: rocket::Rocket<Build>) -> fairing::Result {
        Ok(rocket.manage(Self(self.0.clone(), PhantomData)))
    }

    async fn on_response<'r>(&self, request: &'r Request<'_>, response: &mut Response<'r>) {
        finish(request, response).await;
    }
}

#[rocket::async_trait]
impl<'r, Name: 'static> FromRequest<'r> for Limit<'r, Name> {
    type Error = &'static str;

    async fn from_request(request: &'r Request<'_>) -> Outcome<Self, Self::Error> {
        let (state, name) = (RequestState::of(request), TypeId::of::<Name>());
        if !lock(state).guards.contains(&name) {
            let Some(guard) = request.rocket().state::<Guard<Name>>() else {
                return Outcome::Error((Status::InternalServerError, "the limit was not set up"));
            };
            if let Err(status) = pass_through(&guard.0, request, state).await {
                return Outcome::Error((Status::new(status), "rate limited"));
            }
            lock(state).guards.push(name);
        }
        Limits::of(request, state).map(|limits| Self(limits, PhantomData))
    }
}

impl<Name: 'static> Sentinel for Limit<'_, Name> {
    fn abort(rocket: &rocket::Rocket<Ignite>) -> bool {
        let is_missing = rocket.state::<Guard<Name>>().is_none();
        if is_missing {
            let name = type_name::<Name>();
            rocket::error!(
                "a route takes `Limit<{name}>`: attach `RateLimit::new(..).guard::<{name}>()`"
            );
        }
        is_missing
    }
}

impl<'r, Name> Deref for Limit<'r, Name> {
    type Target = Limits<'r>;

    fn deref(&self) -> &Limits<'r> {
        &self.0
    }
}
