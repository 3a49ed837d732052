"""A named budget's state as users read it, and telling them when it passes a share of its limit.

The rule: the transaction that finds a share passed also marks it as told, in the budget's row. So
of all the processes that share the budget, one is told, once in each period.
"""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from ..core.failures import SetupError
from ..core.limits import Account
from ..core.messages import Json, plain
from ..core.money import Money
from ..system.deadlines import current_deadline
from ..system.threads import invoke

_WAIT_SECONDS = 5.0
_telling: set[asyncio.Task[None]] = set()


@dataclass(frozen=True)
class BudgetState:
    """Where a named budget stands in its current period."""

    name: str
    owner: str | None
    """Whose it is, if its name was given with "{owner}" in it."""
    limit: Money
    spent: Money
    """All that counts against the limit, `unconfirmed` included."""
    unconfirmed: Money
    held: Money
    """The worst case of the asks in flight."""
    left: Money
    """What is neither spent nor held."""
    per: str | None
    returns_at: datetime | None
    """When its next period begins."""

    def to_dict(self) -> Json:
        """As plain data, for a web framework or `json.dumps`. Money is in dollars."""
        made: Json = plain(self)
        return made


Listener = Callable[[BudgetState], object]


class Alert(NamedTuple):
    """A function to call when a budget has spent a share of its limit."""

    account: Account
    share: float
    listener: Listener


class DueAlert(NamedTuple):
    """An alert that this process is to give, with the budget as it stood."""

    alert: Alert
    state: BudgetState


def alerts_for(account: Account, given: Mapping[float, Listener]) -> tuple[Alert, ...]:
    """From `Budget(alerts=)`, the lowest share first. Raises `SetupError` if it cannot be used."""
    if not isinstance(given, Mapping) or not all(map(_is_alert, given.items())):
        raise SetupError(
            "alerts= takes functions by shares above 0 and up to 1, as in {0.8: warn, 1: page}"
        )
    return tuple(Alert(account, share, given[share]) for share in sorted(given))


def _is_alert(pair: tuple[object, object]) -> bool:
    share, listener = pair
    return isinstance(share, int | float) and 0 < share <= 1 and callable(listener)


async def tell(due: Sequence[DueAlert]) -> None:
    """Call the listeners in order, outside any run or budget.

    It waits a few seconds for them, within the deadline, since a program may be about to end. After
    that, or a cancel, they go on by themselves.
    """
    if not due:
        return
    task = contextvars.Context().run(asyncio.create_task, _call_each(due))
    _telling.add(task)
    task.add_done_callback(_telling.discard)
    left = current_deadline().at - time.monotonic()
    await asyncio.wait([task], timeout=max(0, min(_WAIT_SECONDS, left)))


async def _call_each(due: Sequence[DueAlert]) -> None:
    for alert, state in due:
        try:
            await invoke(alert.listener, state)
        except Exception:
            logging.getLogger("norma").exception("an alert of the budget %s failed", state.name)
