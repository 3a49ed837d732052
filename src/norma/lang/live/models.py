"""A live `ask`: one try through the gateway, at an output limit that the type sets.

It reserves as the SDK does. Its output limit is the scripted one plus 64 tokens, with 2,000 more
for a model that always thinks if the grant has no `think`. That switches thinking on from 1,024,
and a cache of `1h` is asked for as `5min`. Rate limits and server faults are a `ToolError`. HTTP
400, 401, 403, 404 and 413 are checked errors, and so is a recursive answer type.

The ledger charges the price that `--price` or the config gives, or else the listed one. A program
that declares less than the listed price does not start. The declared price counts only for a free
local model, or for an unlisted one when the operator has set no cap.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from itertools import groupby

from ...budgets.prices import FREE, Price
from ...core.failures import ModelError, Overflow, Refused, SetupError
from ...core.messages import Message, Text, Usage
from ...gateway.asks import AskRequest, ask
from ...gateway.gateway import Gateway
from ...models.model import Model
from ...models.request import Setup
from ..notation import NotationMisfit, parse_json
from ..problems import checked_error
from ..requests import Asking
from ..shapes import AnswerType
from ..syntax import ScriptEntry
from ..values import ModelGrant

_MARGIN = 64
"""Tokens for the white space and escapes that a type's bound leaves out."""
_LEAST_THINKING = 1024
_MISTAKES = (400, 401, 403, 404, 413)


class Priced:
    """A grant with the model that the operator put behind it."""

    def __init__(self, grant: ModelGrant, model: Model, *, capped: bool) -> None:
        self._grant = grant
        self._price = _price(grant, model, capped)
        self._limited: dict[int, Model] = {}
        thinking = model.settings.thinking
        if thinking is None and not model.settings.effort:
            thinking = grant.think >= _LEAST_THINKING and grant.think
        self._model = model.changed(
            price=self._price,
            thinking=thinking,
            cache=bool(model.settings.cache) and grant.cache is not None,
            retries=0,
            fallback=None,
        )
        tuning = self._model.route.codec.tuning
        self._think = max(grant.think, tuning.budget) or tuning.thinking_tokens

    def model_for(self, answer: AnswerType) -> Model:
        """The model, with the output limit that an answer of this type needs."""
        most = min(self._grant.ceiling, self._model.settings.max_tokens or self._grant.ceiling)
        limit = max(1, int(min(most, answer.longest + _MARGIN + self._think)))
        if limit not in self._limited:
            self._limited[limit] = self._model.changed(max_tokens=limit)
        return self._limited[limit]


def _price(grant: ModelGrant, model: Model, capped: bool) -> Price:
    """The operator's price, else the listed one; the program's counts only where neither does."""
    model.route  # noqa: B018 - a missing key should stop the program before it starts.
    if capped:
        model.require_bound()
    known, stated = model.price, model.settings.price is not None
    declared = Price(grant.input / 1000, grant.output / 1000)
    if known is None or (known is FREE and not stated):
        return declared
    if not stated and (declared.input < known.input or declared.output < known.output):
        raise SetupError(
            f"{grant.name} declares [in {declared.input:g}] [out {declared.output:g}], but "
            f"{model.name} costs [in {known.input:g}] [out {known.output:g}]: correct the grant, "
            "or state the price yourself with --price"
        )
    return known


async def put(
    gateway: Gateway, model: Model, request: Asking, key: str, on_usage: Callable[[Usage], object]
) -> tuple[ScriptEntry, bool]:
    """What the model said, unwrapped as a script has it, and whether it was cut short."""
    schema = request.answer.live_schema
    wanted = json.dumps(schema, separators=(",", ":"), ensure_ascii=False)
    system = [content for role, content in request.context if role == "System"]
    system.append(f"Answer with one JSON value, and nothing else, that fits this schema: {wanted}")
    what = AskRequest(
        Setup.of("\n\n".join(system)), schema, aside=(key, _turns(request)), on_usage=on_usage
    )
    try:
        reply, ending = await ask(gateway, model, what)
    except Refused:
        return ScriptEntry("refusal", "refused"), False
    except ModelError as error:
        if error.status in _MISTAKES or isinstance(error, Overflow):
            raise checked_error(str(error)) from error
        return ScriptEntry("reply") if error.category == "empty" else ScriptEntry(
            "provider-error", str(error)
        ), False
    text = _unwrapped(reply.text) if request.answer.wrapped else reply.text
    return ScriptEntry("reply", text), ending != "end"


def _turns(request: Asking) -> list[Message]:
    said = [(role == "Assistant", text) for role, text in request.context if role != "System"]
    if not said or said[-1][0]:
        raise checked_error("a live model needs a context that ends with a User or Tool message")
    return [
        Message(
            "assistant" if own else "user",
            (Text("\n\n".join(text for _, text in turn if text.strip()) or "(empty)"),),
        )
        for own, turn in groupby(said, key=lambda message: message[0])
    ]


def _unwrapped(text: str) -> str:
    try:
        data = parse_json(text)
        if isinstance(data, dict) and data.keys() == {"value"}:
            return json.dumps(data["value"], ensure_ascii=False).encode().decode()
    except (NotationMisfit, UnicodeError, RecursionError):
        pass
    return text
