//! Five requests a minute for each address.

use poem::listener::TcpListener;
use poem::{EndpointExt, Route, Server, get};
use weirgate_poem::{Quota, RateLimit};

#[poem::handler]
fn hello() -> &'static str {
    "Hello, world!\n"
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let app = Route::new().at("/", get(hello)).with(RateLimit::new(Quota::per_minute(5)));

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    println!("Listening on http://127.0.0.1:{port}");
    Ok(Server::new(TcpListener::bind(("127.0.0.1", port))).run(app).await?)
}
