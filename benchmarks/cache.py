"""How much of a long run's input a provider's prefix cache serves.

    python benchmarks/cache.py [--turns 200] [--seed 1]

A loopback server counts for itself, summaries included. On Messages it caches only up to a
`cache_control` mark, and looks 20 blocks back from one. On Chat Completions it caches every prefix,
in steps of 128 tokens. Neither caches under 1,024 tokens. Results are 100 to 3,000 characters, and
one in twenty is 12,000. The last row has no marks, to show that the count can come out low.
"""

import argparse
import hashlib
import json
import random
import re
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from provider import WIRES, Provider, Reply

from norma import Agent, Budget, Compress, tool

SYSTEM = " ".join(f"Rule {n}: check each figure against its source." for n in range(100))
NOTES = " ".join(f"File {n} was read, and is in order." for n in range(30))
SMALLEST, STEP, LOOK_BACK = 1024, 128, 20


class Cache:
    def __init__(self, marked):
        self.marked, self.known = marked, set()
        self.input = self.read = self.misses = 0

    def blocks(self, body):
        yield from body.get("tools", [])
        yield from body.get("system", [])
        for message in body["messages"]:
            if self.marked:
                yield from (block | {"role": message["role"]} for block in message["content"])
            else:
                yield message

    def serve(self, body):
        digest, size, prefixes, marks = hashlib.sha256(), 0, [], []
        for index, block in enumerate(self.blocks(body)):
            marks += [index] * ("cache_control" in block)
            data = json.dumps({k: v for k, v in block.items() if k != "cache_control"}).encode()
            digest.update(data)
            size += len(data) // 4
            prefixes.append((digest.digest(), size))
        written = looked = prefixes
        if self.marked:
            written = [prefixes[mark] for mark in marks]
            looked = [p for mark in marks for p in prefixes[max(0, mark - LOOK_BACK) : mark + 1]]
        hit = max([tokens for key, tokens in looked if key in self.known], default=0)
        self.known.update(key for key, tokens in written if tokens >= SMALLEST)
        self.input += size
        self.read += hit if self.marked else hit // STEP * STEP
        self.misses += hit < size / 2


def measure(wire, window, strategy, arguments, **options):
    rng, cache, turns = random.Random(arguments.seed), Cache(wire == "anthropic"), 0

    @tool(read_only=True)
    async def read(path: str) -> str:
        """Read a file."""
        size = 12_000 if rng.random() < 0.05 else rng.randint(100, 3000)
        return rng.randbytes(size // 2).hex()

    def answer(body):
        nonlocal turns
        cache.serve(body)
        if not body.get("tools"):
            return NOTES
        if (turns := turns + 1) >= arguments.turns:
            return "Done."
        if offers := re.findall(r"([mb]\d+) to ([mb]\d+) \(", str(body["messages"][-1])):
            content = [{"startId": a, "endId": b, "summary": NOTES} for a, b in offers]
            return Reply(calls=[("Compress", {"content": content})])
        return Reply(f"Now for file {turns}.", [("read", {"path": f"src/file{turns}.py"})])

    with Provider() as provider, tempfile.TemporaryDirectory() as folder:
        provider.answer, provider.window, provider.keeps_requests = answer, window, False
        Agent(
            provider.model(wire, window=window, **options),
            system=SYSTEM,
            tools=[read],
            budget=Budget(turns=arguments.turns),
            compaction=Compress(folder) if strategy == "Compress" else True,
        ).run_sync("Check every file.")
    print(
        f"{wire:12} {window:>9,} {strategy:10} {cache.input:>12,} "
        f"{cache.read / cache.input:>10.1%} {cache.misses:>7}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(
        f"{'wire':12} {'window':>9} {'strategy':10} {'input':>12} {'from cache':>10} {'misses':>7}"
    )
    for window in (16_000, 32_000, 64_000, 200_000):
        for strategy in ("automatic", "Compress"):
            for wire in WIRES:
                measure(wire, window, strategy, arguments)
    measure("anthropic", 64_000, "no marks", arguments, cache=False)


if __name__ == "__main__":
    main()
