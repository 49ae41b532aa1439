//! The tables, and their queries.

use std::path::Path;
use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{SqliteExecutor, SqlitePool};

use crate::Error;
use crate::flush::Backlog;

/// What `schema.sql` marks a file with. The first is "weir" in ASCII.
const APPLICATION: i64 = 0x7765_6972;
const VERSION: i64 = 1;

/// One minute of one rule and tier.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Traffic {
    /// Minutes since the Unix epoch.
    pub minute: i64,
    /// The enforcer's name.
    pub rule: String,
    /// The plan's name.
    pub tier: String,
    /// Calls that passed every limit.
    pub allowed: u64,
    /// Calls that were refused.
    pub limited: u64,
    /// Calls that passed, but that a shadow limit would have refused.
    pub shadowed: u64,
    /// Calls that the store failed. One that was then counted locally is also in another column.
    pub errors: u64,
}

/// About how often one key called under one rule.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct KeyCount {
    /// The enforcer's name.
    pub rule: String,
    /// The key if it was kept in the clear, or else `digest:` and its digest.
    pub key: String,
    /// Its calls.
    pub calls: u64,
    /// Those that were refused.
    pub limited: u64,
}

/// What keys are ranked by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranking {
    /// Their calls.
    Heaviest,
    /// Their refusals.
    MostLimited,
}

pub(crate) async fn open(path: Option<&Path>) -> Result<SqlitePool, Error> {
    let options = match path {
        Some(path) => SqliteConnectOptions::new().filename(path).create_if_missing(true),
        None => "sqlite::memory:".parse()?,
    };
    let options =
        options.synchronous(SqliteSynchronous::Normal).busy_timeout(Duration::from_secs(1));
    // The one connection stays open, or a database in memory would go with it.
    let pool = SqlitePoolOptions::new()
        .max_connections(1)
        .idle_timeout(None)
        .max_lifetime(None)
        .test_before_acquire(false);
    let pool = pool.connect_with(options).await?;
    let tables = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM sqlite_schema");
    if tables.fetch_one(&pool).await? == 0 {
        sqlx::raw_sql(include_str!("schema.sql")).execute(&pool).await?;
    }
    check_format(&pool).await?;
    Ok(pool)
}

/// It comes before every use, since a newer version may upgrade a file that this one has open.
async fn check_format(database: impl SqliteExecutor<'_>) -> Result<(), Error> {
    let sql = "SELECT application_id, user_version FROM pragma_application_id, pragma_user_version";
    let refusal = match sqlx::query_as(sql).fetch_one(database).await? {
        (APPLICATION, VERSION) => return Ok(()),
        (APPLICATION, newer) => {
            format!("these analytics are in format {newer}, from a newer version")
        }
        _ => "this database holds something other than analytics".into(),
    };
    Err(Error::new(refusal))
}

/// Adds the backlog. With `oldest`, it also drops what is older, and all but the top keys of recent hours.
pub(crate) async fn write(
    pool: &SqlitePool,
    backlog: &Backlog,
    hour: i64,
    oldest: Option<i64>,
) -> Result<(), Error> {
    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    check_format(&mut *transaction).await?;
    for ((minute, rule, tier), counts) in &backlog.counts {
        let sql = "INSERT INTO traffic VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET \
            allowed = allowed + excluded.allowed, limited = limited + excluded.limited, \
            shadowed = shadowed + excluded.shadowed, errors = errors + excluded.errors";
        let query = counts
            .iter()
            .fold(sqlx::query(sql).bind(minute).bind(rule).bind(tier), |query, count| {
                query.bind(*count as i64)
            });
        query.execute(&mut *transaction).await?;
    }
    for ((hour, rule, digest), (plain, [calls, limited])) in &backlog.keys {
        let sql = "INSERT INTO top_keys VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET \
            calls = calls + excluded.calls, limited = limited + excluded.limited";
        let query = sqlx::query(sql).bind(hour).bind(rule).bind(digest).bind(plain);
        query
            .bind(*calls.max(limited) as i64)
            .bind(*limited as i64)
            .execute(&mut *transaction)
            .await?;
    }
    if let Some(oldest) = oldest {
        let sql = "DELETE FROM traffic WHERE minute < ?; DELETE FROM top_keys WHERE hour < ? OR rowid IN (SELECT id FROM \
            (SELECT rowid AS id, row_number() OVER (PARTITION BY hour ORDER BY calls DESC) AS by_calls, \
            row_number() OVER (PARTITION BY hour ORDER BY limited DESC) AS by_limited FROM top_keys WHERE hour >= ?) \
            WHERE by_calls > 500 AND by_limited > 500)";
        sqlx::query(sql)
            .bind(oldest)
            .bind(oldest / 60)
            .bind(hour - 1)
            .execute(&mut *transaction)
            .await?;
    }
    Ok(transaction.commit().await?)
}

pub(crate) async fn traffic(
    pool: &SqlitePool,
    from: i64,
    step: u32,
) -> Result<Vec<Traffic>, Error> {
    check_format(pool).await?;
    let sql = "SELECT minute - (minute - ?1) % ?2, rule, tier, sum(allowed), sum(limited), sum(shadowed), sum(errors) \
        FROM traffic WHERE minute >= ?1 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3";
    let rows = sqlx::query_as(sql).bind(from).bind(step);
    let row = |(minute, rule, tier, allowed, limited, shadowed, errors)| Traffic {
        minute,
        rule,
        tier,
        allowed,
        limited,
        shadowed,
        errors,
    };
    Ok(rows.fetch_all(pool).await?.into_iter().map(row).collect())
}

pub(crate) async fn top(
    pool: &SqlitePool,
    ranking: Ranking,
    from: i64,
    digest: Option<&str>,
    most: u32,
) -> Result<Vec<KeyCount>, Error> {
    check_format(pool).await?;
    let sql = "SELECT rule, coalesce(max(plain), 'digest:' || digest), sum(calls), sum(limited) FROM top_keys \
        WHERE hour >= ?1 AND (?2 IS NULL OR digest = ?2) GROUP BY rule, digest HAVING NOT ?3 OR sum(limited) > 0 \
        ORDER BY iif(?3, sum(limited), sum(calls)) DESC LIMIT ?4";
    let rows = sqlx::query_as(sql)
        .bind(from)
        .bind(digest)
        .bind(ranking == Ranking::MostLimited)
        .bind(most);
    Ok(rows
        .fetch_all(pool)
        .await?
        .into_iter()
        .map(|(rule, key, calls, limited)| KeyCount { rule, key, calls, limited })
        .collect())
}
