"""CPU for each step of a durable workflow on SQLite: `scripts/bench workflows [STEPS ...]`.

Each step is an async function that returns 200 bytes, and each is stored before the next begins.
Every figure is the median of three processes, less what the same process takes for ten steps.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import TypedDict

TEXT = "x" * 200


async def fetch(number: int) -> str:
    return TEXT


async def norma(folder):
    from norma import workflow

    @workflow(journal=f"{folder}/norma.db")
    async def work(flow, steps):
        for number in range(steps):
            await flow.step(fetch, number)

    return work.run


async def langgraph(folder):
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, StateGraph

    class Progress(TypedDict):
        left: int
        last: str

    async def step(state):
        return {"left": state["left"] - 1, "last": await fetch(state["left"])}

    graph = StateGraph(Progress).add_node(step).add_edge(START, "step")
    graph.add_conditional_edges("step", lambda state: "step" if state["left"] else END)
    work = graph.compile(AsyncSqliteSaver(await aiosqlite.connect(f"{folder}/langgraph.db")))

    def run(steps):
        config = {"configurable": {"thread_id": os.urandom(8).hex()}, "recursion_limit": steps + 9}
        return work.ainvoke({"left": steps, "last": ""}, config, durability="sync")

    return run


async def dbos(folder):
    from dbos import DBOS

    url = f"sqlite:///{folder}/dbos.db"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    step = DBOS.step()(fetch)

    @DBOS.workflow()
    async def work(steps):
        for number in range(steps):
            await step(number)

    DBOS.launch()
    return work


async def cpu_a_step(name, steps, folder):
    run = await globals()[name](folder)
    await run(10)
    took = []
    for count in (10, steps + 10):
        began = time.process_time()
        await run(count)
        took.append(time.process_time() - began)
    return (took[1] - took[0]) / steps


async def resuming(name, steps, folder):
    """From opening the journal to the first step that is new."""
    from norma import Waiting, workflow

    @workflow(journal=f"{folder}/norma.db")
    async def work(flow):
        for number in range(steps):
            await flow.step(fetch, number)
        await flow.wait("go")

    with suppress(Waiting):
        await work.run(id="long")
    await work.session("long").send("go")
    began = time.perf_counter()
    await work.run(id="long")
    return time.perf_counter() - began


def measured(what, name, steps):
    command = [sys.executable, __file__, "--one", what.__name__, name, str(steps)]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(3))


def main(sizes):
    print("| Steps | Norma | LangGraph | DBOS | Times less | Norma resumes in |")
    for steps in sizes:
        ours, *peers = (
            measured(cpu_a_step, each, steps) for each in ("norma", "langgraph", "dbos")
        )
        figures = " | ".join(f"{each * 1000:.3f} ms" for each in (ours, *peers))
        resumed = measured(resuming, "norma", steps)
        print(f"| {steps:,} | {figures} | {min(peers) / ours:.1f} | {resumed:.2f} s |")


async def one(what, name, steps):
    with tempfile.TemporaryDirectory() as folder:
        print(await globals()[what](name, int(steps), folder), flush=True)
    os._exit(0)  # The peers leave threads behind.


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        asyncio.run(one(*sys.argv[2:]))
    main(list(map(int, sys.argv[1:])) or [1000, 10_000])
