"""The journal at size: `python benchmarks/journal.py`. Times are the best of several."""

import asyncio
import itertools
import math
import resource
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from norma import Agent, Budget, Usage, tool
from norma.journal.search import search
from norma.journal.spending import spending
from norma.journal.sqlite import SqliteJournal
from norma.testing import Ending, Scripted, call

TASK = "Read every page, and report the total."


@tool(read_only=True)
async def page(n: int) -> str:
    return f"{n:8}" * 256


@tool(read_only=True, name="page")
async def line(n: int) -> str:
    return f"{n:8}" * 25


def reader(file, turns, window=None, each_turn=lambda n: None, page=page):
    """An agent that reads a 2 KB page a turn. Its model keeps no requests."""
    count = itertools.count(1)

    def step(request):
        model.requests.clear()
        model.steps.append(step)
        if not request.tools:
            return "Pages were read."
        assert request.messages[0].text == TASK
        each_turn(n := next(count))
        # With no window, counting the prompt's tokens would be most of the time taken.
        ending = Ending(usage=window is not None or Usage())
        return [call("page", n=n) if n <= turns else "Done.", ending]

    model = Scripted(step, window=window)
    return Agent(model, tools=[page], journal=file, budget=Budget(turns=math.inf))


async def best(label, work, tries=5):
    times = []
    for _ in range(tries):
        start, cpu = time.perf_counter(), time.process_time()
        await work()
        times.append((time.perf_counter() - start, time.process_time() - cpu))
    elapsed, cpu = (1000 * min(each) for each in zip(*times, strict=True))
    print(f"{label:55}{elapsed:10,.1f} ms{cpu:10,.1f} ms of CPU")


def size(file):
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return file.stat().st_size


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


async def a_long_run(folder):
    marks = []

    def mark(n):
        if n % 400 == 1:
            marks.append((n, time.process_time(), peak_megabytes()))

    await reader(folder / "long.db", 2000, 16_000, mark).run(TASK)
    print("2,000 turns in a 16,000-token window")
    for (first, before, _), (last, after, memory) in itertools.pairwise(marks):
        cpu = 1000 * (after - before) / (last - first)
        print(
            f"  turns {first:,} to {last - 1:,}: {cpu:.2f} ms of CPU a turn, peak {memory:.1f} MB"
        )
    print(f"  with the result, which holds every call: peak {peak_megabytes():.1f} MB")


async def appending(folder):
    files = (folder / f"short{n}.db" for n in itertools.count())
    await best("100 turns, in a new file", lambda: reader(next(files), 100).run(TASK))
    print(f"  they take {size(folder / 'short0.db'):,} bytes")


async def a_long_session(folder, window, page):
    size = "200 B" if page is line else "2 KB"
    file = folder / f"{window} {size}.db"
    session = reader(file, 10_000, window, page=page).session("long")
    await session.run(TASK)

    def opening():
        session.agent.journal = SqliteJournal(file)  # A new connection, with nothing cached.
        return session.messages()

    kind = f"a {window:,}-token window" if window else "never compacted"
    await best(f"open 10,000 turns of {size}, {kind}", opening)
    await best("  fork it at turn 5,000", lambda: session.fork(5000), 2)


async def many_sessions(folder):
    file = folder / "many.db"
    for _ in range(10_000):
        agent = reader(file, 1)
        await agent.run(TASK)
    journal = agent.journal

    async def in_vain():
        assert not [hit async for hit in search(journal, "absent")]

    async def delete():
        await agent.session(await journal.latest(str(agent.root))).delete()

    await best(
        f"list 10,000 sessions ({size(file) / 1e6:.0f} MB)", lambda: SqliteJournal(file).sessions()
    )
    await best("  find the latest", lambda: SqliteJournal(file).latest(str(agent.root)))
    await best("  search all of them in vain", in_vain, 2)
    await best("  add up their cost", lambda: spending(journal, ["day"]), 2)
    await best("  delete one", delete, 2)


async def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        await a_long_run(folder)  # First, since a peak of memory never falls.
        await appending(folder)
        await many_sessions(folder)
        for window in (16_000, 200_000, 1_000_000, None):
            await a_long_session(folder, window, page)
        await a_long_session(folder, None, line)


if __name__ == "__main__":
    asyncio.run(main())
