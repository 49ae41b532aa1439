//! Runs the example.

use std::process::Command;

#[test]
fn no_second_holds_more_than_five_calls() {
    let output = Command::new(env!("CARGO_BIN_EXE_example-jobs")).output().unwrap();
    let output = String::from_utf8(output.stdout).unwrap();
    let mut times: Vec<u64> =
        output.lines().filter_map(|line| line.split_once(" ms")?.0.trim().parse().ok()).collect();
    times.sort();
    assert_eq!((times.len(), output.matches("put back").count()), (15, 2), "{output}");
    assert!(times.windows(6).all(|run| run[5] - run[0] >= 1_000), "{output}");
}
