//! `enforce` on the memory store.

use std::hint::black_box;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::time::Duration;

use futures_util::FutureExt;
use governor::clock::DefaultClock;
use governor::middleware::StateInformationMiddleware;
use governor::state::keyed::DefaultKeyedStateStore;
use weirgate::{Enforcer, EnforcerBuilder, Key, Quota, Strategy};

use crate::timing::{Contender, heading, race, versus};

const BATCH: usize = 1_000_000;

/// So much that nobody is refused, and so slow to return that no state expires.
const PLENTY: u32 = 1_000_000_000;
const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub type Governor<K> = governor::RateLimiter<K, DefaultKeyedStateStore<K>, DefaultClock, StateInformationMiddleware>;

pub fn governor<K: Clone + Eq + std::hash::Hash>(limit: u32) -> Governor<K> {
    let quota = governor::Quota::with_period(YEAR / limit).unwrap().allow_burst(NonZeroU32::new(limit).unwrap());
    governor::RateLimiter::keyed(quota).with_middleware()
}

pub fn users(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("user:{number}")).collect()
}

/// Calls `decide` on the keys in turn, from each thread, and checks that every answer is `allowed`.
fn calls<'a, K: Sync>(
    keys: &'a [K],
    threads: usize,
    allowed: bool,
    decide: impl Fn(&'a K) -> Option<u64> + Sync + 'a,
) -> Contender<'a> {
    keys.iter().for_each(|key| _ = decide(key));
    Box::new(move || {
        let work = |thread: usize| {
            for key in keys.iter().cycle().skip(thread * keys.len() / threads).take(BATCH) {
                assert_eq!(black_box(decide(key)).is_some(), allowed);
            }
        };
        std::thread::scope(|scope| (0..threads).for_each(|thread| _ = scope.spawn(move || work(thread))));
        BATCH * threads
    })
}

#[inline(always)]
fn enforce<'a>(enforcer: &'a Enforcer, key: impl Into<Key<'a>>) -> Option<u64> {
    let verdict = enforcer.enforce(key, 1).now_or_never()?;
    verdict.remaining().filter(|_| verdict.allowed())
}

fn compare<K>(case: &str, keys: &[K], threads: usize, limit: u32, as_key: impl Fn(&K) -> Key<'_> + Sync)
where
    K: Clone + Eq + std::hash::Hash + Send + Sync,
{
    let (peer, ours) = (governor(limit), Enforcer::new(Quota::new(limit.into(), YEAR)));
    let [peer, ours] = race([
        calls(keys, threads, limit > 1, |key| Some(peer.check_key(key).ok()?.remaining_burst_capacity().into())),
        calls(keys, threads, limit > 1, |key| enforce(&ours, as_key(key))),
    ]);
    versus(case, peer, ours);
}

pub fn against_governor() {
    heading(&["ns a decision", "governor", "weirgate", "ratio"]);
    for (case, count, threads, limit) in [
        ("1 key", 1, 1, PLENTY),
        ("10,000 keys", 10_000, 1, PLENTY),
        ("1,000,000 keys", 1_000_000, 1, PLENTY),
        ("10,000 keys, denied", 10_000, 1, 1),
        ("2 threads, 1 key", 1, 2, PLENTY),
        ("2 threads, 1 key, denied", 1, 2, 1),
        ("2 threads, 10,000 keys", 10_000, 2, PLENTY),
    ] {
        compare(case, &users(count), threads, limit, |key| key.into());
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let tokens: Vec<String> = (0..10_000).map(|_| (0..200).map(|_| rng.alphanumeric()).collect()).collect();
    compare("10,000 keys of 200 bytes", &tokens, 1, PLENTY, |key| key.into());
    let addresses: Vec<IpAddr> = (0..100_000).map(|_| Ipv6Addr::from_bits(rng.u128(..)).into()).collect();
    compare("100,000 IPv6 addresses", &addresses, 1, PLENTY, |key| (*key).into());
}

pub fn against_gcra() {
    heading(&["ns a decision, 10,000 keys", "GCRA", "this", "times as long"]);
    let (keys, quota) = (users(10_000), Quota::new(PLENTY.into(), YEAR));
    let one = |quota| Enforcer::builder("bench").quota(quota);
    let several = |count| (1..count).fold(one(quota), |builder: EnforcerBuilder, index| builder.limit(format!("{index}"), quota));
    for (case, builder) in [
        ("token bucket, in steps", one(quota.refill_every(YEAR / 1_000))),
        ("fixed window", one(quota.strategy(Strategy::FixedWindow))),
        ("aligned window", one(quota.strategy(Strategy::AlignedWindow))),
        ("sliding window", one(quota.strategy(Strategy::SlidingWindow))),
        ("sliding log", one(Quota::new(10_000, Duration::from_millis(20)).strategy(Strategy::SlidingLog))),
        ("two limits", several(2)),
        ("five limits", several(5)),
    ] {
        let (gcra, other) = (Enforcer::new(quota), builder.build().unwrap());
        let [gcra, other] = race([&gcra, &other].map(|enforcer| calls(&keys, 1, true, move |key| enforce(enforcer, key))));
        println!("| {case} | {gcra:.1} | {other:.1} | {:.2} |", other / gcra);
    }
}
