//! actix-web, against actix-governor.

use std::hint::black_box;

use actix_governor::{Governor, GovernorConfigBuilder};
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform, fn_service};
use actix_web::test::TestRequest;
use actix_web::{Error, HttpMessage, HttpResponse};
use futures_util::FutureExt;
use weirgate_actix::RateLimit;

use super::{HEADERS, USUAL, period, quota, requests};
use crate::timing::{Contender, race, versus};

fn hello()
-> impl Service<ServiceRequest, Response = ServiceResponse, Error = Error, Future: Unpin> + 'static
{
    fn_service(|request: ServiceRequest| {
        std::future::ready(Ok(
            request.into_response(HttpResponse::Ok().content_type("text/plain").finish())
        ))
    })
}

/// One request is used again and again, as the server's pool does; building one takes microseconds.
fn through<'a, B>(
    status: u16,
    service: impl Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'a,
) -> Contender<'a> {
    let request = HEADERS.into_iter().fold(TestRequest::get(), TestRequest::insert_header);
    let mut pooled = Some(request.to_http_request());
    requests(status, async move |peer| {
        let mut request = ServiceRequest::from_request(pooled.take().unwrap());
        request.head_mut().peer_addr = Some(peer);
        request.extensions_mut().clear();
        let (request, response) = black_box(service.call(request).await).unwrap().into_parts();
        pooled = Some(request);
        response.status().as_u16()
    })
}

pub fn run() {
    let peer = |burst| {
        let config = GovernorConfigBuilder::default()
            .period(period(burst))
            .burst_size(burst)
            .use_headers()
            .finish();
        Governor::new(&config.unwrap()).new_transform(hello()).now_or_never().unwrap().unwrap()
    };
    let ours = |burst| RateLimit::new(quota(burst)).new_transform(hello()).into_inner().unwrap();
    let [empty, times @ ..] = race([
        through(200, hello()),
        through(200, peer(USUAL)),
        through(200, ours(USUAL)),
        through(429, peer(1)),
        through(429, ours(1)),
    ]);
    for (case, pair) in ["allowed", "denied"].into_iter().zip(times.chunks(2)) {
        versus(&format!("actix-web, actix-governor: {case}"), pair[0] - empty, pair[1] - empty);
    }
}
