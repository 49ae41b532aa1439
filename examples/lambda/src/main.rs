//! Five requests a minute for each address, in each instance of the function.

use lambda_http::{Error, Request, service_fn};
use weirgate_lambda::{Quota, RateLimit};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let hello = service_fn(async |_: Request| Ok::<_, Error>("Hello, world!\n"));
    lambda_http::run(RateLimit::new(Quota::per_minute(5)).wrap(hello)).await
}
