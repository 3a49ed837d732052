"""The one way in which a tool starts a command, and the session's record of those it started."""

import asyncio
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from ...core.failures import ToolError
from ...core.messages import Json
from ...permissions.actions import Touches
from ...permissions.masking import MASK, MaskedStream, Secrets
from ...permissions.placeholders import Placeholders
from ...permissions.sandbox import SandboxView
from ...permissions.shell import MAX_LINE
from ...system.processes import Process
from ...system.threads import in_thread
from ..context import Context
from ..hosts import HostAccess
from ..secrets import grants_of, known_secrets
from ..spill import Spills
from ..warning import warn_once
from .network import SessionNetwork
from .output import MAX_BYTES, Output, decode

MAX_RUNNING = 64
RESTARTS = 2
"""For a command that is `unstarted`."""
GRACE = 2.0
"""Seconds between SIGTERM and SIGKILL when there is no hurry."""

Unsandboxed = Annotated[bool, "Ask to run outside the sandbox, if the sandbox made it fail"]

_AS_JOB = ("bash", "-c", 'set -m; "$@"; exit', "bash")
"""Gives a program the terminal to itself, or ctrl+c would end the sandbox around it."""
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
_WALLED = re.compile(
    rb"read-only file system|permission denied|not permitted|resource busy|connection refused"
    rb"|unreachable|name resolution|could(n't| not) (resolve|connect)|failed to connect"
    rb"|EROFS|EAI_AGAIN|ECONNREFUSED|only add regular files|unsupported file type",
    re.IGNORECASE,
)
_WITHHELD = (
    "Commands do not get {}, which may hold a secret. Only the user can pass it on, with --env "
    "or the permissions' env."
)
_WALLS = (
    "The sandbox may be the cause. It shows only the project and its toolchain. Write in the "
    "project or $TMPDIR, not in /tmp or ~; git's config is read-only, and denied files cannot be "
    "opened. Unless the network was granted, a command reaches the session's own servers, and "
    "other hosts only through $HTTPS_PROXY. If there is no other way, set unsandboxed."
)
_PLANNING = "In plan mode the sandbox has no network, and only $TMPDIR is writable."
_HIDES_STATUS = re.compile(r"[|;\n]")
_MASKED = (
    "In the sandbox, a file of secrets such as .env is a read-only copy with masks for its values, "
    "unless the command names the file, which needs approval."
)


def touches_command(given: Json) -> Touches:
    """The `touches` of a tool whose arguments are `command` and perhaps `unsandboxed`."""
    return Touches(command=given["command"], unsandboxed=bool(given.get("unsandboxed")))


class RunningCommand:
    """A line of shell that was started. What it prints is masked before anything keeps it."""

    def __init__(
        self,
        line: str,
        output: Output,
        secrets: Secrets,
        start: Callable[[Callable[[bytes], None]], Process],
    ) -> None:
        self.line, self.output, self.secrets = line, output, secrets
        self._stream, self._adding = MaskedStream(secrets), threading.Lock()
        self.sandboxed = False
        self.read_only = False
        self.met_refusal: Callable[[], bool] = bool
        """Whether the proxy has refused a host that the model has yet to hear of."""
        self.withheld: list[str] = []
        """Variables of this process that it does not get."""
        self.stopped = False
        self.flooded = False
        self.last_output = time.monotonic()
        self._started = threading.Event()
        self.process = start(self._add)
        self._started.set()

    def _add(self, data: bytes) -> None:
        if data:
            self.last_output = time.monotonic()
        if self.flooded:
            return
        with self._adding:
            self.output.add(self._stream.feed(data))
        if self.output.path and self.output.size > MAX_BYTES:
            self.flooded = True
            self._started.wait()
            self.process.kill()

    @property
    def code(self) -> int | None:
        """Its exit code: None while it runs, and 126 if it could not be started."""
        exit = self.process.exit
        if not exit.done():
            return None
        return 126 if exit.exception() else exit.result()

    @property
    def status(self) -> str:
        """One of "running", "killed" (by `stop`), "failed" and "completed"."""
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
        latest = self.output.since(self.output.size - 4000)[1]
        text = decode(latest)
        if self.met_refusal():  # The gateway says what came of that.
            return f"Exit code {self.code}."
        words = set(re.findall(r"\w{3,}", text) + re.findall(r"\$\{?(\w+)", self.line))
        if self.code and (named := [each for each in self.withheld if each in words]):
            return f"Exit code {self.code}. {_WITHHELD.format(', '.join(named))}"
        if self.code and self.sandboxed and MASK.search(text):
            return f"Exit code {self.code}. {_MASKED}"
        if self.code and self.sandboxed and (_WALLED.search(latest) or _misses_a_file(text)):
            return f"Exit code {self.code}. {self._walls}"
        return f"Exit code {self.code}."

    @property
    def hidden_failure(self) -> str | None:
        """The note on the sandbox, if it seems to have stopped a command whose status was lost."""
        if not self.sandboxed or self.met_refusal() or not _HIDES_STATUS.search(self.line.strip()):
            return None
        latest = self.output.since(self.output.size - 1500)[1]
        is_searched_for = _WALLED.search(self.line.encode(errors="replace"))
        if (_WALLED.search(latest) and not is_searched_for) or _misses_a_file(decode(latest)):
            return self._walls
        return None

    @property
    def _walls(self) -> str:
        return _PLANNING if self.read_only else _WALLS

    @property
    def left_processes(self) -> bool:
        """Bubblewrap kills them all, though its own last process may still be on its way out."""
        return not (self.process.gone or (self.sandboxed and sys.platform == "linux"))

    @property
    def unstarted(self) -> bool:
        """Bubblewrap gives up if something that it would hide, such as a socket, has just gone."""
        return self.sandboxed and self.code == 1 and self.output.ends().startswith("bwrap: ")

    async def stop(self, grace: float = GRACE) -> None:
        """End it and all that it started, killing what is left after `grace` seconds."""
        self.stopped |= self.code is None
        await self.process.stop(grace)


