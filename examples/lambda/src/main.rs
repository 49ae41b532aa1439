//! Five requests a minute for each address: in each instance, or across them all if `RATE_LIMIT_TABLE`
//! names a DynamoDB table. `RATE_LIMIT_SECRET` then keeps the addresses from whoever reads that table.

use std::env;

use lambda_http::{Error, Request, service_fn};
use weirgate_dynamodb::DynamoDbStore;
use weirgate_lambda::{Enforcer, Quota, RateLimit};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let mut builder = Enforcer::builder("api").quota(Quota::per_minute(5));
    if let Ok(table) = env::var("RATE_LIMIT_TABLE") {
        let secret = env::var("RATE_LIMIT_SECRET")
            .map_err(|_| "set RATE_LIMIT_SECRET beside RATE_LIMIT_TABLE")?;
        let client = aws_sdk_dynamodb::Client::new(&aws_config::load_from_env().await);
        builder = builder.store(DynamoDbStore::new(&client, table)).secret(secret);
    }
    let hello = service_fn(async |_: Request| Ok::<_, Error>("Hello, world!\n"));
    lambda_http::run(RateLimit::new(builder.build()?).wrap(hello)).await
}
