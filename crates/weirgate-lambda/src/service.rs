//! The wrapper for a handler.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::TryFutureExt;
use futures_util::future::MapOk;
use lambda_http::{Body, Error, IntoResponse, Request, Response, Service};
use tower_layer::Layer;
use weirgate::gate::{Gate, Options};
use weirgate::store::BoxFuture;
use weirgate::{Enforcer, Refusal, SystemClock};
use weirgate_tower::RateLimitLayer;

use crate::Lambda;

/// Limits each source address, unless its [`Options`] say otherwise. Clones share one budget.
#[derive(Clone, Debug)]
pub struct RateLimit(RateLimitLayer<Lambda>);

impl RateLimit {
    /// Takes a [`Quota`](weirgate::Quota), to count in memory, or an [`Enforcer`].
    #[track_caller]
    pub fn new(enforcer: impl Into<Enforcer>) -> Self {
        Self(RateLimitLayer::new(enforcer))
    }

    /// Puts this limit in front of a handler, for [`lambda_http::run`].
    pub fn wrap<S>(&self, handler: S) -> RateLimitService<S> {
        RateLimitService(self.0.layer(Converted(handler)))
    }
}

impl Options for RateLimit {
    type Framework = Lambda;

    fn gate_mut(&mut self) -> &mut Gate<Lambda> {
        self.0.gate_mut()
    }
}

impl<S> Layer<S> for RateLimit {
    type Service = RateLimitService<S>;

    fn layer(&self, handler: S) -> RateLimitService<S> {
        self.wrap(handler)
    }
}

/// A handler behind a [`RateLimit`].
#[derive(Clone, Debug)]
pub struct RateLimitService<S>(weirgate_tower::RateLimitService<Lambda, Converted<S>>);

impl<S> Service<Request> for RateLimitService<S>
where
    S: Service<
            Request,
            Response: IntoResponse + 'static,
            Error: Send + 'static,
            Future: Send + 'static,
        > + Clone,
{
    type Response = Finished;
    type Error = S::Error;
    type Future = MapOk<
        weirgate_tower::ResponseFuture<Lambda, Converted<S>, Body>,
        fn(Response<Body>) -> Finished,
    >;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        // The process was frozen since the last call, and its monotonic clock may have been too.
        SystemClock::catch_up();
        self.0.call(request).map_ok(Finished)
    }
}

/// Turns whatever a handler returns into a response, a refusal that it returned with `?` included.
#[derive(Clone, Debug)]
pub struct Converted<S>(S);

impl<S> Service<Request> for Converted<S>
where
    S: Service<
            Request,
            Response: IntoResponse + 'static,
            Error: Send + 'static,
            Future: Send + 'static,
        >,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let handled = self.0.call(request).map_ok(IntoResponse::into_response);
        Box::pin(async {
            match handled.await {
                Ok(response) => Ok(response.await),
                Err(error) => refusal_in(&error).map(Response::from).ok_or(error),
            }
        })
    }
}

fn refusal_in(error: &dyn Any) -> Option<Refusal> {
    error.downcast_ref::<Error>()?.downcast_ref().cloned()
}

/// A response that is ready to send. Converting it again would spoil a binary body.
#[derive(Debug)]
pub struct Finished(pub Response<Body>);

impl IntoResponse for Finished {
    fn into_response(self) -> Pin<Box<dyn Future<Output = Response<Body>> + Send>> {
        Box::pin(std::future::ready(self.0))
    }
}
