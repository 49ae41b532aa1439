//! Follows a response to its trailers, where gRPC keeps the status.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tonic::Status;
use tonic::body::Body;
use weirgate::gate::Pass;
use weirgate::store::BoxFuture;

use crate::Tonic;
use crate::status::code;

pub(crate) struct Followed {
    body: Body,
    pass: Option<Pass<Tonic>>,
    /// The trailers, held back until the charge is settled.
    settling: Option<BoxFuture<'static, Frame<Bytes>>>,
}

impl Followed {
    pub(crate) fn new(body: Body, pass: Pass<Tonic>) -> Self {
        Self { body, pass: Some(pass), settling: None }
    }
}

impl http_body::Body for Followed {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        loop {
            if let Some(settling) = &mut self.settling {
                let trailers = ready!(settling.as_mut().poll(context));
                self.settling = None;
                return Poll::Ready(Some(Ok(trailers)));
            }
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)?) else {
                return Poll::Ready(None);
            };
            let code = frame.trailers_ref().and_then(code);
            let Some((code, mut pass)) = code.and_then(|code| Some((code, self.pass.take()?)))
            else {
                return Poll::Ready(Some(Ok(frame)));
            };
            self.settling = Some(Box::pin(async move {
                pass.settle(code, false).await;
                frame
            }));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.settling.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
