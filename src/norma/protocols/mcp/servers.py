"""`Servers`: the tools, resources and prompts of MCP servers."""

from __future__ import annotations

import asyncio
import dataclasses
import importlib
import os
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from ...core.durations import parse_duration
from ...core.failures import SetupError, ToolError
from ...core.messages import Json, Media
from ...core.shapes import shape_of_schema
from ...core.text import choices, clean, keep_ends, one_line, printable
from ...system.threads import in_thread, invoke
from ...tools.context import Context
from ...tools.definition import Tool
from ...tools.functions import tool
from ...tools.registry import Toolset
from .. import log
from ..extras import require
from .config import ServersSource, read_servers
from .content import outcome_of, parts_of
from .listing import alias, prefix_of, repaired

if TYPE_CHECKING:
    from .peer import Peer

MAX_SHOWN = 30
MAX_SHOWN_BYTES = 40_000
"""Past either, the largest servers' tools are deferred."""
RETRY_SECONDS = 60
"""How long a server that did not start is left alone."""
_MAX_TEXT = 4000

Duration = str | float | timedelta


@dataclass(frozen=True)
class Elicitation:
    """A server's question for the user: a form to fill in, or an address to visit."""

    server: str
    message: str
    schema: Json | None
    url: str | None


@dataclass
class _Offer:
    tools: list[Tool] = field(default_factory=list)
    instructions: str = ""
    listed: list[Json] | None = None
    size: int = 0
    retry_at: float = 0


