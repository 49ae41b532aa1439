//! How refusals and fields reach actix-web's responses.

use std::borrow::Cow;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, EitherBody, MessageBody};
use actix_web::dev::ServiceResponse;
use actix_web::error::InternalError;
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::web::Bytes;
use actix_web::{Error, HttpResponse, ResponseError};
use pin_project_lite::pin_project;
use weirgate::gate::{Pass, Permits, RefusalMark};
use weirgate::{FieldMap, Refusal};

use crate::Actix;

pub(crate) type Served<B> = Result<ServiceResponse<B>, Error>;
pub(crate) type Finished<B> = Served<EitherBody<LimitedBody<B>>>;

/// A [`Refusal`] that a handler can return.
#[derive(Debug)]
pub struct Refused(Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl ResponseError for Refused {
    fn status_code(&self) -> StatusCode {
        status(&self.0)
    }

    fn error_response(&self) -> HttpResponse {
        refuse(self.0.clone())
    }
}

fn status(refusal: &Refusal) -> StatusCode {
    refusal.status_code().try_into().unwrap_or(StatusCode::TOO_MANY_REQUESTS)
}

pub(crate) fn refuse(refusal: Refusal) -> HttpResponse {
    let mut response = HttpResponse::new(status(&refusal));
    for (name, value) in refusal.added_headers() {
        if let (Ok(name), Ok(value)) = (name.try_into(), value.try_into()) {
            response.headers_mut().append(name, value);
        }
    }
    refusal.write_headers(&mut Fields(response.headers_mut()));
    response.extensions_mut().insert(RefusalMark);
    response.set_body(refusal.into_body().boxed())
}

#[inline]
pub(crate) fn is_refusal<B>(served: &Served<B>) -> bool {
    match served {
        Ok(response) => response.response().extensions().contains::<RefusalMark>(),
        Err(error) => error.as_error::<Refused>().is_some(),
    }
}

/// Settles the request's charges, and then finishes its response.
pub(crate) async fn settle<B>(mut pass: Option<Pass<Actix>>, served: Served<B>) -> Finished<B> {
    let status = served
        .as_ref()
        .map_or_else(|error| error.as_response_error().status_code(), ServiceResponse::status);
    if let Some(pass) = &mut pass {
        pass.settle(status, is_refusal(&served)).await;
    }
    finish(pass, served)
}

/// Adds the fields, to the error of an inner middleware too.
#[inline]
pub(crate) fn finish<B>(pass: Option<Pass<Actix>>, served: Served<B>) -> Finished<B> {
    match (served, pass) {
        (Ok(mut response), pass) => {
            let permits = pass.and_then(|pass| pass.finish(&mut Fields(response.headers_mut())));
            Ok(response.map_body(|_, body| EitherBody::left(LimitedBody { body, permits })))
        }
        (Err(error), None) => Err(error),
        (Err(error), Some(pass)) => {
            let mut response = error.error_response();
            pass.write_headers(&mut Fields(response.headers_mut()));
            Err(InternalError::from_response(error, response).into())
        }
    }
}

struct Fields<'a>(&'a mut HeaderMap);

impl FieldMap for Fields<'_> {
    #[inline(always)]
    fn get(&self, name: &'static str) -> Option<&[u8]> {
        self.0.get(weirgate::field_name!(HeaderName, name)).map(HeaderValue::as_bytes)
    }

    #[inline(always)]
    fn set(&mut self, name: &'static str, value: Cow<'static, str>) {
        let value = match value {
            Cow::Borrowed(text) => Ok(HeaderValue::from_static(text)),
            Cow::Owned(text) => text.try_into(),
        };
        if let Ok(value) = value {
            self.0.insert(weirgate::field_name!(HeaderName, name), value);
        }
    }
}

pin_project! {
    /// The body of an allowed request's response. It holds the request's place under an in-flight cap.
    #[derive(Debug)]
    pub struct LimitedBody<B> {
        #[pin]
        body: B,
        permits: Option<Permits>,
    }
}

impl<B: MessageBody> MessageBody for LimitedBody<B> {
    type Error = B::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, B::Error>>> {
        self.project().body.poll_next(context)
    }

    fn try_into_bytes(self) -> Result<Bytes, Self> {
        self.body.try_into_bytes().map_err(|body| Self { body, permits: self.permits })
    }
}
