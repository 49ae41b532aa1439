//! What a handler is told.

use std::ops::Deref;

use http::request::Parts;
use http::{Extensions, Request};
use weirgate::gate::{Admission, Answer};

use crate::Transport;

/// What the limiters that a request passed have to tell its handler. See [`Admission`] for the rest.
#[derive_where::derive_where(Debug)]
pub struct Limits<T: Transport> {
    admission: Admission<T>,
    /// It may hold credentials.
    #[derive_where(skip)]
    head: Option<Box<Parts>>,
}

impl<T: Transport> Limits<T> {
    /// For adapters: finds the admission in `extensions`, and calls `head` only if it will be needed.
    pub fn find(extensions: &Extensions, head: impl FnOnce() -> Parts) -> Option<Self> {
        let admission = extensions.get::<Admission<T>>()?.clone();
        Some(Self { head: admission.needs_request().then(|| Box::new(head())), admission })
    }

    /// For adapters: [`find`](Self::find), in a whole request.
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        Self::find(request.extensions(), || {
            let (mut head, ()) = Request::new(()).into_parts();
            (head.method, head.uri, head.version) =
                (request.method().clone(), request.uri().clone(), request.version());
            (head.headers, head.extensions) =
                (request.headers().clone(), request.extensions().clone());
            head
        })
    }

    /// Takes the result of `enforce` or `reserve`, and turns a denial into this limiter's refusal, for `?`.
    pub fn check<A: Answer>(&self, answer: A) -> Result<A::Allowed, T::Refused> {
        self.admission.judge(self.head.as_deref(), answer).map_err(T::refused)
    }
}

impl<T: Transport> Deref for Limits<T> {
    type Target = Admission<T>;

    fn deref(&self) -> &Admission<T> {
        &self.admission
    }
}
