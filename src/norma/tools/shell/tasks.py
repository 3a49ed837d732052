"""Commands that go on between turns, and the tools that watch and stop them."""

import asyncio
import html
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from ...core.failures import ToolError
from ...core.text import choices, one_line
from ...system.threads import in_thread, wake_from_anywhere
from ..context import Context, Kit
from ..functions import tool
from ..paths import ROOM, page
from .commands import RunningCommand
from .output import Output

NOTICE = "<task-notification>"
"""How the news of a task's end begins."""

_MAX_WAIT_MS = 600_000


@dataclass
class BackgroundTask:
    """A command that goes on after its call, with the id that the model knows it by."""

    id: str
    kind: str
    command: RunningCommand
    description: str
    has_ended: bool = False
    """Set by its command's thread, after the notice of its end."""

    def __str__(self) -> str:
        code = "" if self.command.code is None else f", exit code {self.command.code}"
        line = one_line(self.command.line, 60)
        return f"{self.id} ({self.kind}) {self.command.status}{code}: {line}"

    @property
    def output(self) -> Output:
        """What its command has printed so far."""
        return self.command.output

    def notice(self) -> str:
        """What the model is told once it has ended: how, and where its output is."""
        summary = f"{one_line(self.description or self.command.line, 100)}: {self.command.ending}"
        fields = {
            "task-id": self.id,
            "task-type": self.kind,
            "status": self.command.status,
            "output-file": str(self.output.path),
            "summary": summary,
        }
        inner = "".join(f"<{k}>{html.escape(v, quote=False)}</{k}>\n" for k, v in fields.items())
        return f"{NOTICE}\n{inner}</task-notification>"


class Tasks(dict[str, BackgroundTask]):
    """A session's background tasks by id. An unknown id raises `ToolError`."""

    def __init__(self) -> None:
        super().__init__()
        self._waiters: set[asyncio.Future[None]] = set()

    async def add(self, kit: Kit, command: RunningCommand, kind: str, description: str = "") -> str:
        """Keep a command as a task, and say so."""
        task = BackgroundTask(f"task_{len(self) + 1}", kind, command, description)
        self[task.id] = task
        await in_thread(task.output.save)

        def ended(_: object) -> None:
            if not command.stopped:
                kit.notices.append(task.notice())
            task.has_ended = True
            for waiter in list(self._waiters):
                wake_from_anywhere(waiter)

        command.process.exit.add_done_callback(ended)
        return (
            f"Running in the background as {task.id}; you will be told when it ends. "
            f"TaskOutput shows its output, which goes to {task.output.path}"
        )

    def running(self) -> list[BackgroundTask]:
        """Those whose commands have not ended."""
        return [task for task in self.values() if not task.has_ended]

    async def first_end(self, among: list[BackgroundTask], seconds: float | None = None) -> bool:
        """Wait until one of these has ended and left its notice. False if none does in time."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            if not any(task.has_ended for task in among):
                await asyncio.wait([waiter], timeout=seconds)
        finally:
            self._waiters.discard(waiter)
        return any(task.has_ended for task in among)

    def __missing__(self, task_id: str) -> BackgroundTask:
        raise ToolError(f"there is no task {task_id!r}; {choices(task_id, self)}")


@tool(name="TaskOutput", read_only=True)
async def task_output(
    ctx: Context[Any],
    task_id: str,
    max_bytes: Annotated[int, Meta(ge=1)] = 30_000,
    block: Annotated[bool, "Wait for it to end, up to timeout_ms"] = False,
    timeout_ms: Annotated[int, Meta(ge=0)] = 30_000,
) -> str:
    """The status of a background command, and the end of its output."""
    task = ctx.kit.get(Tasks)[task_id]
    if block:
        await task.command.process.wait(min(timeout_ms, _MAX_WAIT_MS) / 1000)
    return f"{task}\n{task.output.tail(min(max_bytes, ROOM)) or '[No output.]'}"


@tool(name="TaskStop", approval=False)
async def task_stop(
    ctx: Context[Any], task_id: Annotated[str | None, "Leave it out to stop all"] = None
) -> str:
    """Stop a background command, with every process that it started."""
    tasks = ctx.kit.get(Tasks)
    if task_id is None:
        chosen = [task for task in tasks.values() if not task.command.process.gone]
    else:
        chosen = [tasks[task_id]]
    await asyncio.gather(*(task.command.stop() for task in chosen))
    return "\n".join(map(str, chosen)) or "No task is running."


@tool(name="TaskList", read_only=True)
async def task_list(ctx: Context[Any]) -> str:
    """List this session's background commands, oldest first."""
    lines = [str(task) for task in ctx.kit.get(Tasks).values()]
    return page(lines, None, len(lines)) if lines else "There are no tasks."


@tool(read_only=True)
async def sleep(seconds: Annotated[float, "From 1 to 3600"]) -> str:
    """Wait. To wait for a background command, TaskOutput with block is better."""
    seconds = min(max(seconds, 1), 3600)
    await asyncio.sleep(seconds)
    return f"Slept for {seconds:g} s."
