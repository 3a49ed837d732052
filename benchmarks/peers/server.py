"""A scripted Chat Completions server on loopback: `python server.py [KEY_AND_CERTIFICATE.pem]`.

It prints its address when it is ready. `script.py` says what it answers. Requests are searched as
bytes and never parsed, so a long history is cheap. Every event is its own HTTP chunk: without a
gap a client reads many at a time, and with one it wakes for each, as it does with a real model.

GET /tally gives the number and total size of the requests since it was last asked.
"""

import asyncio
import contextlib
import json
import re
import ssl
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

from aiohttp import web
from script import PATTERN, Script

FRAGMENT_BYTES = 20
PROMPT = re.compile(rf"Play ({PATTERN})\.".encode())
tally: Counter[str] = Counter()


def event(**fields: Any) -> bytes:
    chunk = {"id": "chatcmpl-0", "object": "chat.completion.chunk", "created": 1_700_000_000}
    data = json.dumps(chunk | {"model": "mock"} | fields, separators=(",", ":"))
    return f"data: {data}\n\n".encode()


def delta(finish: str | None = None, **change: Any) -> bytes:
    return event(choices=[{"index": 0, "delta": change, "finish_reason": finish}])


def call_events(id: str, text: str) -> Iterator[bytes]:
    function = {"name": "echo", "arguments": ""}
    call = {"index": 0, "id": id, "type": "function", "function": function}
    yield delta(role="assistant", content=None, tool_calls=[call])
    arguments = json.dumps({"text": text}, separators=(",", ":"))
    for start in range(0, len(arguments), FRAGMENT_BYTES):
        fragment = arguments[start : start + FRAGMENT_BYTES]
        yield delta(tool_calls=[{"index": 0, "function": {"arguments": fragment}}])
    yield delta("tool_calls")


@cache
def reply(name: str, results: int) -> list[bytes]:
    script = Script.named(name)
    if results < len(script.calls):
        return list(call_events(f"call_{results:06d}", script.calls[results]))
    text = [delta(content=piece) for piece in script.deltas]
    return [delta(role="assistant", content=""), *text, delta("stop")]


async def complete(request: web.Request) -> web.StreamResponse:
    body = await request.read()
    tally.update(requests=1, bytes=len(body))
    if not (prompt := PROMPT.search(body)):
        error = {"message": 'unknown script: prompt with, for example, "Play loop-10."'}
        return web.json_response({"error": error}, status=400)
    name = prompt[1].decode()
    script, events = Script.named(name), reply(name, body.count(b'"tool_call_id"'))
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": len(events) - 2}
    usage["total_tokens"] = sum(usage.values())

    await asyncio.sleep(script.wait)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):  # A client may hang up mid-stream.
        await response.prepare(request)
        for each in [*events, event(choices=[], usage=usage)]:
            await response.write(each)
            if script.gap:
                await asyncio.sleep(script.gap)
        await response.write_eof(b"data: [DONE]\n\n")
    return response


async def take_tally(_: web.Request) -> web.Response:
    response = web.json_response({key: tally[key] for key in ("requests", "bytes")})
    tally.clear()
    return response


async def serve(pem: str | None = None) -> None:
    tls = None
    if pem:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(pem)
    app = web.Application(client_max_size=256 * 1024 * 1024)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/tally", take_tally)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048, ssl_context=tls).start()
    print(f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(*sys.argv[1:]))
