"""Store one of everything, with the installed release, for later releases to open.

    python tests/stored/make.py tests/stored/VERSION postgresql://...

The files name their project, so it works in /srv/shop, which must not exist yet. The database must
be empty, and `pg_dump` on PATH. What a release has stored is never made again.
"""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

from norma import Agent, Budget, NeedsApproval, Price, tool
from norma.host import Host
from norma.orchestrator.backlog import open_backlog
from norma.orchestrator.records import Records
from norma.testing import Scripted, call

ROOT = Path("/srv/shop")
PRICE = Price(input=3, output=15)


@tool
def refund(amount: int) -> str:
    """Pay a customer back."""
    return f"Refunded {amount}."


async def sessions(journal):
    model = Scripted("Paris.", "Rome.", call("refund", amount=70), price=PRICE)
    agent = Agent(model, tools=[refund], root=ROOT, journal=journal)
    team = Budget(name="team", cost="$1")
    await agent.session("capitals").run("France?", budget=team)
    await agent.session("capitals").run("Italy?", budget=team)
    await agent.session("capitals").fork(1, id="fork")
    with contextlib.suppress(NeedsApproval):
        await agent.session("paused").run("Refund it.", budget=Budget(cost="$0.50"))


async def jobs():
    model = Scripted("Hello.", call("Write", file_path="a.txt", content="a"), price=PRICE)
    async with Host(model, root=ROOT, data=ROOT / "data", journal=ROOT / "journal.db") as host:
        await host.jobs.wait((await host.submit("Greet.")).id)
        await host.jobs.wait((await host.submit("Write.", session="s")).id)
        await host.submit("Then this.", session="s")


def tasks():
    subprocess.run(["git", "init", "-q", "-b", "main"], check=True)
    norma("init")
    backlog, records = open_backlog(ROOT), Records(ROOT / ".norma")
    ids = [backlog.add(title=f"Add {name}") for name in ("a.txt", "b.txt", "c.txt")]
    backlog.update(ids[1], description="Verify:\n- test -f b.txt")
    backlog.depend(ids[2], ids[1])
    run = records.begin(backlog.get(ids[0]), "main", "0" * 40)
    records.begin_step(run, 1, "do")
    records.end_step(run, 1, "ok", "Wrote it.")
    records.note(run, "check", "test -f a.txt")
    records.change(run, cost_micros=1234, verdict="pass")
    records.end(run, "passed", "landed on main")
    backlog.close(ids[0], "landed on main")
    backlog.release()
    records.close()


def norma(*words):
    subprocess.run([sys.executable, "-m", "norma", *map(str, words)], check=True)


def main(out, url):
    ROOT.mkdir(parents=True)
    os.chdir(ROOT)
    asyncio.run(sessions(ROOT / "journal.db"))
    asyncio.run(sessions(url))
    asyncio.run(jobs())
    tasks()
    export = ["sessions", "export", "capitals", "paused", "--journal", "journal.db"]
    norma(*export, "-o", out / "export.jsonl")
    [queue] = ROOT.glob("data/hosts/*.db")
    for file in (ROOT / "journal.db", queue, *ROOT.glob(".norma/*.db")):
        with contextlib.closing(sqlite3.connect(file)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.copy(file, out / ("jobs.db" if file == queue else file.name))
    dump(url, out / "postgres.sql")


def dump(url, file):
    command = ["pg_dump", "--no-owner", "--no-privileges", "--inserts", "--schema=norma", url]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    plain = [line for line in lines if line and not line.startswith(("--", "\\"))]
    file.write_text("\n".join(plain) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
