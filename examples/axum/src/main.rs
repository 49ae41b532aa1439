//! Five requests a minute for each address.

use axum::Router;
use axum::routing::get;
use weirgate_axum::{Quota, RateLimit};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let app = Router::new()
        .route("/", get(async || "Hello, world!\n"))
        .layer(RateLimit::new(Quota::per_minute(5)));

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(weirgate_axum::serve(listener, app).await?)
}
