"""An ask through a provider's batch API. It is held, recorded and settled like any other.

A batch goes on when the run that sent it stops. So an ask that may have left stays open in the
journal, where it counts in full, until a resumed run collects its reply and settles it.
"""

import asyncio
from dataclasses import dataclass

import msgspec

from ..budgets.bounds import Bound, Reservation
from ..budgets.ledger import Hold
from ..budgets.named import NamedHold
from ..core.failures import ModelError, SetupError
from ..core.messages import Message
from ..journal.facts import Asked, Batched, BatchTicket, ReplyEnding
from ..models.batching.api import BatchApi, RowResult
from ..models.batching.gatherer import BatchRow, Gatherer, Lull
from ..models.batching.vendors import batch_api_of
from ..models.billing import Bill, bill
from ..models.draft import Draft
from ..models.model import Model
from ..models.request import CachePlan
from ..models.transport import read_whole
from .attempt import Attempt
from .batch_warming import BatchWarming
from .caching import LEAST_BYTES, has_long_cache
from .expense import Expense
from .gateway import Gateway

CLAIMED_WITHIN = 60.0
"""Seconds after which new asks stop waiting for an earlier start's holds to be taken up."""
_MORE_IF_SHARED = 3072
"""Tokens of output beyond the least, in a named budget, where others lack what is held."""


def require_batches(model: Model | None) -> None:
    """Raise `SetupError` unless there is a model, and it and its fallbacks have a batch API."""
    if model is None:
        raise SetupError("batch=True needs an agent that asks a model: leave it out")
    while model is not None:
        batch_api_of(model)
        model = model.fallback


class SharedBatches:
    """What the runs of one `map` share: its gatherer, and the moment at which they hold money."""

    def __init__(self, top: Gateway) -> None:
        self.gatherer = Gatherer(top.writer.journal.sync)
        self.warming = BatchWarming()
        self._round: tuple[asyncio.Event, Lull] | None = None
        self._unclaimed = {id for id, asked in top.state.run.spend.open.items() if asked.batched}
        self._all_claimed = asyncio.Event()
        self._patience: asyncio.TimerHandle | None = None
        self._wait_for_claims()

    @classmethod
    def of(cls, gateway: Gateway) -> "SharedBatches":
        """Those of the `map` that a run is an item of, or else the run's own."""
        top = gateway.outer or gateway
        kept = top.kit.get(_Kept)
        kept.batches = kept.batches or cls(top)
        return kept.batches

    def claim(self, ask: str) -> None:
        """Say that a resumed run has taken up the hold of an ask."""
        self._unclaimed.discard(ask)
        self._wait_for_claims()

    def _wait_for_claims(self) -> None:
        if self._patience is not None:
            self._patience.cancel()
        if self._unclaimed:
            loop = asyncio.get_running_loop()
            self._patience = loop.call_later(CLAIMED_WITHIN, self._all_claimed.set)
        else:
            self._all_claimed.set()

    async def ready_to_hold(self) -> None:
        """Wait until it is known how much money there is, and how many asks share it.

        Holds that are not taken up yet look like money spent. And the first asks to come would
        take large shares, for which the rest would wait as long as a batch takes.
        """
        await self._all_claimed.wait()
        if self._round is None or self._round[0].is_set():
            over = asyncio.Event()
            self._round = over, Lull(over.set)
        over, lull = self._round
        lull.touch()
        await over.wait()


@dataclass
class _Kept:
    batches: SharedBatches | None = None


