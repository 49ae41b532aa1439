//! The limiter as an interceptor.

use tonic::metadata::MetadataMap;
use tonic::service::Interceptor;
use tonic::{Request, Status};
use weirgate::ConfigError;
use weirgate::gate::{Gate, Options, Step};

use crate::transport::head;
use crate::{RateLimit, Tonic};

/// A [`RateLimit`] for a generated server's `with_interceptor`.
///
/// An interceptor cannot wait, and sees neither the method nor the response. So it needs the memory store,
/// and only its refusals carry the quota. The layer has none of these limits.
///
/// ```
/// use weirgate_tonic::{Quota, RateLimit, RateLimitInterceptor};
///
/// let interceptor = RateLimitInterceptor::new(RateLimit::new(Quota::per_minute(100)))?;
/// # Ok::<(), weirgate_tonic::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct RateLimitInterceptor(Gate<Tonic>);

impl RateLimitInterceptor {
    /// Fails if `limit` has an option that only the layer can honour.
    pub fn new(mut limit: RateLimit) -> Result<Self, ConfigError> {
        let gate = limit.gate_mut().clone();
        gate.check_for_interceptor().map(|()| Self(gate))
    }
}

impl Interceptor for RateLimitInterceptor {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let (metadata, extensions, ()) = request.into_parts();
        let mut head = head(metadata, extensions);
        let Step::Done(decision) = self.0.start(&head) else {
            return Err(Status::unavailable("an interceptor cannot wait"));
        };
        let pass = decision.map_err(|refusal| crate::status(&refusal))?;
        if let Some(admission) = pass.admission(|| head.extensions.remove()) {
            head.extensions.insert(admission);
        }
        Ok(Request::from_parts(MetadataMap::from_headers(head.headers), head.extensions, ()))
    }
}