class Servers(Toolset):
    """MCP servers as a toolset. Each starts when first needed, and serves all runs until `close`.

    A server ends, with all that it started, at `close` or when Python exits. One that did not start
    is tried again by a run a minute later. An HTTP session that has expired is renewed, and lines
    that a server logs to standard output are skipped.

    Tools are listed at the start of each run. A name that providers would refuse gets a stable
    alias. A faulty schema is repaired, or that one tool is left out. The model gets a result's
    `structuredContent` after its text, unless the text already is that data. A server with
    resources adds the tools `mcp__server__list_resources` and `mcp__server__read_resource`.
    `describe`, `read` and `prompt` raise `ToolError` if the server fails.

    | From a server | Limit | Past it |
    |---|---|---|
    | A message | 64 MB; outside an event stream, 2 million JSON values | The request fails. |
    | Its tools | 5,000, in 1,000 pages | The server is left out. |
    | Its prompts or resources | 100,000, in 1,000 pages | The request fails. |
    | A description, or its instructions | 4,000 characters | The middle is left out. |
    | A result | Any tool's length of text, and 20 attachments | The model is told so. |

    Args:
        source: The path of an `mcpServers` file, or the same as a dict. In a dict a server may also
            be a `ToolServer`, a server object of the `mcp` package, or a list of functions, which
            keep their own settings.
        root: The folder that their commands start in.
        timeout: How long a tool's call may take. A run's deadline also stops it.
        start_timeout: How long a server may take to start, or to answer anything else.
        defer: Whether the model must look their tools up. None defers those of the largest servers,
            past 30 tools or 40 kB of schemas.
        elicit: Answers a server's `Elicitation`. It returns a dict, True to accept with the
            defaults, or None to decline.
        login: Is given the address of an OAuth login. True opens it in a browser.

    Raises:
        SetupError: The source cannot be read, or none of its servers can be used.
    """

    def __init__(
        self,
        source: ServersSource,
        *,
        root: str | os.PathLike[str] = ".",
        timeout: Duration = 300,
        start_timeout: Duration = 30,
        defer: bool | None = None,
        elicit: Callable[[Elicitation], Any] | None = None,
        login: Callable[[str], Any] | bool = False,
    ) -> None:
        self._servers, self._unusable = read_servers(source)
        self.names = tuple(self._servers)
        self._offers = {name: _Offer() for name in self._servers}
        for name, server in self._servers.items():
            if isinstance(server, list | tuple):
                self._offers[name].tools = [_renamed(name, each) for each in server]
            else:
                require("mcp")
        self._defer = defer
        self.elicit = elicit
        """It may be set until the first server starts."""
        self._terms = (
            Path(root).expanduser().resolve(),
            parse_duration(timeout),
            parse_duration(start_timeout),
            login,
        )
        self._peers: dict[asyncio.AbstractEventLoop, dict[str, Peer]] = {}
        self.problems = dict(self._unusable)
        """What was left out, and why: a server by its name, a tool by its own."""

    def __repr__(self) -> str:
        return f"<Servers {', '.join(self._servers)}>"

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        """List each server's tools anew. One that fails is left out, and noted in `problems`."""
        await asyncio.gather(*map(self._refresh, self._remote()))
        tools: list[Tool] = []
        count = size = 0
        for offer in sorted(self._offers.values(), key=lambda offer: offer.size):
            count, size = count + len(offer.tools), size + offer.size
            too_many = count > MAX_SHOWN or size > MAX_SHOWN_BYTES
            defer = too_many if self._defer is None else self._defer
            tools += [dataclasses.replace(t, deferred=True) if defer else t for t in offer.tools]
        return tools

    async def instructions(self, context: Context[Any]) -> str:
        """What each server says of its own tools, under that server's name."""
        return "\n\n".join(
            f"The MCP server {name} says of its own tools:\n{offer.instructions}"
            for name, offer in self._offers.items()
            if offer.instructions
        )

    def absent(self) -> list[str]:
        """A server that is unusable, down or without tools, and a tool that was left out."""
        names = [*self._servers, *self._unusable]
        servers = [prefix_of(name).removesuffix("__") for name in names]
        return [*servers, *(name for name in self.problems if name not in names)]

    async def describe(self, server: str) -> Json:
        """All that a server offers. A kind of thing that it does not offer is None."""
        peer = await self._peer(server)
        kinds = ("tools", "prompts", "resources", "resource_templates")
        return await peer.about() | {kind: await peer.listed(kind) for kind in kinds}

    async def read(self, server: str, uri: str) -> list[str | Media]:
        """A resource, ready to be part of a prompt."""
        return parts_of(await (await self._peer(server)).read(uri))

    async def prompt(self, server: str, name: str, /, **arguments: str) -> list[str | Media]:
        """One of a server's prompts, ready for `run`."""
        return parts_of(await (await self._peer(server)).prompt(name, arguments))

    async def close(self) -> None:
        """End the connections of this event loop, and the processes behind them."""
        peers = self._peers.pop(asyncio.get_running_loop(), {})
        await asyncio.gather(*[peer.close() for peer in peers.values()])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def _remote(self) -> list[str]:
        return [name for name, each in self._servers.items() if not isinstance(each, list | tuple)]

    async def _peer(self, name: str) -> Peer:
        if name in self._unusable:
            raise SetupError(self._unusable[name])
        if name not in self._remote():
            raise SetupError(f"there is no MCP server {name!r}: {choices(name, self._remote())}")
        for loop in [loop for loop in [*self._peers] if loop.is_closed()]:
            self._peers.pop(loop, None)
        peers = self._peers.setdefault(asyncio.get_running_loop(), {})
        if name not in peers:
            module = await in_thread(importlib.import_module, ".peer", __package__)
            terms = module.PeerTerms(*self._terms, self.elicit and partial(_elicited, self.elicit))
            peers.setdefault(name, module.Peer(name, self._servers[name], terms, self))
        return peers[name]

    async def _refresh(self, name: str) -> None:
        if time.monotonic() < self._offers[name].retry_at:
            return
        try:
            peer = await self._peer(name)
            listed, about = await peer.listed("tools") or [], await peer.about()
        except ToolError as error:
            self._offers[name] = _Offer(retry_at=time.monotonic() + RETRY_SECONDS)
            self._report(name, f"{error} Its tools are left out.")
            return
        self.problems.pop(name, None)
        if listed != self._offers[name].listed:
            tools = self._resource_tools(name) if "resources" in about["capabilities"] else []
            tools += filter(None, [self._tool(name, each) for each in listed])
            size = sum(len(msgspec.json.encode([t.description, t.schema])) for t in tools)
            text = keep_ends(about["instructions"], _MAX_TEXT)
            self._offers[name] = _Offer([*{t.name: t for t in tools}.values()], text, listed, size)

    def _report(self, subject: str, problem: str) -> None:
        if self.problems.get(subject) != problem:
            self.problems[subject] = problem
            log.warning("%s", printable(problem))

    def _tool(self, server: str, listed: Json) -> Tool | None:
        """A server's own word that a tool is read-only is not taken."""
        real, servers = listed["name"], weakref.proxy(self)
        name = alias(prefix_of(server), real)

        async def run(context: Context[Any], input: Json) -> Any:
            peer = await servers._peer(server)
            return outcome_of(await peer.call(real, input, context.progress))

        try:
            shape = shape_of_schema(repaired(listed.get("inputSchema")))
        except (ValueError, TypeError, RecursionError) as error:
            self._report(name, f"The MCP tool {name} is left out: {one_line(str(error))}.")
            return None
        description = clean(keep_ends(str(listed.get("description") or ""), _MAX_TEXT))
        return Tool(name, description, shape.schema, shape.read, run, run, interruptible=True)

    def _resource_tools(self, server: str) -> list[Tool]:
        servers, prefix = weakref.proxy(self), prefix_of(server)

        async def list_resources() -> Json:
            """List this server's resources, and the templates for the URIs of more."""
            peer = await servers._peer(server)
            return {kind: await peer.listed(kind) for kind in ("resources", "resource_templates")}

        async def read_resource(uri: str) -> Any:
            """Read one of this server's resources."""
            return outcome_of({"content": await (await servers._peer(server)).read(uri)})

        # A resource may be any file or address, so reading one needs approval.
        return [
            tool(list_resources, name=f"{prefix}list_resources", read_only=True),
            tool(read_resource, name=f"{prefix}read_resource", read_only=True, approval=True),
        ]


def _renamed(server: str, given: Any) -> Tool:
    made = given if isinstance(given, Tool) else tool(given)
    return dataclasses.replace(made, name=alias(prefix_of(server), made.name))


async def _elicited(elicit: Callable[[Elicitation], Any], server: str, params: Json) -> Json:
    schema = params.get("requestedSchema")
    question = Elicitation(server, params["message"], schema, params.get("url"))
    try:
        answer = await invoke(elicit, question)
        if answer is None or answer is False:
            return {"action": "decline"}
        if schema is None:
            return {"action": "accept"}
        fields = schema.get("properties", {}).items()
        content = {name: each["default"] for name, each in fields if "default" in each}
        content |= {} if answer is True else answer
        return {"action": "accept", "content": shape_of_schema(schema).read(content)}
    except Exception as error:  # The server is not told what was typed.
        log.warning("%s", printable(f"A question from {server} went unanswered: {error!r}"))
        return {"action": "cancel"}
