//! The layer for axum, Lambda and other tower services.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tower_layer::Layer;
use tower_service::Service;
use weirgate::gate::Options;
use weirgate_tower::Transport;

use crate::http::{Asked, Cached, Claim, Fields, Front, LARGEST_REQUEST, Slot, Step};

impl<S, L> Layer<S> for Cached<L>
where
    L: Layer<S> + Options<Framework: Transport> + Clone,
{
    type Service = CachedService<L::Framework, L::Service>;

    fn layer(&self, inner: S) -> Self::Service {
        CachedService { front: self.front(), limited: self.limit.layer(inner) }
    }
}

/// A tower service behind a [`Cached`] limiter.
pub struct CachedService<T: Transport, S> {
    front: Arc<Front<T>>,
    limited: S,
}

/// What a limited service answers with: an `http` response, or Lambda's wrapper for one.
pub trait HttpResponse: Send + 'static {
    /// Its body, which can be built again once it has been read.
    type Body: Body<Data: Send> + From<String> + From<Vec<u8>> + Send;

    /// Unwraps it.
    fn into_http(self) -> Response<Self::Body>;

    /// Wraps it.
    fn from_http(response: Response<Self::Body>) -> Self;
}

impl<B: Body<Data: Send> + From<String> + From<Vec<u8>> + Send + 'static> HttpResponse
    for Response<B>
{
    type Body = B;

    fn into_http(self) -> Self {
        self
    }

    fn from_http(response: Self) -> Self {
        response
    }
}

#[cfg(feature = "lambda")]
impl HttpResponse for weirgate_lambda::Finished {
    type Body = lambda_http::Body;

    fn into_http(self) -> Response<Self::Body> {
        self.0
    }

    fn from_http(response: Response<Self::Body>) -> Self {
        Self(response)
    }
}

impl<T, S, B> Service<Request<B>> for CachedService<T, S>
where
    T: Transport,
    S: Service<Request<B>, Response: HttpResponse, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send> + From<String> + From<Vec<u8>> + Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, BoxFuture<'static, Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.limited.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        let fits = size(&body).is_some_and(|size| size <= LARGEST_REQUEST as u64);
        let Some(claim) = self.front.claim(&head).filter(|_| fits) else {
            return Either::Left(self.limited.call(Request::from_parts(head, body)));
        };
        // The call must go to the service that was polled ready, not to a fresh clone.
        let fresh = self.clone();
        Either::Right(Box::pin(std::mem::replace(self, fresh).serve(claim, head, body)))
    }
}

impl<T: Transport, S> CachedService<T, S> {
    async fn serve<B>(
        mut self,
        claim: Claim<T>,
        head: Parts,
        body: B,
    ) -> Result<S::Response, S::Error>
    where
        S: Service<Request<B>, Response: HttpResponse>,
        B: Body + From<String> + From<Vec<u8>>,
    {
        let Some((bytes, body)) = read(body).await else {
            return Ok(HttpResponse::from_http(empty(StatusCode::BAD_REQUEST)));
        };
        let asked = Asked {
            method: head.method.as_str(),
            authority: head.uri.authority().map_or("", |authority| authority.as_str()),
            paths: [T::path(&head), head.uri.path()],
            query: head.uri.query().unwrap_or_default(),
            fields: Fields::new(&head.headers),
            body: &bytes,
        };
        let response = match self.front.ask(claim, &head, asked).await {
            Step::Hit(stored, verdict) => {
                let mut response = Response::new(rebuild(&stored.body));
                *response.headers_mut() =
                    stored.fields::<HeaderName, HeaderValue>().collect::<HeaderMap>();
                verdict.write_headers(response.headers_mut());
                response
            }
            Step::Miss(slot) => {
                let response = self.limited.call(Request::from_parts(head, body)).await?;
                keep(slot, response.into_http()).await
            }
        };
        Ok(HttpResponse::from_http(response))
    }
}

async fn keep<T, B>(slot: Option<Slot<T>>, response: Response<B>) -> Response<B>
where
    T: Transport,
    B: Body + From<String> + From<Vec<u8>>,
{
    let (status, fields) = (response.status().as_u16(), Fields::new(response.headers()));
    let Some(slot) = slot.and_then(|slot| slot.accept(status, &fields, size(response.body())))
    else {
        return response;
    };
    let (head, body) = response.into_parts();
    let Some((bytes, body)) = read(body).await else {
        return empty(StatusCode::INTERNAL_SERVER_ERROR);
    };
    slot.fill(fields, &bytes).await;
    Response::from_parts(head, body)
}

/// `None` for a stream.
fn size(body: &impl Body) -> Option<u64> {
    if body.is_end_stream() { Some(0) } else { body.size_hint().exact() }
}

/// What the body holds, and one that holds the same.
async fn read<B: Body + From<String> + From<Vec<u8>>>(body: B) -> Option<(Bytes, B)> {
    if body.is_end_stream() {
        return Some((Bytes::new(), body));
    }
    let bytes = body.collect().await.ok()?.to_bytes();
    let body = rebuild(&bytes);
    Some((bytes, body))
}

/// Lambda tells text from bytes.
fn rebuild<B: From<String> + From<Vec<u8>>>(bytes: &[u8]) -> B {
    String::from_utf8(bytes.into()).map_or_else(|error| error.into_bytes().into(), B::from)
}

fn empty<B: From<String>>(status: StatusCode) -> Response<B> {
    let mut response = Response::new(String::new().into());
    *response.status_mut() = status;
    response
}

impl<T: Transport, S: Clone> Clone for CachedService<T, S> {
    fn clone(&self) -> Self {
        Self { front: self.front.clone(), limited: self.limited.clone() }
    }
}
