"""One client in one scenario: `worker.py CLIENT SCENARIO URL TOOL [PROFILE]`.

It checks what the client did and prints its readings as JSON. A database goes in the current
folder. It imports little, since every cold start includes it.
"""

import asyncio
import gc
import importlib
import json
import resource
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from clients import Run, Seen, Setup
from scenarios import SCENARIOS, Scenario
from script import Script, result, result_line

DATABASE = "store.db"


def is_stored(*calls: str) -> bool:
    """Whether the results of these calls are in the database's files now."""
    files = Path(DATABASE), Path(f"{DATABASE}-wal")
    data = b"".join(path.read_bytes() for path in files if path.exists())
    return all(result_line(call).encode() in data for call in calls)


def peak_memory() -> int:
    """In bytes. On Linux, `ru_maxrss` would start from the peak of the parent process."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


class Echo:
    """The tool, which notes its calls."""

    def __init__(self) -> None:
        self.calls: list[str] = []
        self.watching = False
        self.durable = False
        """Whether, while watching, the first turn's result was on disk two turns later."""

    def answer(self, text: str) -> str:
        self.calls.append(text)
        if self.watching and len(self.calls) == 3:
            self.durable = is_stored(self.calls[0])
        return result(text)

    def function(self, sync: bool) -> Callable[[str], Any]:
        if sync:

            def echo(text: str) -> str:
                """Echo a text."""
                return self.answer(text)

        else:

            async def echo(text: str) -> str:
                """Echo a text."""
                return self.answer(text)

        return echo


async def play(run: Run, script: str, repeats: int = 1, sessions: int = 1) -> list[Seen]:
    everything: list[Seen] = []
    for _ in range(repeats):
        batch = [Seen() for _ in range(sessions)]
        await asyncio.gather(*[run(f"Play {script}.", seen) for seen in batch])
        everything += batch
    return everything


def check(scenario: Scenario, runs: list[Seen], calls: list[str]) -> None:
    script = Script.named(scenario.script)
    if any("".join(seen.text) != "".join(script.deltas) for seen in runs):
        sys.exit("the streamed text is not what the model said")
    if sorted(calls) != sorted(script.calls * len(runs)):
        sys.exit(f"the tool's {len(calls)} calls are not those that the model made")
    if any(seen.results != len(script.calls) for seen in runs):
        sys.exit("the consumer did not see each tool result once")
    if scenario.sqlite and not is_stored(*script.calls):
        sys.exit("the database lacks some results")


async def main(client: str, name: str, url: str, tool: str, profile: str = "") -> None:
    scenario, echo, profiler = SCENARIOS[name], Echo(), nullcontext()
    if profile:
        import cProfile

        profiler = cProfile.Profile()
    database = DATABASE if scenario.sqlite else None
    setup = Setup(f"{url}/v1", echo.function(tool == "sync"), tool == "mutating", database)
    module = importlib.import_module(f"clients.{client.replace('-', '_')}")
    async with module.connect(setup) as run:
        echo.watching = scenario.sqlite
        for script in scenario.warm_up:
            await play(run, script)
            gc.collect()  # So that nobody pays for their imports' garbage while being timed.
        echo.watching, echo.calls = False, []
        with profiler:
            before = time.process_time()
            runs = await play(run, scenario.script, scenario.repeats, scenario.sessions)
            after, ended = time.process_time(), time.time()
        peak = peak_memory()
    check(scenario, runs, echo.calls)
    if profile:
        profiler.dump_stats(profile)
    readings = {
        "cpu": after - before,
        "all_cpu": after,
        "ended": ended,
        "memory": peak,
        "text_events": len(runs[0].text),
        "durable": echo.durable,
    }
    print(json.dumps(readings))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
