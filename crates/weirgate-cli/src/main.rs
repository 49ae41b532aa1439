//! The `weirgate` command.

mod commands;
mod log;
mod replay;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use weirgate::{ConfigError, Key};
use weirgate_rules::{Action, RulesError};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Checks and replays rate-limit rules, and looks keys up in a shared store.
#[derive(Parser)]
#[command(name = "weirgate", version, after_help = EXIT_CODES)]
struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "RULES is a TOML file, or `sqlite:PATH`.

Exit codes:
  0  done
  1  `peek` found the key limited, or `replay` met lines that do not parse
  2  bad usage
  3  the rules are invalid or cannot be read
  4  the log, the store or the analytics failed";

#[derive(Subcommand)]
enum Command {
    /// Check the rules, without the environment or the store
    Check { rules: PathBuf },
    /// Tell which rules a request falls under, and at what cost
    Explain { rules: PathBuf, method: String, path: String },
    /// Run an nginx or Apache access log through the rules, on its own clock
    Replay {
        rules: PathBuf,
        /// In common or combined format, plain or gzip; `-` is standard input
        #[arg(default_value = "-")]
        access_log: PathBuf,
    },
    /// Show where a key stands
    Peek(Target),
    /// Forget what a key has used
    Reset(Target),
    /// Refuse a key for a time
    Block {
        #[command(flatten)]
        target: Target,
        /// Such as `15m` or `2days`
        #[arg(value_parser = duration)]
        duration: Duration,
    },
    /// Lift a block or a lockout
    Unblock(Target),
    /// List the top keys in an analytics file
    Top {
        analytics: PathBuf,
        /// Rank by refusals, not by calls
        #[arg(long)]
        limited: bool,
        /// How far back to look
        #[arg(long, default_value = "1h", value_parser = duration)]
        last: Duration,
        /// How many keys to list
        #[arg(long, default_value_t = 20)]
        count: u32,
    },
}

#[derive(Args)]
struct Target {
    /// The rules that name the store
    rules: PathBuf,
    /// An address or a key; `text:`, `header:` or `integer:` in front says which kind
    #[arg(value_parser = key)]
    key: String,
}

fn duration(text: &str) -> std::result::Result<Duration, ConfigError> {
    weirgate::parse_duration("duration", text)
}

fn key(text: &str) -> std::result::Result<String, ConfigError> {
    Key::typed(text.trim()).map(|_| text.into())
}

/// What a command has to say, in both forms.
struct Output {
    text: String,
    json: serde_json::Value,
    is_all_well: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = match cli.command {
        Command::Check { rules } => commands::check(&rules).await,
        Command::Explain { rules, method, path } => commands::explain(&rules, &method, &path).await,
        Command::Replay { rules, access_log } => replay::run(&rules, &access_log).await,
        Command::Peek(target) => commands::act(target, Action::Peek).await,
        Command::Reset(target) => commands::act(target, Action::Reset).await,
        Command::Block { target, duration } => commands::act(target, Action::Block(duration)).await,
        Command::Unblock(target) => commands::act(target, Action::Unblock).await,
        Command::Top { analytics, limited, last, count } => {
            commands::top(&analytics, limited, last, count).await
        }
    };
    // A reader that has gone, as `head` does, is no failure.
    let print = |text: &dyn std::fmt::Display| drop(writeln!(std::io::stdout(), "{text}"));
    match result {
        Ok(output) => {
            print(if cli.json { &output.json } else { &output.text });
            ExitCode::from(u8::from(!output.is_all_well))
        }
        Err(error) => {
            let in_rules = error.downcast_ref::<RulesError>();
            match cli.json {
                true => print(
                    &serde_json::json!({ "error": error.to_string(), "line": in_rules.and_then(RulesError::line) }),
                ),
                false => eprintln!("error: {error}"),
            }
            ExitCode::from(if in_rules.is_some() { 3 } else { 4 })
        }
    }
}
