"""A program's batch at OpenAI or Anthropic is held whole, and settled from its results.

It is held at batch prices. Requests with no output limit share what the money allows, which at
OpenAI takes a second upload. A batch goes on when its run ends. One that has not ended by then
counts as "up to" its whole hold.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from aiohttp import web

from ...budgets.bounds import Bound
from ...budgets.prices import Worst
from ...core.failures import ModelError
from ...core.messages import Json, Usage
from ...core.money import MICRO
from ...gateway.expense import Expense
from ...models import transport
from ...models.batching.api import BatchApi, BatchResults
from ...models.batching.vendors import AnthropicBatches, OpenAIBatches
from ...models.billing import Bill, bill
from ...models.draft import Draft
from ...models.model import Model
from ..messages import as_object, read_object
from . import fixed_costs
from .files import id_in
from .metered import MeteredRun, start
from .openings import parsed
from .pricing import Pricer, Quote
from .refusals import misshapen, unbounded
from .relay import Leg, blank_draft, body_of
from .wires import ChatWire, MessagesWire, ResponsesWire, Wire, model_named

_POLL_SECONDS = 30
_SETTLE_SECONDS = 60
_ROWS_AT_ONCE = 200
_WIRES: dict[str, type[Wire]] = {
    "/v1/messages": MessagesWire,
    "/v1/chat/completions": ChatWire,
    "/v1/responses": ResponsesWire,
}


class _Row(NamedTuple):
    """One request of a batch. One that has no output limit gets the batch's."""

    bound: Bound
    body: Callable[[int], Json]
    charge: Callable[[Draft, bytes], Bill]

    def limit(self, shared: int) -> int:
        return max(self.bound.least, min(self.bound.most, shared))


@dataclass
class _Pending:
    look_now: asyncio.Event
    task: asyncio.Task[None]


class Batches:
    """Sends batches in Anthropic's and OpenAI's formats, and settles those that end."""

    def __init__(self, pricer: Pricer) -> None:
        self._pricer = pricer
        self._pending: dict[str, _Pending] = {}

    async def create(self, leg: Leg, metered: MeteredRun) -> web.Response:
        """Price every request of a batch, hold the sum, and forward it.

        Raises:
            SetupError: One of its requests cannot be priced.
            OverBudget: They do not fit together.
        """
        body = parsed(await leg.read())
        is_inline = leg.upstream.provider == "anthropic"
        api = _api(leg)
        lines = body.get("requests") if is_inline else await _lines_of_file(body, api, metered)
        if not (isinstance(lines, list) and lines):
            raise misshapen("it has no requests")
        field = "params" if is_inline else "body"
        rows: dict[str, _Row] = {}
        for line in map(as_object, lines):
            path = "/v1/messages" if is_inline else str(line.get("url"))
            id = line.get("custom_id")
            if not isinstance(id, str) or id in rows:
                raise misshapen("its requests do not each have a custom_id of their own")
            rows[id] = await self._row(path, as_object(line.get(field)), leg, metered)
            if len(rows) % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)
        name = f"{leg.upstream.provider}:{as_object(lines[0].get(field))['model']}"
        bound, draft, id = _sum(rows), blank_draft(), None
        expense = await metered.hold(name, bound)
        try:
            limited = [
                line | {field: row.body(row.limit(expense.limit))}
                for line, row in zip(lines, rows.values(), strict=True)
            ]
            if is_inline:
                body |= {"requests": limited}
            elif limited != lines or metered.stored.shares_account:
                # The provider might read a stranger's own file otherwise than it was priced.
                body |= {"input_file_id": await _upload(limited, api)}
            response = await leg.exchange(msgspec.json.encode(body), draft)
            id = id_in(response)
        finally:
            if id is None:
                charge = _whole(bound, expense) if draft.sent else Bill(0)
                await metered.settle(expense, bound, charge, error="no batch was made")
        if id is not None:
            look_now = asyncio.Event()
            sent = _SentBatch(id, api, rows, expense, bound, metered)
            self._pending[id] = _Pending(look_now, start(sent.watch(look_now), metered.batches))
            self._pending[id].task.add_done_callback(lambda _: self._pending.pop(id, None))
            await metered.stored.note({id: None})
        return response

    async def look(self, leg: Leg, metered: MeteredRun) -> web.Response:
        """Forward a request for a batch's state. If it has ended, its money is settled first."""
        response = await leg.exchange(await leg.read())
        if (id := id_in(response)) is None:
            return response
        batch = read_object(body_of(response))
        files = [batch.get(name) for name in ("output_file_id", "error_file_id")]
        await metered.stored.note({file: None for file in files if isinstance(file, str)})
        has_results = batch.get("processing_status") == "ended"
        if has_results:  # Anthropic's clients follow `results_url`, which would go around us.
            request = leg.request
            scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
            here = f"{scheme}://{request.host}{request.path}".removesuffix("/cancel")
            response.body = msgspec.json.encode(batch | {"results_url": f"{here}/results"})
        if (pending := self._pending.get(id)) and (has_results or any(files)):
            pending.look_now.set()
            await asyncio.wait([pending.task], timeout=_SETTLE_SECONDS)
        return response

    async def _row(self, path: str, body: Json, leg: Leg, metered: MeteredRun) -> _Row:
        pricer = self._pricer
        if path == "/v1/embeddings":
            model = await pricer.model("openai", model_named(body.get("model")), leg, metered)
            cost = fixed_costs.embedding(_at_batch_prices(model), body)
            return _Row(cost.bound, lambda limit: body, cost.charge)
        if path not in _WIRES or (path == "/v1/messages") != (leg.upstream.provider == "anthropic"):
            raise unbounded(f"a batch for {path}")
        wire = _WIRES[path](body, None, pricer.rates.vouched)
        return _ask(await pricer.quote(wire, leg, metered, may_count=False))


