//! How refusals and fields reach rocket's responses.

use std::borrow::Cow;
use std::io::Cursor;

use rocket::http::Status;
use rocket::response::{self, Responder};
use rocket::{Request, Response};
use weirgate::{FieldMap, Refusal};

use crate::framework::is_under;
use crate::passage::{Passage, lock};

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
        if has_catcher(request, status) {
            lock(Passage::of(request)).refusal = Some(self.0);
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
    for (name, value) in refusal.added_headers() {
        response.adjoin_raw_header(name.to_owned(), value.to_owned());
    }
    refusal.write_headers(&mut Fields(response));
    let body = refusal.into_body();
    response.set_sized_body(body.len(), Cursor::new(body));
}

/// Applies what every limiter decided, innermost first. Later calls find nothing left to do.
pub(crate) async fn finish(request: &Request<'_>, response: &mut Response<'_>) {
    let passage = Passage::of(request);
    let (refusal, is_turning_away, pass, outer) = {
        let mut passage = lock(passage);
        (
            passage.refusal.take(),
            passage.is_turning_away,
            passage.pass.take(),
            std::mem::take(&mut passage.outer),
        )
    };
    let status = response.status().code;
    // A handler that took its guard as an `Option` or a `Result` may answer in its own way.
    match refusal.filter(|refusal| is_turning_away || refusal.status_code() == status) {
        Some(refusal) if refusal.status_code() != status => {
            *response = Response::new();
            refuse(refusal, response);
        }
        Some(refusal) if has_catcher(request, response.status()) => {
            if !response.headers().contains("cache-control") {
                response.set_raw_header("cache-control", "no-store");
            }
            refusal.verdict().write_headers(&mut Fields(response));
        }
        Some(refusal) => refuse(refusal, response),
        None => {}
    }
    for mut pass in pass.into_iter().chain(outer.into_iter().rev()) {
        if pass.needs_status() {
            Box::pin(pass.settle(response.status())).await;
        }
        if let Some(permits) = pass.finish(&mut Fields(response)) {
            lock(passage).permits.push(permits);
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
