"""A process posts to PostgreSQL from what it last knew, and others change the budgets meanwhile."""

import asyncio
import contextlib
import random
import re
import threading
import time
from urllib.parse import urlsplit

import psycopg
import pytest

from norma import Budget, JournalError, OverBudget, Price
from norma.budgets import accounts
from norma.budgets.bounds import Bound, reserve
from norma.core.limits import Account
from norma.journal.postgres.journal import PostgresJournal
from norma.journal.store import open_journal

pytestmark = pytest.mark.real

BOUND = Bound(Price(3, 15).worst(100), 100, 1000)  # Up to $0.015.


@pytest.fixture
def guesses(monkeypatch):
    """Whether each was right."""
    right, guess = [], PostgresJournal.guess

    async def counted(*arguments, **options):
        right.append(False)
        await guess(*arguments, **options)
        right[-1] = True

    monkeypatch.setattr(PostgresJournal, "guess", counted)
    return right


def scope_of(journal, name, cost=1):
    (scope := Budget(name=name, cost=cost, per="day").open()).move_in(journal)
    return scope


async def story(seed, journals, clock):
    luck, told, flying = random.Random(seed), [], []
    clock[0] = 1_900_000_000
    for _ in range(300):
        journal, name = luck.choice(journals), f"t{seed}/{luck.choice('ab')}"
        roll = luck.random()
        if roll < 0.03:
            set_to = Account(luck.choice([f"t{seed}", name]), luck.randint(2, 15) * 10**5, "day")
            await journal.transact(lambda db, j=journal, a=set_to: accounts.pin(j, db, a, clock[0]))
        elif roll < 0.04:
            clock[0] += 86_400
        elif flying and roll < 0.5:
            cost = luck.choice([None, 0, 9000, 15_000])
            await flying.pop().settle(cost, confirmed=luck.random() < 0.8)
        else:
            rows = await journal.look(lambda db: accounts.listed(db, f"t{seed}", 9, clock[0]))
            if any(
                row.held and min(row.cost, 10**6) - row.spent - row.held < 20_000 for row in rows
            ):
                continue  # It might wait.
            try:
                flying.append(got := await reserve(scope_of(journal, name), BOUND))
                told.append((got.amount, BOUND.output(got.unspent)))
            except OverBudget as refusal:
                told.append(str(refusal))
        told.append(await journal.look(lambda db: accounts.listed(db, f"t{seed}", 9, clock[0])))
    return told


async def test_the_answers_and_the_rows_are_those_of_reading_each_time(
    postgres, tmp_path, guesses, monkeypatch
):
    monkeypatch.setattr(time, "time", lambda: clock[0])
    clock, other = [0], open_journal(f"{postgres}&application_name=other")
    for seed in range(5):
        expected = await story(seed, [open_journal(tmp_path / "j.db")] * 2, clock)
        assert await story(seed, [open_journal(postgres), other], clock) == expected
    other.close()
    assert guesses.count(True) > 500 and guesses.count(False) > 20


@pytest.mark.parametrize("fault", ["idle connection", "answer"])
async def test_a_guess_whose_connection_is_lost_counts_once(
    postgres_server, postgres, guesses, fault, monkeypatch
):
    journal = open_journal(f"{postgres}&application_name=lost")
    await (await reserve(scope_of(journal, "team"), BOUND)).settle(1)

    async def unanswered(*arguments, guess=PostgresJournal.guess, **options):
        await guess(*arguments, **options)
        raise JournalError("the connection broke")

    def cut():
        with psycopg.connect(postgres_server.url, autocommit=True) as db:
            query = "SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity"
            db.execute(f"{query} WHERE application_name = 'lost' AND %s", [fault != "answer"])

    if fault == "answer":
        monkeypatch.setattr(PostgresJournal, "guess", unanswered)
    cut()
    held = await reserve(scope_of(journal, "team"), BOUND)
    cut()
    await held.settle(10)
    [row] = await journal.look(lambda db: accounts.listed(db, "", 9, int(time.time())))
    assert (row.spent, row.held, guesses[1:]) == (11, 0, [fault == "answer"] * 2)
    journal.close()


@contextlib.asynccontextmanager
async def relay_to(url):
    """Another URL for the server, and the ends that its clients are connected to."""
    server, clients = urlsplit(url), []

    async def pour(source, sink):
        while data := await source.read(65_536):
            sink.write(data)

    async def serve(reader, writer):
        clients.append(writer)
        far_reader, far_writer = await asyncio.open_connection(server.hostname, server.port)
        with contextlib.closing(writer), contextlib.closing(far_writer):
            back = asyncio.create_task(pour(far_reader, writer))
            await pour(reader, far_writer)
            back.cancel()

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as relay:
        yield url.replace(f":{server.port}", f":{relay.sockets[0].getsockname()[1]}"), clients


async def test_a_guess_that_is_written_after_its_connection_broke_leaves_no_hold(
    postgres_server, postgres
):
    async def waiting(how_many):
        while db.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount < how_many:
            await asyncio.sleep(0.01)

    async with relay_to(postgres) as (url, clients), asyncio.timeout(20):
        journal = open_journal(url)
        await (await reserve(scope_of(journal, "team"), BOUND)).settle(1)
        with psycopg.connect(postgres_server.url) as db:
            db.execute(f"SELECT FROM {re.search('schema=([^&]*)', url)[1]}.budgets FOR UPDATE")
            asking = asyncio.create_task(reserve(scope_of(journal, "team"), BOUND))
            await waiting(1)
            for each in clients:
                each.close()
            await waiting(2)
        await (await asking).settle(10)
        [row] = await journal.look(lambda db: accounts.listed(db, "", 9, int(time.time())))
        await asyncio.to_thread(journal.close)
    assert (row.spent, row.held) == (11, 0)


async def test_what_another_thread_learned_late_does_not_stop_a_settlement(postgres):
    def ask_and_stall():
        async def ask():
            asking = asyncio.create_task(reserve(scope_of(journal, "team/a"), BOUND))
            while not asyncio.run_coroutine_threadsafe(rows(), loop).result():
                await asyncio.sleep(0)
            written.set()
            go_on.wait(10)
            await (await asking).settle(1)

        asyncio.run(ask())

    async def rows():
        await asyncio.sleep(0.1)
        return await journal.look(lambda db: accounts.listed(db, "team", 9, int(time.time())))

    journal, loop = open_journal(postgres), asyncio.get_running_loop()
    written, go_on = threading.Event(), threading.Event()
    other = loop.run_in_executor(None, ask_and_stall)
    await asyncio.to_thread(written.wait, 10)
    above = Account("team", 10**6, "day")
    await journal.transact(lambda db: accounts.pin(journal, db, above, int(time.time())))
    held = await reserve(scope_of(journal, "team/b"), BOUND)
    go_on.set()
    await other
    await held.settle(10)
    assert [(row.spent, row.held) for row in await rows()] == [(10, 0), (1, 0), (10, 0)]
