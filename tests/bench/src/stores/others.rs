//! The stores that have no peer here, and the other strategies on Redis.

use weirgate::{Enforcer, Quota, Strategy};
use weirgate_sql::SqlStore;
use weirgate_tests::databases::Database;
use weirgate_tests::redis::Redis;

use super::{builder, round};
use crate::memory::users;
use crate::timing::{heading, median};

async fn print(case: &str, enforcer: Enforcer) {
    let (keys, mut row) = (&*users(10_000).leak(), format!("| {case} |"));
    for (callers, keys) in [(1, keys), (64, keys), (64, &keys[..1])] {
        let mut rates = [0.0; 3];
        for rate in &mut rates {
            *rate = round(&enforcer, callers, keys).await.per_second;
        }
        row += &format!(" {:.0} |", median(&mut rates));
    }
    println!("{row}");
}

#[tokio::main(flavor = "current_thread")]
pub async fn run() {
    heading(&["decisions a second", "1 caller", "64 callers, 10,000 keys", "64 callers, 1 key"]);
    let (folder, mariadb) = (tempfile::tempdir().unwrap(), Database::mariadb().await);
    let sqlite = format!("sqlite://{}?mode=rwc", folder.path().join("counts.db").display());
    for (case, url) in [("SQLite", &sqlite), ("MariaDB", &mariadb.url)] {
        let store = SqlStore::connect(url).await.unwrap();
        store.migrate().await.unwrap();
        print(case, builder(store).build().unwrap()).await;
    }

    let (redis, quota) =
        (Redis::with("redis-server", "save ''", &[]).await, Quota::per_day(1_000_000_000));
    let on_redis = |name: &str, quota| Enforcer::builder(name).store(redis.store()).quota(quota);
    let five = (1..5)
        .fold(on_redis("five", quota), |builder, index| builder.limit(format!("{index}"), quota));
    for (case, builder) in [
        ("Redis, GCRA", on_redis("gcra", quota)),
        ("Redis, fixed window", on_redis("fixed", quota.strategy(Strategy::FixedWindow))),
        ("Redis, sliding window", on_redis("sliding", quota.strategy(Strategy::SlidingWindow))),
        ("Redis, five limits", five),
    ] {
        print(case, builder.build().unwrap()).await;
    }
}
