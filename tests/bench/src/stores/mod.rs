//! Remote stores, with the client on one thread and the server on the same machine.

pub mod others;
pub mod postgres;
pub mod redis;

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use weirgate::store::Store;
use weirgate::{Enforcer, EnforcerBuilder, Fail, Quota};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(400);

/// One unit comes back each second, and the burst is never used up.
const BURST: u64 = 1_000_000_000;

fn builder(store: impl Store) -> EnforcerBuilder {
    Enforcer::builder("bench")
        .quota(Quota::per_second(1).burst(BURST))
        .fail(Fail::Local)
        .store(store)
}

trait Decider: Clone + Send + 'static {
    fn decide(&mut self, key: &str) -> impl Future<Output = ()> + Send;
}

impl Decider for Enforcer {
    async fn decide(&mut self, key: &str) {
        let verdict = self.enforce(key, 1).await;
        assert!(verdict.allowed() && verdict.error().is_none(), "{verdict:?}");
    }
}

#[derive(Clone, Copy)]
struct Round {
    decisions: usize,
    per_second: f64,
    p99: Duration,
}

/// Each caller makes one decision after another. One in 16 is timed.
async fn round(decider: &impl Decider, callers: usize, keys: &'static [String]) -> Round {
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for caller in 0..callers {
        let (mut decider, mut rng) = (decider.clone(), fastrand::Rng::with_seed(caller as u64));
        tasks.spawn(async move {
            let mut waits = Vec::new();
            while start.elapsed() < ROUND {
                let asked = Instant::now();
                decider.decide(&keys[rng.usize(..keys.len())]).await;
                waits.push(asked.elapsed());
                for _ in 1..16 {
                    decider.decide(&keys[rng.usize(..keys.len())]).await;
                }
            }
            waits
        });
    }
    let mut waits = tasks.join_all().await.concat();
    let (decisions, elapsed) = (waits.len() * 16, start.elapsed());
    waits.sort();
    Round {
        decisions,
        per_second: decisions as f64 / elapsed.as_secs_f64(),
        p99: waits[waits.len() * 99 / 100],
    }
}

/// The median round of each, taken in turn.
async fn race(
    baseline: &impl Decider,
    ours: &impl Decider,
    callers: usize,
    keys: usize,
) -> [Round; 2] {
    let (keys, mut rounds) = (crate::memory::users(keys).leak(), [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        rounds[0].push(round(baseline, callers, keys).await);
        rounds[1].push(round(ours, callers, keys).await);
    }
    rounds.map(|mut rounds| {
        rounds.sort_by(|a, b| a.per_second.total_cmp(&b.per_second));
        rounds[ROUNDS / 2]
    })
}

fn print(case: &str, [baseline, ours]: [Round; 2]) {
    let (theirs, own) = (baseline.per_second, ours.per_second);
    println!("| {case} | {theirs:.0} | {own:.0} | {:.2}x | {:.0?} |", own / theirs, ours.p99);
}
