"""Reaching a running host from another process, over its socket."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ..core.failures import Failure, SetupError
from ..core.limits import Limits
from ..core.text import one_line
from ..system import ipc
from .jobs import Job, Jobs, Step

if TYPE_CHECKING:
    from .host import Host

_OF_THE_QUEUE = ("get", "wait", "steer", "cancel", "move", "delete", "pause", "unpause", "paused")
_OF_THE_HOST = ("submit", "pending", "answer")


async def ask_host(socket: Path, what: str, into: Any = Any, /, **arguments: Any) -> Any:
    """Call the method `what` of a host or of its jobs. The result is made an `into`."""
    try:
        async with ipc.connect(socket) as channel:
            await channel.send(what, arguments)
            parts: list[Any] = []
            async for frame in channel:
                if frame.kind == "failure":
                    raise Failure(frame.body["message"], reason=frame.body["reason"])
                if frame.kind == "result":
                    return msgspec.convert(parts if what == "list" else frame.body, into)
                parts.append(frame.body)
    except (FileNotFoundError, ConnectionRefusedError):
        raise SetupError(
            "no host is running for this project: start one with `norma serve`"
        ) from None
    except ipc.FrameError as error:
        raise Failure(str(error)) from None
    except ConnectionError:
        pass
    raise Failure("the host stopped before it answered: its jobs go on when it is started again")


@asynccontextmanager
async def taking_commands(host: Host, socket: Path) -> AsyncIterator[None]:
    """One of a project's hosts has the socket, for the jobs of all. Another takes over after it."""
    async with AsyncExitStack() as stack:

        async def took() -> bool:
            with suppress(FileExistsError):
                await stack.enter_async_context(ipc.serve(socket, partial(_attend, host)))
                return True
            return False

        async def stand_by() -> None:
            while not await took():
                await asyncio.sleep(0.5)

        standing_by = None if await took() else asyncio.create_task(stand_by())
        try:
            yield
        finally:
            if standing_by:
                standing_by.cancel()
                await asyncio.wait([standing_by])


async def _attend(host: Host, channel: ipc.Channel) -> None:
    with suppress(ConnectionError):  # It did not wait for the answer.
        async for frame in channel:
            try:
                await channel.send("result", await _do(host, channel, frame.kind, frame.body or {}))
            except (Failure, TypeError, ValueError) as error:
                reason = getattr(error, "reason", SetupError.reason)
                await channel.send("failure", {"message": str(error), "reason": reason})


async def _do(host: Host, channel: ipc.Channel, what: str, arguments: dict[str, Any]) -> Any:
    if what == "list":  # A frame for each, as all together may not fit in one.
        for job in await host.jobs.list(**arguments):
            await channel.send("part", _abridged(job))
        return None
    for name in ("id", "before"):
        if start := arguments.get(name):
            arguments[name] = await _whole_id(host.jobs, start)
    if what == "retry":
        limits = msgspec.convert(arguments.pop("limits", {}), Limits)
        return await host.jobs.retry(limits=limits, **arguments)
    if what == "session_id":
        return host.session_id(**arguments)
    if what not in (*_OF_THE_QUEUE, *_OF_THE_HOST):
        raise SetupError(f"this host cannot {what!r}: restart it, as it may be an older one")
    return await getattr(host if what in _OF_THE_HOST else host.jobs, what)(**arguments)


async def _whole_id(jobs: Jobs, start: str) -> str:
    """As with a session, the start of an id is enough."""
    try:
        return (await jobs.get(start)).id
    except SetupError:
        if not (ids := [job.id for job in await jobs.list() if job.id.startswith(start)]):
            raise
    if len(ids) > 1:
        raise SetupError(f"{len(ids)} jobs have an id that starts with {start!r}: give more of it")
    return ids[0]


def _abridged(job: Job) -> Job:
    steps = tuple(Step(one_line(step.prompt, 200), step.path) for step in job.work.steps)
    return replace(job, work=replace(job.work, steps=steps, feedforward=""))
