"""Interactive programs on pseudo-terminals: REPLs, debuggers, installers that ask questions."""

import asyncio
import itertools
import re
import time
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import msgspec
import regex
from msgspec import Meta

from ...core.failures import ToolError
from ...core.messages import Json
from ...core.text import choices, one_line
from ...permissions.actions import Touches
from ...system.threads import in_thread
from ..context import Context, Kit
from ..functions import tool
from ..patterns import compile_pattern
from ..tool import Tool
from . import commands
from .commands import Command, Unsandboxed, touches_command
from .keys import keystrokes
from .output import SCROLLBACK, decode, whole_characters

_IDLE_SECONDS = 30 * 60
_EXITED_SECONDS = 5 * 60
_WINDOW = 4096
_MAX_READ = 24_000
_OUTSIDE = "unsandboxed_"
"""Starts the name of a shell outside the sandbox, as permissions see only a call's input."""
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])|[\x00-\x08\x0b-\x1f]"
)

Milliseconds = Annotated[int, Meta(ge=0, le=600_000)]
Size = Annotated[int, Meta(ge=2, le=500)]
Prompt = Annotated[str | None, "Stop waiting when this matches the latest output"]
Quiet = Annotated[Milliseconds, "Stop waiting after this long with no output"]


def _plain(data: bytes) -> str:
    return _ESCAPES.sub("", decode(data, cut_start=True))


def _json(**fields: Any) -> str:
    return msgspec.json.encode({k: v for k, v in fields.items() if v is not None}).decode()


async def _compile(pattern: str) -> regex.Pattern[str]:
    return await in_thread(compile_pattern, pattern)


async def _search(pattern: regex.Pattern[str], data: bytes) -> regex.Match[str] | None:
    try:
        return await in_thread(lambda: pattern.search(_plain(data), concurrent=True, timeout=1))
    except TimeoutError:
        raise ToolError(f"{pattern.pattern!r} takes too long to match: simplify it") from None


@dataclass
class Terminal:
    id: str
    command: Command
    mode: str
    size: tuple[int, int]
    prompt: regex.Pattern[str] | None
    quiet: float
    cursor: int = 0
    used: float = field(default_factory=time.monotonic)

    @property
    def state(self) -> str:
        return "running" if self.command.code is None else "exited"

    @property
    def idle(self) -> float:
        return time.monotonic() - max(self.command.last_output, self.used)

    async def settle(
        self, since: int, prompt: regex.Pattern[str] | None, quiet: float, grace: float, most: float
    ) -> str:
        """Wait, and say what ended the wait. Silence before the first output has `grace` too."""
        output, began, looked = self.command.output, time.monotonic(), since
        while not await self.command.process.wait(0.02):
            now, size = time.monotonic(), output.size
            if prompt and size > looked:
                looked = size
                if await _search(prompt, output.since(max(since, size - _WINDOW))[1]):
                    return "prompt"
            silence = now - max(self.command.last_output, began)
            if silence >= (quiet if size > since else max(quiet, grace)):
                return "quiet"
            if now - began >= most:
                return "timeout"
        return "exited"

    def read(self, since: int, max_bytes: int, max_lines: int = _MAX_READ, **more: Any) -> str:
        start, data = self.command.output.since(since)
        taken = b"".join(data[: min(max_bytes, _MAX_READ)].splitlines(True)[:max_lines])
        taken = whole_characters(taken) or (taken if self.state == "exited" else b"")
        self.cursor = start + len(taken)
        return _json(
            session_id=self.id,
            state=self.state,
            exit_code=self.command.code,
            **more,
            output=_plain(taken),
            cursor=self.cursor,
            omitted=start > since or None,
            more=len(taken) < len(data) or None,
        )

    def latest(self, max_bytes: int, done_by: str | None) -> str:
        """Unread output; if there is too much, the end of it, where a question would be."""
        unread = self.cursor
        start = max(unread, self.command.output.size - max_bytes)
        return self.read(
            start, max_bytes, done_by=done_by, skipped_from=_if(start > unread, unread)
        )

    def screen(self) -> str:
        import pyte

        screen = pyte.Screen(self.size[1], self.size[0])
        pyte.ByteStream(screen).feed(self.command.output.since(0)[1])
        return _json(
            session_id=self.id,
            state=self.state,
            exit_code=self.command.code,
            screen="\n".join(line.rstrip() for line in screen.display).rstrip("\n"),
            row=screen.cursor.y + 1,
            column=screen.cursor.x + 1,
        )

    def notice(self, event: str, text: str) -> str:
        body = _json(session_id=self.id, event=event, exit_code=self.command.code, output=text)
        # Output is the program's, so it must not be able to close the tag.
        return "<shell-notification>{}</shell-notification>".format(body.replace("<", "\\u003c"))


