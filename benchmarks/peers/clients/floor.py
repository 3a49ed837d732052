"""The floor: the least that aiohttp and msgspec can do, with no checks, limits or record."""

import asyncio
import inspect
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from . import KEY, MODEL, Run, Seen, Setup

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
REQUEST = {
    "model": MODEL,
    "stream": True,
    "tools": [{"type": "function", "function": {"name": "echo", "parameters": SCHEMA}}],
}


class Function(msgspec.Struct):
    arguments: str


class Call(msgspec.Struct):
    function: Function
    id: str = ""


class Delta(msgspec.Struct):
    content: str | None = None
    tool_calls: tuple[Call, ...] = ()


class Choice(msgspec.Struct):
    delta: Delta


class Chunk(msgspec.Struct):
    choices: list[Choice]


decode = msgspec.json.Decoder(Chunk).decode


def encoded(**message: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(message))


async def read(response: aiohttp.ClientResponse, seen: Seen) -> list[Call]:
    """Pass on the reply's text, and return the fragments of its call."""
    fragments: list[Call] = []
    rest = b""
    async for data in response.content.iter_any():
        *events, rest = (rest + data).split(b"\n\n")
        for event in events:
            for choice in () if event == b"data: [DONE]" else decode(event[6:]).choices:
                fragments += choice.delta.tool_calls
                if choice.delta.content:
                    seen.text.append(choice.delta.content)
    return fragments


@asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Run]:
    is_async = inspect.iscoroutinefunction(setup.echo)
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers)

    async def run(prompt: str, seen: Seen) -> None:
        messages = [encoded(role="user", content=prompt)]
        while True:
            body = msgspec.json.encode(REQUEST | {"messages": messages})
            async with http.post(f"{setup.url}/chat/completions", data=body) as response:
                if not (fragments := await read(response, seen)):
                    return
            id, arguments = fragments[0].id, "".join(each.function.arguments for each in fragments)
            text = msgspec.json.decode(arguments)["text"]
            result = await (setup.echo(text) if is_async else asyncio.to_thread(setup.echo, text))
            seen.results += 1
            function = {"name": "echo", "arguments": arguments}
            call = {"id": id, "type": "function", "function": function}
            messages.append(encoded(role="assistant", tool_calls=[call]))
            messages.append(encoded(role="tool", tool_call_id=id, content=result))

    async with http:
        yield run
