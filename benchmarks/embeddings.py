"""What `embed` costs the client, beside OpenAI's SDK: `python benchmarks/embeddings.py`.

Each text has 500 characters, and each vector 768 numbers. The server is in another process, and a
cost cap is on. Times are the client's CPU, the least of three rounds.
"""

import asyncio
import base64
import json
import multiprocessing
import random
import struct
import sys
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from aiohttp import web
from models.embedder import texts_in
from models.wires import KEY, Server
from openai import AsyncOpenAI

from norma import Budget, Model, Price, embed

SMALL = "text-embedding-3-small"
MODELS = [
    f"openai:{SMALL}",
    "gemini:gemini-embedding-2",
    "ollama:nomic-embed-text",
    "bedrock:amazon.titan-embed-text-v2:0",
]
SIZES = (1000, 10_000)
NUMBERS = [round(random.Random(n).uniform(-0.1, 0.1), 9) for n in range(768)]
LISTED = json.dumps(NUMBERS)
PACKED = base64.b64encode(struct.pack("<768f", *NUMBERS)).decode()


class Canned(Server):
    """Gives each text the same vector, which it has encoded once."""

    async def _handle(self, request):
        count = len(texts_in(await request.json()))
        if request.path.endswith("/embeddings"):
            items = ",".join(f'{{"index":{n},"embedding":"{PACKED}"}}' for n in range(count))
            reply = f'{{"data":[{items}],"usage":{{"prompt_tokens":{count}}}}}'
        elif request.path.endswith("/invoke"):
            reply = f'{{"embedding":{LISTED},"inputTextTokenCount":1}}'
        else:
            item = LISTED if request.path == "/api/embed" else f'{{"values":{LISTED}}}'
            reply = f'{{"embeddings":[{",".join([item] * count)}]}}'
        return web.json_response(text=reply)


def serve(pipe):
    with Canned() as server:
        pipe.send(server.url)
        pipe.recv()


async def with_the_sdk(client, texts):
    vectors = []
    for start in range(0, len(texts), 2048):
        reply = await client.embeddings.create(model=SMALL, input=texts[start : start + 2048])
        vectors += [each.embedding for each in reply.data]
    return vectors


async def milliseconds(work, size):
    texts = [f"{number} ".ljust(500, "x") for number in range(size)]
    times = []
    for _ in range(3):
        began = time.process_time()
        vectors = await work(texts)
        times.append(time.process_time() - began)
        assert len(vectors) == size and len(vectors[-1]) == len(NUMBERS)
        del vectors
    return min(times) * 1000


async def main(url):
    print(f"{'ms of CPU':40}", *(f"{size:>8,}" for size in SIZES))
    async with AsyncOpenAI(api_key=KEY, base_url=url) as client:
        rows = {"OpenAI's SDK": partial(with_the_sdk, client)}
        for name in MODELS:
            model = Model(name, base_url=url, api_key=KEY, price=Price(0.02, 0))
            rows[name] = partial(embed, model, budget=Budget(cost="$10"))
        for name, work in rows.items():
            times = [await milliseconds(work, size) for size in SIZES]
            print(f"{name:40}", *(f"{each:8,.0f}" for each in times))


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    asyncio.run(main(ours.recv()))
    ours.send(None)
    server.join()
