PRAGMA journal_mode = WAL;
BEGIN;

-- Minutes and hours count from the Unix epoch.
CREATE TABLE IF NOT EXISTS traffic (
    minute   INTEGER NOT NULL,
    rule     TEXT NOT NULL,
    tier     TEXT NOT NULL,
    allowed  INTEGER NOT NULL,
    limited  INTEGER NOT NULL,
    shadowed INTEGER NOT NULL,
    errors   INTEGER NOT NULL,
    PRIMARY KEY (minute, rule, tier)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS top_keys (
    hour    INTEGER NOT NULL,
    rule    TEXT NOT NULL,
    digest  TEXT NOT NULL,
    plain   TEXT,
    calls   INTEGER NOT NULL,
    limited INTEGER NOT NULL,
    PRIMARY KEY (hour, rule, digest)
);

PRAGMA application_id = 0x77656972;
PRAGMA user_version = 1;
COMMIT;
