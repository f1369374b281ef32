"""Migrations run in order and once, and leave a whole store whatever stops them. Backups copy any format."""

import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from servers import wait_until

from warifu.local.backups import back_up
from warifu.local.setup import init_cluster
from warifu.party import database
from warifu.party.database import Database
from warifu.schemas.errors import WarifuError

CREATE = "CREATE TABLE counts (n INTEGER); INSERT INTO counts VALUES (1)"
DOUBLE = "UPDATE counts SET n = n * 2"
INCREMENT = "UPDATE counts SET n = n + 1"
FILL = """
CREATE TABLE filler AS WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 100)
SELECT zeroblob(100000) FROM numbers
"""
NEVER_ENDS = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers) SELECT max(n) FROM numbers"

OPEN_ON_CUE = """
import sys
from pathlib import Path
from warifu.party.database import Database
print("ready", flush=True)
for path in sys.stdin:
    Database(Path(path.strip()), sys.argv[1:]).close()
    print("opened", flush=True)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.sqlite"


def migrate(path, *migrations):
    Database(path, migrations).close()


def contents(path):
    """Return a sound store's format, and all its tables and rows as SQL."""
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        return found, list(connection.iterdump())


def format_and_count(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT user_version, n FROM pragma_user_version, counts").fetchone()


def start_opener(stack, *migrations):
    """Start a process that opens each store whose path it is sent."""
    command = [sys.executable, "-P", "-c", OPEN_ON_CUE, *migrations]
    child = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
    stack.callback(child.kill)
    assert child.stdout.readline() == "ready\n"
    return child


def test_each_migration_runs_once_and_in_order(path):
    migrate(path, CREATE)
    for _ in range(2):
        migrate(path, CREATE, INCREMENT, DOUBLE)
        assert format_and_count(path) == (3, 4)


def test_new_store_has_its_settings(path):
    settings = {"auto_vacuum": 1, "journal_mode": "wal", "secure_delete": 1, "foreign_keys": 1, "synchronous": 2}
    with closing(Database(path, [CREATE])) as store:
        assert {name: store.column(f"PRAGMA {name}")[0] for name in settings} == settings


def test_script_may_hold_semicolons_in_strings_comments_and_triggers(path):
    script = """
    CREATE TABLE notes (text); -- a comment; with a semicolon
    CREATE TRIGGER noting AFTER UPDATE ON counts BEGIN INSERT INTO notes VALUES ('a;b'); END;
    UPDATE counts SET n = 5 -- the end
    """
    with closing(Database(path, [CREATE, script])) as store:
        assert store.column("SELECT text FROM notes") == ["a;b"]


def test_rebuilding_a_table_keeps_the_rows_that_refer_to_it(path):
    first = """
    CREATE TABLE parents (id INTEGER PRIMARY KEY); INSERT INTO parents VALUES (1);
    CREATE TABLE children (parent REFERENCES parents ON DELETE CASCADE); INSERT INTO children VALUES (1)
    """
    rebuild = """
    CREATE TABLE new (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO new SELECT id, '' FROM parents;
    DROP TABLE parents; ALTER TABLE new RENAME TO parents
    """
    with closing(Database(path, [first, rebuild])) as store:
        assert store.column("SELECT parent FROM children") == [1]


@pytest.mark.parametrize(
    "fault",
    [
        "SELECT * FROM missing",
        "COMMIT; SELECT 1",
        "SELECT 'unfinished",
        "CREATE TABLE p (id INTEGER PRIMARY KEY); CREATE TABLE c (p REFERENCES p); INSERT INTO c VALUES (7)",
    ],
)
def test_failing_script_leaves_the_store_as_it_was_and_closed(path, fault):
    migrate(path, CREATE)
    before = contents(path)
    with pytest.raises(WarifuError, match="could not be upgraded to format 2, and stays at format 1") as caught:
        migrate(path, CREATE, f"{DOUBLE}; CREATE TABLE more (x); {fault}", INCREMENT)
    assert str(path) in str(caught.value)
    assert list(path.parent.glob("*.sqlite*")) == [path]  # the last connection to close removes SQLite's log
    assert contents(path) == before


def test_full_disk_is_named(path):
    migrate(path, CREATE)
    before = contents(path)
    with pytest.raises(WarifuError, match=f"disk of {path.parent.name} is full"):
        migrate(path, CREATE, f"{DOUBLE}; PRAGMA max_page_count = 10; {FILL}")
    assert contents(path) == before


def test_newer_format_is_refused_and_left_untouched(path):
    migrate(path, CREATE, DOUBLE)
    before = path.read_bytes()
    with pytest.raises(WarifuError, match=r"has format 2, and this warifu reads format 1\. Upgrade warifu"):
        migrate(path, CREATE)
    assert path.read_bytes() == before


def test_file_that_is_no_database_is_named(path):
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(WarifuError, match=r"store\.sqlite is damaged"):
        migrate(path, CREATE)


def test_kill_in_the_middle_of_a_migration_leaves_the_format_before(path):
    migrate(path, CREATE)
    log = path.with_name(f"{path.name}-wal")
    with ExitStack() as stack:
        child = start_opener(stack, CREATE, INCREMENT, f"{DOUBLE}; {FILL}; {NEVER_ENDS}")
        print(path, file=child.stdin, flush=True)
        # The filler outgrows SQLite's cache, so uncommitted pages are on disk when the kill comes.
        wait_until(lambda: log.exists() and log.stat().st_size > 1 << 20, what="the migration to be under way")
        child.send_signal(signal.SIGKILL)
        assert child.wait() == -signal.SIGKILL
    assert format_and_count(path) == (2, 2)
    assert "filler" not in str(contents(path))
    migrate(path, CREATE, INCREMENT, f"{DOUBLE}; {FILL}")
    assert format_and_count(path) == (3, 4)


def test_processes_that_open_a_store_at_once_run_each_migration_once(tmp_path):
    with ExitStack() as stack:
        children = [start_opener(stack, CREATE, *[INCREMENT] * 5) for _ in range(3)]
        for number in range(20):
            path = tmp_path / f"{number}.sqlite"
            for child in children:
                print(path, file=child.stdin, flush=True)
            assert [child.stdout.readline() for child in children] == ["opened\n"] * 3
            assert format_and_count(path) == (6, 6)


def test_opening_waits_for_a_migration_under_way_and_does_not_repeat_it(path):
    migrate(path, CREATE)
    with closing(sqlite3.connect(path)) as other, ThreadPoolExecutor(1) as pool:
        other.executescript(f"BEGIN IMMEDIATE; {DOUBLE}; PRAGMA user_version = 2")
        opening = pool.submit(migrate, path, CREATE, DOUBLE)
        with pytest.raises(TimeoutError):
            opening.result(0.3)
        other.commit()
        opening.result(30)
    assert format_and_count(path) == (2, 2)


def test_wait_for_another_process_has_a_deadline(path, monkeypatch):
    migrate(path, CREATE)
    connect = sqlite3.connect
    monkeypatch.setattr(database, "_MAX_LOCKED_SECONDS", 0.1)
    monkeypatch.setattr(sqlite3, "connect", lambda path, **options: connect(path, timeout=0, **options))
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(WarifuError, match="locked by another process"):
            migrate(path, CREATE, DOUBLE)


def test_backup_copies_every_store_in_its_own_format_and_every_offer(tmp_path):
    init_cluster(tmp_path, workers=2, gateways=1, broker="embedded")
    folder = tmp_path / "gateway-1"
    backup = tmp_path / "backup"
    (folder / "lock").touch()
    (folder / "offers").mkdir()
    (folder / "offers" / "lockdown.json").write_text("{}")
    migrate(folder / "old.sqlite", CREATE)
    with closing(Database(folder / "in-use.sqlite", [CREATE, DOUBLE, INCREMENT])):
        back_up(folder, backup)
    assert format_and_count(backup / "old.sqlite") == (1, 1)
    assert format_and_count(backup / "in-use.sqlite") == (3, 3)
    assert (backup / "offers" / "lockdown.json").exists()
    assert not (backup / "lock").exists()
    migrate(backup / "old.sqlite", CREATE, DOUBLE)
    assert format_and_count(backup / "old.sqlite") == (2, 2)