class BatchedAttempt(Attempt):
    """One request in a batch: a new one, or the one that the run was waiting for when it stopped.

    It takes no place in a `Pool`, and starts no call before its reply is recorded.
    """

    _may_have_left = False

    async def run(self) -> tuple[Message, ReplyEnding]:
        """The reply, and why it stops. Raises `TooShort`, or a `Failure`."""
        self.on_call = None
        self._at_list_price = self.model
        self.model = self.model.at_batch_prices()
        api = batch_api_of(self.model)(self.request.route)
        self._batches = SharedBatches.of(self.gateway)
        await self._free_unsent()
        self.request.capped = self.gateway.scope.capped
        if self.request.capped:
            self._require_price()
        awaited = self.gateway.state.awaited
        if awaited is not None and awaited.model == self.model.name:
            return await self._ask(api, awaited)
        setup = self.request.setup
        if not has_long_cache(self.model) or setup.size < LEAST_BYTES:
            return await self._ask(api)
        async with self._batches.warming.turn_of((self.model.name, setup.digest)) as goes_ahead:
            return await self._ask(api, for_an_hour=goes_ahead)

    async def _ask(
        self, api: BatchApi, awaited: Asked | None = None, *, for_an_hour: bool = False
    ) -> tuple[Message, ReplyEnding]:
        # The next turn comes too late to read the conversation from a cache.
        key = self.request.setup.digest
        self.request.cache = CachePlan(conversation=False, for_an_hour=for_an_hour, key=key)
        items = await self._encode()
        draft = self._draft()
        if awaited is not None:
            self._bound = self._bound_for(self.size)
            expense = self._take_up(awaited)
        else:
            expense = await self._hold_with_others(items)
        self.max_tokens = draft.limit = expense.limit
        try:
            if awaited is None:
                result = await self._send_in_batch(api, expense, items)
            else:
                result = await self._collect(api, awaited)
            self._may_have_left = False
            self._read(result, draft)
            reply = draft.finish()
            self._check(reply, draft)
            if self._screened:
                await expense.charge(self._bill(draft))
            message = await self._accept(reply)
        except BaseException as error:
            if self._may_have_left:
                await expense.leave_open()
            else:
                await self._fail(expense, draft, error)
            raise
        await self._settle(expense, draft, message, reply.stop)
        return message, reply.stop

    def _require_price(self) -> None:
        if self.model.price is None:
            raise SetupError(
                f"no batch price is known for {self.model.name}, so a cost limit cannot hold: "
                "give price=Price(input=..., output=...), or leave out batch=True (--batch)"
            )
        self.model.require_bound()

    async def _free_unsent(self) -> None:
        for asked in list(self.gateway.state.run.spend.open.values()):
            if asked.batched and asked.by is None and asked.sent is None:
                await self._take_up(asked).settle(Bill(0), error="it was never sent")

    def _take_up(self, asked: Asked) -> Expense:
        """The run and its `map` have counted the ask as spent. From here on it is held again."""
        runs = filter(None, (self.gateway, self.gateway.outer))
        scopes = [run.scope for run in runs if asked.ask in run.state.run.spend.open]
        hold = Hold.carried_over(scopes, asked.held or 0)
        self._batches.claim(asked.ask)
        bound = Bound.fixed(hold.amount)._replace(most=asked.max_tokens)
        named = None
        if asked.named_hold and self.gateway.scope.accounts:
            named = NamedHold(self.gateway.scope, asked.named_hold)
        return Expense(self.gateway, asked.ask, asked.model, Reservation(bound, hold, named))

    async def _hold_with_others(self, items: list[msgspec.Raw]) -> Expense:
        if self.request.capped:
            await self._batches.ready_to_hold()
        bound = self._bound_for(await self._size_to_hold(items))
        if self.gateway.scope.accounts and not bound.takes_all:
            bound = bound._replace(most=min(bound.most, bound.least + _MORE_IF_SHARED))
        self._bound = bound._replace(lasts=True)
        return await self._hold(batched=True)

    async def _send_in_batch(
        self, api: BatchApi, expense: Expense, items: list[msgspec.Raw]
    ) -> RowResult:
        gateway = self.gateway
        body = self.model.body(self.request, items, self.max_tokens)
        for name in ("stream", "stream_options"):
            body.pop(name, None)

        async def store(ticket: BatchTicket) -> None:
            self._may_have_left = True
            await gateway.record(Batched(expense.id, gateway.state.asks, ticket))

        row = BatchRow(expense.id, msgspec.json.encode(body), store)
        return await self._batches.gatherer.send(api, row)

    async def _collect(self, api: BatchApi, asked: Asked) -> RowResult:
        assert asked.sent is not None
        self._may_have_left = True
        return await self._batches.gatherer.collect(api, asked.ask, asked.sent.ticket)

    def _read(self, result: RowResult, draft: Draft) -> None:
        if isinstance(result.reply, ModelError):
            draft.sent = result.may_be_billed
            raise result.reply
        draft.sent = True
        read_whole(self.request.route.codec.reader(draft), result.reply)

    def _bill(self, draft: Draft) -> Bill:
        charge = bill(self.model, draft, self._bound.worst, seconds=None)
        direct = bill(self._at_list_price, draft, self._bound.worst, seconds=None)
        return charge._replace(list_cost=direct.list_cost)
