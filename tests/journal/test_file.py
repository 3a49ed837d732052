"""What is particular to a journal in a file: its size, erasure, a full disk and damage."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from norma import Agent, JournalError, tool
from norma.journal.search import search
from norma.testing import Scripted, call


@tool(read_only=True)
async def page() -> str:
    return "x" * 2048


@pytest.fixture
def file(tmp_path):
    return tmp_path / "journal.db"


def execute(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def on_disk(file):
    """Read by another process, since closing the file here would drop SQLite's locks on it."""
    return subprocess.run(["cat", file, f"{file}-wal"], capture_output=True, check=True).stdout


async def test_storage_grows_with_the_conversation_and_forks_share_it(file):
    session = Agent(Scripted(*[call("page")] * 100, "done"), tools=[page], journal=file).session()
    await session.run("go")
    for _ in range(10):
        await session.fork()
    execute(file, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert 204_800 < file.stat().st_size < 512_000


async def test_deleted_text_is_gone_from_the_disk(file):
    chance, names = random.Random(2), [f"secret{n:02}" for n in range(6)]
    agent = Agent(Scripted(*["ok"] * 60), journal=file)
    for name in names + chance.choices(names, k=54):
        await agent.session(f"of-{name}").run(f"{name} " * chance.choice([1, 5, 40, 200, 2000]))
    assert all(map(on_disk(file).__contains__, map(str.encode, names)))
    chance.shuffle(names)
    for name in names:
        await agent.session(f"of-{name}").steer(name)
        await agent.session(f"of-{name}").delete()
        assert name.encode() not in on_disk(file)


CHURN = """
import asyncio, random, sys
from norma import Agent
from norma.testing import Scripted

async def main():
    chance, me = random.Random(sys.argv[2]), sys.argv[2]
    agent = Agent(Scripted(*["ok"] * 80), journal=sys.argv[1])
    for n in range(40):
        await agent.session(f"{me}-kept").run(f"{me}-kept-{n} " * chance.choice([1, 9, 90]))
        await agent.session(f"{me}-gone").run("secret " * chance.choice([1, 40, 200, 2000]))
        if n % 10 == 9:
            await agent.session(f"{me}-gone").delete()

asyncio.run(main())
"""


@pytest.mark.slow
async def test_processes_that_write_and_erase_at_once_lose_nothing_and_leave_nothing(file):
    churning = [subprocess.Popen([sys.executable, "-c", CHURN, file, name]) for name in "abc"]
    agent = Agent(Scripted(), journal=file)
    await agent.sessions()
    assert [each.wait() for each in churning] == [0, 0, 0]
    assert execute(file, "PRAGMA integrity_check") == [("ok",)]
    assert b"secret" not in on_disk(file)
    for name in "abc":
        said = [each.text.split()[0] for each in await agent.session(f"{name}-kept").messages()]
        assert said[::2] == [f"{name}-kept-{n}" for n in range(40)]


async def test_what_forks_share_lasts_until_the_last_of_them_is_deleted(file):
    first = Agent(Scripted(*["ok"] * 3), journal=file).session()
    await first.run("alpha")
    second = await first.fork()
    await first.run("beta")
    await second.run("gamma")
    third = await second.fork(1)
    for session, left in ((first, "alpha gamma"), (second, "alpha"), (third, "")):
        await session.delete()
        data = on_disk(file)
        assert [
            word for word in ("alpha", "beta", "gamma") if word.encode() in data
        ] == left.split()
    assert execute(file, "SELECT * FROM sessions") == execute(file, "SELECT * FROM entries") == []


FILLS_UP = """
import asyncio, os, resource, signal, sys
from norma import Agent, JournalError, tool
from norma.testing import Scripted, call

@tool(approval=False)
async def pay(n: int) -> str:
    print("paid", n)
    return "x" * 3000

def model(request):
    print("asked")
    n = len(request.messages) // 2
    return call("pay", n=n) if n < 12 else "done"

async def main():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in range(0, 130_000, 8200):
        file = f"{sys.argv[1]}/{room}.db"
        session = Agent(Scripted(*[model] * 30), tools=[pay], journal=file).session("s")
        await session.messages()
        most = os.path.getsize(f"{file}-wal") + 105_000 + room
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, usual[1]))
        try:
            await session.run("go")
        except JournalError as error:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
            kinds = [type(each.fact).__name__ for each in await session.agent.journal.read("s")]
            print("full", kinds.count("Asked"), kinds.count("Started"), error)
        result = await session.resume()
        print("resumed", *[each.status for each in result.calls], end="\\n\\n")

asyncio.run(main())
"""


def test_a_full_disk_stops_the_run_before_its_next_effect_and_it_resumes(tmp_path):
    """A limit on file size fails the same writes, at each of a turn's entries in turn."""
    ran = subprocess.run([sys.executable, "-c", FILLS_UP, tmp_path], capture_output=True, text=True)
    trials = ran.stdout.strip().split("\n\n")
    assert ran.stderr == "" and len(trials) == 16
    outcomes = set()
    for trial in trials:
        before, _, after = trial.partition("full ")
        asked, started, message = after.splitlines()[0].split(maxsplit=2)
        assert (before.count("asked"), before.count("paid")) == (int(asked), int(started))
        assert message.startswith(f"cannot use the journal {tmp_path}") and "disk" in message
        assert [line for line in trial.splitlines() if "paid" in line] == [
            f"paid {n}" for n in range(12)
        ]
        outcomes.add(trial.count("unknown"))
    assert outcomes == {0, 1}


@pytest.mark.parametrize(
    ("harm", "told"),
    [
        ("UPDATE entries SET fact = substr(fact, 1, 9) WHERE id = 2", "entry 2 cannot be read"),
        ("UPDATE entries SET fact = zeroblob(40) WHERE id = 5", "entry 5 cannot be read"),
        ("UPDATE entries SET fact = CAST(X'FF' AS TEXT) WHERE id = 2", "cannot use the journal"),
        ("UPDATE entries SET at = 'noon' WHERE id = 2", "entry 2 cannot be read"),
        ("DELETE FROM entries WHERE id = 3", "entry 3 of session 'hurt' is missing"),
        ("DELETE FROM entries WHERE id = 6", "last entry of session 'hurt' is missing"),
        ("UPDATE entries SET parent = 5 WHERE id = 3", "is missing"),
    ],
)
async def test_damage_is_named_before_anything_is_sent_and_spares_other_sessions(file, harm, told):
    agent = Agent(Scripted("one", "two", "three"), journal=file)
    await agent.session("hurt").run("hello")
    await agent.session("whole").run("hello")
    execute(file, harm)
    before = execute(file, "SELECT id, hex(fact) FROM entries")
    with pytest.raises(JournalError, match=told):
        await agent.session("hurt").run("again")
    assert len(agent.model.requests) == 2
    assert execute(file, "SELECT id, hex(fact) FROM entries") == before

    assert (await agent.session("whole").run("again")).text == "three"
    skipped = []
    hits = [hit.about.id async for hit in search(agent.journal, "hello", skipped=skipped.append)]
    assert hits == ["whole"] and len(skipped) == 1
    await agent.session("hurt").delete()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"my notes\n" * 50,
        lambda data: data[:20_000],
        lambda data: data[:8192].ljust(len(data), b"\0"),
    ],
    ids=["not a database", "cut short", "zeroed"],
)
async def test_a_spoilt_file_is_refused_and_left_as_it_is(file, spoil):
    await Agent(Scripted("one"), journal=file).session("s").run("hello")
    execute(file, f"VACUUM INTO '{(copy := file.with_name('copy.db'))}'")
    execute(copy, "PRAGMA journal_mode = WAL")
    copy.write_bytes(spoilt := spoil(copy.read_bytes()))
    model = Scripted("never")
    with pytest.raises(JournalError, match=r"cannot use the journal .*copy\.db: .*name another"):
        await Agent(model, journal=copy).session("s").run("again")
    assert not model.requests and copy.read_bytes() == spoilt


