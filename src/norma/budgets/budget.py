"""`Budget`: limits as a user writes them."""

from __future__ import annotations

import functools
import hashlib
import math
import os
import re
import sys
import time as clock
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from types import FrameType

from ..core.durations import parse_duration
from ..core.failures import SetupError
from ..core.limits import EACH_OWNER, PERIODS, Account, Limits
from ..core.money import Money
from ..journal.opening import usual_place
from . import borrowing  # noqa: F401  (It makes scopes hold in other processes.)
from .alerts import Alert, Listener, alerts_for
from .ledger import Scope
from .reach import enclosing_scopes, enter_scope, leave_scope, open_scopes

PLACES: dict[str, str] = {}
"""The journals that named budgets were given, by the digests that stand for them."""

_PASSWORD = re.compile(r":[^:@/]*(?=@)|password=[^&]*")

_entered: dict[FrameType, list[tuple[Budget, Scope]]] = {}
"""The open blocks, by the frame that entered each. One `Budget` may be open in many at once."""


def scopes_around() -> tuple[Scope, ...]:
    """All that a run which starts here is under, the budget in `NORMA_BUDGET` included."""
    name = os.environ.get("NORMA_BUDGET", "").strip()
    if not name:
        return open_scopes()
    return (*open_scopes(), _of_the_process(name, usual_place(), os.getpid()))


@functools.lru_cache(maxsize=1)
def _of_the_process(name: str, place: str, pid: int) -> Scope:
    return Scope("NORMA_BUDGET", Budget(name=name, journal=place).limits, 0)


class Budget:
    """Limits on money, time and turns. Each run that is given it gets a fresh scope.

    `with Budget(...) as scope:` opens one scope, shared by everything started inside. That includes
    tasks, threads, forks, and work given to a pool of threads or processes, whenever the pool was
    made. A block inside a generator covers the generator however it is read, and covers its reader
    while it is open. A later request on the same keep-alive connection is not work that a block
    started.

    To follow work in this way, from the first run or block on, Norma wraps the standard library's
    ways of starting a thread or a process and of giving work to a pool. It also sets a task factory
    around the event loop's own. That is tested beside Sentry, OpenTelemetry's threading
    instrumentation, Django and gevent.

    With a `name`, the cost is kept in a database, and shared by all who use that name:

    - With no `cost`, the stored limit applies. Otherwise the latest `cost` stands, though it cannot
      raise a limit from `norma budget set`.
    - The database is the budget's `journal`, or else the agent's, or else the one that commands
      use. Subagents, and runs inside a tool, look in the same place. All of a run's named budgets
      must be in one database.
    - A `with` block keeps to the database of its first run, so give its budget a `journal`.
    - A hold that a dead process left becomes an "up to" charge. Asks that wait for money go in
      order within a process, but not between processes.
    - `{owner}` in the name of an agent's or a run's budget is replaced by the session's owner, with
      `/` and `%` quoted. Such a budget is erased with its owner. One whose name you put together
      yourself belongs to nobody.

    Args:
        cost: Dollars, as 0.5 or "$0.50".
        time: Seconds, a `timedelta`, or text such as "2min". A run does not wait past it for a
            tool's slow clean-up, a locked journal, or a sync `system=` or `available=` function.
        turns: The most turns, those of subagents included. Left out, a run gets 200, or 10,000 if
            money or time will stop it. `math.inf` lifts that.
        name: Makes it a named budget. "team/ana" also draws on "team", if there is one.
        per: "hour", "day", "week" or "month", by the calendar in UTC, after which a named budget's
            money returns. Left out, the cap is for all time.
        journal: The file or database that keeps a named budget.
        alerts: Sync or async functions by shares of a named budget's limit, as in `{0.8: warn}`.
            Each is called with the `BudgetState` once in a period, by one process, and again if
            the limit changes. The share 1 is when the budget first refuses an ask. The ask waits
            up to 5 seconds for the function, which runs outside any run or budget. One that raises
            is logged and not called again, and a crash at that moment loses the alert.

    Raises:
        SetupError: A limit cannot be read, or the block is entered where it would cover nothing.
    """

    def __init__(
        self,
        *,
        cost: Money | str | float | Decimal | None = None,
        time: str | float | timedelta | None = None,
        turns: float | None = None,
        name: str | None = None,
        per: str | None = None,
        journal: str | os.PathLike[str] | None = None,
        alerts: Mapping[float, Listener] | None = None,
    ) -> None:
        seconds = None if time is None else parse_duration(time)
        micros = None if cost is None else _micros(cost)
        if name is None and (per, journal, alerts) != (None, None, None):
            raise SetupError(
                "per=, journal= and alerts= are for a named budget: give it a name= too"
            )
        self.limits = Limits(
            cost=micros if name is None else None,
            seconds=None if seconds == math.inf else seconds,
            turns=None if turns is None else _turns(turns),
            accounts=() if name is None else (_account(name, micros, per, journal),),
        )
        self.alerts: tuple[Alert, ...] = ()
        if alerts is not None:
            self.alerts = alerts_for(self.limits.accounts[0], alerts)

    def __repr__(self) -> str:
        if self.limits.accounts:
            return f"Budget(name={self.limits.accounts[0].name!r})"
        cost = None if self.limits.cost is None else str(Money(self.limits.cost))
        return f"Budget(cost={cost!r}, time={self.limits.seconds}, turns={self.limits.turns})"

    def open(self, name: str = "the shared budget") -> Scope:
        """A scope to pass around as `budget=`. Its time starts now."""
        return Scope(name, self.limits, clock.monotonic(), enclosing_scopes(), self.alerts)

    def __enter__(self) -> Scope:
        caller = sys._getframe(1)
        scope = enter_scope(self.open(), caller)
        _entered.setdefault(caller, []).append((self, scope))
        return scope

    def __exit__(self, *exc_info: object) -> None:
        frame, scope = self._block(sys._getframe(1))
        _entered[frame].remove((self, scope))
        if not _entered[frame]:
            del _entered[frame]
        leave_scope(scope)

    def _block(self, caller: FrameType) -> tuple[FrameType, Scope]:
        """The block that is ending. An `ExitStack` leaves it from another frame than it entered."""
        for budget, scope in reversed(_entered.get(caller, ())):
            if budget is self:
                return caller, scope
        own = [
            (frame, scope)
            for frame, blocks in list(_entered.items())
            for budget, scope in blocks
            if budget is self
        ]
        around = open_scopes()
        return next((block for block in reversed(own) if block[1] in around), own[-1])


