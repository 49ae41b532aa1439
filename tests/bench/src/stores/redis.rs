//! Redis, against one plain GCRA script for each decision on a multiplexed connection.

use std::sync::Arc;
use std::time::Duration;

use weirgate_redis::redis::aio::MultiplexedConnection;
use weirgate_redis::redis::io::tcp::TcpSettings;
use weirgate_redis::redis::{Client, InfoDict, IntoConnectionInfo, Script};
use weirgate_tests::redis::Redis;

use super::{BURST, Decider, builder, print, race, round};
use crate::timing::heading;

const GCRA: &str = "
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local interval, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local next = math.max(tonumber(redis.call('GET', KEYS[1])) or now, now) + interval
local room = now + burst * interval - next
if room < 0 then return {0, 0, -room} end
redis.call('SET', KEYS[1], next, 'PX', math.ceil((next - now) / 1000))
return {1, math.floor(room / interval), next - now}";

#[derive(Clone)]
struct Plain(MultiplexedConnection, Arc<Script>);

impl Decider for Plain {
    async fn decide(&mut self, key: &str) {
        let reply: (u8, u64, u64) =
            self.1.key(key).arg(1_000_000).arg(BURST).invoke_async(&mut self.0).await.unwrap();
        assert_eq!(reply.0, 1);
    }
}

/// Microseconds of the server's processor for each decision, and its bytes for each key.
async fn cost(server: &Redis, decider: &impl Decider) -> [f64; 2] {
    server.run::<()>("FLUSHALL").await;
    let usage = async || {
        let info: InfoDict = server.run("INFO").await;
        let number = |name| info.get::<f64>(name).unwrap();
        [(number("used_cpu_sys") + number("used_cpu_user")) * 1e6, number("used_memory")]
    };
    let before = usage().await;
    let decisions = round(decider, 64, crate::memory::users(10_000).leak()).await.decisions;
    let (after, keys) = (usage().await, server.run::<f64>("DBSIZE").await);
    [(after[0] - before[0]) / decisions as f64, (after[1] - before[1]) / keys]
}

#[tokio::main(flavor = "current_thread")]
pub async fn run() {
    let server = Redis::with("redis-server", "save ''", &[]).await;
    let info = server
        .url()
        .into_connection_info()
        .unwrap()
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let plain = Plain(
        Client::open(info).unwrap().get_multiplexed_async_connection().await.unwrap(),
        Script::new(GCRA).into(),
    );
    let ours = builder(server.store()).build().unwrap();

    heading(&["Redis, decisions a second", "a script for each", "weirgate", "ratio", "our p99"]);
    for (case, callers, keys) in [
        ("1 caller", 1, 10_000),
        ("64 callers, 10,000 keys", 64, 10_000),
        ("256 callers, 10,000 keys", 256, 10_000),
        ("256 callers, 1 key", 256, 1),
    ] {
        print(case, race(&plain, &ours, callers, keys).await);
    }
    let leased = builder(server.store()).lease(10_000, Duration::from_secs(1)).build().unwrap();
    print("1 caller, 1 key: unleased, and leases of 10,000", race(&ours, &leased, 1, 1).await);

    heading(&["Redis server, 64 callers", "a script for each", "weirgate", "ratio"]);
    let (theirs, own) = (cost(&server, &plain).await, cost(&server, &ours).await);
    crate::timing::versus("µs of processor a decision", theirs[0], own[0]);
    crate::timing::versus("bytes a key", theirs[1], own[1]);
}
