//! What new keys cost: bytes, and the slowest call while the table grows.

use std::time::{Duration, Instant};

use weirgate::{Enforcer, Quota};

use crate::memory::{governor, users};
use crate::timing::{heading, versus};

/// The resident set, on Linux.
fn resident() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

/// Bytes a key, nanoseconds a call, and the slowest call's microseconds.
fn fill(keys: &[String], decide: impl Fn(&String)) -> [f64; 3] {
    let (before, start) = (resident(), Instant::now());
    let (mut last, mut slowest) = (start, Duration::ZERO);
    for key in keys {
        decide(key);
        let now = Instant::now();
        (last, slowest) = (now, slowest.max(now - last));
    }
    let count = keys.len() as f64;
    [
        (resident() - before) / count,
        start.elapsed().as_nanos() as f64 / count,
        slowest.as_micros() as f64,
    ]
}

pub fn run() {
    heading(&["new keys", "governor", "weirgate", "ratio"]);
    // Nothing is dropped until the end, or a later table would reuse its pages.
    let runs = [1_000_000, 10_000_000].map(|count| {
        (
            users(count),
            governor((10, Duration::from_secs(86_400))),
            Enforcer::new(Quota::per_day(10)),
        )
    });
    for (keys, peer, ours) in &runs {
        let ours = ours.sync().unwrap();
        let (ours, peer) =
            (fill(keys, |key| _ = ours.enforce(key, 1)), fill(keys, |key| _ = peer.check_key(key)));
        for (index, measure) in
            ["bytes a key", "ns a key", "slowest call, µs"].into_iter().enumerate()
        {
            versus(
                &format!("{} million: {measure}", keys.len() / 1_000_000),
                peer[index],
                ours[index],
            );
        }
    }
}
