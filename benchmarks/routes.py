"""What a turn and a delta cost the client on each route: `python benchmarks/routes.py [ROUNDS]`.

The server is the tests' own, in another process. Every guard is on, and so is a cost cap. Times
are the client's CPU, the least of the rounds, which take the routes in turn.
"""

import asyncio
import multiprocessing
import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from models.wires import KEY, ROUTES, Server, Turn
from provider import Raw

from norma import Agent, Budget, Model, Price, tool

TURNS, DELTAS = 100, 10_000
TEXT = "".join(f"{n:04} " for n in range(DELTAS))
ROWS = {route: {"api_key": KEY} for route in ROUTES} | {"bedrock (signed)": {}}


@tool(read_only=True)
async def page(number: int) -> str:
    return "0123456789abcde " * 128


def serve(pipe):
    with Server() as server:
        pipe.send(server.url)
        while script := pipe.recv():
            format, kind = script
            turns = [
                Turn(calls=[("page", {"number": n})], input=600 * n + 100) for n in range(TURNS)
            ]
            turns = (
                [*turns, Turn("Done.", input=600 * TURNS + 100)] if kind == "turn" else [Turn(TEXT)]
            )
            server.script(*(Raw([b"".join(t.chunks(format, n))]) for n, t in enumerate(turns)))
            server.requests.clear()
            server.bodies.clear()
            pipe.send(None)


async def measure(agent):
    start = time.process_time()
    async with agent.stream("Go.") as run:
        async for _ in run:
            pass
    assert run.result.text in ("Done.", TEXT)
    return time.process_time() - start


async def compare(pipe, url, rounds):
    best, agents = {}, {}
    for row, options in ROWS.items():
        place = {"base_url": url, "region": "us-east-1", "project": "demo"}
        model = Model(f"{row.split()[0]}:claude-x", price=Price(3, 15), **place, **options)
        agents[row] = Agent(model, tools=[page], budget=Budget(cost="$100", turns=TURNS + 1))
    for _ in range(rounds):
        for row, agent in agents.items():
            for kind, count in (("turn", TURNS + 1), ("delta", DELTAS)):
                pipe.send((ROUTES[row.split()[0]], kind))
                pipe.recv()
                micros = await measure(agent) / count * 1e6
                best[row, kind] = min(micros, best.get((row, kind), micros))
    print(f"{'':18} {'µs a turn':>16} {'µs a delta':>16}")
    for row in ROWS:
        cells = (
            f"{best[row, kind]:9.1f} x{best[row, kind] / best['openai-chat', kind]:.2f}"
            for kind in ("turn", "delta")
        )
        print(f"{row:18} ", *cells, sep=" ")


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    os.environ |= {"AWS_CONFIG_FILE": os.devnull, "AWS_EC2_METADATA_DISABLED": "true"}
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    asyncio.run(compare(ours, ours.recv(), int(sys.argv[1]) if sys.argv[1:] else 7))
    ours.send(None)
