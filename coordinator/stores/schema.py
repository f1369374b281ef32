"""The tables of the coordinator's database, as an ordered list of migrations.

Whatever the coordinator acknowledges is here first. A released migration never changes: append another.
"""

from pathlib import Path

from ...party.database import Database

_VERSION_1 = """
CREATE TABLE users (name TEXT PRIMARY KEY, role TEXT, state TEXT, invitation BLOB, credential BLOB);
CREATE TABLE orders (serial INTEGER PRIMARY KEY AUTOINCREMENT, id BLOB UNIQUE, signed BLOB, for_gateways INTEGER);
CREATE TABLE replies (user TEXT, request TEXT, at REAL, letter BLOB, PRIMARY KEY (user, request));
CREATE INDEX replies_by_age ON replies (at);
CREATE TABLE events (serial INTEGER PRIMARY KEY, event BLOB);
CREATE TABLE chains (user TEXT, position INTEGER, event INTEGER, link BLOB, PRIMARY KEY (user, position)) WITHOUT ROWID;

CREATE TABLE spaces (name TEXT PRIMARY KEY, kind TEXT, founder TEXT);
CREATE TABLE members (space TEXT, user TEXT, PRIMARY KEY (space, user));
CREATE TABLE standing (user TEXT, step TEXT, space TEXT, PRIMARY KEY (user, step, space));
CREATE TABLE items (
    id TEXT PRIMARY KEY, path TEXT, space TEXT, owner TEXT, secret INTEGER, content TEXT, size INTEGER, checksum BLOB,
    added_at REAL, pending INTEGER, replaces TEXT, orders BLOB, published INTEGER DEFAULT 0, confirmed INTEGER DEFAULT 0
);
CREATE UNIQUE INDEX items_by_path ON items (path) WHERE NOT pending;
CREATE INDEX items_by_content ON items (content);
CREATE INDEX items_by_size ON items (size);
CREATE TABLE shares (item TEXT REFERENCES items ON DELETE CASCADE, user TEXT, PRIMARY KEY (item, user));
CREATE TABLE cards (item TEXT REFERENCES items ON DELETE CASCADE, user TEXT, sealed BLOB, PRIMARY KEY (item, user));
CREATE TABLE files (id TEXT PRIMARY KEY, owner TEXT, size INTEGER, checksum BLOB, open_since REAL);
CREATE TABLE inbox (
    id TEXT PRIMARY KEY, user TEXT, kind TEXT, sender TEXT, subject TEXT, text TEXT, created_at REAL, about TEXT
);
CREATE INDEX inbox_by_user ON inbox (user, created_at);
CREATE INDEX inbox_by_about ON inbox (about);
CREATE TABLE accesses (user TEXT, path TEXT, at REAL);
CREATE INDEX accesses_by_user ON accesses (user, at);

CREATE TABLE tables (
    id TEXT PRIMARY KEY, owner TEXT, signed BLOB, touched_at REAL, temporary INTEGER DEFAULT 1, doomed INTEGER DEFAULT 0
);
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, submitter TEXT, signed BLOB, state TEXT, learner TEXT, rows INTEGER, steps INTEGER,
    submitted_at REAL, step INTEGER DEFAULT 0, note TEXT DEFAULT '', refused INTEGER DEFAULT 0,
    train_seconds REAL DEFAULT 0, federated INTEGER DEFAULT 0, troubles INTEGER DEFAULT 0, moved_at REAL
);
CREATE INDEX jobs_by_state ON jobs (state, submitted_at);
CREATE INDEX jobs_by_submitter ON jobs (submitter, submitted_at);
CREATE TABLE uses (job TEXT, table_id TEXT, owner TEXT, consent TEXT, PRIMARY KEY (job, table_id));
CREATE TABLE consents (
    id TEXT PRIMARY KEY, table_id TEXT, owner TEXT, user TEXT, signed BLOB, standing INTEGER,
    jobs_used INTEGER DEFAULT 0, revoked INTEGER DEFAULT 0
);
CREATE INDEX consents_by_table ON consents (table_id, user);
CREATE TABLE troubles (job TEXT, gateway TEXT, text TEXT, PRIMARY KEY (job, gateway));
CREATE TABLE learned (task TEXT PRIMARY KEY, weights BLOB);
CREATE TABLE releases (serial INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT, shares BLOB);
CREATE INDEX releases_by_job ON releases (job, serial)
"""

# A failed job keeps its packed `Refusal`. Signed jobs changed their format at this version, so the unfinished ones
# are marked as outdated, and the coordinator fails them when it starts.
_VERSION_2 = """
ALTER TABLE jobs ADD COLUMN refusal BLOB;
ALTER TABLE jobs ADD COLUMN outdated INTEGER DEFAULT 0;
ALTER TABLE jobs ADD COLUMN gives_way INTEGER DEFAULT 1;
UPDATE jobs SET outdated = 1 WHERE state IN ('awaiting-consent', 'queued', 'running')
"""

MIGRATIONS = (_VERSION_1, _VERSION_2)


def open_database(folder: Path) -> Database:
    """Open the database in the coordinator's folder, after creating or upgrading it if need be."""
    return Database(folder / "ledger.sqlite", MIGRATIONS)
