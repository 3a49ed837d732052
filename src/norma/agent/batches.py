"""Many runs under one budget, a few at a time."""

from __future__ import annotations

import asyncio
import contextvars
import hashlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

from ..budgets.budget import Budget, enter_scope
from ..budgets.ledger import Scope
from ..core.failures import Failure, JournalError, OutOfTurns, OverBudget, PastDeadline, SetupError
from ..core.messages import Message, Prompt, user_message
from ..core.result import Result
from ..gateway.gateway import Gateway, current
from ..journal.facts import Began, Compacted, Ended
from ..journal.state import State
from ..journal.writer import Writer
from .runner import Runner
from .runs import make_job
from .scopes import RUN, check_budget, open_scope

if TYPE_CHECKING:
    from .agent import Agent

_SCOPE = "the batch's budget"
_CHECKPOINT = 500
"""Items between summings-up of the batch's spend, so that a restart reads little."""


@dataclass(frozen=True)
class Item:
    """How one input of a batch ended: with a `result`, or with an `error`."""

    index: int
    key: object
    input: Any
    result: Result[Any] | None = None
    error: Failure | None = None
    earlier: bool = False
    """Whether it had been finished before this start, and so was not run again."""

    @property
    def output(self) -> Any:
        """The answer. Raises the item's error if it has none."""
        if self.result is None:
            raise self.error or AssertionError
        return self.result.output


@dataclass
class Batch:
    agent: Agent
    output: Any
    prompt: Callable[[Any], Prompt]
    key: Callable[[Any], object] | None
    concurrency: int
    budget: Budget | Scope | None
    context: Any
    _running: dict[asyncio.Task[Item], object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_budget(self.budget)
        if type(self.concurrency) is not int or self.concurrency < 1:
            raise SetupError(f"concurrency={self.concurrency!r} cannot be used: give 1 or more")
        answer, system = make_job(None, self.output, {}).answer, self.agent.equipment.system
        what = [self.agent.model.name, system if isinstance(system, str) else ""]
        self._identity = msgspec.json.encode([*what, answer and answer.schema])

    async def run(self, inputs: Iterable[Any] | AsyncIterable[Any]) -> AsyncGenerator[Item, None]:
        if isinstance(inputs, str):
            raise SetupError("map() takes many inputs, not one string: put it in a list")
        async with aclosing(_numbered(inputs)) as source:
            if (first := await anext(source, None)) is None:
                return
            gateway = await self._open(first[1])
            reason = "aborted_tools"
            try:
                async with aclosing(self._items(gateway, first, source)) as items:
                    async for item in items:
                        yield item
                reason = "completed"
            finally:
                await self._close(gateway, reason)

    async def _open(self, first: Any) -> Gateway:
        """The batch has a session of its own, in which every item's money is counted too."""
        agent = self.agent
        name = self._name("batch", self.key(first)) if self.key else agent.journal.new_id()
        writer = await Writer.open(agent.journal, name)
        try:
            again = writer.state.run.reason != "not_begun"
            past = writer.state.run
            past.limits = past.outer = type(past.limits)()  # The limits are those given now.
            opened = open_scope(self.budget, None, past, _SCOPE)
            if isinstance(self.budget, Budget):
                opened.scope.limits = self.budget.limits  # Its turns are shared too.
            await writer.record(Began(opened.limits, opened.outer, resumed=again))
        except BaseException:
            await writer.close()
            raise
        return Gateway(writer, opened.scope, agent.model, agent.permissions, agent.root)

    async def _close(self, gateway: Gateway, reason: str) -> None:
        for task in self._running:
            task.cancel()
        try:
            await asyncio.gather(*self._running, return_exceptions=True)
            await gateway.record(Ended(reason))
        finally:
            gateway.scope.close()
            await gateway.writer.close()

    async def _items(
        self,
        gateway: Gateway,
        first: tuple[int, Any],
        source: AsyncGenerator[tuple[int, Any], None],
    ) -> AsyncGenerator[Item, None]:
        inside = contextvars.copy_context()
        inside.run(enter_scope, gateway.scope)
        inside.run(current.set, gateway)
        ended: asyncio.Queue[asyncio.Task[Item]] = asyncio.Queue()
        upcoming: tuple[int, Any] | None = first
        limit: Failure | None = None
        while self._running or (upcoming and limit is None):
            while upcoming and limit is None and len(self._running) < self.concurrency:
                key = self.key(upcoming[1]) if self.key else upcoming[0]
                if key in self._running.values():
                    break  # Its twin has the session, and may leave nothing to do.
                task = asyncio.create_task(self._one(*upcoming, key), context=inside.copy())
                task.add_done_callback(ended.put_nowait)
                self._running[task] = key
                upcoming = await anext(source, None)
            del self._running[task := await ended.get()]
            item = task.result()
            if _ends_batch(item.error):
                limit = limit or item.error
            if item.index % _CHECKPOINT == _CHECKPOINT - 1 and not item.earlier:
                await gateway.record(Compacted((), gateway.state.carried(), "auto", 0))
            yield item
        if limit is not None:
            raise limit

    async def _one(self, index: int, input: Any, key: object) -> Item:
        earlier = False
        try:
            prompt = user_message(self.prompt(input))
            session = self.agent.session(self._name("item", key, prompt) if self.key else None)
            job = make_job(prompt, self.output, {"context": self.context})
            if self.key and (run := State(await self.agent.journal.read(session.id)).run).prompts:
                job.prompt, job.budget = None, self.agent.budget
                earlier = run.reason == "completed"
            job.closes = True
            return Item(index, key, input, await Runner(session, job).run(), None, earlier)
        except Failure as failure:
            return Item(index, key, input, None, failure)

    def _name(self, kind: str, key: object, prompt: Message | None = None) -> str:
        """An answer is reused only for the same key, prompt, model, system prompt and type."""
        what = self._identity + msgspec.json.encode([str(key), prompt])
        return f"{kind}-{hashlib.sha256(what).hexdigest()[:32]}"


def _ends_batch(error: Failure | None) -> bool:
    shared = isinstance(error, OverBudget | PastDeadline | OutOfTurns) and not str(
        error
    ).startswith(RUN)
    return shared or isinstance(error, JournalError)


async def _numbered(
    inputs: Iterable[Any] | AsyncIterable[Any],
) -> AsyncGenerator[tuple[int, Any], None]:
    numbers = itertools.count()
    if isinstance(inputs, AsyncIterable):
        async for input in inputs:
            yield next(numbers), input
    else:
        for input in inputs:
            yield next(numbers), input
