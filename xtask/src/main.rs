//! `cargo xtask test` and `cargo xtask bench`.

mod programs;

use std::error::Error;
use std::path::Path;
use std::process::{Command, ExitCode};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage:
  cargo xtask test [ARGS]     fetch the servers, and run every test; ARGS go to `cargo test`
  cargo xtask bench [GROUP]   time us beside our peers";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let result = match arguments.split_first() {
        Some((task, rest)) if task == "test" => {
            cargo(&["test", "--workspace", "--all-features"], rest, programs::FOR_TESTS)
        }
        Some((task, rest)) if task == "bench" => cargo(
            &["run", "--release", "--manifest-path", "tests/bench/Cargo.toml", "--"],
            rest,
            programs::FOR_BENCHMARKS,
        ),
        _ => Err(USAGE.into()),
    };
    result
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn cargo(task: &[&str], arguments: &[String], needs: &[programs::Program]) -> Result {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().ok_or("xtask has no workspace")?;
    let path = programs::provide(needs, &root.join("target/programs"))?;
    run(Command::new(env!("CARGO")).args(task).args(arguments).current_dir(root).env("PATH", path))
}

fn run(command: &mut Command) -> Result {
    let words: Vec<_> = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    let line = words.join(" ");
    eprintln!("$ {line}");
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("`{line}` failed: {status}").into()),
        Err(error) => Err(format!("`{line}` did not start: {error}").into()),
    }
}
