"""`Batch`: starts a run for each input, a few at a time, and yields each as it ends."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sized
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from ...budgets.budget import Budget, check_budget
from ...budgets.ledger import Scope
from ...budgets.reach import enter_scope
from ...core.failures import Failure, SetupError
from ...core.limits import Limits
from ...core.messages import Prompt
from ...core.text import clean, one_line
from ...gateway.gateway import Gateway, current
from ...journal.writer import Writer
from ..harness import Harness
from ..run.active import ActiveRun
from ..run.request import RunRequest, answer_for
from ..session import Session
from .identity import Identity
from .inputs import BatchInput, Inputs, next_in_time, read_inputs
from .items import BatchTally, Item
from .release_0_1 import OldItems
from .spend import named_session, new_session, unnamed_session
from .stopping import ITEM_BUDGET, FailureWatch

CONCURRENCY = 8
MAX_CONCURRENCY = 10_000
_SCOPE = "the batch's budget"
_CHECKPOINT = 500
"""Items between summings-up of the batch's spend, so that a restart reads little."""


@dataclass
class Batch:
    """One call of `map`. It is a run of its own, in which every item's money is counted too."""

    agent: Harness
    _: KW_ONLY
    output: Any
    prompt: Callable[[Any], Prompt] = lambda input: input
    key: Callable[[Any], object] | None = None
    concurrency: int
    budget: Budget | Scope | None = None
    context: Any = None
    batch: bool = False
    name: str | None = None
    _stop: BaseException | None = None
    """What the loop is to raise, once the items under way have come."""
    _running: dict[str | None, asyncio.Task[Any]] = field(default_factory=dict)
    """The items by their keys, and under None the task that starts them."""
    _ended: asyncio.Queue[tuple[str | None, asyncio.Task[Any]]] = field(
        default_factory=asyncio.Queue
    )
    _room: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        check_budget(self.budget)
        if type(self.concurrency) is not int or not 1 <= self.concurrency <= MAX_CONCURRENCY:
            raise SetupError(
                f"concurrency={self.concurrency!r} cannot be used: give 1 to {MAX_CONCURRENCY:,}"
            )
        if self.name is not None and not (isinstance(self.name, str) and self.name.strip()):
            raise SetupError(f'name={self.name!r} cannot be used: give a text such as "march"')
        self._answer = answer_for(self.output)
        self._failures = FailureWatch(self.concurrency)

    async def run(self, inputs: Inputs) -> AsyncGenerator[Item, None]:
        """Yield an item for each input, as its run ends. Closing this cancels those under way.

        Raises:
            SetupError: `inputs` is one string.
            SessionBusy: The same batch is already under way.
            Failure: One that every later item would meet too, such as a limit that they share.
        """
        size = len(inputs) if isinstance(inputs, Sized) else None
        async with aclosing(read_inputs(inputs, self.prompt, self.key)) as source:
            first = await anext(source, None)
            if first is None:
                return
            async with self._opened(first) as gateway:
                self._track(None, asyncio.create_task(self._feed(gateway, first, source)))
                try:
                    async with aclosing(self._items(gateway.writer, size)) as items:
                        async for item in items:
                            yield item
                finally:
                    for task in self._running.values():
                        task.cancel()
                    await asyncio.gather(*self._running.values(), return_exceptions=True)

    @asynccontextmanager
    async def _opened(self, first: BatchInput) -> AsyncIterator[Gateway]:
        """Open the batch's own run, with the spend of its last start if that still counts."""
        agent = self.agent
        if self.key is not None:
            self._identity = await Identity.of(agent, self._answer, self.context)
            self._old_items = OldItems(agent.journal, self._identity)
        harness = Harness("a batch", root=agent.root, journal=agent.journal)
        request = RunRequest(budget=self.budget, scope_name=_SCOPE, shares_turns=True)
        async with self._own_session(first) as writer:
            past = writer.state.run
            request.resumes = past.reason != "not_begun"
            if past.reason == "completed":
                request.resumes = await self._was_tried(first)
            past.limits = past.outer = Limits()  # The limits are those given now.
            # It makes no calls itself, so its result need not read its whole history for them.
            writer.state.keep_calls = past.all_calls = True
            async with ActiveRun(
                harness, writer.session, request, writer=writer
            ).opened() as opened:
                yield opened

    def _own_session(self, first: BatchInput) -> AbstractAsyncContextManager[Writer]:
        journal, root = self.agent.journal, clean(str(self.agent.root))
        if self.name is not None:
            return named_session(journal, self.name, root)
        if self.key is None:
            return new_session(journal, root)
        has_budget = self.budget is not None
        return unnamed_session(journal, self._identity, first.key, root, has_budget=has_budget)

    async def _session_of(self, input: BatchInput) -> str | None:
        """Without keys, each item gets a new session."""
        if self.key is None:
            return None
        old = await self._old_items.session(input.key, input.prompt)
        return old or self._identity.item_session(input.key, input.prompt)

    async def _was_tried(self, input: BatchInput) -> bool:
        """An input that cannot be run leaves no trace, so it may have been."""
        session = await self._session_of(input)
        if session is None:
            return False
        return input.error is not None or await self.agent.journal.about(session) is not None

    async def _items(self, writer: Writer, size: int | None) -> AsyncGenerator[Item, None]:
        """At a limit or an error nothing more starts, but what is under way is still yielded."""
        tally = BatchTally(writer.state.run.spend, size)
        since_checkpoint = 0
        while self._running:
            name, task = await self._ended.get()
            if name is not None or not task.cancelled():
                error = task.exception()
                if error is not None:
                    self._stop_with(error)
                elif name is not None:
                    item: Item = task.result()
                    since_checkpoint += not item.earlier
                    if since_checkpoint == _CHECKPOINT:
                        since_checkpoint = 0
                        await writer.sum_up()
                    yield tally.counted(item, writer.state.run.spend)
            del self._running[name]
            self._room.set()
        if self._stop is not None:
            raise self._stop

    def _stop_with(self, error: BaseException) -> None:
        self._stop = self._stop or error
        if None in self._running:
            self._running[None].cancel()

    async def _feed(
        self,
        gateway: Gateway,
        upcoming: BatchInput | None,
        source: AsyncGenerator[BatchInput, None],
    ) -> None:
        """It has its own task, so that a source that waits holds back no item that has ended."""
        inside = contextvars.copy_context()
        inside.run(enter_scope, gateway.scope)
        inside.run(current.set, gateway)
        while upcoming is not None:
            key = str(upcoming.key)
            while key in self._running:  # A twin has the session, and may leave nothing to do.
                await self._one_has_ended()
            task = asyncio.create_task(self._one(upcoming), context=inside.copy())
            self._track(key, task)
            # An input is taken only when it can start, since a queue does not give it twice.
            while len(self._running) > self.concurrency:
                await self._one_has_ended()
            upcoming = await next_in_time(source, gateway.scope)

    async def _one_has_ended(self) -> None:
        self._room.clear()
        await self._room.wait()

    def _track(self, name: str | None, task: asyncio.Task[Any]) -> None:
        self._running[name] = task
        task.add_done_callback(lambda _: self._ended.put_nowait((name, task)))

    async def _one(self, input: BatchInput) -> Item:
        item = Item(input.index, input.key, input.input, error=input.error)
        if input.error is not None:
            return item
        was_tried = False
        try:
            run = await self._claim(input)
            was_tried = run.request.resumes
            earlier = (await run.claim()).state.run.reason == "completed"
            item = replace(item, result=await run.work(self.agent.drive), earlier=earlier)
        except Exception as error:
            item = replace(item, error=_as_failure(error))
        if not item.earlier and self._failures.ends_batch(item.error, is_first_try=not was_tried):
            assert item.error is not None
            self._stop_with(item.error)
        return item

    async def _claim(self, input: BatchInput) -> ActiveRun:
        """The input's run, which resumes if an earlier start began it."""
        request = RunRequest(
            prompt=input.prompt,
            answer=self._answer,
            context=self.context,
            scope_name=ITEM_BUDGET,
            batched=self.batch,
        )
        run = Session(self.agent, await self._session_of(input)).prepare_last(request)
        past = (await run.claim()).state.run
        if past.prompts:
            request.prompt = None
            request.resumes = True
            request.budget = self.agent.budget
            past.outer = Limits()  # The batch's limits are those given now.
        return run


def _as_failure(error: Exception) -> Failure:
    """A bug in the user's code, such as a validator, fails only the item that met it."""
    if isinstance(error, Failure):
        return error
    failure = Failure(f"this item's run raised {one_line(repr(error))}")
    failure.__cause__ = error
    return failure