def check_budget(budget: object) -> None:
    """Raise `SetupError` unless it can be given as `budget=`."""
    if not isinstance(budget, Budget | Scope | None):
        raise SetupError(f'budget={budget!r} is not a Budget: write Budget(cost="$0.50")')


def _micros(cost: Money | str | float | Decimal) -> int:
    micros = Money.parse(cost).micros
    if micros is None or micros < 0:
        raise SetupError(f"a cost limit cannot be {cost}: give an amount such as $0.50")
    return micros


def _account(
    name: str, cost: int | None, per: str | None, journal: str | os.PathLike[str] | None
) -> Account:
    parts = name.split("/") if isinstance(name, str) and name.isprintable() else [""]
    if len(parts) > 8 or not all(0 < len(part) <= 200 and part == part.strip() for part in parts):
        raise SetupError(
            f"{name!r} cannot name a budget: use up to 8 parts with / between them, as in team/ana"
        )
    if EACH_OWNER in parts[0]:  # Else an owner's name could be that of any other budget.
        raise SetupError(f"{name!r} needs a fixed part first, as in customers/{EACH_OWNER}")
    if per is not None and str(per).lower() not in PERIODS:
        raise SetupError(f"per={per!r} is not a period: use one of {', '.join(PERIODS)}")
    if per is not None and cost is None:
        raise SetupError("per= needs a cost= too; to use a budget that is set, give only its name")
    place = "" if journal is None else place_of(journal)
    return Account(name, cost, (per or "").lower(), place)


def place_of(journal: str | os.PathLike[str]) -> str:
    """The digest that stands for a journal's address, which `PLACES` knows from now on."""
    address = str(journal)
    if "://" not in address:
        address = str(Path(journal).expanduser().resolve())
    place = hashlib.sha256(_PASSWORD.sub("", address).encode()).hexdigest()[:16]
    PLACES[place] = address
    return place


def _turns(turns: float) -> int:
    if turns == math.inf:
        return sys.maxsize
    if type(turns) is not int or turns < 1:
        raise SetupError(f"{turns!r} is not a turn limit: give 1 or more, or math.inf for none")
    return turns
