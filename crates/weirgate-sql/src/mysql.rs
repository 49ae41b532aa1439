//! MySQL and MariaDB.

use sqlx::MySqlPool;

use crate::database::{Outcome, ReadRow};
use crate::dialect::{database, row_by_row};
use crate::row::Row;

database! {
    MySqlPool,
    lanes: 2,
    migrate: crate::schema::MYSQL,
    sweep: "DELETE FROM weirgate_counts WHERE expires_at < ? ORDER BY expires_at LIMIT ?",
    after: "?",
    most: "?"
}

row_by_row! {
    MySqlPool,
    now: "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
    insert: "INSERT IGNORE",
    begin: "BEGIN"
}