def _ask(asked: Quote) -> _Row:
    model = _at_batch_prices(asked.model)
    is_plain = asked.dearest.price == asked.model.dearest_price  # No dearer rate can apply.
    quoted = replace(asked, pins_tier=False, dearest=model if is_plain else asked.dearest)
    bound = quoted.bound(model.route.most_output)
    if asked.wire.limit:
        bound = bound._replace(least=bound.most)

    def charge(draft: Draft, reply: bytes) -> Bill:
        with suppress(ModelError):
            transport.read_whole(model.route.codec.reader(draft), reply)
        return bill(model, draft, bound.worst, None)

    return _Row(bound, lambda limit: quoted.body(limit, model.route.codec), charge)


def _at_batch_prices(model: Model) -> Model:
    batched = model.at_batch_prices()
    return model if batched.price is None else batched


def _sum(rows: dict[str, _Row]) -> Bound:
    """As a function of the output limit that is given to each request which has none."""
    fixed = per_output = least = most = 0
    for bound, _, _ in rows.values():
        if bound.least == bound.most:
            fixed += bound.worst.cost(bound.most) * MICRO
        else:
            fixed += bound.worst.fixed + MICRO  # Each is rounded up by itself.
            per_output += bound.worst.per_output
            least, most = max(least, bound.least), max(most, bound.most)
    return Bound(Worst(fixed, per_output), least, most)


def _whole(bound: Bound, expense: Expense) -> Bill:
    return Bill(bound.worst.cost(expense.limit), confirmed=False)


def _api(leg: Leg) -> BatchApi:
    provider, endpoint = leg.upstream.provider, leg.endpoint
    route = Model(f"{provider}:batch", base_url=endpoint.base, api_key="unused").route
    kind = AnthropicBatches if provider == "anthropic" else OpenAIBatches
    return kind(route._replace(endpoint=endpoint))


async def _lines_of_file(body: Json, api: BatchApi, metered: MeteredRun) -> list[Any]:
    """They are read back from the provider, so it does not matter who passed the upload on."""
    file = body.get("input_file_id")
    if not isinstance(file, str):
        raise misshapen("it names no file")
    await metered.stored.sizes([file])
    return list(await api.get_lines(f"/files/{quote(file, safe='')}/content"))


async def _upload(lines: list[Json], api: BatchApi) -> Any:
    data = msgspec.json.Encoder().encode_lines(lines)
    return (await api.upload("/files", {"purpose": "batch"}, "limited.jsonl", data)).get("id")


@dataclass
class _SentBatch:
    id: str
    api: BatchApi
    rows: dict[str, _Row]
    expense: Expense
    bound: Bound
    metered: MeteredRun

    async def watch(self, look_now: asyncio.Event) -> None:
        """Wait for its end, and settle. If this is cancelled first, the whole hold is charged."""
        charge, usage = _whole(self.bound, self.expense), None
        try:
            results = None
            while results is None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(look_now.wait(), _POLL_SECONDS)
                look_now.clear()
                with suppress(ModelError, *transport.MISSHAPEN):
                    results = await self.api.results(self.id)
            charge, usage = await self._add_up(results)
        finally:
            error = None if usage else "the run ended before the batch did"
            await self.metered.settle(self.expense, self.bound, charge, usage=usage, error=error)

    async def _add_up(self, results: BatchResults) -> tuple[Bill, Usage]:
        cost, confirmed, usage = 0, True, Usage()
        for number, (id, row) in enumerate(self.rows.items(), 1):
            reply, may_be_billed = results.rows.get(id, results.otherwise)
            draft = blank_draft()
            draft.limit = row.limit(self.expense.limit)
            draft.sent = may_be_billed or isinstance(reply, bytes)
            charge = row.charge(draft, reply if isinstance(reply, bytes) else b"")
            cost += charge.cost or 0
            confirmed = confirmed and charge.confirmed
            usage += draft.usage or Usage()
            if draft.stop == "length" and draft.limit < row.bound.most:
                self.metered.note_cut(self.expense.name, draft.limit)
            if number % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)
        return Bill(cost, confirmed), usage
