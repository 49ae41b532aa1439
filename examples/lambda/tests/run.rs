//! Runs the example under cargo-lambda's emulation of the runtime API.
#![cfg(feature = "servers")]

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use weirgate_tests::{Moto, Process, free_address, post};

async fn runtime() -> (Process, SocketAddr) {
    let address = free_address();
    let mut command = Command::new("cargo-lambda");
    command.args([
        "lambda",
        "watch",
        "--only-lambda-apis",
        "-A",
        "127.0.0.1",
        "-P",
        &address.port().to_string(),
    ]);
    command.env("DO_NOT_TRACK", "1");
    (Process::serve(&mut command, address).await, address)
}

fn function(runtime: SocketAddr) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_example-lambda"));
    command.env("AWS_LAMBDA_RUNTIME_API", format!("http://{runtime}/.rt")).envs([
        ("AWS_LAMBDA_FUNCTION_NAME", "_"),
        ("AWS_LAMBDA_FUNCTION_VERSION", "1"),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128"),
    ]);
    command
}

async fn invoke(runtime: SocketAddr, source: &str) -> Value {
    let context = json!({ "timeEpoch": 0, "http": { "method": "GET", "sourceIp": source } });
    let event = json!({ "version": "2.0", "rawPath": "/", "requestContext": context, "isBase64Encoded": false });
    let reply = post("/2015-03-31/functions/_/invocations", event.to_string()).send(runtime).await;
    serde_json::from_str(&reply.body).expect(&reply.body)
}

#[tokio::test]
async fn the_sixth_event_is_refused_and_the_budget_refills_while_the_process_is_frozen() {
    let (_runtime, address) = runtime().await;
    let function = Process::start(&mut function(address));
    for left in ["4", "3", "2", "1", "0"] {
        assert_eq!(invoke(address, "203.0.113.7").await["headers"]["ratelimit-remaining"], left);
    }
    let refused = invoke(address, "203.0.113.7").await;
    assert_eq!(refused["statusCode"], 429);
    assert_eq!(invoke(address, "203.0.113.8").await["statusCode"], 200);

    function.signal("STOP");
    let wait = refused["headers"]["retry-after"].as_str().unwrap().parse().unwrap();
    tokio::time::sleep(Duration::from_secs(wait)).await;
    function.signal("CONT");
    assert_eq!(invoke(address, "203.0.113.7").await["body"], "Hello, world!\n");
}

#[tokio::test]
async fn with_a_table_a_new_instance_carries_on_the_count() {
    let moto = Moto::start().await;
    for left in ["4", "3"] {
        let (_runtime, address) = runtime().await;
        let _function =
            Process::start(function(address).env("AWS_ENDPOINT_URL", moto.url()).envs([
                ("RATE_LIMIT_TABLE", "limits"),
                ("RATE_LIMIT_SECRET", "test"),
                ("AWS_REGION", "us-east-1"),
                ("AWS_ACCESS_KEY_ID", "test"),
                ("AWS_SECRET_ACCESS_KEY", "test"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
            ]));
        assert_eq!(invoke(address, "203.0.113.7").await["headers"]["ratelimit-remaining"], left);
    }
}
