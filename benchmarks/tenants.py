"""Listing, reporting, expiring and erasing by owner, in a journal and in one ten times as large.

    python benchmarks/tenants.py [--owners 60 600] [--journal postgresql://...]

Each owner has ten sessions of ten asks, about 1 MB in all. While sessions are erased, another
process appends an entry every millisecond or so, and reports its longest wait.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from norma import Agent, Budget, Price
from norma.journal.branches import claimed
from norma.journal.facts import Asked, Entry, Settled, Switched
from norma.journal.opening import open_journal
from norma.journal.owners import Tenancy
from norma.testing import Scripted

SESSIONS = ASKS = 10


async def fill(agent, owners):
    first = agent.session("first", owner="first")
    for _ in range(ASKS):
        await first.run("word " * 1900)
    entries = await agent.journal.read("first", whole=True)
    for number in range(owners * SESSIONS):
        tenancy = Tenancy(f"owner-{number % owners}", {"plan": f"plan-{number % 7}"})
        own = [
            Entry(at, replace(fact, ask=f"{number}-{fact.ask}"))
            if isinstance(fact, Asked | Settled)
            else Entry(at, fact)
            for at, fact in entries
        ]
        async with claimed(agent.journal, f"session-{number}", tenancy=tenancy) as claim:
            await agent.journal.extend(claim, own)


def write(place, pipe):
    async def appending():
        journal = open_journal(place)
        async with claimed(journal, "writer") as claim:
            await journal.append(claim, Entry(time.time(), Switched("plan")))
            pipe.send("ready")
            longest = 0
            while not pipe.poll(0.001):
                began = time.monotonic()
                await journal.append(claim, Entry(time.time(), Switched("plan")))
                longest = max(longest, time.monotonic() - began)
        pipe.send(longest)

    asyncio.run(appending())


@contextlib.contextmanager
def beside_a_writer(place):
    here, there = multiprocessing.Pipe()
    writer = multiprocessing.get_context("spawn").Process(target=write, args=(place, there))
    writer.start()
    here.recv()
    try:
        yield
    finally:
        here.send("stop")
        print(f"    the other process waited at most {1000 * here.recv():.0f} ms")
        writer.join()


async def timed(name, work):
    began, used = time.monotonic(), time.process_time()
    await work
    wall, cpu = time.monotonic() - began, time.process_time() - used
    print(f"  {name:34} {1000 * wall:9.1f} ms, {1000 * cpu:9.1f} ms of CPU")


async def measure(place, owners):
    model = Scripted(*["Yes."] * ASKS, price=Price(input=3, output=15))
    agent = Agent(model, budget=Budget(name="customers/{owner}", cost=100), journal=place)
    await fill(agent, owners)
    size = "" if "://" in place else f", {Path(place).stat().st_size >> 20} MB"
    print(f"{owners * SESSIONS:,} sessions{size}")
    await timed("an owner's sessions", agent.sessions(owner="owner-1"))
    await timed("a label's sessions", agent.sessions(labels={"plan": "plan-1"}))
    await timed("an owner's budget", agent.budgets(owner="first"))
    await timed("an owner's spend", agent.spending("day", owner="owner-1"))
    await timed("all spend, by owner", agent.spending("owner"))
    with beside_a_writer(place):
        await timed("deleting a session", agent.session("session-2").delete())
    with beside_a_writer(place):
        await timed("erasing an owner", agent.erase(owner="owner-1"))
    with beside_a_writer(place):
        await timed("expiring a seventh", agent.expire("0s", labels={"plan": "plan-1"}))


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--owners", type=int, nargs="+", default=[60, 600])
    parser.add_argument("--journal", help="A PostgreSQL URL. Each size gets a schema of its own.")
    given = parser.parse_args()
    for owners in given.owners:
        with tempfile.TemporaryDirectory() as folder:
            place = f"{folder}/journal.db"
            if given.journal:
                place = f"{given.journal}?schema=tenants_{time.time_ns()}"
            await measure(place, owners)


if __name__ == "__main__":
    asyncio.run(main())
