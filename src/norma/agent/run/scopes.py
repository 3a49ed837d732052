"""Opening a run's scope, from its own budget, its agent's, and the scopes around it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...budgets.budget import Budget, scopes_around
from ...budgets.ledger import Scope
from ...core.limits import DEFAULT_TURNS, Limits
from ...journal.run_state import RecordedRun

RUN = "the run's budget"
BACKSTOP_TURNS = 10_000
"""For a run that money or time will stop anyway."""


class RunScope(NamedTuple):
    """A run's scope, with what is recorded of its limits."""

    scope: Scope
    limits: Limits
    outer: Limits
    """What the scopes around it have left."""
    turns: int
    """For the run and its subagents."""


def open_scope(
    given: Budget | Scope | None,
    usual: Budget | Scope | None,
    resumed: RecordedRun | None,
    *,
    name: str,
    began: float,
    shares_turns: bool,
    owner: str | None,
) -> RunScope:
    """Each limit comes from `given`, else from the run being resumed, else from `usual`.

    Args:
        given: The run's own budget.
        usual: Its agent's.
        resumed: The run that it carries on.
        name: For failures to call the scope by.
        began: When its time started to count.
        shares_turns: Whether its limit on turns covers every run inside it.
        owner: Its session's, for a budget that each owner has one of.
    """
    past = resumed or RecordedRun()
    raised = _limits_of(given, owner)
    limits = raised.over(past.limits).over(_limits_of(usual, owner))
    parents = [each for each in (given, usual, *scopes_around()) if isinstance(each, Scope)]
    around = _left_in(parents, past, began)
    # A scope that was around the run before, and is gone now, still binds until it is replaced.
    replaced = raised.over(around)
    gone = Limits(
        cost=past.outer.cost if replaced.cost is None else None,
        seconds=past.outer.seconds if replaced.seconds is None else None,
        accounts=past.outer.accounts,
    )
    own = Limits(
        cost=_least(limits.cost, gone.cost),
        seconds=min(filter(None, (limits.seconds, gone.seconds)), default=limits.seconds),
        turns=limits.turns if shares_turns else None,
        accounts=limits.over(around).over(gone).accounts,
    )
    alerts = [
        alert._replace(account=alert.account.for_owner(owner))
        for budget in (given, usual)
        if isinstance(budget, Budget)
        for alert in budget.alerts
    ]
    scope = Scope(name, own, began, parents, alerts)
    scope.carry_over(past.spend.counted, past.spend.up_to.micros or 0, past.seconds)
    has_turns = any(parent.limits.turns for parent in parents)
    is_bounded = scope.capped or scope.deadline < math.inf or has_turns
    turns = limits.turns or (BACKSTOP_TURNS if is_bounded else DEFAULT_TURNS)
    return RunScope(scope, limits, around.over(gone), turns)


def needs_owner(*budgets: Budget | Scope | None) -> bool:
    """Whether any of these is a budget that each owner has one of."""
    return any(each.lacks_owner for one in budgets for each in _limits_of(one, None).accounts)


def _limits_of(budget: Budget | Scope | None, owner: str | None) -> Limits:
    if not isinstance(budget, Budget):
        return Limits()
    accounts = tuple([each.for_owner(owner) for each in budget.limits.accounts])
    return replace(budget.limits, accounts=accounts)


def _left_in(parents: Sequence[Scope], past: RecordedRun, now: float) -> Limits:
    """As limits on the whole run, what it has used before included."""
    money = _least(*[parent.unspent for parent in parents])
    deadline = min([parent.deadline for parent in parents], default=math.inf)
    return Limits(
        cost=None if money is None else money + past.spend.counted,
        seconds=None if deadline == math.inf else deadline - now + past.seconds,
        accounts=tuple([account for parent in parents for account in parent.accounts]),
    )


def _least(*amounts: int | None) -> int | None:
    return min([amount for amount in amounts if amount is not None], default=None)
