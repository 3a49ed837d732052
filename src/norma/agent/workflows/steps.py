"""Taking a workflow's step: from the record if it is there, and otherwise for real."""

from __future__ import annotations

import asyncio
import math
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, NoReturn

import msgspec
from msgspec.structs import replace

from ...budgets.reach import open_scopes
from ...core.failures import AtLimit, Failure, JournalError, SetupError
from ...core.text import clean, keep_ends
from ...gateway.draining import changing
from ...gateway.gateway import Gateway, current
from ...gateway.secrecy import mask
from ...journal.cancels import to_the_end
from ...journal.facts import Stepped
from ...journal.steps import RecordedSteps
from ...system.tasks import task_starter
from ..run.active import step_taker
from .branches import Branches
from .errors import StoredError
from .handed import HandedErrors
from .identity import digest
from .inbox import EventInbox
from .order import ENDINGS, Order
from .values import StoredValue, Unstorable

_STEPS_BETWEEN_YIELDS = 64
_ERROR_CHARACTERS = 10_000


class StepOutcome(NamedTuple):
    """What a step came to."""

    value: Any
    stored: StoredValue = StoredValue("null")
    note: int | None = None
    """The inbox's note that it used up."""


class Suspended(Exception):
    """Raised by a step that cannot go on in this run. Its workflow is not told."""

    def __init__(self, why: Failure) -> None:
        self.why = why


class Step(ABC):
    """One thing that a workflow asks for. It is the same step as a recorded one with its key."""

    kind: str
    name: str
    identity: object = None
    """Whatever else tells it from others, such as its arguments."""
    fact: Stepped
    """What is to be recorded of it, once it has its key."""
    happened_at = math.inf
    """When it was due to end, if that was before it could."""
    was_recorded = False
    """Whether its ending has been, or is being."""
    can_be_reopened = True
    """Whether, if its failure ends the workflow, the next run may try it again."""

    @abstractmethod
    async def perform(self, steps: Steps) -> StepOutcome:
        """Do it, or carry on from what `steps.record` has of it."""

    @abstractmethod
    async def recall(self, steps: Steps, ended: Stepped) -> Any:
        """The value that it had."""

    def is_same_as(self, other: Step) -> bool:
        """For one of the same identity: whether it is really the same, so that either will do."""
        return True

    def error_for_workflow(self, error: Exception, stored: StoredError) -> Exception:
        """What the function is given of an error that has just been raised."""
        return error

    async def recall_error(self, steps: Steps, ended: Stepped) -> Exception:
        """The error that it raised."""
        return msgspec.json.decode(ended.value, type=StoredError).rebuilt()

    async def abandon(self, steps: Steps) -> None:  # noqa: B027 - most leave nothing behind.
        """Tidy up, as the workflow has cancelled it."""

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


