"""Bash and Monitor."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from ...core.failures import ToolError
from ...core.text import one_line
from ...system.threads import in_thread
from ..context import Context
from ..definition import Tool
from ..file_digests import FileDigests
from ..files.command_changes import recording_changes
from ..functions import tool
from .commands import RESTARTS, RunningCommand, Unsandboxed, start, touches_command
from .output import decode
from .tasks import Tasks

_MAX_TIMEOUT_MS = 600_000
_CANCEL_GRACE = 0.025
_PROGRESS_SECONDS = 0.5
_GIT = r"git(?: +-[Cc] +\S{1,200}| +--\S{1,200}){0,9} +"
_SHOWS = re.compile(
    r"(?:^|[|;&(\n])[ \t]*(?:cat|head|tail|sed|awk|nl|grep|rg|diff|find|tree|jq|curl|man)\b"
    rf"|\b{_GIT}(?:diff|show|log|blame|grep|ls-files|stash show)\b|--help\b"
    rf"|^\s*(?:cd [^|;&\n]{{1,200}}(?:&&|;)\s*)?(?:ls|{_GIT}status)\b"
)
"""A command that is run for what it prints. Of any other that passes, the ends say enough.

`ls` and `git status` count only at the start. After other work, they are a glance at its outcome.
"""

_DESCRIPTION = (
    "Run a command in a fresh bash, in the project's root, with no input. Output and errors come "
    "together. What it starts with & may end with it. For files, prefer Read, Edit, Glob and Grep."
)


def bash_tool(env: Mapping[str, str], background: bool) -> Tool:
    """The Bash tool. Its commands get `env`, and may outlast a call only if `background`."""

    async def bash(
        ctx: Context[Any],
        command: str,
        timeout_ms: Annotated[int, Meta(ge=1), f"At most {_MAX_TIMEOUT_MS}"] = 120_000,
        run_in_background: Annotated[bool, "For a server or a long job; see TaskOutput"] = False,
        unsandboxed: Unsandboxed = False,
    ) -> str:
        if run_in_background and not background:
            raise ToolError("background commands are turned off: leave out run_in_background")
        begin = partial(start, ctx, command, env, unsandboxed=unsandboxed)
        if run_in_background:
            return await ctx.kit.get(Tasks).add(ctx.kit, await begin(), "bash")
        may_go_on = background and command.split()[:1] != ["sleep"]
        async with recording_changes(ctx, command):
            with ctx.kit.get(FileDigests).own_changes():
                return await _run(ctx, begin, min(timeout_ms, _MAX_TIMEOUT_MS) / 1000, may_go_on)

    return tool(
        bash, name="Bash", description=_DESCRIPTION, touches=touches_command, interruptible=True
    )


def monitor_tool(env: Mapping[str, str]) -> Tool:
    """The Monitor tool, which starts a command with `env` as a background task."""

    @tool(name="Monitor", touches=touches_command)
    async def monitor(
        ctx: Context[Any], command: str, description: str = "", unsandboxed: Unsandboxed = False
    ) -> str:
        """Start a command that keeps watch, such as tail -f. You are told if it ends."""
        running = await start(ctx, command, env, unsandboxed=unsandboxed)
        return await ctx.kit.get(Tasks).add(ctx.kit, running, "monitor", description)

    return monitor


async def _run(
    ctx: Context[Any],
    begin: Callable[[], Awaitable[RunningCommand]],
    seconds: float,
    may_go_on: bool,
) -> str:
    """With `may_go_on`, a command that is not done in time moves to the background."""
    running = await begin()
    try:
        ended = await _follow(ctx, running, seconds)
        for _ in range(RESTARTS):
            if running.unstarted:
                running = await begin()
                ended = await _follow(ctx, running, seconds)
        if ended:
            return await _report(running)
        late = f"Not done after {seconds:g} s."
        if may_go_on:
            moved = await ctx.kit.get(Tasks).add(ctx.kit, running, "bash")
            return _noted(running, f"{late} {moved}")
        await running.stop()
    except asyncio.CancelledError as cancel:
        try:
            await running.stop(_CANCEL_GRACE)
        finally:
            cancel.add_note(_noted(running, "The command was stopped."))
        raise
    raise ToolError(_noted(running, f"{late} It was stopped: raise timeout_ms if it needs more."))


async def _follow(ctx: Context[Any], running: RunningCommand, seconds: float) -> bool:
    """Wait for the end, passing on the latest line now and then. False if time ran out."""
    end, seen = time.monotonic() + seconds, 0
    while not await running.process.wait(min(end - time.monotonic(), _PROGRESS_SECONDS)):
        if time.monotonic() >= end:
            return False
        if (size := running.output.size) > seen:
            seen = size
            latest = decode(running.output.since(size - 1000)[1]).strip().splitlines()
            ctx.progress(one_line("".join(latest[-1:])))
    return True


async def _report(done: RunningCommand) -> str:
    if done.status != "completed":
        raise ToolError(_noted(done, done.ending))
    if note := done.hidden_failure:
        return _noted(done, note)
    if done.left_processes:
        return _noted(done, "It left processes running, which end with the session.")
    printed = done.output.ends() if _SHOWS.search(done.line) else await in_thread(done.output.brief)
    return printed or "[No output.]"


def _noted(command: RunningCommand, note: str) -> str:
    printed = command.output.ends().rstrip("\n")
    return f"{printed}\n[{note}]" if printed else f"[{note}]"
