"""Works examples/workflow in processes that are killed: `killing.py FOLDER URL JOURNAL POINT...`.

For each point, one process is killed at that step, the next at another, and a third ends the run.
Steps lie on both sides of each journal entry and of the payment.
"""

import asyncio
import dataclasses
import itertools
import json
import os
import signal
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples/workflow"))

import aiohttp  # noqa: F401 - loaded once, for all the processes.
import invoices

from norma import Model, Price, SessionBusy, Waiting
from norma.journal.facts import Asked, Settled
from norma.journal.opening import open_journal

folder, url, place, *points = Path(sys.argv[1]), *sys.argv[2:]


async def work(name, point):
    steps = itertools.count(1)
    journal = open_journal(place)
    append, transfer = journal.append, invoices.transfer.run

    def step():
        if next(steps) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def note(*words):
        with (folder / f"{name}.log").open("a") as log:
            log.write(json.dumps(words) + "\n")

    async def watched(claim, entry, taken=None):
        step()
        await append(claim, entry, taken)
        if isinstance(entry.fact, Asked) and entry.fact.by is None:
            note("asked", claim.session)
        elif isinstance(entry.fact, Settled) and entry.fact.reply:
            note("replied", claim.session)
        step()

    async def paying(context, arguments):
        step()
        sent = await transfer(context, arguments)
        step()
        return sent

    journal.append = watched
    invoices.transfer = dataclasses.replace(invoices.transfer, run=paying)
    price = Price(input=3, output=15)
    model = Model("openai-chat:m", base_url=url, api_key="dummy", price=price, max_tokens=2000)
    office = invoices.Office(model, folder / f"{name}.bank", "0.01s")
    invoice = invoices.Invoice(7, f"Invoice {name}.", 90)
    while True:
        try:
            result = await invoices.settle.run(invoice, id=name, journal=place, context=office)
            return note("ended", result.output, result.cost.micros, next(steps))
        except SessionBusy:  # On PostgreSQL, a dead holder's lease has to run out.
            await asyncio.sleep(0.1)
        except Waiting:
            session = invoices.settle.session(name, journal=place)
            await session.send("decision", invoices.Decision(True, "ana"))


def ends(name, point):
    if os.fork() == 0:
        asyncio.run(work(f"case-{name}", point))
        os._exit(0)
    return os.wait()[1] == 0


left = dict(enumerate(map(int, points)))
for point_for in (lambda first: first, lambda first: first * 7 % 31 + 1, lambda first: 0):
    left = {name: first for name, first in left.items() if not ends(name, point_for(first))}
