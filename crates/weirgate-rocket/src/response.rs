//! How refusals and fields reach rocket's responses.

use std::borrow::Cow;
use std::io::Cursor;

use rocket::http::Status;
use rocket::response::{self, Responder};
use rocket::{Request, Response};
use weirgate::{FieldMap, Refusal};

use crate::framework::is_under;
use crate::state::{RequestState, lock};

/// A [`Refusal`] that a handler can return.
#[derive(Debug)]
pub struct Refused(Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl<'r> Responder<'r, 'static> for Refused {
    fn respond_to(self, request: &'r Request<'_>) -> response::Result<'static> {
        let status = Status::new(self.0.status_code());
        let state = &mut *lock(RequestState::of(request));
        state.is_refused = true;
        if has_catcher(request, status) {
            state.refusal = Some(self.0);
            return Err(status);
        }
        let mut response = Response::new();
        refuse(self.0, &mut response);
        Ok(response)
    }
}

/// Whether the user has a catcher for this very status.
pub(crate) fn has_catcher(request: &Request<'_>, status: Status) -> bool {
    let mut catchers =
        request.rocket().catchers().filter(|catcher| catcher.code == Some(status.code));
    catchers.any(|catcher| is_under(request, catcher.base.path().segments()))
}

fn refuse(refusal: Refusal, response: &mut Response<'_>) {
    response.set_status(Status::new(refusal.status_code()));
    add_headers(&refusal, response);
    refusal.write_headers(&mut Fields(response));
    let body = refusal.into_body();
    response.set_sized_body(body.len(), Cursor::new(body));
}

fn add_headers(refusal: &Refusal, response: &mut Response<'_>) {
    for (name, value) in refusal.added_headers() {
        response.adjoin_raw_header(name.to_owned(), value.to_owned());
    }
}

/// Applies what every limiter decided, innermost first. Later calls find nothing left to do.
pub(crate) async fn finish(request: &Request<'_>, response: &mut Response<'_>) {
    let state = RequestState::of(request);
    let RequestState { refusal, is_turning_away, is_refused, pass, outer, .. } =
        lock(state).take_decisions();
    let status = response.status().code;
    // A handler that took its guard as an `Option` or a `Result` may answer in its own way.
    let refusal = refusal.filter(|refusal| is_turning_away || refusal.status_code() == status);
    let is_refusal = is_refused || refusal.is_some();
    match refusal {
        Some(refusal) if refusal.status_code() != status => {
            *response = Response::new();
            refuse(refusal, response);
        }
        Some(refusal) if has_catcher(request, response.status()) => {
            add_headers(&refusal, response);
            if !response.headers().contains("cache-control") {
                response.set_raw_header("cache-control", "no-store");
            }
            refusal.write_quota_headers(&mut Fields(response));
        }
        Some(refusal) => refuse(refusal, response),
        None => {}
    }
    for mut pass in pass.into_iter().chain(outer.into_iter().rev()) {
        if pass.needs_settling(is_refusal) {
            Box::pin(pass.settle(response.status(), is_refusal)).await;
        }
        if let Some(permits) = pass.finish(&mut Fields(response)) {
            lock(state).permits.push(permits);
        }
    }
}

struct Fields<'a, 'r>(&'a mut Response<'r>);

impl FieldMap for Fields<'_, '_> {
    fn get(&self, name: &'static str) -> Option<&[u8]> {
        self.0.headers().get_one(name).map(str::as_bytes)
    }

    fn set(&mut self, name: &'static str, value: Cow<'static, str>) {
        self.0.set_raw_header(name, value);
    }
}
