"""What becomes of a scope that is pickled, or whose process forks.

The rule: a copy of a ledger would be a second budget. So the copy is a borrowed scope, which draws
on the original through `lending.py`. Importing this module puts that in force.
"""

import copyreg
import os
from functools import partial
from typing import Any

from ..core.limits import Limits
from . import ledger
from .ledger import Borrowed, Lender, Scope

_pickled: set[Scope] = set()
"""Kept until they close, since the only copy that is still in use may be another process's."""
_forking: list[Lender] = []


def _lent(scope: Scope, lender: Lender) -> Borrowed:
    counts_turns = any(
        each.limits.turns or (each.borrowed and each.borrowed.counts_turns) for each in scope.chain
    )
    return Borrowed(
        lender=lender,
        id=scope.id,
        deadline=scope.deadline,
        seconds=scope.first_to_end.limits.seconds,
        capped=scope.capped,
        counts_turns=counts_turns,
    )


def _reduce(scope: Scope) -> tuple[Any, ...]:
    from .lending import this_lender

    if scope not in _pickled:
        _pickled.add(scope)
        scope.when_closed(partial(_pickled.discard, scope))
    return _borrow, (scope.name, scope.borrowed or _lent(scope, this_lender()))


def _borrow(name: str, borrowed: Borrowed) -> Scope:
    scope = Scope(name, Limits(), 0)
    scope.become(borrowed)
    return scope


def _own_open_scopes() -> list[Scope]:
    scopes = [reference() for reference in ledger.scopes_by_id.valuerefs()]
    return [each for each in scopes if each and not (each.closed or each.borrowed)]


def _before_fork() -> None:
    if _own_open_scopes():
        from .lending import this_lender

        _forking.append(this_lender(serve=False))
    ledger.lock.acquire()


def _after_fork_in_parent() -> None:
    ledger.lock.release()
    if _forking:
        from .lending import this_lender

        _forking.clear()
        this_lender()


def _after_fork_in_child() -> None:
    ledger.start_over()
    if _forking:
        from .lending import forget_lender

        lender = _forking.pop()
        for scope, borrowed in [(each, _lent(each, lender)) for each in _own_open_scopes()]:
            scope.become(borrowed)
        _forking.clear()
        forget_lender()


copyreg.pickle(Scope, _reduce)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
