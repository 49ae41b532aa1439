//! The life of one request. With the memory store, nothing here is boxed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;
use weirgate::Refusal;
use weirgate::gate::{Gate, Pass, Ruling};
use weirgate::store::BoxFuture;

use crate::{Respond, Transport};

const POLLED_AGAIN: &str = "a response future was polled after it was ready";

pin_project! {
    /// The response of a [`RateLimitService`](crate::RateLimitService).
    pub struct ResponseFuture<T: Transport, S: Service<Request<B>>, B> {
        #[pin]
        response: Option<S::Future>,
        stage: Stage<T, S, B, S::Response>,
    }
}

enum Stage<T: Transport, S, B, R> {
    Deciding(Box<Waiting<T, S, B>>),
    Refused(Refusal),
    Serving(Option<Pass<T>>),
    Settling(BoxFuture<'static, Pass<T>>, Box<R>),
}

/// A request that waits for the store.
struct Waiting<T: Transport, S, B> {
    ruling: BoxFuture<'static, Ruling<'static>>,
    gate: Gate<T>,
    inner: S,
    head: Parts,
    body: B,
}

impl<T: Transport, S: Service<Request<B>>, B> ResponseFuture<T, S, B> {
    pub(crate) fn deciding(
        ruling: BoxFuture<'static, Ruling<'static>>,
        gate: Gate<T>,
        inner: S,
        head: Parts,
        body: B,
    ) -> Self {
        Self {
            response: None,
            stage: Stage::Deciding(Box::new(Waiting { ruling, gate, inner, head, body })),
        }
    }

    #[inline(always)]
    pub(crate) fn decided(
        decision: Result<Pass<T>, Refusal>,
        gate: &Gate<T>,
        inner: &mut S,
        mut head: Parts,
        body: B,
    ) -> Self {
        match decision {
            Err(refusal) => Self { response: None, stage: Stage::Refused(refusal) },
            Ok(pass) => {
                if let Some(admission) = gate.admission(&pass, || head.extensions.remove()) {
                    head.extensions.insert(admission);
                }
                Self {
                    response: Some(inner.call(Request::from_parts(head, body))),
                    stage: Stage::Serving(Some(pass)),
                }
            }
        }
    }
}

impl<T, S, In, Out> Future for ResponseFuture<T, S, In>
where
    T: Respond<Out>,
    S: Service<Request<In>, Response = Response<Out>>,
{
    type Output = Result<Response<T::Body>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        let (Stage::Serving(pass), Some(response)) = (&mut *this.stage, this.response.as_pin_mut())
        else {
            return self.poll_other_stages(context);
        };
        let response = ready!(response.poll(context))?;
        let mut pass = pass.take().expect(POLLED_AGAIN);
        if pass.needs_status()
            && let Some(status) = T::status(&response)
        {
            let settled = async move {
                pass.settle(status).await;
                pass
            };
            *this.stage = Stage::Settling(Box::pin(settled), Box::new(response));
            return self.poll_other_stages(context);
        }
        Poll::Ready(Ok(T::finish(response, pass)))
    }
}

impl<T, S, In, Out> ResponseFuture<T, S, In>
where
    T: Respond<Out>,
    S: Service<Request<In>, Response = Response<Out>>,
{
    #[inline(never)]
    fn poll_other_stages(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<<Self as Future>::Output> {
        let stage = self.as_mut().project().stage;
        match std::mem::replace(stage, Stage::Serving(None)) {
            Stage::Refused(refusal) => return Poll::Ready(Ok(T::refuse(refusal))),
            Stage::Deciding(mut waiting) => match waiting.ruling.as_mut().poll(context) {
                Poll::Pending => *stage = Stage::Deciding(waiting),
                Poll::Ready(ruling) => {
                    let Waiting { gate, mut inner, head, body, .. } = *waiting;
                    self.set(Self::decided(
                        gate.resume(&head, ruling),
                        &gate,
                        &mut inner,
                        head,
                        body,
                    ));
                    return self.poll(context);
                }
            },
            Stage::Settling(mut settled, response) => match settled.as_mut().poll(context) {
                Poll::Pending => *stage = Stage::Settling(settled, response),
                Poll::Ready(pass) => return Poll::Ready(Ok(T::finish(*response, pass))),
            },
            Stage::Serving(_) => panic!("{POLLED_AGAIN}"),
        }
        Poll::Pending
    }
}
