//! What the databases have in common. These are macros because sqlx's generic bounds would outweigh them.

/// Implements `Database` for a pool, given its SQL and its `read` and `write` functions.
macro_rules! database {
    ($pool:ty, lanes: $lanes:expr, migrate: $migrate:expr, sweep: $sweep:expr, after: $first:literal, most: $second:literal) => {
        impl From<$pool> for crate::SqlStore {
            fn from(pool: $pool) -> Self {
                Self::on(std::sync::Arc::new(pool), false)
            }
        }

        impl crate::database::Database for $pool {
            fn lanes(&self) -> usize {
                $lanes
            }

            fn migrate(&self) -> Outcome<'_, ()> {
                Box::pin(async move { sqlx::raw_sql($migrate).execute(self).await.map(drop) })
            }

            fn read<'a>(&'a self, digests: &'a [String]) -> Outcome<'a, Vec<ReadRow>> {
                Box::pin(read(self, digests))
            }

            fn write<'a>(&'a self, rows: &'a [Row]) -> Outcome<'a, Vec<bool>> {
                Box::pin(write(self, rows))
            }

            fn sweep(&self, before: i64) -> Outcome<'_, ()> {
                let query = sqlx::query($sweep).bind(before).bind(crate::database::SWEEP);
                Box::pin(async move { query.execute(self).await.map(drop) })
            }

            fn limited(&self, now: i64, most: i64) -> Outcome<'_, Vec<crate::row::LimitedRow>> {
                let query = sqlx::query_as(concat!(
                    "SELECT limiter, COALESCE(caller, digest), used, capacity, limited_until FROM weirgate_counts ",
                    "WHERE limited_until > ", $first, " ORDER BY limited_until DESC LIMIT ", $second,
                ));
                Box::pin(query.bind(now).bind(most).fetch_all(self))
            }

            #[cfg(feature = "testing")]
            fn clear(&self) -> Outcome<'_, ()> {
                Box::pin(async move { sqlx::query("DELETE FROM weirgate_counts").execute(self).await.map(drop) })
            }
        }
    };
}
pub(crate) use database;

/// Defines `read` and `write` for a database that has no arrays.
#[cfg(any(feature = "mysql", feature = "sqlite"))]
macro_rules! row_by_row {
    ($pool:ty, now: $now:literal, insert: $insert:literal, begin: $begin:literal) => {
        async fn read(pool: &$pool, digests: &[String]) -> sqlx::Result<Vec<ReadRow>> {
            // Padding keeps the number of distinct statements small.
            let count = digests.len().next_power_of_two();
            let sql = format!(
                "SELECT {}, digest, revision, state FROM (SELECT 1) AS one LEFT JOIN weirgate_counts ON digest IN ({})",
                $now,
                vec!["?"; count].join(", "),
            );
            let padded = digests.iter().map(String::as_str).chain(std::iter::repeat("")).take(count);
            let query = padded.fold(sqlx::query_as(sqlx::AssertSqlSafe(sql)), |query, digest| query.bind(digest));
            query.fetch_all(pool).await
        }

        async fn write(pool: &$pool, rows: &[Row]) -> sqlx::Result<Vec<bool>> {
            static SQL: std::sync::LazyLock<[String; 2]> = std::sync::LazyLock::new(|| {
                let [values @ .., _] = crate::row::COLUMNS.map(|column| format!("{column} = ?"));
                let (columns, marks) = (crate::row::COLUMNS.join(", "), crate::row::COLUMNS.map(|_| "?").join(", "));
                [
                    format!("UPDATE weirgate_counts SET {} WHERE digest = ? AND revision = ?", values.join(", ")),
                    format!("{} INTO weirgate_counts ({columns}) VALUES ({marks})", $insert),
                ]
            });
            let query = |row: &Row| {
                let query = sqlx::query(SQL[usize::from(row.is_new)].as_str()).bind(row.limiter).bind(&row.caller).bind(row.limit_name);
                let query = query.bind(row.used).bind(row.capacity).bind(row.limited_until).bind(row.expires_at);
                let query = query.bind(&row.state).bind(row.revision).bind(&row.digest);
                if row.is_new { query } else { query.bind(row.revision - 1) }
            };
            if let [row] = rows {
                return Ok(vec![query(row).execute(pool).await?.rows_affected() > 0]);
            }
            let (mut transaction, mut written) = (pool.begin_with($begin).await?, Vec::new());
            for row in rows {
                written.push(query(row).execute(&mut *transaction).await?.rows_affected() > 0);
            }
            transaction.commit().await.map(|()| written)
        }
    };
}
#[cfg(any(feature = "mysql", feature = "sqlite"))]
pub(crate) use row_by_row;
