-- Sessions, requests and the inventory draw their numbers from one counter, and take a new one
-- whenever they change. Everything above the last acknowledged number is waiting to be sent.

CREATE TABLE settings (
    key   TEXT PRIMARY KEY,
    value TEXT NOT NULL -- JSON
) WITHOUT ROWID;

CREATE TABLE places (
    id   INTEGER PRIMARY KEY,
    body TEXT NOT NULL UNIQUE
);

CREATE TABLE sessions (
    number INTEGER PRIMARY KEY,
    id     TEXT NOT NULL UNIQUE,
    place  INTEGER NOT NULL,
    body   TEXT NOT NULL -- as sent
);

-- Requests of one session with consecutive numbers.
CREATE TABLE runs (
    highest INTEGER PRIMARY KEY,
    lowest  INTEGER NOT NULL,
    session TEXT NOT NULL,
    lines   BLOB NOT NULL -- a line of JSON for each, as sent
);

-- Lags behind `runs`: see numbers.rs.
CREATE TABLE numbers (
    key    BLOB PRIMARY KEY, -- the first 12 bytes of SHA-256 over the request's id
    number INTEGER NOT NULL
) WITHOUT ROWID;

-- OpenCode's records of requests that Claude Code ran for it.
CREATE TABLE bridged (
    id           TEXT PRIMARY KEY,
    at           INTEGER NOT NULL, -- milliseconds
    completed_at INTEGER NOT NULL,
    tokens       INTEGER NOT NULL,
    partner      TEXT UNIQUE -- Claude's record, which is then sent in its place
) WITHOUT ROWID;
CREATE INDEX unpaired ON bridged (tokens) WHERE partner IS NULL;

-- Claude Code's requests, as each has stood at some time. Empty for as long as `bridged` is.
CREATE TABLE claude_halves (
    tokens INTEGER NOT NULL,
    at     INTEGER NOT NULL,
    id     TEXT NOT NULL,
    PRIMARY KEY (tokens, at, id)
) WITHOUT ROWID;

-- Requests and sessions whose turn to be sent has passed.
CREATE TABLE held (
    id     TEXT PRIMARY KEY,
    reason TEXT -- the server's, or NULL where the workspace rules kept it back
) WITHOUT ROWID;

-- Sessions that the rules keep out, so that they stay out when their folder is unknown or gone.
CREATE TABLE left_out (
    id       TEXT PRIMARY KEY,
    checkout TEXT -- a digest of its repository's path, if it had one
) WITHOUT ROWID;

CREATE TABLE cursors (
    source TEXT NOT NULL,
    key    TEXT NOT NULL,
    value  BLOB NOT NULL,
    PRIMARY KEY (source, key)
) WITHOUT ROWID;

CREATE TABLE skips (
    source TEXT NOT NULL,
    key    TEXT NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (source, key)
) WITHOUT ROWID;
