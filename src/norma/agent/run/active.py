"""The one way to open a run. It owns the claim, the scope, the deadline and the ending.

    result = await ActiveRun(harness, session, request).work(driver)

`work` holds the session (`claimed`), records the run from `Began` to `Ended` (`opened`), and stops
it at its deadline or at a cancel (`in_time`). A driver that keeps time for itself omits the last.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from msgspec.structs import replace

from ...budgets.reach import enter_scope, leave_scope
from ...core.answers import Answer
from ...core.events import Done, Emit, done_of
from ...core.failures import Cancelled, Failure, Invalid, JournalError, SessionBusy, SetupError
from ...core.messages import Json, Text, ToolResult
from ...core.result import Result
from ...core.shapes import Misfit
from ...core.text import clean, one_line
from ...gateway.gateway import Gateway, cancellation, current, ignore
from ...journal.facts import EDITION, Began, Ended, InboxNote, RunTerms, Said
from ...journal.owners import Tenancy
from ...journal.state import State
from ...journal.writer import Writer
from ...models.model import Model
from ...models.transcript import Transcript
from ...system.deadlines import Deadline, waiting_until
from ...system.inheritance import inherited
from ...tools.context import Kit
from ...tools.file_digests import FileDigests
from ..harness import Harness
from .mailbox import Mailbox, screened_history
from .request import Check, RunRequest, answer_for, name_of
from .scheduler import close_calls
from .scopes import RunScope, needs_owner, open_scope

Driver = Callable[["ActiveRun"], Awaitable[Any]]
"""Does a run's work through its gateway, and gives its output."""


