//! Five searches a minute for each address. A caller who repeats one in other words pays nothing:
//!
//! ```sh
//! curl -i -H 'Authorization: Bearer alice' 'http://127.0.0.1:3000/api/search?q=hotels+in+mumbai'
//! curl -i -H 'Authorization: Bearer alice' 'http://127.0.0.1:3000/api/search?q=mumbai+hotels'
//! ```

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::extract::Query;
use axum::http::request::Parts;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use weirgate_axum::{Quota, RateLimit};
use weirgate_semantic::{BoxError, Route, SemanticCache};

/// Any token will do here. A real app checks it in a layer outside the cache, and reads the user from that.
fn bearer_token(head: &Parts) -> Option<String> {
    let (scheme, token) = head.headers.get("authorization")?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().into())
}

async fn search(Query(query): Query<HashMap<String, String>>) -> Json<Value> {
    static SEARCHES: AtomicU64 = AtomicU64::new(1);
    Json(json!({ "query": query.get("q"), "search": SEARCHES.fetch_add(1, Relaxed) }))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cache = SemanticCache::builder().build()?;
    println!("Loading the model; the first run fetches 23 MB");
    if let Err(error) = cache.ready().await {
        eprintln!("Only exact repeats will hit: {error}");
    }
    let route = Route::query("GET /api/search", "q").per_caller(bearer_token);
    let cached = cache.in_front_of(RateLimit::new(Quota::per_minute(5)), [route])?;
    let app = Router::new().route("/api/search", get(search)).layer(cached);

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(weirgate_axum::serve(listener, app).await?)
}
