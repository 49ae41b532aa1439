//! The limit for a whole app or a mount.

use rocket::fairing::{self, Fairing, Info, Kind};
use rocket::http::uri::Origin;
use rocket::http::{Method, Status};
use rocket::route::{BoxFuture, Outcome};
use rocket::{Build, Data, Request, Response, Route};
use weirgate::gate::{Gate, Options};
use weirgate::{ConfigError, Enforcer};

use crate::Rocket;
use crate::framework::is_under;
use crate::response::{finish, has_catcher};
use crate::state::{RequestState, lock, pass_through};

/// Added to the query of a refused request, to steer it away from every handler.
const MARK: &str = "weirgate-refused";

/// The fairing. It limits each client address, unless its [`Options`] say otherwise. Clones share one
/// budget.
///
/// Attach it after any fairing that rewrites the URI. Before one, it may not keep a refused request from its
/// handler, and can only discard the answer.
#[derive(Clone, Debug)]
pub struct RateLimit {
    pub(crate) gate: Gate<Rocket>,
    base: Vec<String>,
}

impl RateLimit {
    /// Takes a [`Quota`](weirgate::Quota), to count in memory, or an [`Enforcer`].
    #[track_caller]
    pub fn new(enforcer: impl Into<Enforcer>) -> Self {
        Self { gate: Gate::new(enforcer.into()), base: Vec::new() }
    }

    /// Limits only the requests under a mount point, such as `/api`.
    pub fn under(self, base: &str) -> Result<Self, ConfigError> {
        match Origin::parse(base) {
            Ok(origin) if origin.query().is_none() => {
                Ok(Self { base: origin.path().segments().map(Into::into).collect(), ..self })
            }
            _ => {
                Err(ConfigError::invalid("under", base, "a mount point is a path, such as `/api`"))
            }
        }
    }
}

impl Options for RateLimit {
    type Framework = Rocket;

    fn gate_mut(&mut self) -> &mut Gate<Rocket> {
        &mut self.gate
    }
}

#[rocket::async_trait]
impl Fairing for RateLimit {
    fn info(&self) -> Info {
        Info { name: "Rate limit", kind: Kind::Ignite | Kind::Request | Kind::Response }
    }

    async fn on_ignite(&self, rocket: rocket::Rocket<Build>) -> fairing::Result {
        use Method::*;

        if rocket.routes().any(|route| route.name.as_deref() == Some(MARK)) {
            return Ok(rocket);
        }
        let routes = [Get, Put, Post, Delete, Options, Head, Trace, Connect, Patch].map(|method| {
            let mut route = Route::ranked(isize::MIN, method, &format!("/<_..>?{MARK}"), turn_away);
            route.name = Some(MARK.into());
            route
        });
        Ok(rocket.mount("/", routes))
    }

    async fn on_request(&self, request: &mut Request<'_>, _: &mut Data<'_>) {
        if is_under(request, self.base.iter().map(String::as_str))
            && pass_through(&self.gate, request, RequestState::of(request)).await.is_err()
        {
            lock(RequestState::of(request)).is_turning_away = true;
            let (path, query) = (request.uri().path(), request.uri().query());
            let marked = format!("{path}?{}&{MARK}", query.map_or("", |query| query.as_str()));
            // Rocket accepts some characters that its own parser refuses.
            let bare = || Origin::parse_owned(format!("/?{MARK}")).ok();
            if let Some(marked) = Origin::parse_owned(marked).ok().or_else(bare) {
                request.set_uri(marked);
            }
        }
    }

    async fn on_response<'r>(&self, request: &'r Request<'_>, response: &mut Response<'r>) {
        finish(request, response).await;
    }
}

/// Answers a marked request with its status alone; the rest is added with the fields.
fn turn_away<'r>(request: &'r Request<'_>, data: Data<'r>) -> BoxFuture<'r> {
    let state = &mut *lock(RequestState::of(request));
    state.is_turning_away = false;
    let status = state.refusal.as_ref().map(|refusal| Status::new(refusal.status_code()));
    let outcome = match status {
        None => Outcome::Forward((data, Status::NotFound)),
        Some(status) if has_catcher(request, status) => Outcome::Error(status),
        Some(status) => Outcome::Success(Response::build().status(status).finalize()),
    };
    Box::pin(std::future::ready(outcome))
}
