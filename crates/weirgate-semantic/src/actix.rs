//! The middleware for actix-web.

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use actix_web::body::{self, BodySize, BoxBody, MessageBody};
use actix_web::dev::{Payload, Service, ServiceRequest, ServiceResponse, Transform};
use actix_web::error::ErrorInternalServerError;
use actix_web::http::header::{CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING};
use actix_web::http::{Method, Version};
use actix_web::{Error, HttpMessage, HttpResponse};
use bytes::{Bytes, BytesMut};
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use weirgate_actix::{Actix, RateLimit};

use crate::http::{Asked, Cached, Claim, Fields, Front, LARGEST_REQUEST, Slot, Step};

impl<S, B> Transform<S, ServiceRequest> for Cached<RateLimit>
where
    RateLimit:
        Transform<S, ServiceRequest, Response = ServiceResponse<B>, Error = Error, InitError = ()>,
    <RateLimit as Transform<S, ServiceRequest>>::Transform: 'static,
    <RateLimit as Transform<S, ServiceRequest>>::Future: 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Transform = CachedActixService<<RateLimit as Transform<S, ServiceRequest>>::Transform>;
    type InitError = ();
    type Future = LocalBoxFuture<'static, Result<Self::Transform, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        // The limiter goes first, so that it can still tell whether it was built for this worker alone.
        let (limited, front) = (self.limit.new_transform(inner), self.front());
        Box::pin(async { Ok(CachedActixService { front, limited: Rc::new(limited.await?) }) })
    }
}

/// An actix-web service behind a [`Cached`] limiter.
pub struct CachedActixService<S> {
    front: Arc<Front<Actix>>,
    limited: Rc<S>,
}

impl<S, B> Service<ServiceRequest> for CachedActixService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<ServiceResponse, Error>>;

    fn poll_ready(&self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.limited.poll_ready(context)
    }

    fn call(&self, mut request: ServiceRequest) -> Self::Future {
        let (front, limited) = (self.front.clone(), self.limited.clone());
        Box::pin(async move {
            let step = match front.claim(request.request()) {
                Some(claim) => ask(&front, claim, &mut request).await,
                None => Step::Miss(None),
            };
            match step {
                Step::Miss(None) => Ok(limited.call(request).await?.map_into_boxed_body()),
                Step::Miss(Some(slot)) => {
                    keep(slot, limited.call(request).await?.map_into_boxed_body()).await
                }
                Step::Hit(stored, verdict) => {
                    let mut quota = Vec::new();
                    verdict.write_headers(&mut quota);
                    let mut response = HttpResponse::Ok();
                    for field in stored.fields::<HeaderName, HeaderValue>() {
                        response.append_header(field);
                    }
                    for (name, value) in quota {
                        response.insert_header((name, &*value));
                    }
                    Ok(request.into_response(response.body(stored.body)))
                }
            }
        })
    }
}

async fn ask(
    front: &Front<Actix>,
    claim: Claim<Actix>,
    request: &mut ServiceRequest,
) -> Step<Actix> {
    let Some(body) = read(request).await else { return Step::Miss(None) };
    let asked = Asked {
        method: request.method().as_str(),
        authority: request.uri().authority().map_or("", |authority| authority.as_str()),
        paths: [request.path(); 2],
        query: request.query_string(),
        fields: Fields::new(request.headers()),
        body: &body,
    };
    front.ask(claim, request.request(), asked).await
}

/// The whole body, unless it is a stream, too large or broken. The handler can still read it all.
async fn read(request: &mut ServiceRequest) -> Option<Bytes> {
    let length =
        request.headers().get(CONTENT_LENGTH).map(|length| length.to_str().ok()?.parse().ok());
    let is_too_large =
        length.is_some_and(|length| length.is_none_or(|length: usize| length > LARGEST_REQUEST));
    // From HTTP/2 on, a stream is a body with no length.
    let is_stream = request.headers().contains_key(TRANSFER_ENCODING)
        || (length.is_none()
            && request.version() >= Version::HTTP_2
            && request.method() != Method::GET);
    if is_too_large || is_stream || request.head().upgrade() {
        return None;
    }
    let (mut rest, mut body, mut failure) = (request.take_payload().fuse(), BytesMut::new(), None);
    while body.len() <= LARGEST_REQUEST && failure.is_none() {
        match rest.next().await {
            Some(Ok(chunk)) => body.extend_from_slice(&chunk),
            Some(Err(error)) => failure = Some(Err(error)),
            None => break,
        }
    }
    let (body, is_whole) = (body.freeze(), rest.is_done());
    let read =
        Some(body.clone()).filter(|body| !body.is_empty()).map(Ok).into_iter().chain(failure);
    request.set_payload(Payload::Stream { payload: Box::pin(stream::iter(read).chain(rest)) });
    is_whole.then_some(body)
}

async fn keep(slot: Slot<Actix>, response: ServiceResponse) -> Result<ServiceResponse, Error> {
    let size = match response.response().body().size() {
        BodySize::Sized(size) => Some(size),
        BodySize::None | BodySize::Stream => None,
    };
    let fields = Fields::new(response.headers());
    let Some(slot) = slot.accept(response.status().as_u16(), &fields, size) else {
        return Ok(response);
    };
    let (request, response) = response.into_parts();
    let (head, body) = response.into_parts();
    let body =
        body::to_bytes(body).await.map_err(|_| ErrorInternalServerError("the body failed"))?;
    slot.fill(fields, &body).await;
    Ok(ServiceResponse::new(request, head.set_body(BoxBody::new(body))))
}