class Steps:
    """The steps of one run of a workflow.

    Args:
        gateway: The run's.
        record: What it has done before.
        salt: Keeps its keys apart from those of the session's other runs.
    """

    def __init__(self, gateway: Gateway, record: RecordedSteps, salt: str) -> None:
        self.gateway = gateway
        self.record = record
        self.salt = salt
        self.branches = Branches()
        self.order = Order(record.latest.values(), self.branches)
        self.inbox = EventInbox(gateway.writer, resumes=bool(record.begun))
        self.held: list[Step] = []
        """New ones, which wait for the replay to end."""
        self.fatal: asyncio.Future[Failure] = asyncio.get_running_loop().create_future()
        """Gets what must end the run at once, whatever the function catches."""
        self.is_over = False
        self._seen: Counter[str] = Counter()
        self._taken = 0
        self._under_way: dict[str, Step] = {}
        """One for each identity."""
        self._errors: HandedErrors[Step] = HandedErrors(self.branches)
        self._outer = {*open_scopes()}
        self._loop = asyncio.get_running_loop()

    def key_for(self, step: Step) -> str:
        """The key that a step would have if it were asked for now."""
        same = digest(self.salt, step.kind, step.name, step.identity)
        return f"{same}-{self._seen[same]}"

    def pass_over(self, step: Step) -> str:
        """Use up a step's key, and give it."""
        key = self.key_for(step)
        self._seen[key.partition("-")[0]] += 1
        return key

    async def take(self, step: Step) -> Any:
        """The step's value, or its error."""
        self._require_usable(step)
        key = self.pass_over(step)
        step.fact = Stepped(key, step.kind, step.name, "begun", self.order.heard)
        self._errors.go_on()
        self._taken += 1
        with self._inside(step), self._paying_for(key):
            past = self.record.latest.get(key)
            self.order.asked(past)
            if self._taken % _STEPS_BETWEEN_YIELDS == 0 and len(self.branches.running) == 1:
                await asyncio.sleep(0)  # Neither a replay nor SQLite lets other tasks run.
            if past is not None and past.status in ENDINGS:
                return await self._replay(step, past)
            await self._until_live(step, past)
            return await self._perform(step)

    @contextmanager
    def _inside(self, step: Step) -> Iterator[None]:
        """What is asked for or started in this block is part of the step."""
        task = asyncio.current_task()
        assert task is not None
        same = step.fact.key.partition("-")[0]
        if not step.is_same_as(self._under_way.setdefault(same, step)):
            raise SetupError(
                f"{step} is under way already, and a replay could not tell the two apart: pass "
                "what differs as plain arguments, as in flow.step(load, account.id)"
            )
        self.branches.in_steps[task] = step.kind
        taker = step_taker.set(None)
        starter = task_starter.set(None)
        try:
            yield
        finally:
            task_starter.reset(starter)
            step_taker.reset(taker)
            del self.branches.in_steps[task]
            self._under_way.pop(same, None)

    @contextmanager
    def _paying_for(self, key: str) -> Iterator[None]:
        """A `with Budget` in the function starts from nothing in each replay, so it is told."""
        inner = {*open_scopes()} - self._outer
        if not inner:
            yield
            return
        for scope in inner:
            scope.carry_over(self.record.spent[key], 0, 0)
        token = current.set(self.gateway.within(step=key))
        try:
            yield
        finally:
            current.reset(token)

    def _require_usable(self, step: Step) -> None:
        if self.is_over:
            raise asyncio.CancelledError  # In a `finally`, say, as the run is suspended.
        if step_taker.get() is None or asyncio.get_running_loop() is not self._loop:
            raise SetupError(
                f"{step} is inside another step, or in a thread: ask for it in the workflow itself"
            )

    async def _until_live(self, step: Step, past: Stepped | None) -> None:
        if self.order.is_live:
            return
        if past is None:
            self.held.append(step)
        # What the function cancelled before, by a timer perhaps, it will cancel again.
        is_patient = past is not None and past.status == "cancelled"
        with nullcontext() if is_patient else self.branches.blocking(None):
            await self.order.live()

    async def _replay(self, step: Step, past: Stepped) -> Any:
        try:
            recall = step.recall if past.status == "done" else step.recall_error
            value = await recall(self, past)
        except Failure as failure:
            await self.halt(failure)
        except asyncio.CancelledError:
            self.order.listen(past)
            raise
        await self.order.replay(past)
        if past.status == "done":
            return value
        self._errors.add(value, step, value)
        raise value

    async def _perform(self, step: Step) -> Any:
        if halt := self.gateway.halt():
            await self.halt(halt)
        try:
            async with changing() if step.kind == "step" else nullcontext():
                return await self._perform_and_record(step)
        except Suspended as suspended:
            why = suspended.why
        except (Unstorable, JournalError) as failure:
            await self.halt(failure)
        except asyncio.CancelledError:
            await self._cancelled(step)
            raise
        finally:
            self.order.caught_up(step)
        try:
            with self.branches.blocking(why):
                await asyncio.Future()
        finally:
            await self._cancelled(step)

    async def _perform_and_record(self, step: Step) -> Any:
        try:
            outcome = await step.perform(self)
        except Exception as error:
            if self.suspends(error):
                assert isinstance(error, Failure)
                raise Suspended(error) from None
            if isinstance(error, Suspended | Unstorable | JournalError):
                raise
            stored = StoredError.of(error, self._safe)
            await self._end(step, "failed", StoredValue(msgspec.json.encode(stored).decode()))
            given = step.error_for_workflow(error, stored)
            self._errors.add(given, step, error)
            if given is error:
                raise
            raise given from error
        await self._end(step, "done", outcome.stored, outcome.note)
        return outcome.value

    def suspends(self, error: BaseException) -> bool:
        """Whether it is a limit of the workflow's that stopped a step, and not the step's own."""
        if not isinstance(error, AtLimit) or not error.scope:
            return False
        scope = self.gateway.scope
        if any(each.name == error.scope for each in {*open_scopes()} - self._outer):
            return False
        is_named = any(account.name in error.scope for account in scope.accounts)
        return is_named or any(each.name == error.scope for each in scope.chain)

    def _safe(self, text: str) -> str:
        return clean(keep_ends(mask(self.gateway, text), _ERROR_CHARACTERS))

    async def begin(self, step: Step, terms: object = None, session: str = "") -> None:
        """Record that a step has begun, with what a later run needs to carry it on."""
        step.fact = replace(step.fact, session=session)
        begun = replace(step.fact, value=msgspec.json.encode(terms).decode())
        await self.record_fact(begun)
        self.record.begun[begun.key] = begun

    async def follow_answer(self, step: Step, prefix: str) -> None:
        """If the step's calls were answered while it waited, give it its place in time."""
        at = await self.inbox.answered_at(prefix)
        if at is not None:
            step.happened_at = at
            await self.order.catch_up(step, at)

    async def _end(
        self, step: Step, status: Any, stored: StoredValue, note: int | None = None
    ) -> None:
        """If it is cancelled as this is written, the function never hears it, so it is undone."""
        ended = replace(step.fact, status=status, value=stored.json, shape=stored.kind)
        async with self.order.ending(step.happened_at):
            step.was_recorded = True
            await self.record_fact(ended, note)
            step.fact = ended

    async def record_fact(self, fact: Stepped, note: int | None = None) -> None:
        """Record it. If that fails the run ends, since the function must not go on unrecorded."""
        try:
            await self.gateway.record(fact, note)
        except Failure as failure:
            await self.halt(failure)

    async def _cancelled(self, step: Step) -> None:
        if not self.is_over and step.fact.status == "begun":
            await to_the_end(self._abandon(step))

    async def _abandon(self, step: Step) -> None:
        await step.abandon(self)
        await self.gateway.record(replace(step.fact, status="cancelled"))

    async def halt(self, failure: Failure) -> NoReturn:
        """End the run with this failure. The task waits here until it is cancelled."""
        if not self.fatal.done():
            self.fatal.set_result(failure)
        if not self.is_over:
            await asyncio.Future()
        raise asyncio.CancelledError

    async def let_out(self, error: BaseException) -> BaseException:
        """The function has raised this. The steps that caused it are tried again next time.

        Gives what to raise: the step's own error, if the function was given a copy of that.
        """
        if self.order.missing is None:  # Otherwise later steps rest on the failure.
            for step in self._errors.steps_behind(error):
                if step.can_be_reopened:
                    await self.gateway.record(
                        replace(step.fact, status="reopened", value="", shape="")
                    )
        return self._errors.original(error)


def new_salt() -> str:
    """For a run that is beginning."""
    return os.urandom(8).hex()
