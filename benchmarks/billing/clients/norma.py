"""Norma, told the prices and nothing about caching or clearing, unless the workload says so."""

from typing import Any

from norma import Agent, Budget, Model, Permissions, Price, tool

from ..cache import RATES
from ..server import WINDOW
from ..workloads import AT_ONCE, Ask, Workload
from . import KEY, Job

ROUTES = {"anthropic": "anthropic", "openai": "openai-responses"}
PRICE = Price(
    input=RATES["plain"],
    output=RATES["output"],
    cache_read=RATES["read"],
    cache_write=RATES["short_write"],
    cache_write_1h=RATES["long_write"],
)


def settings(vendor: str, workload: Workload) -> list[dict[str, Any]]:
    return [{}]


def _prompt(ask: Ask) -> str | list[str]:
    return ask.parts if len(ask.parts) > 1 else ask.parts[0]


async def play(job: Job) -> list[str]:
    name = f"{ROUTES[job.vendor]}:{job.model}"
    functions = job.tools()
    told = dict(job.workload.told)
    in_batches = told.pop("batch", False)
    agent = Agent(
        Model(name, base_url=f"{job.url}/v1", api_key=KEY, price=PRICE, window=WINDOW, **told),
        system=job.workload.system,
        tools=[tool(read_only=each.__name__ == "read_file")(each) for each in functions],
        permissions=Permissions(allow=[each.__name__ for each in functions]),
        budget=Budget(turns=1000),
    )
    asks = job.workload.asks
    if job.workload.manner == "map":
        manner = {"batch": True} if in_batches else {"concurrency": AT_ONCE}
        batch = agent.map(asks, prompt=_prompt, key=asks.index, **manner)
        answers = {int(item.key): item.output async for item in batch}
        return [answers[number] for number in range(len(asks))]

    runner = agent.session() if job.workload.manner == "chat" else agent

    async def send(ask: Ask) -> str:
        return (await runner.run(_prompt(ask))).text

    return await job.send_all(send)
