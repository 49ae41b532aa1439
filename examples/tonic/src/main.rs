//! Five calls a minute for each address, and free health checks.
//!
//! ```sh
//! grpcurl -plaintext -d '{"name":"Ann"}' 127.0.0.1:3000 greeter.Greeter/Greet
//! ```

use proto::greeter_server::{Greeter, GreeterServer};
use proto::{Greeting, Name};
use tonic::transport::Server;
use tonic::{Request, Response, Status};
use weirgate_tonic::{HEALTH, Options, Quota, RateLimit};

#[allow(unreachable_pub, reason = "generated")]
mod proto {
    tonic::include_proto!("greeter");
}

const REFLECTION: &str = "/grpc.reflection.v1.ServerReflection/{method}";

struct Hello;

#[tonic::async_trait]
impl Greeter for Hello {
    async fn greet(&self, request: Request<Name>) -> Result<Response<Greeting>, Status> {
        Ok(Response::new(Greeting { text: format!("Hello, {}!", request.get_ref().name) }))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // With these, grpcurl can decode both the messages and a refusal's details.
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(tonic::include_file_descriptor_set!("greeter"))
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        .build_v1()?;

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    println!("Listening on 127.0.0.1:{port}");
    Ok(Server::builder()
        .layer(RateLimit::new(Quota::per_minute(5)).exempt_paths([HEALTH, REFLECTION])?)
        .add_service(reflection)
        .add_service(tonic_health::server::health_reporter().1)
        .add_service(GreeterServer::new(Hello))
        .serve(([127, 0, 0, 1], port).into())
        .await?)
}