DAEMON = """
import os, sys
from norma import Agent
from norma.testing import Scripted
agent = Agent(Scripted(*["Yes."] * 3), journal=sys.argv[1])
agent.session("parent").run_sync("Go.")
(gone, alive), (ready, go) = os.pipe(), os.pipe()
if os.fork():
    sys.exit(not os.read(ready, 1))
os.close(alive)
agent.session("before").run_sync("Go.")
os.write(go, b"x")
os.read(gone, 1)
agent.session("after").run_sync("Go.")
os._exit(0)
"""


async def test_a_forked_child_keeps_its_writes_when_its_parent_exits(tmp_path):
    subprocess.run([sys.executable, "-c", DAEMON, tmp_path / "j.db"], capture_output=True)
    listed = await Agent(Scripted(), journal=tmp_path / "j.db").journal.sessions()
    assert [each.id for each in listed] == ["after", "before", "parent"]


DIES = """
import os, sys
from norma import Agent, tool
from norma.testing import Scripted, call

@tool(read_only=True)
def die() -> str:
    os._exit(9)

Agent(Scripted(call("die")), tools=[die], journal=sys.argv[1]).run_sync("go")
"""

LOOKS = """
import asyncio, sys
from norma.journal.opening import open_journal

async def main():
    journal = open_journal(sys.argv[1])
    print(*{each.status for _ in range(1000) for each in await journal.sessions()})

asyncio.run(main())
"""


@pytest.mark.slow
def test_those_who_look_at_a_dead_run_do_not_take_each_other_for_it(file):
    assert subprocess.run([sys.executable, "-c", DIES, file]).returncode == 9
    command = [sys.executable, "-c", LOOKS, file]
    readers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [reader.communicate()[0] for reader in readers] == ["crashed\n"] * 3
