-- One row for each limiter and caller. Times are Unix milliseconds.
-- limit_name, used and capacity describe the tightest limit, as of the last write.
CREATE TABLE IF NOT EXISTS weirgate_counts (
    digest        TEXT PRIMARY KEY,
    limiter       TEXT NOT NULL,
    caller        TEXT,
    limit_name    TEXT,
    used          INTEGER NOT NULL,
    capacity      INTEGER NOT NULL,
    limited_until INTEGER NOT NULL,
    expires_at    INTEGER NOT NULL,
    revision      INTEGER NOT NULL,
    state         BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS weirgate_counts_expiry ON weirgate_counts (expires_at);
