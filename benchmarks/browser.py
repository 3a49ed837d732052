"""The CPU that each browser protocol takes, beside pydantic-ai's.

    scripts/bench browser [--repeats 3]

A figure is the CPU time of the thread that serves one request through Starlette, less that of a
request with one delta. The model is a function in this process, so the figure is the framework's
own; or it is a loopback server that speaks Chat Completions, as in a product. Norma has a cost cap
and a journal on disk. pydantic-ai has neither.
"""

import argparse
import asyncio
import itertools
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pydantic_ai
from interfaces import words
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.ui.ag_ui import AGUIAdapter
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from starlette.applications import Starlette
from starlette.routing import Route

from norma import Agent, Budget, Price
from norma.protocols.browser import ag_ui, ai_sdk
from norma.testing import Scripted

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from provider import Provider, Raw, sse

DELTAS = (1_000, 10_000)
EXCHANGES = (20, 200)
PROTOCOLS = {"AI SDK": (ai_sdk, VercelAIAdapter), "AG-UI": (ag_ui, AGUIAdapter)}
PRICE = Price(input=3, output=15)
_ids = itertools.count()


def app_of(respond):
    async def endpoint(request):
        return await respond(request)

    return Starlette(routes=[Route("/chat{path:path}", endpoint, methods=["GET", "POST"])])


def body(protocol, chat=None):
    id = f"id-{next(_ids)}"
    if protocol == "AG-UI":
        message = {"id": id, "role": "user", "content": "Go."}
        unused = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
        return {"threadId": chat or id, "runId": id, "messages": [message], **unused}
    message = {"id": id, "role": "user", "parts": [{"type": "text", "text": "Go."}]}
    return {"id": chat or id, "trigger": "submit-message", "messages": [message]}


async def request(app, path="/chat", sent=None):
    """The CPU seconds that it took, and the response."""
    incoming = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": json.dumps(sent).encode()})
    scope = {
        "type": "http",
        "method": "POST" if sent else "GET",
        "path": path,
        "query_string": b"",
        "headers": [(b"content-type", b"application/json"), (b"host", b"127.0.0.1")],
    }
    chunks = []

    async def send(message):
        chunks.append(message.get("body", b""))

    began = time.thread_time()
    await app(scope, incoming.get, send)
    return time.thread_time() - began, b"".join(chunks).decode()


def apps(protocol, pieces, provider, journal):
    """Norma's and pydantic-ai's, each with a model that says these pieces."""
    ours, theirs = PROTOCOLS[protocol]

    async def say(messages, info):
        for piece in pieces:
            yield piece
            await asyncio.sleep(0)  # As `Scripted` does.

    if provider is None:
        model, other = Scripted(pieces, price=PRICE), FunctionModel(stream_function=say)
    else:
        heading = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "test"}
        choices = [{"index": 0, "delta": {"content": piece}} for piece in pieces]
        choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
        raw = Raw(sse(*(heading | {"choices": [each]} for each in choices), "[DONE]"))
        provider.answer = lambda body: raw
        address = OpenAIProvider(base_url=f"{provider.url}/v1", api_key="dummy")
        model, other = provider.model(), OpenAIChatModel("test", provider=address)
    agent = Agent(model, budget=Budget(cost=100), journal=journal)
    return (
        app_of(partial(ours, agent, owner="ana")),
        app_of(partial(theirs.dispatch_request, agent=pydantic_ai.Agent(other))),
    )


async def least(protocol, count, provider, journal, repeats):
    pieces = words(count)
    times = [], []
    for _ in range(repeats):
        for app, taken in zip(apps(protocol, pieces, provider, journal), times, strict=True):
            seconds, text = await request(app, sent=body(protocol))
            events = [json.loads(line[6:]) for line in text.splitlines() if line[6:7] == "{"]
            assert "".join(each.get("delta", "") for each in events) == "".join(pieces), text[-500:]
            taken.append(seconds)
    return [min(each) for each in times]


async def deltas(journal, repeats):
    print("Protocol  Model       Deltas  Norma µs  pydantic-ai µs  Ratio")
    with Provider() as server:
        for protocol, provider in itertools.product(PROTOCOLS, (None, server)):
            fixed = await least(protocol, 1, provider, journal, repeats + 1)
            for count in DELTAS:
                whole = await least(protocol, count, provider, journal, repeats)
                ours, theirs = [1e6 * (a - b) / count for a, b in zip(whole, fixed, strict=True)]
                kind = "server" if provider else "function"
                figures = f"{count:7,}  {ours:8.1f}  {theirs:14.1f}  {ours / theirs:5.2f}"
                print(f"{protocol:8}  {kind:9}  {figures}")


async def conversations(journal, repeats):
    print("\nProtocol  Exchanges  Message ms  History ms  Reconnect ms")
    for (protocol, (ours, _)), count in itertools.product(PROTOCOLS.items(), EXCHANGES):
        model = Scripted(*["".join(words(100))] * (count + repeats), price=PRICE)
        agent = Agent(model, journal=journal)
        app, chat = app_of(partial(ours, agent, owner="ana")), f"chat-{next(_ids)}"
        for _ in range(count):
            await agent.session(chat, owner="ana").run("Go.")
        rounds = [
            [
                (await request(app, sent=body(protocol, chat)))[0],
                (await request(app, f"/chat/{chat}"))[0],
                (await request(app, f"/chat/{chat}/stream"))[0],
            ]
            for _ in range(repeats)
        ]
        figures = "  ".join(f"{1000 * min(each):10.1f}" for each in zip(*rounds, strict=True))
        print(f"{protocol:8}  {count:9,}  {figures}")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        await deltas(Path(folder, "journal.db"), repeats)
        await conversations(Path(folder, "journal.db"), repeats)


if __name__ == "__main__":
    asyncio.run(main())
