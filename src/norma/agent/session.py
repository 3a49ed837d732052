"""`Session`: a handle on one conversation in an agent's journal."""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from ..core.events import Emit
from ..core.messages import Message, Prompt, ToolCall, user_message
from ..core.result import Result
from ..core.text import clean
from ..gateway.gateway import ignore
from ..journal import approvals, branches
from ..journal.facts import Cancel, Steer
from ..journal.store import check_id
from ..tools.context import Context, Kit
from . import between
from .runner import Job, Runner
from .runs import RunOptions, Runs, T, make_job
from .stream import Run

if TYPE_CHECKING:
    from .agent import Agent
    from .rewinding import Rewound


class Session(Runs):
    """Any process that opens the same journal can hold one, and one of them at a time may run."""

    def __init__(self, agent: Agent, id: str, kit: Kit) -> None:
        check_id(id)
        self.agent, self.id, self.kit = agent, id, kit
        self._context: Any = None
        self._used = False

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    def _session_for(self, job: Job) -> Session:
        if job.prompt is None and job.context is None:
            job.context = self._context
        self._used, self._context = True, job.context
        return self

    def runner(self, job: Job, emit: Emit = ignore) -> Runner:
        return self.agent.runner(self, job, emit)

    @overload
    async def resume(self, *, output: type[T], **options: Unpack[RunOptions]) -> Result[T]: ...
    @overload
    async def resume(self, *, output: Any = None, **options: Unpack[RunOptions]) -> Result[Any]: ...
    async def resume(self, *, output: Any = None, **options: Unpack[RunOptions]) -> Result[Any]:
        """Carry on the last run, after a pause, a limit or a crash. A completed one is returned."""
        job = make_job(None, output, options)
        return await self._session_for(job).runner(job).run()

    def stream_resume(self, *, output: Any = None, **options: Unpack[RunOptions]) -> Run[Any]:
        """`resume`, with its events."""
        job = make_job(None, output, options)
        return Run(self._session_for(job), job)

    async def messages(self) -> list[Message]:
        """The conversation as the model would next see it."""
        return (await self.agent.journal.state(self.id)).messages

    async def pending(self) -> list[ToolCall]:
        """The calls that wait for approval, those of subagents included."""
        return [each.call for each in await approvals.pending(self.agent.journal, self.id)]

    async def approve(self, call_id: str) -> None:
        """Let one waiting call run, with exactly its arguments, at the next `resume`."""
        await approvals.answer(self.agent.journal, self.id, call_id, allow=True)

    async def deny(self, call_id: str, why: str = "") -> None:
        await approvals.answer(self.agent.journal, self.id, call_id, allow=False, why=clean(why))

    async def answer(self, call_id: str, text: str) -> None:
        """Reply to a question that paused the run. The model gets it at the next `resume`."""
        await approvals.answer(self.agent.journal, self.id, call_id, allow=True, why=clean(text))

    async def steer(self, prompt: Prompt) -> None:
        """Say something to the model before its next turn, wherever the session is running."""
        await self.agent.journal.post(self.id, Steer(user_message(prompt)))

    async def cancel(self) -> None:
        """Stop the run that is under way, wherever that is."""
        await self.agent.journal.post(self.id, Cancel())

    async def compact(self) -> bool:
        """Sum up the conversation now, under the agent's budget. False if that would not help."""
        return await between.compact(self)

    async def switch(self, mode: str) -> None:
        """Go on in another permission mode, in this session alone."""
        await between.switch(self, mode)

    async def fork(self, turn: int | None = None, *, id: str | None = None) -> Session:
        """A new session with this one's turns up to `turn`, or all. A negative one counts back."""
        return self.agent.session(await branches.fork(self.agent.journal, self.id, turn, id))

    async def rewind(self, turn: int) -> Rewound:
        """Take the conversation, and what the file tools changed, back to just after `turn`."""
        from .rewinding import rewind

        return await rewind(self.agent.journal, self.id, turn)

    async def delete(self) -> None:
        """Erase the conversation and its subagents', except for the turns that a fork shares."""
        journal, how = self.agent.journal, self.agent.compaction
        async with nullcontext() if isinstance(how, bool) else how.erasing(journal):
            await branches.delete(journal, self.id)
        await self.close()

    async def close(self) -> None:
        """End the session's processes. Its conversation stays, and can go on."""
        agent, used, self._used = self.agent, self._used, False
        try:
            if used and "SessionEnd" in agent.equipment.hooks.at:
                context = Context(
                    self._context, "", self.id, agent.root, agent.permissions, self.kit
                )
                await agent.equipment.hooks.fire("SessionEnd", context)
        finally:
            await self.kit.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
