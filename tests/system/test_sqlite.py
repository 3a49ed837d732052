import sqlite3
import stat
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from norma.system.sqlite import MigrationError, connect, migrate

NOTES = "CREATE TABLE notes (text TEXT);"


@pytest.fixture
def db(tmp_path):
    with closing(connect(tmp_path / "app.db")) as db:
        yield db


@pytest.fixture
def scripts(tmp_path):
    def write(files):
        folder = tmp_path / "migrations"
        folder.mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / name).write_bytes(text.encode())
        return folder

    return write


def one(db, query):
    return db.execute(query).fetchone()[0]


def test_a_new_database_is_private_and_logged_whatever_its_name(tmp_path):
    tmp_path.chmod(0o755)
    path = tmp_path / "new" / "what? #1%20.db"
    with closing(connect(path, page_size=8192)) as db:
        db.execute(NOTES)
        assert not db.in_transaction
        settings = ("journal_mode", "page_size", "foreign_keys", "busy_timeout")
        assert [one(db, f"PRAGMA {name}") for name in settings] == ["wal", 8192, 1, 5000]
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}
    assert list(path.parent.iterdir()) == [path]
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755


def test_a_file_that_is_no_database_is_refused_and_kept(tmp_path):
    (path := tmp_path / "essay.txt").write_text("An essay. " * 100)
    with pytest.raises(sqlite3.DatabaseError, match="not a database"):
        connect(path)
    assert path.read_text() == "An essay. " * 100


def test_migrations_run_once_in_numeric_order(db, scripts):
    folder = scripts(
        {
            "10_last.SQL": "INSERT INTO notes VALUES ('c')",
            "9_more.sql": "\ufeffINSERT INTO notes VALUES ('a;');\r\n-- one; two\r\n",
            "0001_notes.sql": f"""{NOTES}
                CREATE TRIGGER echo AFTER INSERT ON notes WHEN new.text = 'a;'
                BEGIN INSERT INTO notes VALUES ('b'); END;""",
            "README.md": "not SQL",
            "._0001_notes.sql": "left by a Mac",
        }
    )
    migrate(db, folder)
    migrate(db, str(folder))
    assert one(db, "SELECT group_concat(text, '') FROM notes") == "a;bc"
    assert one(db, "PRAGMA user_version") == 10


@pytest.mark.parametrize(("fault", "why"), [("NONSENSE;", "syntax"), ("COMMIT;", "remove BEGIN")])
def test_a_failed_migration_is_undone_and_named(db, scripts, fault, why):
    folder = scripts({"1_a.sql": NOTES, "2_b.sql": f"DROP TABLE notes; {fault}", "3_c.sql": ""})
    with pytest.raises(MigrationError, match=f"2_b.sql was not applied: .*{why}"):
        migrate(db, folder)
    assert (one(db, "PRAGMA user_version"), one(db, "SELECT count(*) FROM notes")) == (1, 0)
    migrate(db, scripts({"2_b.sql": ""}))
    assert one(db, "PRAGMA user_version") == 3


@pytest.mark.parametrize("name", ["tables.sql", "0_zero.sql", "01_again.sql", "20270101120000.sql"])
def test_a_misnamed_file_stops_everything_before_it_starts(db, scripts, name):
    with pytest.raises(MigrationError, match=name):
        migrate(db, scripts({"1_a.sql": NOTES, name: ""}))
    assert one(db, "SELECT count(*) FROM sqlite_master") == 0


def test_a_newer_database_is_refused(db, scripts):
    migrate(db, folder := scripts({"1_a.sql": NOTES, "2_b.sql": ""}))
    (folder / "2_b.sql").unlink()
    with pytest.raises(MigrationError, match="version 2.*upgrade"):
        migrate(db, folder)


@pytest.mark.parametrize("version", [0, 1])
def test_another_programs_database_is_refused_and_not_a_byte_changes(tmp_path, scripts, version):
    with closing(sqlite3.connect(path := tmp_path / "theirs.db")) as theirs:
        theirs.executescript(f"CREATE TABLE orders (id); PRAGMA user_version = {version}")
    before = path.read_bytes()
    with closing(connect(path)) as db, pytest.raises(MigrationError, match="another program"):
        migrate(db, scripts({"1_a.sql": NOTES}))
    assert path.read_bytes() == before


def test_a_database_from_before_can_be_adopted_unless_it_has_anothers_mark(db, scripts):
    db.executescript(f"{NOTES}; PRAGMA user_version = 1; PRAGMA application_id = 7")
    folder = scripts({"1_a.sql": NOTES, "2_b.sql": "CREATE TABLE tags (id)"})
    with pytest.raises(MigrationError, match="another program"):
        migrate(db, folder, adopt=True)
    db.execute("PRAGMA application_id = 0")
    migrate(db, folder, adopt=True)
    assert (one(db, "PRAGMA user_version"), one(db, "SELECT count(*) FROM tags")) == (2, 0)


def test_a_restored_backup_gets_its_log_back(db, scripts, tmp_path):
    migrate(db, folder := scripts({"1_a.sql": NOTES}))
    db.execute("VACUUM INTO ?", (str(tmp_path / "backup.db"),))
    with closing(connect(tmp_path / "backup.db")) as backup:
        migrate(backup, folder)
        assert one(backup, "PRAGMA journal_mode") == "wal"


def test_an_up_to_date_database_is_checked_without_a_write_lock(db, scripts, tmp_path):
    migrate(db, folder := scripts({"1_a.sql": NOTES}))
    db.execute("BEGIN IMMEDIATE")
    with closing(connect(tmp_path / "app.db")) as reader:
        migrate(reader, folder)
        assert one(reader, "SELECT count(*) FROM notes") == 0


RACER = """
import sys
from norma.system.sqlite import connect, migrate
while path := sys.stdin.readline().strip():
    db = connect(path, page_size=8192)
    migrate(db, sys.argv[1])
    row = db.execute("SELECT count(*), journal_mode FROM notes, pragma_journal_mode").fetchone()
    print(*row, flush=True)
    db.close()
"""


def test_processes_that_race_for_a_new_file_migrate_it_once(scripts, tmp_path):
    folder = scripts({"1_a.sql": NOTES, "2_b.sql": "INSERT INTO notes VALUES ('once');"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with ExitStack() as stack:
        command = [sys.executable, "-c", RACER, folder]
        racers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(5)]
        for attempt in range(15):
            for racer in racers:
                print(tmp_path / str(attempt) / "race.db", file=racer.stdin)
            assert [racer.stdout.readline() for racer in racers] == ["1 wal\n"] * 5
