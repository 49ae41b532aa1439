//! SQLite. It has one writer at a time, and the processes that share a file share a clock.

use std::time::Duration;

use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};

use crate::database::{Outcome, ReadRow, pool};
use crate::dialect::{database, row_by_row};
use crate::row::Row;

pub(crate) fn open(url: &str) -> sqlx::Result<SqlitePool> {
    let options = url.parse::<SqliteConnectOptions>()?.create_if_missing(true);
    let options =
        options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Normal);
    // The one connection stays open, or a database in memory would go with it.
    let pool = pool().max_connections(1).idle_timeout(None).max_lifetime(None);
    // Waiting for another process ends before the deadline, so that it reads as contention.
    Ok(pool.connect_lazy_with(options.busy_timeout(Duration::from_millis(250))))
}

database! {
    SqlitePool,
    lanes: 1,
    migrate: crate::schema::SQLITE,
    sweep: "DELETE FROM weirgate_counts WHERE rowid IN (SELECT rowid FROM weirgate_counts WHERE expires_at < ? LIMIT ?)",
    after: "?",
    most: "?"
}

row_by_row! {
    SqlitePool,
    now: "NULL",
    insert: "INSERT OR IGNORE",
    begin: "BEGIN IMMEDIATE"
}
