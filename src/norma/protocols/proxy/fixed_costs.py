"""Paid requests that write no reply of their own length: embeddings, and Codex's web search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from ...budgets.bounds import Bound
from ...budgets.worst_cases import embedding_tokens
from ...core.failures import ModelError
from ...core.messages import Json, Usage
from ...models.billing import Bill, bill
from ...models.codecs.base import tokens
from ...models.draft import Draft
from ...models.model import Model
from .contents import gemini_fields
from .metered import MeteredRun
from .passage import HUNG_UP
from .refusals import misshapen, unbounded
from .relay import Leg, blank_draft, body_of


class FixedCost(NamedTuple):
    """What is held for such a request, and how its reply is charged."""

    name: str
    bound: Bound
    charge: Callable[[Draft, bytes], Bill]
    """Given the request's draft, which it tells of any usage, and the reply's body."""


class _Counts(msgspec.Struct, rename={"gemini": "usageMetadata"}):
    usage: Json | None = None
    gemini: Json | None = None


def embedding(model: Model, body: Json) -> FixedCost:
    """For a request in OpenAI's format or Gemini's. Raises `SetupError` unless it has only text."""
    assert model.dearest_price is not None
    given = body.get("input") if model.provider != "gemini" else _gemini_texts(body, model)
    worst = model.dearest_price.worst(_tokens_in(given))

    def charge(draft: Draft, reply: bytes) -> Bill:
        try:
            counts = msgspec.json.decode(reply, type=_Counts)
            read = tokens(counts.usage, "prompt_tokens") or tokens(counts.usage, "total_tokens")
            draft.report(Usage(input=read or tokens(counts.gemini, "promptTokenCount")))
        except (ValueError, TypeError, OverflowError, RecursionError):
            pass  # It counts as its hold.
        return bill(model, draft, worst, None)

    return FixedCost(model.name, Bound(worst, 0, 0), charge)


def _tokens_in(given: Any, depth: int = 0) -> int:
    """OpenAI takes a text, a list of token numbers, or a list of either."""
    if isinstance(given, str):
        return embedding_tokens(given)
    if type(given) is int:
        return 1
    if isinstance(given, list) and depth < 2:
        return sum(_tokens_in(each, depth + 1) for each in given)
    raise misshapen("its input is not text")


def _gemini_texts(body: Json, model: Model) -> list[Any]:
    texts = []
    requests = body.get("requests", [body])
    for each in requests if isinstance(requests, list) else [requests]:
        request = gemini_fields(each, "a request")
        if str(request.get("model", model.id)).removeprefix("models/") != model.id:
            raise misshapen("it names two models")
        parts = gemini_fields(request.get("content"), "a content").get("parts")
        for part in parts if isinstance(parts, list) else [parts]:
            said = gemini_fields(part, "a part")
            if said.keys() != {"text"}:
                raise unbounded("an embedding of anything but text")
            texts.append(said["text"])
        texts.append(msgspec.json.encode(request | {"content": None}).decode())  # As its title.
    return texts


def search(model: Model, body: Json) -> FixedCost:
    """For the search that Codex asks of OpenAI by itself.

    No price is published for it, and its reply reports none. So each of its queries and pages
    counts as up to one search by the model.
    """
    if model.price is None or model.price.search is None:
        raise unbounded(f"a web search by {model.name}", vouch="/alpha/search")
    commands = body.get("commands")
    lists = commands.values() if isinstance(commands, dict) else ()
    most = model.price.fees(max(1, sum(len(each) for each in lists if isinstance(each, list))))

    def charge(draft: Draft, reply: bytes) -> Bill:
        return Bill(most, confirmed=False) if draft.sent else Bill(0)

    return FixedCost("openai:web-search", Bound.fixed(most), charge)


async def pay_for(cost: FixedCost, body: Json, leg: Leg, metered: MeteredRun) -> web.Response:
    """Hold the money, forward the request, and settle."""
    draft, reply = blank_draft(), b""
    error: str | None = HUNG_UP
    expense = await metered.hold(cost.name, cost.bound)
    try:
        response = await leg.exchange(msgspec.json.encode(body), draft)
        reply = body_of(response)
        error = f"HTTP {response.status}" if response.status >= 300 else None
        return response
    except ModelError as failure:
        error = str(failure)
        raise
    finally:
        charge = cost.charge(draft, reply)
        await metered.settle(expense, cost.bound, charge, usage=draft.usage, error=error)
