"""A program that maps rows through a batch API, and prints a line of JSON for each.

python tests/batch_job.py MODEL URL JOURNAL ROWS CAP SECONDS
"""

import asyncio
import json
import os
import sys
from dataclasses import dataclass

from norma import Agent, Budget, Model, tool
from norma.gateway import asks
from norma.models.batching import gatherer, waiting


@tool(read_only=True)
def look(n: int) -> str:
    """Look a row up."""
    return f"seen-{n}"


@dataclass
class Finding:
    found: str


def hurry(set, seconds):
    """Shorten the waits that suit a provider which takes hours."""
    set(gatherer, "QUIET", seconds)
    set(asks, "FIRST_WAIT", seconds / 20)
    for name in ("FIRST_POLL", "LONGEST_POLL", "LISTED_WITHIN"):
        set(waiting, name, seconds)


def mapped(model, journal, rows, cap, **options):
    agent = Agent(model, tools=[look], journal=journal)
    usual = {"output": Finding, "prompt": "row {}".format, "key": str, "batch": True}
    budget = cap if isinstance(cap, Budget) else Budget(cost=cap)
    return agent.map(rows, budget=budget, **usual | options)


async def main(name, url, journal, rows, cap):
    model = Model(name, base_url=url, api_key="dummy")
    budget = Budget(cost=float(cap), name=os.environ.get("BATCH_JOB_BUDGET"))
    async for item in mapped(model, journal, range(int(rows)), budget):
        found = None if item.error else item.output.found
        print(json.dumps([item.input, found]))


if __name__ == "__main__":
    hurry(setattr, float(sys.argv[-1]))
    asyncio.run(main(*sys.argv[1:-1]))
