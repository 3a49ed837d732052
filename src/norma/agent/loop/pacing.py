"""Keeping a model at its work, and telling it when to finish."""

import itertools
import math
import time
from typing import Any

from ...budgets.bounds import FLOOR
from ...budgets.ledger import out_of_turns
from ...core.failures import Failure, OverBudget, SetupError
from ...core.money import Money
from ...gateway.gateway import Gateway, running
from ...tools.context import Context
from ...tools.registry import Toolset
from ..context.shrinking import weight

_TODO_TURNS = 10
_TODO_LEAD = "Your list of steps has not changed for a while. Bring it up to date if it is stale:"
_LEAST_GAIN = 500


def todo_reminder(gateway: Gateway) -> str | None:
    """Due ten turns after the list was last written or shown, by what the model can still see."""
    if "TodoWrite" not in gateway.tools.tools:
        return None
    turns = 0
    for message in itertools.islice(reversed(gateway.state.messages), 4 * _TODO_TURNS):
        lists = [call.input.get("todos") for call in message.calls if call.name == "TodoWrite"]
        if lists or (message.synthetic and message.text.startswith(_TODO_LEAD)):
            if turns < _TODO_TURNS:
                return None
            return _remind(lists[-1]) if lists else message.text
        if message.role == "assistant":
            turns += 1
    return None


def _remind(todos: Any) -> str | None:
    items = [each for each in todos if isinstance(each, dict)] if isinstance(todos, list) else []
    if all(each.get("status") == "completed" for each in items):
        return None
    lines = [
        f"{n}. [{each.get('status')}] {each.get('content')}" for n, each in enumerate(items, 1)
    ]
    return "\n".join([_TODO_LEAD, *lines])


def near_limit(gateway: Gateway) -> Failure | None:
    """The limit that leaves room for a last word, but not for another turn before it."""
    state, scope = gateway.state, gateway.scope
    price = gateway.model.price
    run = state.run
    if not (run.turn_due and run.turns):
        return None
    if gateway.turns_taken + 1 >= gateway.turn_limit:
        return out_of_turns(scope.name, gateway.turn_limit)
    if (
        scope.deadline < math.inf
        and scope.deadline - time.monotonic() < 3 * run.seconds / run.turns
    ):
        return scope.late("has nearly passed")
    left = scope.unspent
    if left is not None and price is not None and state.anchor is not None:
        new = sum(map(weight, state.messages[state.anchor.messages :]))
        least_output = FLOOR + gateway.model.route.codec.tuning.thinking_tokens
        needed = 3 * price.worst(state.anchor.tokens + new + FLOOR).cost(least_output)
        if left < needed:
            tightest = scope.tightest
            return OverBudget(tightest.name, tightest.limit or Money(0), Money(needed), Money(left))
    return None


class EffortFloor(Toolset):
    """Sends the model back to work until it has written about `tokens`, or has no more to add.

    That is 90% of so many tokens, or two tries in a row that add under 500.
    """

    def __init__(self, tokens: int) -> None:
        if type(tokens) is not int or tokens < 1:
            raise SetupError(f"{tokens!r} is not a number of tokens: give 1 or more")
        self._tokens = tokens
        self.hooks = {"Stop": self._at_stop}

    async def _at_stop(self, context: Context[Any], messages: object) -> None:
        run = running().state.run
        used = run.spend.usage.output
        stops = context.kit.get(_Stops)
        if stops.run is not run.prompts:
            stops.run = run.prompts
            stops.used = []
        stops.used.append(used)
        gains = [after - before for before, after in itertools.pairwise(stops.used)]
        spent_out = len(gains) >= 3 and max(gains[-2:]) < _LEAST_GAIN
        if used < 0.9 * self._tokens and not spent_out:
            context.kit.notices.append(
                f"You have used {used:,} of the {self._tokens:,} tokens meant for this task "
                f"({used / self._tokens:.0%}). Keep going: check and deepen the work."
            )


class _Stops:
    run: object = None
    used: list[int]
