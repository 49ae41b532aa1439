//! Runs the example against grpcurl.
#![cfg(feature = "servers")]

use std::process::Command;

use weirgate_tests::Process;

#[tokio::test]
async fn grpcurl_reads_the_details_of_the_sixth_call() {
    let (_server, address) = Process::example(env!("CARGO_BIN_EXE_example-tonic")).await;
    let greet = || {
        let arguments = ["-v", "-plaintext", "-d", r#"{"name":"Ann"}"#];
        let output = Command::new("grpcurl")
            .args(arguments)
            .arg(address.to_string())
            .arg("greeter.Greeter/Greet")
            .output();
        output
            .map(|output| {
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
            })
            .unwrap()
    };
    for left in (0..5).rev() {
        let output = greet();
        assert!(
            output.contains("Hello, Ann!")
                && output.contains(&format!("ratelimit-remaining: {left}")),
            "{output}"
        );
    }
    let output = greet();
    for part in [
        "ResourceExhausted",
        "google.rpc.RetryInfo",
        "retryDelay",
        "google.rpc.QuotaFailure",
        "grpc-retry-pushback-ms",
    ] {
        assert!(output.contains(part), "{output}");
    }
}