def _if(condition: bool, value: int) -> int | None:
    return value if condition else None


class Terminals(dict[str, Terminal]):
    def __init__(self) -> None:
        self.serials = itertools.count(1)
        self._watchers: set[asyncio.Task[None]] = set()

    def use(self, session_id: str) -> Terminal:
        self.drop_idle()
        if session_id not in self:
            raise ToolError(f"there is no open shell {session_id!r}; {choices(session_id, self)}")
        self[session_id].used = time.monotonic()
        return self[session_id]

    def drop_idle(self) -> None:
        for each in list(self.values()):
            if each.idle > (_IDLE_SECONDS if each.state == "running" else _EXITED_SECONDS):
                each.command.stopped = True
                self.watch(self.pop(each.id).command.stop())

    def watch(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._watchers.add(task)
        task.add_done_callback(self._watchers.discard)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        watchers = [
            each for each in self._watchers if each.get_loop() is asyncio.get_running_loop()
        ]
        for watcher in watchers:
            watcher.cancel()
        await asyncio.gather(*watchers, return_exceptions=True)


async def _dispatch(kit: Kit, shell: Terminal, grace: float) -> None:
    try:
        event = await shell.settle(0, shell.prompt, shell.quiet, grace, _IDLE_SECONDS)
    except ToolError as error:
        event = str(error)
    if not shell.command.stopped:
        output = shell.command.output
        kit.notices.append(shell.notice(event, _plain(output.since(output.size - _WINDOW)[1])))


async def _monitor(kit: Kit, shell: Terminal, patterns: list[regex.Pattern[str]]) -> None:
    output, looked, over = shell.command.output, 0, False
    while not over:
        over = await shell.command.process.wait(0.05 if patterns else None)
        if output.size == looked:
            continue
        start, data = output.since(looked - _WINDOW)
        looked = start + len(data)
        for pattern in list(patterns):
            try:
                if not (found := await _search(pattern, data)):
                    continue
                around = found.string[max(found.start() - 200, 0) :][:1000]
                kit.notices.append(shell.notice(f"matched {pattern.pattern}", around))
            except ToolError as error:
                kit.notices.append(shell.notice(str(error), ""))
            patterns.remove(pattern)
    if not shell.command.stopped:
        kit.notices.append(shell.notice("exited", _plain(output.since(output.size - _WINDOW)[1])))


def open_tool(env: Mapping[str, str]) -> Tool:
    @tool(touches=touches_command, interruptible=True)
    async def shell_open(
        ctx: Context[Any],
        command: str,
        mode: Literal["hands-free", "interactive", "dispatch", "monitor"] = "hands-free",
        watch: Annotated[
            Sequence[str], Meta(max_length=32), "Regular expressions, for monitor"
        ] = (),
        prompt_regex: Prompt = None,
        rows: Size = 24,
        cols: Size = 80,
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
                    _MAX_READ, await shell.settle(0, prompt, shell.quiet, grace, 120)
                )
            except BaseException:  # The model never learns its name.
                await shells.pop(name).command.stop(0)
                raise
        if mode == "dispatch":
            shells.watch(_dispatch(ctx.kit, shell, grace))
        elif mode == "monitor":
            shells.watch(_monitor(ctx.kit, shell, patterns))
        return _json(session_id=name, state=shell.state)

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
    prompt_regex: Prompt = None,
    quiet_ms: Milliseconds | None = None,
    timeout_ms: Milliseconds = 120_000,
) -> str:
    """Type into an open shell: text, enter, keys, hex and paste, in that order. Shows output."""
    shell = ctx.kit.get(Terminals).use(session_id)
    prompt = await _compile(prompt_regex) if prompt_regex else shell.prompt
    data = keystrokes(text, submit, keys, hex, paste)
    process, since = shell.command.process, shell.command.output.size
    end = time.monotonic() + max(timeout_ms / 1000, 1)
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
    return _json(session_id=session_id, state="closed")


@tool(read_only=True, exclusive=True)
async def shell_list(ctx: Context[Any]) -> str:
    """List the open shells."""
    shells = ctx.kit.get(Terminals)
    shells.drop_idle()
    return _json(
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
