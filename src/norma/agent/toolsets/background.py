"""For a run that is its session's last: no background command is killed behind the model's back."""

import itertools
from typing import Any

from ...core.messages import Message
from ...core.text import one_line
from ...gateway.hooks import Block, End
from ...tools.context import Context
from ...tools.registry import Toolset
from ...tools.shell.tasks import Tasks
from ..context.window import is_prompt

_STILL_RUNNING = (
    "These still run, and nothing outlasts your final answer:\n{tasks}\n"
    "Wait for those that you need, with TaskOutput and block. End the others with TaskStop. "
    "Then give your whole answer again."
)


class AwaitBackground(Toolset):
    """Keeps a run from ending while its background commands go on.

    The model is asked once to wait for them or stop them. If it ends its turn all the same, the
    run waits, and the next one to end wakes the model. If none does in `seconds`, the run fails.
    """

    def __init__(self, seconds: float = 600) -> None:
        self._seconds = seconds
        self.hooks = {"Stop": self._at_stop}

    async def _at_stop(self, context: Context[Any], messages: list[Message]) -> Block | End | None:
        tasks = context.kit.get(Tasks)
        running = tasks.running()
        if not running:
            return None
        lines = [f"{task.id}: {one_line(task.command.line, 60)}" for task in running]
        since = itertools.takewhile(lambda each: not is_prompt(each), reversed(messages))
        told = "".join(each.text for each in since if each.synthetic)
        if not all(line in told for line in lines):
            return Block(_STILL_RUNNING.format(tasks="\n".join(lines)))
        context.progress(f"Waiting for {'; '.join(lines)}")
        if await tasks.first_end(running, self._seconds):
            return None
        return End(f"{lines[0]} did not end in {self._seconds:g} s, so it is stopped")
