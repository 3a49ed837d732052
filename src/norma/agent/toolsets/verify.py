"""Norma runs the commands that verify the work, so that no model's word decides."""

import itertools
import re
import shutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from ...core.durations import parse_duration
from ...core.failures import SetupError
from ...core.messages import Message
from ...core.text import clean, keep_ends, one_line
from ...gateway.gateway import current
from ...gateway.hooks import Block, End
from ...gateway.hosts import update_access
from ...journal.facts import Checked
from ...tools.context import Context
from ...tools.definition import Tool
from ...tools.registry import Toolset
from ..context.window import is_prompt

TIMEOUT = 1800
CANNOT_RUN = (126, 127)
"""The shell's exit codes for a program that is not executable, and one that is not found."""
_SHOWN = 8000
_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""", re.DOTALL)
_PROGRAM = re.compile(r"(?:^|&&|;)\s*(?:\w+=\S*\s+)*([\w/][\w./+-]*)(?=[\s;]|$)")


async def check(
    context: Context[Any],
    command: str,
    seconds: float = TIMEOUT,
    env: Mapping[str, str] | None = None,
) -> Checked:
    """Run a command in the project's root and sandbox. It passes if it exits with 0 in time.

    No allow rule is consulted: the caller vouches for the command.
    """
    gateway = current.get()
    if gateway is not None and gateway.kit is context.kit:
        update_access(gateway)
    checked = await _run(context, command, seconds, env or {})
    if gateway is not None:
        await gateway.record(checked)
    return checked


async def _run(
    context: Context[Any], command: str, seconds: float, env: Mapping[str, str]
) -> Checked:
    from ...tools.shell.commands import RESTARTS, start

    for _ in range(1 + RESTARTS):
        running = await start(context, command, env, unsandboxed=False)
        try:
            in_time = await running.process.wait(seconds)
            passed = in_time and running.status == "completed"
            ending = running.ending if in_time else f"Not done after {seconds:g} s."
        finally:
            await running.stop(0.025)
        if not running.unstarted:
            break
    code = running.code if in_time and not (running.unstarted or running.flooded) else None
    output = keep_ends(running.secrets.mask(running.output.ends()).rstrip(), _SHOWN)
    return Checked(command, passed, clean(f"{output}\n[{ending}]".lstrip()), code)


def _programs_assumed(command: str, task: str) -> list[str]:
    """Those that it seems to start, less any that the task names or could put in the project."""
    words = set(re.findall(r"\w+(?:[.+-]+\w+)*", task.lower()))
    found = _PROGRAM.findall(_QUOTED.sub("''", command))
    return [n for n in found if n.lower() not in words and (n[0] == "/" or "/" not in n)]


async def seems_mistyped(command: str, task: str, passes: Callable[[str], Awaitable[bool]]) -> bool:
    """Whether a check starts a program that is missing, and that the task is not to provide.

    Only then is it run before the work, since it may be slow, or hang until the work is done.

    Args:
        command: The check.
        task: What is to be done, in words.
        passes: Runs a line of shell where the check will run.
    """
    programs = _programs_assumed(command, task)
    return bool(programs) and not await passes(f"type {' '.join(programs)}")


async def require_programs(context: Context[Any], command: str, task: str, seconds: float) -> None:
    """Raise `SetupError`, before any work is paid for, if a check cannot be run."""

    async def passes(line: str) -> bool:
        is_here = all(map(shutil.which, _programs_assumed(command, task)))
        return is_here or (await _run(context, line, seconds, {})).passed

    if not await seems_mistyped(command, task, passes):
        return
    checked = await check(context, command, seconds)
    if checked.exit_code in CANNOT_RUN:
        raise SetupError(
            f"{_cannot_run(checked)}. If the work is to provide the program, name it in the prompt"
        )


def summary(command: str, passed: bool, output: str) -> str:
    """How a check went, in one line."""
    return f"`{command}` passes" if passed else f"`{command}` fails: {_gist(output)}"


def report(failed: Checked) -> str:
    """What a model is told of a check that failed."""
    line = summary(failed.command, False, failed.output)
    return f"{line}\n\nSo the work is not done:\n{failed.output}"


class Verify(Toolset):
    """A run completes only once these commands pass. Until then the model is shown why not.

    Norma itself runs them in the sandbox whenever the model stops. They need no allow rule, and
    each has `timeout`, 30 minutes by default.

    A command whose program cannot be run (exit 126 or 127) raises `SetupError` before the model is
    asked, unless the work may provide the program: it is a relative path, or a prompt names it.
    Then the model is told once, and the run is `Stopped` if the command fails in the same way
    again.
    """

    def __init__(self, *commands: str, timeout: str | float | timedelta = TIMEOUT) -> None:
        if not commands or not all(isinstance(each, str) and each.strip() for each in commands):
            raise SetupError("a verify command is empty, or not text: give one such as 'pytest -q'")
        self._commands = commands
        self._timeout = parse_duration(timeout)
        self.hooks = {"Stop": self._at_stop}

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        """It has none. This is the last moment before the model is paid."""
        if (gateway := current.get()) is not None:
            task = " ".join(each.text for each in gateway.state.messages if is_prompt(each))
            for command in self._commands:
                await require_programs(context, command, task, self._timeout)
        return ()

    async def instructions(self, context: Context[Any]) -> str:
        """Tell the model which commands have to pass."""
        listed = "\n".join(self._commands)
        return (
            f"When you stop, these commands are run. The work is done only if they pass:\n{listed}"
        )

    async def _at_stop(self, context: Context[Any], messages: list[Message]) -> Block | End | None:
        for command in self._commands:
            checked = await check(context, command, self._timeout)
            context.progress(summary(command, checked.passed, checked.output))
            if not checked.passed:
                told = report(checked)
                hopeless = checked.exit_code in CANNOT_RUN and _was_told(messages, told)
                return End(_cannot_run(checked)) if hopeless else Block(told)
        return None


def _was_told(messages: Sequence[Message], text: str) -> bool:
    """Whether the model has had its chance to mend this, since the user last spoke."""
    since = itertools.takewhile(lambda each: not is_prompt(each), reversed(messages))
    return any(each.synthetic and text in each.text for each in since)


def _cannot_run(checked: Checked) -> str:
    said = one_line(checked.output.rpartition("\n[")[0].rpartition("\n")[2], 120)
    return (
        f"the verify command `{one_line(checked.command, 80)}` cannot be run ({said}): "
        "install its program, or mend the command"
    )


def _gist(output: str) -> str:
    """The last line that the command printed, and the start of how it ended."""
    printed, _, ending = f"\n{output}".rpartition("\n[")
    last = printed.rstrip().rpartition("\n")[2].strip("=_- ")
    return f"{one_line(last, 160)} [{one_line(ending, 160)}".strip()
