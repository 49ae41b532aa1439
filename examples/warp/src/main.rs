//! Five requests a minute for each address.

use warp::Filter;
use weirgate_warp::{Quota, RateLimit};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hello = warp::path::end().and(warp::get()).map(|| "Hello, world!\n");
    let routes = RateLimit::new(Quota::per_minute(5)).wrap(hello);

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    println!("Listening on http://127.0.0.1:{port}");
    warp::serve(routes).run(([127, 0, 0, 1], port)).await;
    Ok(())
}
