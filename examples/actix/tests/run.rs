//! Runs the example.

#[test]
fn it_serves_five_requests_a_minute() {
    weirgate_tests::check_hello(env!("CARGO_BIN_EXE_example-actix"));
}
