//! Runs an access log through the real enforcer.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use weirgate::gate::{Gate, Options};
use weirgate::{Key, ManualClock, Verdict};
use weirgate_analytics::TopKeys;
use weirgate_rules::Rules;

use crate::log::{Log, Parser};
use crate::{Output, Result};

const MAX_LINE: u64 = 64 << 10;
const SHOWN: usize = 10;

/// Servers log a request when it ends, so lines are often a little late. Later than this is reported.
const LATE: Duration = Duration::from_secs(600);

#[derive(Default, serde::Serialize)]
struct Reading {
    lines: u64,
    late: u64,
    unparsed: u64,
    /// The first few that did not parse.
    examples: Vec<Unparsed>,
}

#[derive(serde::Serialize)]
struct Unparsed {
    line: u64,
    reason: &'static str,
    text: String,
}

#[derive(Default)]
struct Tally {
    requests: u64,
    limited: u64,
    shadowed: u64,
    keys: TopKeys,
}

impl Tally {
    fn add(&mut self, key: &Key<'_>, verdict: &Verdict) {
        self.requests += 1;
        if !verdict.allowed() || verdict.shadowed().next().is_some() {
            *if verdict.allowed() { &mut self.shadowed } else { &mut self.limited } += 1;
            self.keys.add(key, 1);
        }
    }
}

pub(crate) async fn run(rules: &Path, log: &Path) -> Result<Output> {
    let clock = ManualClock::at(Duration::ZERO);
    let shared_clock = clock.clone();
    let loader =
        Rules::loader().offline().each_enforcer(move |builder| builder.clock(shared_clock.clone()));
    let tallies = Arc::new(Mutex::new(BTreeMap::<_, Tally>::new()));
    let written = tallies.clone();
    let gate = crate::commands::load(loader, rules).await?.mount(Gate::<Log>::new).on_decision(
        move |_, key, _, verdict| {
            written
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(verdict.name())
                .or_default()
                .add(key, verdict);
        },
    );

    let (input, progress) =
        open(log).map_err(|error| format!("cannot read {}: {error}", log.display()))?;
    let reading = replay(input, &gate.hide_from_handlers()?, &clock)
        .map_err(|error| format!("cannot read {}: {error}", log.display()))?;
    progress.finish_and_clear();
    report(reading, std::mem::take(&mut *tallies.lock().unwrap_or_else(PoisonError::into_inner)))
}

fn open(path: &Path) -> std::io::Result<(impl BufRead, ProgressBar)> {
    let (source, progress, template): (Box<dyn Read>, _, _) = if path == "-" {
        (Box::new(std::io::stdin()), ProgressBar::no_length(), "{spinner} {bytes}")
    } else {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        (Box::new(file), ProgressBar::new(length), "{wide_bar} {bytes}/{total_bytes} {eta}")
    };
    progress.set_style(ProgressStyle::with_template(template).map_err(std::io::Error::other)?);
    let mut source = BufReader::with_capacity(1 << 18, progress.wrap_read(source));
    let text: Box<dyn Read> = match source.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
        _ => Box::new(source),
    };
    Ok((BufReader::with_capacity(1 << 18, text), progress))
}

fn replay(
    mut input: impl BufRead,
    gate: &Gate<Log>,
    clock: &ManualClock,
) -> std::io::Result<Reading> {
    let (mut reading, mut parser, mut buffer, mut now) =
        (Reading::default(), Parser::default(), Vec::new(), Duration::ZERO);
    let mut number = 0;
    loop {
        buffer.clear();
        match input.by_ref().take(MAX_LINE).read_until(b'\n', &mut buffer)? as u64 {
            0 => return Ok(reading),
            // What matters is at the start of a line.
            MAX_LINE if !buffer.ends_with(b"\n") => drop(input.skip_until(b'\n')?),
            _ => {}
        }
        let line = buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&buffer).trim_ascii();
        (number, reading.lines) = (number + 1, reading.lines + u64::from(!line.is_empty()));
        match parser.parse(line) {
            Ok(entry) => {
                if entry.time > now {
                    now = entry.time;
                    clock.set(now);
                }
                reading.late += u64::from(now - entry.time > LATE);
                drop(gate.start(&entry));
            }
            Err(_) if line.is_empty() => {}
            Err(reason) => {
                reading.unparsed += 1;
                if reading.examples.len() < SHOWN {
                    let text = line[..line.len().min(160)]
                        .escape_ascii()
                        .to_string()
                        .replace("\\\"", "\"");
                    reading.examples.push(Unparsed { line: number, reason, text });
                }
            }
        }
    }
}

fn report(reading: Reading, tallies: BTreeMap<&str, Tally>) -> Result<Output> {
    let (mut text, mut rules) = (format!("{} lines", reading.lines), Vec::new());
    for (rule, Tally { requests, limited, shadowed, keys }) in tallies {
        write!(text, "\n\n{rule}: {requests} requests, {limited} limited, {shadowed} shadowed")?;
        let keys: Vec<_> = keys
            .into_ranked()
            .into_iter()
            .take(SHOWN)
            .map(|(key, count)| (key.reveal(), count))
            .collect();
        for (key, count) in &keys {
            write!(text, "\n{count:>10}  {key}")?;
        }
        let keys: Vec<_> = keys
            .into_iter()
            .map(|(key, refusals)| json!({ "key": key, "refusals": refusals }))
            .collect();
        rules.push(json!({ "rule": rule, "requests": requests, "limited": limited, "shadowed": shadowed, "keys": keys }));
    }
    if reading.late > 0 {
        write!(
            text,
            "\n\n{} lines were over 10 minutes out of order, and counted at the latest time. Are the logs oldest first?",
            reading.late
        )?;
    }
    if reading.unparsed > 0 {
        write!(text, "\n\n{} lines did not parse:", reading.unparsed)?;
    }
    for Unparsed { line, reason, text: shown } in &reading.examples {
        write!(text, "\n  line {line}, as {reason}: {shown}")?;
    }
    Ok(Output {
        text,
        is_all_well: reading.unparsed == 0,
        json: json!({ "log": reading, "rules": rules }),
    })
}
