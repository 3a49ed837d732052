"""`Session`: a handle on one conversation in an agent's journal."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import msgspec

from ..core.events import Emit
from ..core.failures import SetupError
from ..core.messages import Json, Message, Prompt, ToolCall, plain, user_message
from ..core.result import Result
from ..core.shapes import Misfit
from ..core.text import clean
from ..core.typevars import ContextT, OutputT
from ..gateway.gateway import ignore
from ..journal import approvals, branches, erasing, sending
from ..journal.facts import Cancel
from ..journal.owners import ANYONE, Tenancy
from ..journal.store import Journal, check_id, unknown
from ..tools.context import Context, Kit
from .background import StartedRun
from .context.compaction import Compactor
from .following import Following
from .handoffs import agent_in_charge
from .harness import Harness
from .run.active import ActiveRun
from .run.mailbox import screened
from .run.request import RunOptions, RunRequest
from .run.stream import Run
from .starting import Runs, T

if TYPE_CHECKING:
    from .rewinding import ChangedFile, Rewound


class Session(Runs[ContextT, OutputT]):
    """One conversation, with the same `run` and `stream` as an agent.

    Any process that opens the same journal can hold a handle on it, and one of them at a time may
    run. Use it with `async with` to end its processes afterwards. If the handle has an owner, every
    method raises `WrongOwner` for a session that is not theirs.

    Blocking code can wrap any of its async methods in `asyncio.run`.
    """

    def __init__(self, agent: Harness, id: str | None = None, tenancy: Tenancy = ANYONE) -> None:
        self.agent = agent
        self.id = agent.journal.new_id() if id is None else id
        check_id(self.id)
        self._name = id
        self._is_unnamed = id is None
        self.tenancy = tenancy
        # Another owner's handle must not share the session's processes, which it could end.
        key = self.id if tenancy.owner is None else f"{tenancy.owner}\n{self.id}"
        self.kit = agent.kits.setdefault(key, Kit())
        self.output = agent.output
        self._latest = RunRequest()
        self._used = False

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    def prepare(self, request: RunRequest, emit: Emit = ignore) -> ActiveRun:
        """A run of this session, not yet opened. One that resumes keeps what the last was given."""
        if request.resumes:
            request.take_over(self._latest)
        request.tenancy = self.tenancy
        request.is_unnamed, self._is_unnamed = self._is_unnamed, False
        request.session_name = self._name
        request.on_move = self._move
        self._used = True
        if request.refusal is None:
            self._latest = RunRequest(
                context=request.context, model=request.model, check=request.check
            )
        return ActiveRun(self.agent, self.id, request, kit=self.kit, emit=emit)

    def _move(self, agent: Harness, id: str) -> None:
        self.agent, self.id = agent, id

    def prepare_last(self, request: RunRequest, emit: Emit = ignore) -> ActiveRun:
        """`prepare`, for a run with which the session's processes end."""
        request.clean_up = self.close
        request.is_last = True
        return self.prepare(request, emit)

    @overload
    async def resume(self, **options: Unpack[RunOptions[ContextT]]) -> Result[OutputT]: ...
    @overload
    async def resume(
        self, *, output: type[T], **options: Unpack[RunOptions[ContextT]]
    ) -> Result[T]: ...
    @overload
    async def resume(
        self, *, output: Any, **options: Unpack[RunOptions[ContextT]]
    ) -> Result[Any]: ...
    async def resume(
        self, *, output: Any = None, **options: Unpack[RunOptions[ContextT]]
    ) -> Result[Any]:
        """Carry on the last run, after a pause, a limit or a crash. A completed one is returned.

        It keeps its spend, turns and time. A `budget=` raises the limits that it names.

        A run's own `context`, `model` and `check` are not stored, so another handle must be given
        them again. So must an answer's type, unless it is a class that this process has imported:
        otherwise the answer is plain JSON. An agent that lacks a waiting call's tool cannot resume.

        Raises:
            Failure: As `run` does. `SetupError` if the session has no run.
        """
        return await self.perform(RunRequest.of(None, output, options))

    @overload
    def stream_resume(self, **options: Unpack[RunOptions[ContextT]]) -> Run[OutputT]: ...
    @overload
    def stream_resume(
        self, *, output: type[T], **options: Unpack[RunOptions[ContextT]]
    ) -> Run[T]: ...
    @overload
    def stream_resume(
        self, *, output: Any, **options: Unpack[RunOptions[ContextT]]
    ) -> Run[Any]: ...
    def stream_resume(
        self, *, output: Any = None, **options: Unpack[RunOptions[ContextT]]
    ) -> Run[Any]:
        """`resume`, with its events."""
        return self._watch(lambda: RunRequest.of(None, output, options))

    async def start(
        self,
        prompt: Prompt | None = None,
        *,
        output: Any = None,
        **options: Unpack[RunOptions[ContextT]],
    ) -> None:
        """Begin a run that goes on in this event loop, whether or not anyone follows it.

        It takes what `run` does. With no prompt, it resumes the last run. It returns once the run
        has begun, and the run ends with the loop.

        Raises:
            Failure: The run could not begin, as when the session is busy.
        """
        if prompt is None:
            request = RunRequest.of(None, output, options)
        else:
            request = self._request(prompt, output, options)
        await self.begin(request)

    async def begin(self, request: RunRequest) -> None:
        """`start`, for a request that is made already."""
        await StartedRun(partial(self.prepare, request)).begun()

    def follow(self, after: str | None = None) -> Following:
        """The events of the latest run up to its `Done`, wherever it runs or ran.

        In the process that started the run, text comes piece by piece. A follower in another gets
        each reply whole once it is recorded, less any part that it has had, and no `Progress` or
        `Subagent` events. `Done.reason` is `crashed` if the run's process has died.

        Args:
            after: The `last_id` of an earlier follower, in any process, to go on from.

        Raises:
            SetupError: When it is read, if the session has no run, or `after` is not of it.
        """
        return Following(self.agent.journal, self.id, after, self.check_owner)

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

    async def approve(self, call_id: str, *, by: str = "", input: Json | None = None) -> None:
        """Let one waiting call run, once, at the next `resume`.

        Args:
            call_id: As `pending` gives it.
            by: Who approves it, for the record.
            input: Arguments to run it with instead. Hooks and deny rules judge those too.

        Raises:
            SetupError: No such call waits, or `input` does not fit its tool.
        """
        if input is not None:
            input = await self._checked(call_id, input)
        journal = await self._own()
        await approvals.answer(journal, self.id, call_id, True, by=clean(by), input=input)

    async def _checked(self, call_id: str, input: Json) -> Json:
        """A mistake is cheap now, and at the resume would use up the approval."""
        names = [call.name for call in await self.pending() if call.id == call_id]
        state = await self.agent.journal.state(self.id)
        try:
            checked = msgspec.convert(plain(input), Json)
            for each in agent_in_charge(self.agent, state.handoff).equipment.tools:
                if each.name in names and "/" not in call_id:
                    each.read(checked)
        except (Misfit, TypeError, msgspec.ValidationError) as error:
            raise SetupError(f"input= does not fit the call, which still waits: {error}") from None
        return checked

    async def deny(self, call_id: str, why: str = "", *, by: str = "") -> None:
        """Refuse one waiting call. The model is told why at the next `resume`."""
        journal = await self._own()
        await approvals.answer(journal, self.id, call_id, False, clean(why), by=clean(by))

    async def answer(self, call_id: str, text: str, *, by: str = "") -> None:
        """Reply to a question that paused the run. The model gets it at the next `resume`."""
        journal = await self._own()
        await approvals.answer(journal, self.id, call_id, True, clean(text), by=clean(by))

    async def steer(self, prompt: Prompt) -> None:
        """Say something to the model before its next turn, wherever the session is running.

        If the run is paused, this is kept for it. Unlike a new prompt, it closes no waiting call.

        Raises:
            Stopped: A UserPromptSubmit hook refused it, so it was not stored.
        """
        journal = await self._own()
        steering = await screened(self.agent.equipment.hooks, self._context(), user_message(prompt))
        await journal.post(self.id, steering)

    async def send(self, event: str, value: object = None) -> bool:
        """Send an event to the session's workflow. It is kept until a `flow.wait` takes it.

        Gives whether one waits for it now. The workflow goes on when it is next run, which a host
        or `wait=True` sees to. Up to 1,000 events are kept, and one that was sent in time counts,
        however late the workflow is run.

        Raises:
            SetupError: The session is unknown or has completed, or the value cannot be stored or is
                not of the type that is awaited.
        """
        return await sending.send(await self._own(), self.id, event, value)

    async def cancel(self) -> None:
        """Stop the run that is under way, wherever that is."""
        journal = await self._own()
        await journal.post(self.id, Cancel())

    async def compact(self) -> bool:
        """Sum up the conversation now, under the agent's budget. False if that would not help.

        That is no part of the last run's cost or cap.
        """
        async with self._idle().between_runs() as gateway:
            if gateway.state.turn.calls:
                raise SetupError(
                    "calls are waiting in this session: answer them and resume it first"
                )
            agent = agent_in_charge(self.agent, gateway.state.handoff)
            tools, setup = await agent.equipment.prepare(gateway, None)
            gateway.equip(tools)
            return await Compactor(gateway, setup, True).compact_now()

    async def switch(self, mode: str) -> None:
        """Go on in another permission mode, in this session alone."""
        async with self._idle().between_runs() as gateway:
            await gateway.switch(mode)

    async def fork(
        self, turn: int | None = None, *, id: str | None = None
    ) -> Session[ContextT, OutputT]:
        """A new session with this one's turns up to `turn`, or all. A negative one counts back.

        Turns count from 1 through all of the session's runs, as `norma sessions show` numbers them:
        0 keeps none, and -1 all but the last. After a cut in the middle of a run, `resume` carries
        that run on.

        The fork shares this session's entries, and changes no file. It keeps the owner, the labels
        and the permission mode, but no approval and no remembered rule. A call that was waiting is
        closed as not run.
        """
        made = await branches.fork(self.agent.journal, self.id, turn, id, self.tenancy)
        return Session(self.agent, made, self.tenancy)

    async def rewind(self, turn: int) -> Rewound:
        """Take the conversation, and the files that it changed, back to just after `turn`.

        Turns count as for `fork`. Changes by file tools and commands are undone, those of subagents
        too. If anything but the agent's own foreground commands has changed one of those files
        since, it names the file and touches nothing.

        What the dropped turns cost still counts against their run's cap. They stay in the journal
        until the session is deleted, but are no longer shown, searched or exported.
        """
        from .rewinding import rewind

        return await rewind(await self._own(), self.id, turn)

    async def changes(self, turn: int = 0) -> list[ChangedFile]:
        """The files that file tools and commands have changed since `turn`, as then and as now.

        Raises:
            SetupError: The session has not begun, or has no such turn.
        """
        from .rewinding import changed_since

        return await changed_since(self.agent.journal, self.id, turn)

    async def expose(self, port: int) -> str:
        """Let this machine reach a server that a sandboxed command started, and give its URL.

        It listens on 127.0.0.1 until the session closes, under the same port if that is free.

        Raises:
            SetupError: It is no port, or no command has run in the session's own network.
        """
        from ..tools.shell.network import SessionNetwork

        return f"http://127.0.0.1:{self.kit.get(SessionNetwork).expose(port)}"

    async def delete(self) -> None:
        """Erase the conversation and its subagents', except for the turns that a fork shares.

        Its spend leaves the reports too, but no budget gets money back. On SQLite, entries go a few
        at a time while other runs go on, and then the file's unused space is zeroed. The file does
        not shrink. If the process dies half way, the sessions are gone, and the next deletion
        removes their traces.
        """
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
        return Context(self._latest.context, "", self.id, agent.root, agent.permissions, self.kit)
