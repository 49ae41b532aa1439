//! PostgreSQL, against one upsert for each decision on a pool of ten.

use weirgate_sql::SqlStore;
use weirgate_sql::sqlx::postgres::PgPoolOptions;
use weirgate_sql::sqlx::{self, PgPool};
use weirgate_tests::databases::Database;

use super::{Decider, builder, print, race};
use crate::timing::heading;

const TABLE: &str = "CREATE TABLE plain (key TEXT PRIMARY KEY, used BIGINT, ends TIMESTAMPTZ)";
const UPSERT: &str = "INSERT INTO plain VALUES ($1, 1, now() + '1 hour') ON CONFLICT (key) DO UPDATE SET \
    used = CASE WHEN plain.ends > now() THEN plain.used + 1 ELSE 1 END, \
    ends = CASE WHEN plain.ends > now() THEN plain.ends ELSE excluded.ends END RETURNING used";

impl Decider for PgPool {
    async fn decide(&mut self, key: &str) {
        assert!(
            sqlx::query_scalar::<_, i64>(UPSERT).bind(key).fetch_one(&*self).await.unwrap() > 0
        );
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run() {
    let server = Database::postgres("on").await;
    let pool = PgPoolOptions::new().test_before_acquire(false).connect(&server.url).await.unwrap();
    sqlx::query(TABLE).execute(&pool).await.unwrap();
    let store = SqlStore::connect(&server.url).await.unwrap();
    store.migrate().await.unwrap();
    let ours = builder(store).build().unwrap();

    heading(&[
        "PostgreSQL, decisions a second",
        "an upsert for each",
        "weirgate",
        "ratio",
        "our p99",
    ]);
    for (case, callers, keys) in [
        ("1 caller", 1, 10_000),
        ("64 callers, 10,000 keys", 64, 10_000),
        ("64 callers, 1 key", 64, 1),
    ] {
        print(case, race(&pool, &ours, callers, keys).await);
    }
}
