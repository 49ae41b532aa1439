//! The middleware for an app, a scope or a resource.

use std::future::{Ready, ready};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use actix_web::body::EitherBody;
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform};
use actix_web::{Error, HttpMessage, HttpRequest};
use pin_project_lite::pin_project;
use weirgate::gate::{Gate, Options, Pass, Step};
use weirgate::{Enforcer, Refusal};

use crate::framework::assert_shared;
use crate::response::{Finished, Served, finish, refuse, settle};
use crate::{Actix, LimitedBody};

/// The middleware. It limits each client address, unless its [`Options`] say otherwise. Clones share one
/// budget.
#[derive(Clone, Debug)]
pub struct RateLimit(pub(crate) Gate<Actix>);

impl RateLimit {
    /// Takes a [`Quota`](weirgate::Quota), to count in memory, or an [`Enforcer`].
    #[track_caller]
    pub fn new(enforcer: impl Into<Enforcer>) -> Self {
        Self(Gate::new(enforcer.into()))
    }
}

impl Options for RateLimit {
    type Framework = Actix;

    fn gate_mut(&mut self) -> &mut Gate<Actix> {
        &mut self.0
    }
}

impl<S, B> Transform<S, ServiceRequest> for RateLimit
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: 'static,
{
    type Response = ServiceResponse<EitherBody<LimitedBody<B>>>;
    type Error = Error;
    type Transform = RateLimitService<S>;
    type InitError = ();
    type Future = Ready<Result<Self::Transform, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        assert_shared(&self.0);
        ready(Ok(RateLimitService(Rc::new((self.0.clone(), inner)))))
    }
}

/// A service behind a [`RateLimit`].
#[derive(Debug)]
pub struct RateLimitService<S>(Rc<(Gate<Actix>, S)>);

impl<S, B> Service<ServiceRequest> for RateLimitService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: 'static,
{
    type Response = ServiceResponse<EitherBody<LimitedBody<B>>>;
    type Error = Error;
    type Future = ResponseFuture<S::Future, B>;

    fn poll_ready(&self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.1.poll_ready(context)
    }

    #[inline]
    fn call(&self, request: ServiceRequest) -> Self::Future {
        let (gate, inner) = &*self.0;
        match gate.start(request.request()) {
            Step::Done(decision) => ResponseFuture::decided(decision, gate, inner, request),
            Step::Pending(ruling) => {
                let shared = self.0.clone();
                ResponseFuture::boxed(async move {
                    let (gate, inner) = &*shared;
                    let decision = gate.resume(request.request(), ruling.await);
                    ResponseFuture::decided(decision, gate, inner, request).await
                })
            }
        }
    }
}

/// Leaves the admission where [`Limits`](crate::Limits) finds it.
#[inline]
pub(crate) fn hand_over(gate: &Gate<Actix>, pass: &Pass<Actix>, request: &HttpRequest) {
    if let Some(admission) = gate.admission(pass, || request.extensions_mut().remove()) {
        request.extensions_mut().insert(admission);
    }
}

pin_project! {
    /// The response of a [`RateLimitService`].
    pub struct ResponseFuture<F, B> {
        #[pin]
        stage: Stage<F, B>,
    }
}

pin_project! {
    #[project = Projection]
    enum Stage<F, B> {
        Serving { #[pin] response: F, pass: Option<Pass<Actix>> },
        Refused { response: Ready<Finished<B>> },
        Boxed { response: Pin<Box<dyn Future<Output = Finished<B>>>> },
    }
}

impl<F: Future<Output = Served<B>> + 'static, B: 'static> ResponseFuture<F, B> {
    pub(crate) fn boxed(response: impl Future<Output = Finished<B>> + 'static) -> Self {
        Self { stage: Stage::Boxed { response: Box::pin(response) } }
    }

    #[inline(always)]
    fn decided(
        decision: Result<Pass<Actix>, Refusal>,
        gate: &Gate<Actix>,
        inner: &impl Service<ServiceRequest, Future = F>,
        request: ServiceRequest,
    ) -> Self {
        let mut pass = match decision {
            Ok(pass) => pass,
            Err(refusal) => {
                let response = request.into_response(refuse(refusal)).map_into_right_body();
                return Self { stage: Stage::Refused { response: ready(Ok(response)) } };
            }
        };
        hand_over(gate, &pass, request.request());
        let response = inner.call(request);
        if !pass.needs_status() {
            return Self { stage: Stage::Serving { response, pass: Some(pass) } };
        }
        Self::boxed(async move {
            let served = response.await;
            settle(&mut pass, &served).await;
            finish(Some(pass), served)
        })
    }
}

impl<F: Future<Output = Served<B>>, B> Future for ResponseFuture<F, B> {
    type Output = Finished<B>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Finished<B>> {
        match self.project().stage.project() {
            Projection::Serving { response, pass } => {
                let served = ready!(response.poll(context));
                Poll::Ready(finish(pass.take(), served))
            }
            Projection::Refused { response } => Pin::new(response).poll(context),
            Projection::Boxed { response } => response.as_mut().poll(context),
        }
    }
}
