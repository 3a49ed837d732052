"""The tools for interactive programs: REPLs, debuggers, installers that ask questions."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import regex
from msgspec import Meta

from ...core.failures import ToolError
from ...core.messages import Json
from ...core.text import one_line
from ...permissions.actions import Touches
from ...system.threads import in_thread
from ..context import Context
from ..definition import Tool
from ..files.command_changes import recording_changes
from ..functions import tool
from ..patterns import compile_pattern
from . import commands
from .commands import Unsandboxed, touches_command
from .keys import keystrokes
from .output import SCROLLBACK
from .terminal import MAX_READ, Terminal, Terminals, as_json, dispatch, monitor

_OUTSIDE = "unsandboxed_"
"""Starts the name of a shell outside the sandbox, as permissions see only a call's input."""

Milliseconds = Annotated[int, Meta(ge=0, le=600_000)]
ScreenSide = Annotated[int, Meta(ge=2, le=500)]
PromptPattern = Annotated[str | None, "Stop waiting when this matches the latest output"]
Quiet = Annotated[Milliseconds, "Stop waiting after this long with no output"]


async def _compile(pattern: str) -> regex.Pattern[str]:
    return await in_thread(compile_pattern, pattern)


def open_tool(env: Mapping[str, str]) -> Tool:
    """The shell_open tool, whose programs get the variables in `env`."""

    @tool(touches=touches_command, interruptible=True)
    async def shell_open(
        ctx: Context[Any],
        command: str,
        mode: Literal["hands-free", "interactive", "dispatch", "monitor"] = "hands-free",
        watch: Annotated[
            Sequence[str], Meta(max_length=32), "Regular expressions, for monitor"
        ] = (),
        prompt_regex: PromptPattern = None,
        rows: ScreenSide = 24,
        cols: ScreenSide = 80,
        quiet_ms: Quiet = 8000,
        startup_grace_ms: Milliseconds = 15_000,
        unsandboxed: Unsandboxed = False,
    ) -> str:
        """Start a program on a terminal, to talk to it with shell_send.

        hands-free returns at once. interactive waits for a prompt, silence or the exit. dispatch
        tells you of those later. monitor tells you when each `watch` first matches, and the exit.
        """
        if mode == "monitor" and not watch:
            raise ToolError("monitor mode needs at least one regular expression in watch")
        prompt = await _compile(prompt_regex) if prompt_regex else None
        patterns, shells = [await _compile(each) for each in watch], ctx.kit.get(Terminals)
        shells.drop_idle()
        running = await commands.start(
            ctx, command, env, unsandboxed=unsandboxed, terminal=(rows, cols)
        )
        name, grace = f"{_OUTSIDE * unsandboxed}sh_{next(shells.serials)}", startup_grace_ms / 1000
        shell = shells[name] = Terminal(name, running, mode, (rows, cols), prompt, quiet_ms / 1000)
        if mode == "interactive":
            try:
                return shell.latest(
                    MAX_READ, await shell.settle(0, prompt, shell.quiet, grace, 120)
                )
            except BaseException:  # The model never learns its name.
                await shells.pop(name).command.stop(0)
                raise
        if mode == "dispatch":
            shells.watch(dispatch(ctx.kit, shell, grace))
        elif mode == "monitor":
            shells.watch(monitor(ctx.kit, shell, patterns))
        return as_json(session_id=name, state=shell.state)

    return shell_open


def _touches_typed(given: Json) -> Touches:
    """The program may be a shell, so what is typed is judged as a command."""
    raw = ""
    with suppress(ValueError):
        raw = bytes.fromhex(given.get("hex") or "").decode(errors="replace")
    text = (given.get("text") or "") + "\n" * bool(given.get("submit"))
    typed = (text + raw + (given.get("paste") or "")).replace("\r", "\n").strip()
    return Touches(command=typed or None, unsandboxed=given["session_id"].startswith(_OUTSIDE))


@tool(touches=_touches_typed, approval=True, interruptible=True)
async def shell_send(
    ctx: Context[Any],
    session_id: str,
    text: str = "",
    submit: Annotated[bool, "Press enter after the text"] = False,
    keys: Annotated[Sequence[str], "Such as enter, tab, esc, up, pagedown, ctrl+c"] = (),
    hex: Annotated[str, "Raw bytes, such as 1b5b41"] = "",
    paste: Annotated[str, "Text to send as a bracketed paste"] = "",
    wait: bool = True,
    prompt_regex: PromptPattern = None,
    quiet_ms: Milliseconds | None = None,
    timeout_ms: Milliseconds = 120_000,
) -> str:
    """Type into an open shell: text, enter, keys, hex and paste, in that order. Shows output."""
    shell = ctx.kit.get(Terminals).use(session_id)
    prompt = await _compile(prompt_regex) if prompt_regex else shell.prompt
    data = keystrokes(text, submit, keys, hex, paste)
    process, since = shell.command.process, shell.command.output.size
    end = time.monotonic() + max(timeout_ms / 1000, 1)
    async with recording_changes(ctx):
        while data:
            if shell.state == "exited":
                raise ToolError(f"{session_id} has exited: shell_read has its last output")
            if time.monotonic() > end:
                raise ToolError(f"{session_id} is not reading: {len(data):,} bytes were not sent")
            if data := data[process.type(data) :]:
                await asyncio.sleep(0.005)
        quiet = shell.quiet if quiet_ms is None else quiet_ms / 1000
        done_by = await shell.settle(since, prompt, quiet, 0, timeout_ms / 1000) if wait else None
    return shell.latest(8192, done_by)


@tool(read_only=True, exclusive=True)
async def shell_read(
    ctx: Context[Any],
    session_id: str,
    view: Annotated[Literal["stream", "screen"], "screen is for full-screen programs"] = "stream",
    since_cursor: Annotated[int, Meta(ge=0)] | None = None,
    max_lines: Annotated[int, Meta(ge=1)] = 200,
    max_bytes: Annotated[int, Meta(ge=4)] = 8192,
    drain: Annotated[bool, "As much as fits in a result"] = False,
) -> str:
    """Read a shell's output, from where the last read ended unless since_cursor is given."""
    shell = ctx.kit.get(Terminals).use(session_id)
    if view == "screen":
        return await in_thread(shell.screen)
    since = shell.cursor if since_cursor is None else since_cursor
    return shell.read(since, SCROLLBACK) if drain else shell.read(since, max_bytes, max_lines)


@tool(approval=False)
async def shell_close(ctx: Context[Any], session_id: str) -> str:
    """End a shell, with every process that it started."""
    shells = ctx.kit.get(Terminals)
    shell = shells.use(session_id)
    await shell.command.stop(0.2)  # An interactive shell ignores SIGTERM.
    shells.pop(session_id, None)
    return as_json(session_id=session_id, state="closed")


@tool(read_only=True, exclusive=True)
async def shell_list(ctx: Context[Any]) -> str:
    """List the open shells."""
    shells = ctx.kit.get(Terminals)
    shells.drop_idle()
    return as_json(
        shells=[
            {
                "session_id": shell.id,
                "command": one_line(shell.command.line, 100),
                "state": shell.state,
                "mode": shell.mode,
                "idle_seconds": int(shell.idle),
            }
            for shell in shells.values()
        ]
    )
