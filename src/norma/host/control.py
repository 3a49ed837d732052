"""Reaching a running host from another process, over its socket."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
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
from ..system.threads import invoke
from .jobs import Job, JobStep, as_json

if TYPE_CHECKING:
    from .served import ServedHost

_OF_THE_QUEUE = ("wait", "steer", "cancel", "retry", "move", "delete", "pause", "unpause", "paused")
_OF_A_JOB = ("session_id", "pending", "answer", "send_event")
"""The host's methods that take a job, which is sent as its id."""
_PART_BYTES = 256 << 10


class NoHost(SetupError):
    """Nothing listens on the project's socket."""

    def __init__(self) -> None:
        super().__init__(
            "no host is running for this project: start one with `norma serve`, or set "
            "NORMA_JOURNAL to a cluster's database"
        )


class HostStopped(Failure):
    """The host hung up without an answer."""

    def __init__(self) -> None:
        super().__init__(
            "the host stopped before it answered: its jobs go on when it is started again"
        )


async def ask_directly(host: ServedHost, what: str, into: Any = Any, /, **arguments: Any) -> Any:
    """`ask_host`, of a host in this process."""
    result = await _do(host, what, as_json(arguments))
    return msgspec.convert(msgspec.to_builtins(result), into)


async def ask_host(socket: Path, what: str, into: Any = Any, /, **arguments: Any) -> Any:
    """Call the method `what` of a host or of its jobs. The result is made an `into`."""
    try:
        async with ipc.connect(socket) as channel:
            await channel.send(what, as_json(arguments))
            parts: list[Any] = []
            async for frame in channel:
                if frame.kind == "failure":
                    raise Failure(frame.body["message"], reason=frame.body["reason"])
                if frame.kind == "result":
                    return msgspec.convert(parts if what == "list" else frame.body, into)
                parts += frame.body
    except (FileNotFoundError, ConnectionRefusedError):
        raise NoHost from None
    except ipc.FrameError as error:
        raise Failure(str(error)) from None
    except ConnectionError:
        pass
    raise HostStopped


@asynccontextmanager
async def taking_commands(host: ServedHost, socket: Path) -> AsyncIterator[None]:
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


async def _attend(host: ServedHost, channel: ipc.Channel) -> None:
    with suppress(ConnectionError):  # It did not wait for the answer.
        try:
            if frame := await channel.receive():
                arguments = msgspec.convert(frame.body or {}, dict[str, Any])
                result = await _do(host, frame.kind, arguments)
                if frame.kind == "list":
                    await _send_in_parts(channel, result)
                    result = None
                await channel.send("result", result)
        except (Failure, AttributeError, TypeError, ValueError) as error:
            reason = getattr(error, "reason", SetupError.reason)
            await channel.send("failure", {"message": one_line(str(error), 2000), "reason": reason})


async def _do(host: ServedHost, what: str, arguments: dict[str, Any]) -> Any:
    if what == "list":
        listed = await host.jobs.list(**arguments)
        return [await _up_to_date(host, job) for job in listed]
    if what == "submit":
        return await host.submit(**arguments)
    if what in ("get", *_OF_A_JOB):
        job = await host.jobs.find(arguments.pop("id", ""))
        if what == "get":
            return await _up_to_date(host, job)
        return await invoke(getattr(host, what), job, **arguments)
    if what not in _OF_THE_QUEUE:
        raise SetupError(f"this host cannot {what!r}: restart it, as it may be an older one")
    for name in ("id", "before"):
        if start := arguments.get(name):
            arguments[name] = (await host.jobs.find(start)).id
    if "limits" in arguments:
        arguments["limits"] = msgspec.convert(arguments["limits"], Limits)
    return await getattr(host.jobs, what)(**arguments)


async def _up_to_date(host: ServedHost, job: Job) -> Job:
    """The queue learns what a run cost only when the run stops."""
    return await host.spending.counted(job, host.session_id(job))


async def _send_in_parts(channel: ipc.Channel, jobs: Sequence[Job]) -> None:
    """All together may not fit in one frame."""
    part = []
    size = 0
    for job in jobs:
        data = msgspec.Raw(msgspec.json.encode(_abridged(job)))
        part.append(data)
        size += len(data)
        if size > _PART_BYTES:
            await channel.send("part", part)
            part = []
            size = 0
    await channel.send("part", part)


def _abridged(job: Job) -> Job:
    steps = tuple(JobStep(one_line(step.prompt, 200) or "…", step.path) for step in job.work.steps)
    return replace(job, work=replace(job.work, steps=steps, feedforward=""))
