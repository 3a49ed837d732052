"""What waiting jobs cost an idle host: `python benchmarks/waiting.py [JOBS] [SECONDS]`.

A third each wait for a time, for a post and for an approval. The time includes a sweep of them all.
"""

import asyncio
import sys
import tempfile
import time

from norma import Permissions
from norma.core.failures import Waiting
from norma.core.messages import user_message
from norma.host import Host
from norma.journal.facts import Steer

JOBS = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
SECONDS = float(sys.argv[2]) if len(sys.argv) > 2 else 35


def pay() -> str:
    """Needs approval."""
    return "Paid."


async def main(folder):
    async def guest(state):
        if state.resumed:
            return "Woken."
        if state.prompt == "approval":
            await host.call("pay")
        raise Waiting("it waits", time.time() + 86_400 if state.prompt == "time" else None)

    settings = {"tools": [pay], "permissions": Permissions(), "memory": None, "skills": None}
    async with Host(guest, root=folder, data=f"{folder}/data", concurrency=50, **settings) as host:
        first = await host.submit("post")
        for number in range(1, JOBS):
            await host.submit(("post", "time", "approval")[number % 3])
        while await host.jobs.count(["waiting"]) < JOBS:
            await asyncio.sleep(0.5)
        await asyncio.sleep(1)
        began = time.process_time()
        await asyncio.sleep(SECONDS)
        share = (time.process_time() - began) / SECONDS
        print(f"{JOBS:,} waiting jobs: {share:.2%} of a core")

        began = time.monotonic()
        await host.journal.post(host.session_id(first), Steer(user_message("Go on.")))
        while (await host.jobs.get(first.id)).status != "done":
            await asyncio.sleep(0.01)
        print(f"From a post to that job's end: {time.monotonic() - began:.2f} s")


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))
