"""The one way in which a tool starts a command, and the session's record of those it started."""

import asyncio
import itertools
import logging
import os
import shutil
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from ...core.failures import ToolError
from ...core.messages import Json
from ...permissions.actions import Touches
from ...system.processes import Process, child_environment
from ...system.threads import in_thread
from ..context import Context
from .output import MAX_BYTES, Output

MAX_RUNNING = 64
GRACE = 2.0
"""Seconds between SIGTERM and SIGKILL when there is no hurry."""

Unsandboxed = Annotated[bool, "Ask to run outside the sandbox, if the sandbox made it fail"]

_PREFIX = "norma-session-"
_STALE_SECONDS = 24 * 3600
_UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",
    "TERM": "dumb",
}


def touches_command(given: Json) -> Touches:
    return Touches(command=given["command"], unsandboxed=bool(given.get("unsandboxed")))


class Command:
    def __init__(
        self, line: str, output: Output, start: Callable[[Callable[[bytes], None]], Process]
    ) -> None:
        self.line, self.output = line, output
        self.stopped = False
        self.flooded = False
        self.last_output = time.monotonic()
        self._started = threading.Event()
        self.process = start(self._add)
        self._started.set()

    def _add(self, data: bytes) -> None:
        self.last_output = time.monotonic()
        if self.flooded:
            return
        self.output.add(data)
        if self.output.path and self.output.size > MAX_BYTES:
            self.flooded = True
            self._started.wait()
            self.process.kill()

    @property
    def code(self) -> int | None:
        exit = self.process.exit
        if not exit.done():
            return None
        return 126 if exit.exception() else exit.result()

    @property
    def status(self) -> str:
        if self.code is None:
            return "running"
        if self.stopped:
            return "killed"
        return "failed" if self.code or self.flooded else "completed"

    @property
    def ending(self) -> str:
        """How it ended, as a sentence."""
        if error := self.process.exit.exception():
            return f"It could not start: {error}."
        if self.flooded:
            return f"Stopped after {MAX_BYTES >> 20} MB of output: send that much to a file."
        return f"Exit code {self.code}."

    async def stop(self, grace: float = GRACE) -> None:
        self.stopped |= self.code is None
        await self.process.stop(grace)


class Commands:
    """Closing it ends every process, and removes the output and scratch files."""

    def __init__(self) -> None:
        self._commands: list[Command] = []
        self._serials = itertools.count(1)
        self._folder: Path | None = None
        self._remove: Callable[[], object] = lambda: None
        self._lock = threading.Lock()

    async def start(
        self,
        ctx: Context[Any],
        line: str,
        env: Mapping[str, str],
        *,
        unsandboxed: bool,
        terminal: tuple[int, int] | None = None,
    ) -> Command:
        if sys.platform == "win32":
            raise ToolError("commands need Linux or macOS: on Windows, run Norma inside WSL")
        if not line.strip() or "\0" in line:
            raise ToolError("the command is empty, or holds a NUL character")
        self._commands = [each for each in self._commands if not each.process.gone]
        if len(self._commands) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} commands are running: stop some with TaskStop first")
        folder, argv = await in_thread(self._prepare, ctx, line, unsandboxed)
        own = {"TERM": "xterm"} if terminal else _UNATTENDED
        variables = child_environment({**own, "PWD": str(ctx.root), **env})
        command = Command(
            line,
            Output(None if terminal else folder / f"{next(self._serials)}.log"),
            lambda sink: Process(argv, cwd=ctx.root, env=variables, sink=sink, terminal=terminal),
        )
        self._commands.append(command)
        return command

    def _prepare(
        self, ctx: Context[Any], line: str, unsandboxed: bool
    ) -> tuple[Path, list[str]]:
        with self._lock:
            if self._folder is None:
                _sweep()
                self._folder = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-")).resolve()
                self._remove = weakref.finalize(self, _remove, self._folder, os.getpid())
        # Commands may write in the scratch folder, but not beside it, where Norma does.
        scratch = self._folder / "scratch"
        scratch.mkdir(parents=True, exist_ok=True)
        argv = ["bash", "-c", line]
        if unsandboxed:
            return self._folder, argv
        if confined := ctx.permissions.confine(argv, ctx.root, scratch):
            return self._folder, confined
        if problem := ctx.permissions.sandbox_problem():
            _warn_once(problem)
        return self._folder, argv

    async def stop_all(self, grace: float) -> None:
        await asyncio.gather(*(command.stop(grace) for command in self._commands))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.stop_all(0.5)
        finally:
            for command in self._commands:
                command.stopped = command.stopped or command.code is None
                command.process.kill()
        await in_thread(self._remove)


@cache
def _warn_once(problem: str) -> None:
    logging.getLogger("norma").warning("%s", problem)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # Not in a fork.
        shutil.rmtree(folder, ignore_errors=True)


@cache
def _sweep() -> None:
    """Remove the folders of processes that were killed before they could."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*-*"):
        with suppress(OSError, ValueError, OverflowError):
            found = folder.lstat()
            if found.st_uid == os.getuid() and time.time() - found.st_mtime > _STALE_SECONDS:
                try:
                    os.kill(int(folder.name.removeprefix(_PREFIX).partition("-")[0]), 0)
                except ProcessLookupError:
                    shutil.rmtree(folder)
