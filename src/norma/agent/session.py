"""`Session`: a handle on one conversation in an agent's journal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from ..core.events import Emit
from ..core.failures import SetupError
from ..core.messages import Message, Prompt, ToolCall, user_message
from ..core.result import Result
from ..core.text import clean
from ..gateway.gateway import ignore
from ..journal import approvals, branches, erasing
from ..journal.facts import Cancel
from ..journal.owners import ANYONE, Tenancy
from ..journal.store import Journal, check_id, unknown
from ..tools.context import Context, Kit
from .context.compaction import Compactor
from .harness import Harness
from .run.active import ActiveRun
from .run.mailbox import screened
from .run.request import RunOptions, RunRequest
from .run.stream import Run
from .starting import Runs, T

if TYPE_CHECKING:
    from .rewinding import Rewound


class Session(Runs):
    """One conversation, with the same `run` and `stream` as an agent.

    Any process that opens the same journal can hold a handle on it, and one of them at a time may
    run. Use it with `async with` to end its processes afterwards. If the handle has an owner, every
    method raises `WrongOwner` for a session that is not theirs.
    """

    def __init__(self, agent: Harness, id: str | None = None, tenancy: Tenancy = ANYONE) -> None:
        self.agent = agent
        self.id = agent.journal.new_id() if id is None else id
        check_id(self.id)
        self.tenancy = tenancy
        # Another owner's handle must not share the session's processes, which it could end.
        key = self.id if tenancy.owner is None else f"{tenancy.owner}\n{self.id}"
        self.kit = agent.kits.setdefault(key, Kit())
        self._value: Any = None
        self._used = False

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    def prepare(self, request: RunRequest, emit: Emit = ignore) -> ActiveRun:
        """A run of this session, not yet opened. One that resumes keeps the last one's context."""
        if request.resumes and request.context is None:
            request.context = self._value
        request.tenancy = self.tenancy
        self._used = True
        self._value = request.context
        return ActiveRun(self.agent, self.id, request, kit=self.kit, emit=emit)

    def prepare_last(self, request: RunRequest, emit: Emit = ignore) -> ActiveRun:
        """`prepare`, for a run with which the session's processes end."""
        request.clean_up = self.close
        request.is_last = True
        return self.prepare(request, emit)

    @overload
    async def resume(self, *, output: type[T], **options: Unpack[RunOptions]) -> Result[T]: ...
    @overload
    async def resume(self, *, output: Any = None, **options: Unpack[RunOptions]) -> Result[Any]: ...
    async def resume(self, *, output: Any = None, **options: Unpack[RunOptions]) -> Result[Any]:
        """Carry on the last run, after a pause, a limit or a crash. A completed one is returned.

        It keeps its spend, turns and time. A `budget=` raises the limits that it names.

        Raises:
            Failure: As `run` does. `SetupError` if the session has no run.
        """
        return await self.perform(RunRequest.of(None, output, options))

    def stream_resume(self, *, output: Any = None, **options: Unpack[RunOptions]) -> Run[Any]:
        """`resume`, with its events."""
        return self.watch(RunRequest.of(None, output, options))

    async def messages(self) -> list[Message]:
        """The conversation as the model would next see it."""
        state = await self.agent.journal.state(self.id)
        await self.check_owner()
        return state.messages

    async def pending(self) -> list[ToolCall]:
        """The calls that wait for approval, those of subagents included."""
        waiting = await approvals.pending(self.agent.journal, self.id)
        await self.check_owner()
        return [each.call for each in waiting]

    async def approve(self, call_id: str) -> None:
        """Let one waiting call run, with exactly its arguments, at the next `resume`."""
        await approvals.answer(await self._own(), self.id, call_id, allow=True)

    async def deny(self, call_id: str, why: str = "") -> None:
        """Refuse one waiting call. The model is told why at the next `resume`."""
        await approvals.answer(await self._own(), self.id, call_id, allow=False, why=clean(why))

    async def answer(self, call_id: str, text: str) -> None:
        """Reply to a question that paused the run. The model gets it at the next `resume`."""
        await approvals.answer(await self._own(), self.id, call_id, allow=True, why=clean(text))

    async def steer(self, prompt: Prompt) -> None:
        """Say something to the model before its next turn, wherever the session is running.

        Raises:
            Stopped: A UserPromptSubmit hook refused it, so it was not stored.
        """
        journal = await self._own()
        steering = await screened(self.agent.equipment.hooks, self._context(), user_message(prompt))
        await journal.post(self.id, steering)

    async def cancel(self) -> None:
        """Stop the run that is under way, wherever that is."""
        journal = await self._own()
        await journal.post(self.id, Cancel())

    async def compact(self) -> bool:
        """Sum up the conversation now, under the agent's budget. False if that would not help."""
        async with self._idle().between_runs() as gateway:
            if gateway.state.turn.calls:
                raise SetupError(
                    "calls are waiting in this session: answer them and resume it first"
                )
            tools, setup = await self.agent.equipment.prepare(gateway, None)
            gateway.equip(tools)
            return await Compactor(gateway, setup, True).compact_now()

    async def switch(self, mode: str) -> None:
        """Go on in another permission mode, in this session alone."""
        async with self._idle().between_runs() as gateway:
            await gateway.switch(mode)

    async def fork(self, turn: int | None = None, *, id: str | None = None) -> Session:
        """A new session with this one's turns up to `turn`, or all. A negative one counts back."""
        made = await branches.fork(self.agent.journal, self.id, turn, id, self.tenancy)
        return Session(self.agent, made, self.tenancy)

    async def rewind(self, turn: int) -> Rewound:
        """Take the conversation, and what the file tools changed, back to just after `turn`."""
        from .rewinding import rewind

        return await rewind(await self._own(), self.id, turn)

    async def delete(self) -> None:
        """Erase the conversation and its subagents', except for the turns that a fork shares."""
        async with self.agent.erasing():
            await erasing.delete(self.agent.journal, self.id, tenancy=self.tenancy)
        await self.close()

    async def close(self) -> None:
        """End the session's processes. Its conversation stays, and can go on."""
        hooks = self.agent.equipment.hooks
        was_used = self._used
        self._used = False
        try:
            if was_used and "SessionEnd" in hooks.at:
                await hooks.fire("SessionEnd", self._context())
        finally:
            await self.kit.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def check_owner(self) -> None:
        """Raise `WrongOwner` if this handle may not use the session.

        Call it after a read, since the session may have been made just before that.
        """
        if self.tenancy.owner is not None:
            self.tenancy.check(self.id, await self.agent.journal.tenancy(self.id))

    async def _own(self) -> Journal:
        """The journal, to change the session in. An owner's must be there, and be theirs."""
        journal = self.agent.journal
        if self.tenancy.owner is not None:
            found = await journal.tenancy(self.id)
            if found is None:
                raise unknown(self.id)
            self.tenancy.check(self.id, found)
        return journal

    def _idle(self) -> ActiveRun:
        return ActiveRun(self.agent, self.id, RunRequest(tenancy=self.tenancy), kit=self.kit)

    def _context(self) -> Context[Any]:
        agent = self.agent
        return Context(self._value, "", self.id, agent.root, agent.permissions, self.kit)
