"""`Budget`: limits as a user writes them, and the scope that is open around the running code."""

from __future__ import annotations

import hashlib
import math
import os
import re
import sys
import time as clock
from contextvars import ContextVar
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ..core.durations import parse_duration
from ..core.failures import SetupError
from ..core.limits import PERIODS, Account, Limits
from ..core.money import Money
from ..system.inheritance import follow_threads, inherited
from .ledger import Scope

PLACES: dict[str, str] = {}
"""The journals that named budgets were given, by the digests that stand for them."""

_PASSWORD = re.compile(r":[^:@/]*(?=@)|password=[^&]*")


class _Open(NamedTuple):
    scope: Scope
    outer: _Open | None


_open: ContextVar[_Open | None] = inherited("norma_scope")


def current_scope() -> Scope | None:
    return None if (innermost := _open.get()) is None else innermost.scope


def enter_scope(scope: Scope) -> Scope:
    """Put what follows in this task, and all tasks and threads that it starts, under `scope`."""
    if scope.capped or scope.deadline < math.inf:
        follow_threads()
    _open.set(_Open(scope, _open.get()))
    return scope


def leave_scope() -> None:
    """Close the innermost scope."""
    if (innermost := _open.get()) is not None:
        innermost.scope.close()
        _open.set(innermost.outer)


class Budget:
    """Limits on money, time and turns. Each run that is given it gets a fresh scope.

    `with Budget(...) as scope:` opens one scope, shared by everything started inside. With a
    `name`, its cost is kept in a database instead, and shared by all who use that name.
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
    ) -> None:
        seconds = None if time is None else parse_duration(time)
        micros = None if cost is None else _micros(cost)
        if name is None and (per, journal) != (None, None):
            raise SetupError("per= and journal= are for a named budget: give it a name= too")
        self.limits = Limits(
            micros if name is None else None,
            None if seconds == math.inf else seconds,
            None if turns is None else _turns(turns),
            () if name is None else (_account(name, micros, per, journal),),
        )

    def __repr__(self) -> str:
        if self.limits.accounts:
            return f"Budget(name={self.limits.accounts[0].name!r})"
        cost = None if self.limits.cost is None else str(Money(self.limits.cost))
        return f"Budget(cost={cost!r}, time={self.limits.seconds}, turns={self.limits.turns})"

    def open(self, name: str = "the shared budget") -> Scope:
        """A scope to pass around as `budget=`. Its time starts now."""
        outer = current_scope()
        return Scope(name, self.limits, clock.monotonic(), () if outer is None else (outer,))

    def __enter__(self) -> Scope:
        return enter_scope(self.open())

    def __exit__(self, *exc_info: object) -> None:
        leave_scope()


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
    if per is not None and str(per).lower() not in PERIODS:
        raise SetupError(f"per={per!r} is not a period: use one of {', '.join(PERIODS)}")
    if per is not None and cost is None:
        raise SetupError("per= needs a cost= too; to use a budget that is set, give only its name")
    place = ""
    if journal is not None:
        address = (
            str(journal) if "://" in str(journal) else str(Path(journal).expanduser().resolve())
        )
        PLACES[place := hashlib.sha256(_PASSWORD.sub("", address).encode()).hexdigest()[:16]] = (
            address
        )
    return Account(name, cost, (per or "").lower(), place)


def _turns(turns: float) -> int:
    if turns == math.inf:
        return sys.maxsize
    if type(turns) is not int or turns < 1:
        raise SetupError(f"{turns!r} is not a turn limit: give 1 or more, or math.inf for none")
    return turns
