"""Norma runs the commands that verify the work, so that no model's word decides."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from ..core.durations import parse_duration
from ..core.failures import SetupError
from ..core.text import clean, keep_ends, one_line
from ..gateway.gateway import current
from ..gateway.hooks import Block
from ..journal.facts import Checked
from ..tools.context import Context
from ..tools.registry import Toolset

TIMEOUT = 1800
_SHOWN = 8000


async def check(
    context: Context[Any],
    command: str,
    seconds: float = TIMEOUT,
    env: Mapping[str, str] | None = None,
) -> Checked:
    """Run a command in the project's root and sandbox. It passes if it exits with 0 in time.

    No allow rule is consulted: the caller vouches for the command.
    """
    from ..tools.shell.commands import RESTARTS, start

    for _ in range(1 + RESTARTS):
        running = await start(context, command, env or {}, unsandboxed=False)
        try:
            in_time = await running.process.wait(seconds)
            passed = in_time and running.status == "completed"
            ending = running.ending if in_time else f"Not done after {seconds:g} s."
        finally:
            await running.stop(0.025)
        if not running.unstarted:
            break
    code = running.code if in_time and not (running.unstarted or running.flooded) else None
    output = keep_ends(running.output.ends().rstrip(), _SHOWN)
    checked = Checked(command, passed, clean(f"{output}\n[{ending}]".lstrip()), code)
    if (gateway := current.get()) is not None:
        await gateway.record(checked)
    return checked


class Verify(Toolset):
    """A run completes only once these commands pass. Until then the model is shown why not."""

    def __init__(self, *commands: str, timeout: str | float | timedelta = TIMEOUT) -> None:
        if not commands or not all(isinstance(each, str) and each.strip() for each in commands):
            raise SetupError("a verify command is empty, or not text: give one such as 'pytest -q'")
        self._commands, self._timeout = commands, parse_duration(timeout)
        self.hooks = {"Stop": self._at_stop}

    async def instructions(self, context: Context[Any]) -> str:
        listed = "\n".join(self._commands)
        return (
            f"When you stop, these commands are run. The work is done only if they pass:\n{listed}"
        )

    async def _at_stop(self, context: Context[Any], messages: object) -> Block | None:
        for command in self._commands:
            checked = await check(context, command, self._timeout)
            why = "" if checked.passed else f": {_gist(checked.output)}"
            context.progress(f"`{command}` {'passes' if checked.passed else 'fails'}{why}")
            if not checked.passed:
                return Block(f"`{command}` fails{why}\nSo the work is not done:\n{checked.output}")
        return None


def _gist(output: str) -> str:
    """The last line that the command printed, and the start of how it ended."""
    printed, _, ending = f"\n{output}".rpartition("\n[")
    last = printed.rstrip().rpartition("\n")[2].strip("=_- ")
    return f"{one_line(last, 160)} [{one_line(ending, 160)}".strip()
