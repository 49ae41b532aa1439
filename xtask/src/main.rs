//! The project's own commands.

mod programs;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage:
  cargo xtask test [ARGS]     fetch the servers, and run every test; ARGS go to `cargo test`
  cargo xtask lint            check the Lua and the JavaScript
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
        Some((task, [])) if task == "lint" => lint(),
        _ => Err(USAGE.into()),
    };
    result
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn cargo(task: &[&str], arguments: &[String], needs: &[programs::Program]) -> Result {
    run(command(env!("CARGO"), needs)?.args(task).args(arguments))
}

fn lint() -> Result {
    // The Lua files are one script, in the order that the store joins them.
    let source = root().join("crates/weirgate-redis/src");
    let request = std::fs::read_to_string(source.join("request.rs"))?;
    let parts = request.split('"').filter(|text| text.starts_with("lua/"));
    let script = parts
        .map(|part| std::fs::read_to_string(source.join(part)))
        .collect::<std::io::Result<String>>()?;
    let mut luacheck = command("luacheck", programs::FOR_LINTS)?;
    std::fs::write(root().join("target/script.lua"), script)?;
    run(luacheck.args(
        "target/script.lua --std lua51 --no-max-line-length --read-globals redis struct KEYS ARGV"
            .split(' '),
    ))?;

    let options = "--allowJs --checkJs --noEmit --strict --skipLibCheck --module nodenext --moduleDetection force --target es2022 --types node";
    let files = "--typeRoots target/programs/tsc/node_modules/@types examples/worker/tests/serve.mjs crates/weirgate-admin/assets/app.js";
    run(command("tsc", programs::FOR_LINTS)?.args(options.split(' ')).args(files.split(' ')))
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

fn command(program: &str, needs: &[programs::Program]) -> Result<Command> {
    let mut command = Command::new(program);
    command
        .current_dir(root())
        .env("PATH", programs::provide(needs, &root().join("target/programs"))?);
    Ok(command)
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
