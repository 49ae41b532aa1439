//! The tower layer around a Lambda handler.

use axum::http::request::Parts;
use lambda_http::{Body, Error, Request, service_fn};
use tower::{Layer, ServiceExt};
use weirgate_lambda::{Quota, RateLimit};
use weirgate_semantic::Route;

use crate::support::Fake;

fn event(method: &str, query: &str, body: Option<&str>) -> Request {
    let event = serde_json::json!({
        "version": "2.0",
        "rawPath": "/prod/search",
        "rawQueryString": query,
        "headers": { "host": "api.example" },
        "body": body,
        "requestContext": {
            "stage": "prod",
            "http": { "method": method, "path": "/prod/search", "sourceIp": "192.0.2.1" },
        },
    });
    lambda_http::request::from_str(&event.to_string()).unwrap()
}

#[tokio::test]
async fn text_and_binary_bodies_survive_the_cache() {
    let routes = [
        Route::<Parts>::query("GET /search", "q").shared(),
        Route::json("POST /search", "q").shared(),
    ];
    let cache = Fake::bag_of_words().cache().build().unwrap();
    let handler = service_fn(async |request: Request| match request.into_body() {
        Body::Text(text) => Ok::<_, Error>(Body::Text(text)),
        _ => Ok(Body::Binary(vec![0xff, 0])),
    });
    let handler = handler.map_response(|body| {
        let kind = if matches!(body, Body::Text(_)) { "text/plain" } else { "image/png" };
        lambda_http::Response::builder().header("content-type", kind).body(body).unwrap()
    });
    let function =
        cache.in_front_of(RateLimit::new(Quota::per_day(2)), routes).unwrap().layer(handler);

    let (first, image) = (r#"{"q":"hotels in mumbai"}"#, || Body::Binary(vec![0xff, 0]));
    for (request, body, is_hit) in [
        (event("GET", "q=hotels+in+mumbai", None), image(), false),
        (event("POST", "", Some(first)), first.into(), false),
        (event("GET", "q=mumbai+hotels", None), image(), true),
        (event("POST", "", Some(r#"{"q":"mumbai hotels"}"#)), first.into(), true),
    ] {
        let response = function.clone().oneshot(request).await.unwrap().0;
        assert_eq!(
            (response.body(), response.headers().contains_key("x-cache-hit")),
            (&body, is_hit)
        );
    }
}