def _misses_a_file(output: str) -> bool:
    """Whether a command failed to find something that is there outside the sandbox."""
    lines = [line for line in output.splitlines() if re.search("(?i)no such file|not found", line)]
    paths = [path for line in lines[-5:] for path in re.findall(r"(?<![\w.])/[^\s'\":]+", line)]
    return any(os.path.lexists(path) and not path.startswith(("/usr/", "/bin/")) for path in paths)


async def start(
    ctx: Context[Any],
    line: str,
    env: Mapping[str, str],
    *,
    unsandboxed: bool,
    terminal: tuple[int, int] | None = None,
) -> RunningCommand:
    """Start a line of bash in the project's root, and in the sandbox if there is one.

    Args:
        ctx: That of the call. The command ends with its session at the latest.
        line: What bash is to run.
        env: Variables on top of those that the permissions let through.
        unsandboxed: Whether it runs outside the sandbox. The caller has had that permitted.
        terminal: The rows and columns of a pseudo-terminal, if it is to have one.

    Raises:
        ToolError: The line is empty or too long, too many commands are running, or this is Windows.
    """
    if sys.platform == "win32":
        raise ToolError("commands need Linux or macOS: on Windows, run Norma inside WSL")
    if not line.strip() or "\0" in line:
        raise ToolError("the command is empty, or holds a NUL character")
    if len(line.encode(errors="replace")) >= MAX_LINE:
        raise ToolError(f"a command is under {MAX_LINE:,} bytes: put it in a file, and run that")
    # In this order, so that the processes end before what they rely on goes.
    spills = ctx.kit.get(Spills)
    ctx.kit.get(Placeholders)
    ctx.kit.get(SessionNetwork)
    commands = ctx.kit.get(Commands)
    commands[:] = [each for each in commands if not each.process.gone]
    if len(commands) >= MAX_RUNNING:
        raise ToolError(f"{MAX_RUNNING} commands are running: stop some with TaskStop first")
    own = {"TERM": "xterm"} if terminal else _UNATTENDED
    extra = {**own, "PWD": str(ctx.root), **env}
    bare = ["bash", "-c", line]

    def prepare() -> tuple[Path, dict[str, str], list[str] | None]:
        log, inner = spills.new_path(), [*_AS_JOB, *bare] if terminal else bare
        variables = ctx.permissions.variables(extra, sandboxed=not unsandboxed)
        named = ctx.permissions.secrets_named(line, ctx.root)
        secrets = known_secrets(ctx, named)
        if ctx.permissions.mask:
            secrets.learn_variables({**os.environ, **env})
        # The copies in a sandbox are masked even where results are not.
        masking = secrets if ctx.permissions.mask else Secrets()
        view = SandboxView(grants_of(ctx), masking, named, shown=[str(log.parent)])
        confined = None if unsandboxed else _confine(ctx, inner, variables, view)
        if confined is None and ctx.permissions.mask:
            known_secrets(ctx, ctx.permissions.secret_files(ctx.root).everywhere())
        return log, variables, confined

    log, variables, confined = await in_thread(prepare)
    argv = confined or bare
    command = RunningCommand(
        line,
        Output(None if terminal else log),
        ctx.kit.get(Secrets),
        lambda sink: Process(argv, cwd=ctx.root, env=variables, sink=sink, terminal=terminal),
    )
    command.sandboxed = confined is not None
    command.read_only = ctx.in_plan_mode
    command.met_refusal = ctx.kit.get(HostAccess).has_refused
    command.withheld = sorted(os.environ.keys() - variables.keys())
    commands.append(command)
    return command


def _confine(
    ctx: Context[Any], argv: list[str], env: Mapping[str, str], view: SandboxView
) -> list[str] | None:
    held, scratch = ctx.kit.get(Placeholders), ctx.kit.get(Spills).scratch()
    if ctx.in_plan_mode:  # Not even the session's own servers, which may be able to write.
        view = view._replace(read_only=True)
    elif sys.platform == "linux" and ctx.permissions.needs_proxy():
        view = view._replace(network=ctx.kit.get(SessionNetwork).entry(ctx))
    confined = ctx.permissions.confine(argv, ctx.root, scratch, env, held, view)
    if problem := ctx.permissions.sandbox_problem():
        warn_once(problem)
    return confined


class Commands(list[RunningCommand]):
    """Those that may still have processes. Closing it ends them."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await asyncio.gather(*(command.stop(0.5) for command in self))
        finally:
            for command in self:
                command.stopped = command.stopped or command.code is None
                command.process.kill()