class TakesSteps(Protocol):
    """A workflow, to the code that its function calls."""

    is_open: bool

    async def run(self, run: "ActiveRun", driver: Driver) -> Result[Any]:
        """Work a run as one of its steps."""

    async def function(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function as one."""

    async def call(self, tool: str, input: Json) -> ToolResult:
        """Use one of its tools as one."""


step_taker: ContextVar[TakesSteps | None] = inherited("norma_workflow")
"""Set in a workflow's function, and not inside its steps."""


def in_workflow() -> TakesSteps | None:
    """The workflow whose function this code is part of, unless it is inside a step."""
    taker = step_taker.get()
    return taker if taker is not None and taker.is_open else None


@dataclass
class _LastRun:
    """What a run that is followed leaves in its session's kit, to be neither read nor encoded."""

    writer: Writer | None = None
    transcripts: dict[str, Transcript] = field(default_factory=dict)


class ActiveRun:
    """One run, from claiming its session to its result.

    Args:
        harness: What it works under.
        session: The id of its session.
        request: What it is to do.
        kit: What the session's tools keep between calls.
        emit: Told of its events.
        writer: The session, if the caller has claimed it. It is then left claimed.
    """

    gateway: Gateway
    """There once it is open."""
    result: Result[Any]
    """There once it has ended."""

    def __init__(
        self,
        harness: Harness,
        session: str,
        request: RunRequest,
        *,
        kit: Kit | None = None,
        emit: Emit = ignore,
        writer: Writer | None = None,
    ) -> None:
        self.harness = harness
        self.session = session
        self.request = request
        self.mailbox = Mailbox(self.cancel)
        self.output: Any = None
        self.cancelled = False
        self.has_begun = False
        """Whether its beginning is in the journal."""
        self.on_begin: Callable[[], None] = lambda: None
        self.follows_interruption = False
        """Whether the session's last run was cancelled, died or never answered its prompt."""
        self._kit = kit or Kit()
        self._emit = emit
        self._last = self._kit.get(_LastRun) if request.is_followed else _LastRun()
        self._writer = writer
        self._owner = request.tenancy.owner
        self._owns_claim = writer is None
        self._posted_earlier: Sequence[tuple[int, InboxNote]] = ()
        self._began = time.monotonic()
        self._waits = Deadline()
        self._timeout: asyncio.Timeout | None = None

    @property
    def check(self) -> Check[Any] | None:
        """Its own, or else its agent's if the answer is of the type that that one is for."""
        request, usual = self.request, self.harness.check
        if request.check is not None or usual is None:
            return request.check
        schemas = [
            each and each.schema for each in (request.answer, answer_for(self.harness.output))
        ]
        return usual if schemas[0] == schemas[1] else None

    def model_for(self, agent: Harness) -> Model | None:
        """What is asked while this agent has the conversation."""
        if self.harness.keeps_model:
            return self.harness.model
        return self.request.model or agent.model

    def move(self, harness: Harness, session: str) -> None:
        """Before it is claimed: work under another harness, and in another session."""
        self.harness, self.session = harness, session
        if self.request.on_move is not None:
            self.request.on_move(harness, session)

    def replayed(self, result: Result[Any]) -> None:
        """End it with a result that it had before, and tell that to whoever watches."""
        self.result = result
        self._emit(Text(result.text))
        self._emit(_done(result, None, self.request))

    def cancel(self) -> None:
        """Stop the run. This brings its deadline forward, so both stop it in the same way."""
        if self._timeout is not None and self._timeout.expired():
            return
        self.cancelled = True
        if self._timeout is not None:
            self.gateway.cancel()
            self._timeout.reschedule(0)

    async def claim(self) -> Writer:
        """Take the session, once. From here on, a cancel of the session is meant for this run.

        Raises:
            SessionBusy: Another run has it.
            WrongOwner: It is not the owner's that the request names.
        """
        if self.request.refusal is not None:
            raise self.request.refusal
        if self._writer is None and in_workflow():
            raise SetupError(
                "a workflow would do this again in each replay: put it in a function, and give "
                "that to flow.step"
            )
        if self._writer is None:
            harness = self.harness
            parent = self.request.parent
            self._began = time.monotonic()
            if harness.journal.stored:  # Only a database can keep the claim waiting.
                self._waits.limit = self._open_scope(None).scope
                self._waits.limit.close()
            with waiting_until(self._waits):
                self._posted_earlier = await harness.journal.inbox(self.session)
                tenancy = await self._tenancy()
                self._writer = await Writer.open(
                    harness.journal,
                    self.session,
                    root=clean(self.request.project or str(harness.root)),
                    parent=parent.writer.session if parent else self.request.under,
                    after=self._last.writer,
                    tenancy=tenancy,
                )
            self._last.writer = self._writer
        return self._writer

    async def _tenancy(self) -> Tenancy:
        """What to claim the session with. This also finds out whose budget the run draws on."""
        request = self.request
        tenancy = request.tenancy
        above = request.parent or request.inside
        if above is not None:
            tenancy = await above.writer.journal.tenancy(above.writer.session) or tenancy
        self._owner = tenancy.owner
        if self._owner is None and needs_owner(request.budget, self.harness.budget):
            self._owner = tenancy.over(await self.harness.journal.tenancy(self.session)).owner
        return tenancy

    async def work(self, driver: Driver) -> Result[Any]:
        """Open the run, and have the driver work it to its end.

        A run that is resumed, and had completed, gives its result again.

        Raises:
            Failure: It did not complete. The failure's `result` has what was done and spent.
        """
        workflow = in_workflow()
        if workflow is not None and self.request.refusal is None and driver == self.harness.drive:
            return await workflow.run(self, driver)
        async with self.claimed() as writer:
            self.harness.admit(self.request, self.session, writer.state.run)
            if self.request.resumes and self._has_completed(writer):
                self.output = await self.harness.recorded_output(self)
                await self._conclude(writer, None)
            else:
                async with self.opened(), self.in_time():
                    self.output = await driver(self)
        return self.result

    @contextlib.asynccontextmanager
    async def claimed(self) -> AsyncIterator[Writer]:
        """Hold the session for a block."""
        writer = await self.claim()
        try:
            yield writer
        finally:
            if self._owns_claim:
                # The claim dies with this process anyway.
                with waiting_until(self._waits), contextlib.suppress(JournalError):
                    await writer.close()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[Gateway]:
        """Record the run's beginning, and however the block ends. Use it inside `claimed`."""
        writer = await self.claim()
        limits = self._open(writer)
        try:
            with waiting_until(self._waits):
                await self._begin(limits)
        except BaseException:
            limits.scope.close()
            await self._clean_up()
            raise
        failure = None
        try:
            yield self.gateway
        except Failure as raised:
            failure = raised
        except BaseException as error:  # Ctrl-C, a cancel of the caller's task, or a user's bug.
            reason = "failed" if isinstance(error, Exception) else self._cancellation().reason
            await self._end(Ended(reason, type(error).__name__))
            raise
        ending = Ended("completed")
        if failure is not None:
            ending = Ended(failure.reason, one_line(clean(str(failure)), 1000))
        late_failure = await self._end(ending)
        await self._conclude(writer, failure or late_failure)

    @contextlib.asynccontextmanager
    async def between_runs(self) -> AsyncIterator[Gateway]:
        """For work on a session that is no run of its own, such as a compaction."""
        async with self.unrecorded() as gateway, self.in_time():
            yield gateway

    @contextlib.asynccontextmanager
    async def unrecorded(self) -> AsyncIterator[Gateway]:
        """Hold the session and open the scope, with no beginning or ending in the journal."""
        async with self.claimed() as writer:
            with contextlib.closing(self._open(writer).scope):
                await writer.note_crash()
                yield self.gateway

    @contextlib.asynccontextmanager
    async def in_time(self) -> AsyncIterator[None]:
        """Make a block part of the run, and stop it at the deadline or at a cancel."""
        with self._entered(), self.mailbox.watching(self.gateway):
            async with self.until_the_deadline():
                yield

    @contextlib.asynccontextmanager
    async def until_the_deadline(self) -> AsyncIterator[None]:
        """Stop a block at the deadline or at a cancel. What it starts is no part of the run."""
        scope = self.gateway.scope
        seconds = 0 if self.cancelled else scope.seconds_left(time.monotonic())
        timeout = asyncio.timeout(seconds)
        try:
            async with timeout:
                self._timeout = timeout
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            if self.cancelled:
                raise self._cancellation() from None
            raise scope.late() from None
        finally:
            self._timeout = None
        if time.monotonic() >= scope.deadline:
            raise scope.late()

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        gateway = self.gateway
        if self.cancelled:
            gateway.cancel()
        enter_scope(gateway.scope).set_asking(self.harness.model is not None)
        token = current.set(gateway)
        try:
            with waiting_until(self._waits):
                yield
        finally:
            current.reset(token)
            leave_scope(gateway.scope)

    def _open_scope(self, writer: Writer | None) -> RunScope:
        request = self.request
        return open_scope(
            request.budget,
            self.harness.budget,
            writer.state.run if writer and request.resumes else None,
            name=request.scope_name,
            began=self._began,
            shares_turns=request.shares_turns,
            owner=self._owner,
        )

    def _bind(self) -> None:
        """Come under the workflows that this run is inside. A subagent is under its parent."""
        outer = None if self.request.parent else current.get()
        while outer is not None:
            if outer.binds is not None and not outer.scope.closed:
                self.harness = outer.binds(self.harness)
            outer = outer.outer

    def _open(self, writer: Writer) -> RunScope:
        self._bind()
        harness, request = self.harness, self.request
        opened = self._open_scope(writer)
        self._waits.limit = opened.scope
        opened.scope.move_in(harness.budget_home or writer.journal)
        permissions = harness.permissions
        if writer.state.mode is not None and not harness.keeps_mode:
            permissions = permissions.replace(mode=writer.state.mode)
        model = self.model_for(harness)
        self.gateway = Gateway(
            writer=writer,
            scope=opened.scope,
            name=model.name if model else harness.name,
            own_model=model,
            permissions=harness.narrow(permissions) if harness.narrow else permissions,
            usual_mode=harness.permissions.mode,
            root=harness.root,
            emit=self._emit,
            hooks=harness.equipment.hooks,
            kit=self._kit,
            transcripts=self._last.transcripts,
            value=request.context,
            parent=request.parent,
            inherits=harness.inherits,
            narrow=harness.narrow,
            can_pause=harness.can_pause,
            is_last_run=request.is_last,
            is_lone=request.is_lone,
            batched=request.batched,
            turn_limit=opened.turns,
            turns_inside=writer.state.run.turns_inside if request.resumes else 0,
        )
        opened.scope.recorder = self.gateway.account
        self._kit.get(FileDigests).start_from(writer.state.seen)
        return opened

    async def _begin(self, opened: RunScope) -> None:
        """Close what the last run left open, and record this one's history and limits."""
        gateway, request = self.gateway, self.request
        if self.harness.model is None and (request.model or request.tool_choice or request.check):
            raise SetupError(f"{self.harness.name} takes no model=, tool_choice= or check=")
        if request.history and gateway.state.messages:
            raise SetupError("this session has its own history: leave out history=")
        await gateway.writer.note_crash()
        self.follows_interruption = gateway.state.run.was_interrupted
        await self.mailbox.open(gateway, self._posted_earlier, request.heeds_old_cancel)
        if not request.resumes:
            await close_calls(gateway)
        try:
            history = await screened_history(gateway, request.history)
        except Failure as failure:  # Nothing is recorded, yet it has a result as any ending does.
            await self._conclude(gateway.writer, failure)
            raise
        for message in history:
            await gateway.record(Said(message))
        terms = replace(
            self.harness.terms,
            output_type=request.answer.name if request.answer else "",
            has_context=request.context is not None,
            model=request.model.name if request.model else "",
            check=name_of(self.check),
            tool_choice=request.tool_choice,
            tries=request.tries,
        )
        began = Began(
            opened.limits,
            opened.outer,
            output=request.answer.shape.schema if request.answer else None,
            resumed=request.resumes,
            terms=terms,
            label=request.label,
            edition=EDITION,
        )
        await gateway.record(began)
        self.has_begun = True
        self.on_begin()

    def _has_completed(self, writer: Writer) -> bool:
        """For a run that is resumed. If it has, its output is read back."""
        request = self.request
        past = writer.state.run
        if not past.prompts:
            raise SetupError(f"session {self.session!r} has no run to resume: check its id")
        if request.answer is None and past.output is not None:
            request.answer = Answer.recorded(past.output, past.terms.output_type)
        if past.reason != "completed":
            self._take_up(past.terms)
            return False
        try:
            self.output = past.text if request.answer is None else request.answer.read(past.text)
        except Misfit as misfit:
            why = f"the recorded answer does not fit output=: {misfit}"
            raise Invalid(why, past.text) from None
        return True

    def _take_up(self, terms: RunTerms) -> None:
        """Go on with what the run was given. What cannot be stored must be given again."""
        request = self.request
        request.tool_choice = request.tool_choice or terms.tool_choice
        request.tries = request.tries or terms.tries
        lacks = {
            "context": terms.has_context and request.context is None,
            "model": terms.model and request.model is None,
            "check": terms.check and request.check is None and terms.check != name_of(self.check),
        }
        for name in filter(lacks.get, lacks):
            raise SetupError(
                f"this run was given a {name}, which is not stored: pass {name}= again"
            )

    def done_without_result(self, error: Exception) -> Done:
        """The last event of a run that could not begin, or that the user's own code broke."""
        state = self.gateway.state if self.has_begun else State()
        if isinstance(error, Failure):
            return done_of(state.result(self.session, error.reason), clean(str(error)))
        return done_of(state.result(self.session, "failed"), type(error).__name__)

    def _cancellation(self) -> Cancelled:
        return cancellation(using_tools=self.gateway.is_using_tools)

    async def _end(self, ending: Ended) -> Failure | None:
        """Record the ending and clean up. Gives whatever went wrong with either."""
        self.gateway.scope.close()
        self.mailbox.closed = True
        failure = None
        with waiting_until(self._waits):
            try:
                await self.gateway.record(ending)
            except (JournalError, SessionBusy) as unrecorded:
                failure = unrecorded
            finally:
                unclean = await self._clean_up()
        return failure or unclean

    async def _clean_up(self) -> Failure | None:
        try:
            if self.request.clean_up is not None:
                await self.request.clean_up()
        except Failure as failure:
            return failure
        return None

    async def _conclude(self, writer: Writer, failure: Failure | None) -> None:
        with waiting_until(self._waits):
            calls = await writer.all_calls()
        reason = failure.reason if failure else "completed"
        output = None if failure else self.output
        self.result = result = writer.state.result(writer.session, reason, calls, output)
        if self._emit is not ignore:
            self._emit(_done(result, failure, self.request))
        if failure is not None:
            failure.result = result
            raise failure


def _done(result: Result[Any], failure: Failure | None, request: RunRequest) -> Done:
    error = clean(str(failure)) if failure else None
    return done_of(result, error, result.output if request.answer else None)
