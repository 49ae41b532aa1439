-- One row for each limiter and caller. Times are Unix milliseconds.
-- limit_name, used and capacity describe the tightest limit, as of the last write.
CREATE TABLE IF NOT EXISTS weirgate_counts (
    digest        TEXT COLLATE "C" PRIMARY KEY,
    limiter       TEXT NOT NULL,
    caller        TEXT,
    limit_name    TEXT,
    used          BIGINT NOT NULL,
    capacity      BIGINT NOT NULL,
    limited_until BIGINT NOT NULL,
    expires_at    BIGINT NOT NULL,
    revision      BIGINT NOT NULL,
    state         BYTEA NOT NULL
);
CREATE INDEX IF NOT EXISTS weirgate_counts_expiry ON weirgate_counts (expires_at);
