//! A refusal, in gRPC's terms.

use http::{HeaderMap, HeaderName};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};
use weirgate::{Outcome, Refusal};

/// The status that a refusal ends a call with.
///
/// 503 is `UNAVAILABLE`, 401 `UNAUTHENTICATED`, 403 `PERMISSION_DENIED`, and any other status
/// `RESOURCE_EXHAUSTED`. The body is the message, and the fields are metadata.
pub fn status(refusal: &Refusal) -> Status {
    let code = match refusal.status_code() {
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        503 => Code::Unavailable,
        _ => Code::ResourceExhausted,
    };
    let verdict = refusal.verdict();
    let (mut fields, mut details) = (HeaderMap::new(), ErrorDetails::new());
    for (name, value) in refusal.added_headers() {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value.try_into()) {
            fields.append(name, value);
        }
    }
    refusal.write_quota_headers(&mut fields);

    if verdict.outcome() == Outcome::Limited {
        // A negative pushback tells the client never to retry.
        let millis = verdict.retry_after().map(|wait| wait.as_micros().div_ceil(1_000));
        let pushback = millis.map_or(-1, |millis| i32::try_from(millis).unwrap_or(i32::MAX));
        fields.entry("grpc-retry-pushback-ms").or_insert(pushback.into());
        if let Some(wait) = verdict.retry_after() {
            details.set_retry_info(Some(wait));
        }
        for name in refusal.policies() {
            details.add_quota_failure_violation(name, refusal.to_string());
        }
    }
    let metadata = MetadataMap::from_headers(fields);
    let mut status =
        Status::with_error_details_and_metadata(code, refusal.message(), details, metadata);
    // The limiters outside give their charges back when they find this.
    status.set_source(std::sync::Arc::new(refusal.clone()));
    status
}

pub(crate) fn code(fields: &HeaderMap) -> Option<Code> {
    fields.get("grpc-status").map(|code| Code::from_bytes(code.as_bytes()))
}
