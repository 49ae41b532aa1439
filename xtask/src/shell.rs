//! Runs commands from the repository's root, and says what it runs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Result;

pub(crate) fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

pub(crate) fn command(program: impl AsRef<OsStr>, words: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root()).args(words.split_whitespace());
    command
}

pub(crate) fn cargo(words: &str) -> Command {
    command(env!("CARGO"), words)
}

/// A cargo for builds that nobody debugs. They are kept small, and off the lock of everyday builds.
pub(crate) fn cargo_aside(words: &str) -> Command {
    let mut cargo = cargo(words);
    cargo
        .env("CARGO_TARGET_DIR", aside())
        .envs([("CARGO_INCREMENTAL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")]);
    cargo
}

pub(crate) fn aside() -> PathBuf {
    root().join("target/aside")
}

pub(crate) fn run(command: &mut Command) -> Result {
    read(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs it, and returns what it printed.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let words: Vec<_> = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    let line = words.join(" ");
    eprintln!("$ {line}");
    match command.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8(output.stdout)?),
        Ok(output) => Err(format!("`{line}` failed: {}", output.status).into()),
        Err(error) => Err(format!("`{line}` did not start: {error}").into()),
    }
}
