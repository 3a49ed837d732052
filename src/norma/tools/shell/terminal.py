"""A program on a pseudo-terminal: waiting for it, and reading what it showed."""

import asyncio
import itertools
import re
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
import regex

from ...core.failures import ToolError
from ...core.text import choices
from ...system.threads import in_thread
from ..context import Kit
from ..patterns import matching
from .commands import RunningCommand
from .output import decode, whole_characters

_IDLE_SECONDS = 30 * 60
_EXITED_SECONDS = 5 * 60
_WINDOW = 4096
MAX_READ = 24_000
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f]")


def _plain(data: bytes) -> str:
    return _CONTROLS.sub("", decode(data, cut_start=True))


def as_json(**fields: Any) -> str:
    """A JSON object of these fields, without those that are None."""
    return msgspec.json.encode({k: v for k, v in fields.items() if v is not None}).decode()


async def _search(pattern: regex.Pattern[str], data: bytes) -> regex.Match[str] | None:
    with matching():
        return await in_thread(lambda: pattern.search(_plain(data), concurrent=True, timeout=1))


@dataclass
class Terminal:
    """One interactive program, with how to tell that it waits and how far it has been read."""

    id: str
    command: RunningCommand
    mode: str
    size: tuple[int, int]
    prompt: regex.Pattern[str] | None
    quiet: float
    cursor: int = 0
    used: float = field(default_factory=time.monotonic)

    @property
    def state(self) -> str:
        """Either "running" or "exited"."""
        return "running" if self.command.code is None else "exited"

    @property
    def idle(self) -> float:
        """The seconds since it last printed anything or was used."""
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

    def read(self, since: int, max_bytes: int, max_lines: int = MAX_READ, **more: Any) -> str:
        """Its output from the byte `since` on, as JSON for the model. This moves the cursor.

        Args:
            since: An offset into all that it has printed.
            max_bytes: The most bytes to take.
            max_lines: The most lines to take.
            more: Further fields for the JSON.
        """
        start, data = self.command.output.since(since)
        taken = b"".join(data[: min(max_bytes, MAX_READ)].splitlines(True)[:max_lines])
        taken = whole_characters(taken) or (taken if self.state == "exited" else b"")
        self.cursor = start + len(taken)
        return as_json(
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
        skipped = unread if start > unread else None
        return self.read(start, max_bytes, done_by=done_by, skipped_from=skipped)

    def screen(self) -> str:
        """What a person would see on its screen now, as JSON for the model."""
        import pyte

        screen = pyte.Screen(self.size[1], self.size[0])
        pyte.ByteStream(screen).feed(self.command.output.since(0)[1])
        return as_json(
            session_id=self.id,
            state=self.state,
            exit_code=self.command.code,
            screen="\n".join(line.rstrip() for line in screen.display).rstrip("\n"),
            row=screen.cursor.y + 1,
            column=screen.cursor.x + 1,
        )

    def notice(self, event: str, text: str | None = None) -> str:
        """With the latest output, unless another text is given."""
        if text is None:
            text = _plain(self.command.output.since(self.command.output.size - _WINDOW)[1])
        text = self.command.secrets.mask(text)  # Colours may have split a secret until now.
        body = as_json(session_id=self.id, event=event, exit_code=self.command.code, output=text)
        # Output is the program's, so it must not be able to close the tag.
        return "<shell-notification>{}</shell-notification>".format(body.replace("<", "\\u003c"))


class Terminals(dict[str, Terminal]):
    """A session's open terminals by id, with the tasks that watch them."""

    def __init__(self) -> None:
        self.serials = itertools.count(1)
        self._watchers: set[asyncio.Task[None]] = set()

    def use(self, session_id: str) -> Terminal:
        """The terminal of this id, marked as just used. Raises `ToolError` if it is not open."""
        self.drop_idle()
        if session_id not in self:
            raise ToolError(f"there is no open shell {session_id!r}; {choices(session_id, self)}")
        self[session_id].used = time.monotonic()
        return self[session_id]

    def drop_idle(self) -> None:
        """Forget the terminals that have been idle for too long, and stop their programs."""
        for each in list(self.values()):
            if each.idle > (_IDLE_SECONDS if each.state == "running" else _EXITED_SECONDS):
                each.command.stopped = True
                self.watch(self.pop(each.id).command.stop())

    def watch(self, work: Coroutine[Any, Any, None]) -> None:
        """Run this in a task of its own, which is kept here until it is done."""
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


async def dispatch(kit: Kit, shell: Terminal, grace: float) -> None:
    """Wait until the program prompts, falls silent or exits, and leave the model a notice."""
    try:
        event = await shell.settle(0, shell.prompt, shell.quiet, grace, _IDLE_SECONDS)
    except ToolError as error:
        event = str(error)
    if not shell.command.stopped:
        kit.notices.append(shell.notice(event))


async def monitor(kit: Kit, shell: Terminal, patterns: list[regex.Pattern[str]]) -> None:
    """Leave the model a notice when each pattern first matches, and when the program exits."""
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
                kit.notices.append(shell.notice(f"{pattern.pattern}: {error}", ""))
            patterns.remove(pattern)
    if not shell.command.stopped:
        kit.notices.append(shell.notice("exited"))
