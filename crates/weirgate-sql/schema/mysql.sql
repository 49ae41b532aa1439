-- One row for each limiter and caller. Times are Unix milliseconds.
-- limit_name, used and capacity describe the tightest limit, as of the last write.
CREATE TABLE IF NOT EXISTS weirgate_counts (
    digest        VARCHAR(64) PRIMARY KEY,
    limiter       VARCHAR(64) NOT NULL,
    caller        VARCHAR(200),
    limit_name    VARCHAR(64),
    used          BIGINT NOT NULL,
    capacity      BIGINT NOT NULL,
    limited_until BIGINT NOT NULL,
    expires_at    BIGINT NOT NULL,
    revision      BIGINT NOT NULL,
    state         MEDIUMBLOB NOT NULL,
    INDEX weirgate_counts_expiry (expires_at)
) ENGINE = InnoDB;
