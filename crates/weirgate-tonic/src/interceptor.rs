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
        let needs_layer = [
            (gate.may_wait(), "store` or `plan_lookup", "wait"),
            (gate.follows_responses(), "count_if` or `in_flight", "see responses"),
            (gate.reads_paths(), "route_cost` or `exempt_paths", "see the method"),
        ];
        match needs_layer.into_iter().find(|(is_set, ..)| *is_set) {
            Some((_, options, need)) => Err(ConfigError::conflict(
                "interceptor",
                options,
                format!("an interceptor cannot {need}; use the layer"),
            )),
            None => Ok(Self(gate)),
        }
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
        if let Some(admission) = self.0.admission(&pass, || head.extensions.remove()) {
            head.extensions.insert(admission);
        }
        Ok(Request::from_parts(MetadataMap::from_headers(head.headers), head.extensions, ()))
    }
}
