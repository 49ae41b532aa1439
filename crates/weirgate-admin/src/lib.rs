//! A dashboard, and the JSON API beneath it. Serve it on a port of its own.
//!
//! ```no_run
//! # async fn run(rules: weirgate_rules::Rules, analytics: weirgate_analytics::Analytics) -> Result<(), Box<dyn std::error::Error>> {
//! let dashboard: axum::Router = weirgate_admin::router(rules, analytics, &std::env::var("ADMIN_TOKEN")?)?;
//! # Ok(()) }
//! ```
//!
//! Every call to the API needs `Authorization: Bearer TOKEN`. No cookie is ever set, so another site has
//! nothing to make a request with.

mod api;
mod keys;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use weirgate::{ConfigError, Keyer};
use weirgate_analytics::Analytics;
use weirgate_rules::Rules;

const MIN_TOKEN: usize = 16;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'";

#[derive(Clone)]
struct Admin {
    rules: Rules,
    analytics: Analytics,
}

/// The dashboard at `/`, and the API under `/api`. The token is at least 16 printable ASCII characters.
pub fn router(rules: Rules, analytics: Analytics, token: &str) -> Result<Router, ConfigError> {
    let token = token.trim();
    if token.len() < MIN_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(ConfigError::invalid(
            "token",
            "(hidden)",
            "it is at least 16 printable ASCII characters, with no spaces",
        ));
    }
    // Digests are compared, so that the time taken tells nothing of the token.
    let keyer = Keyer::new(token)?;
    let expected = keyer.hash(format!("Bearer {token}"));
    let authorize = from_fn(move |request: Request, next: Next| {
        let is_known = request
            .headers()
            .get(header::AUTHORIZATION)
            .is_some_and(|given| keyer.hash(given) == expected);
        async move {
            match is_known {
                true => next.run(request).await,
                false => Failure(StatusCode::UNAUTHORIZED, "the token is missing or wrong".into())
                    .into_response(),
            }
        }
    });
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind)], text))
    };

    Ok(Router::new()
        .route("/api/overview", get(api::overview))
        .route("/api/rules", get(api::rules).put(api::save_rules))
        .route("/api/key", post(keys::act))
        .layer(DefaultBodyLimit::max(10 << 20))
        .route_layer(authorize)
        .route("/", asset("text/html; charset=utf-8", include_str!("../assets/index.html")))
        .route("/app.css", asset("text/css", include_str!("../assets/app.css")))
        .route("/app.js", asset("text/javascript", include_str!("../assets/app.js")))
        .layer(map_response(harden))
        .with_state(Admin { rules, analytics }))
}

async fn harden(mut response: Response) -> Response {
    let fields = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(fields.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

struct Failure(StatusCode, String);

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}
