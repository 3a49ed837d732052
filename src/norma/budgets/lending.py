"""Scopes that hold in other processes.

A scope stays in the process that opened it, which lends it over a local socket. A copy that was
forked or pickled holds money and takes turns there, one connection for each. So a borrower that
dies is charged its hold, and one whose lender has gone is refused.
"""

import asyncio
import contextlib
import os
import threading
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from ..core.failures import Failure, SetupError
from ..core.limits import Limits
from ..core.messages import Usage
from ..journal.facts import Asked, Settled
from ..system.threads import in_thread, run_blocking, start_daemon
from .bounds import Bound, reserve
from .ledger import Lender, Scope, scopes_by_id

_lock = threading.Lock()
_listener: Listener | None = None
_lender: Lender | None = None
_is_serving = False


def this_lender(*, serve: bool = True) -> Lender:
    """Where this process lends its scopes. Before a fork it listens, and serves only afterwards."""
    global _listener, _lender, _is_serving
    with _lock:
        if _lender is None:
            key = os.urandom(32)
            _listener = Listener(backlog=1024, authkey=key)
            _lender = Lender(str(_listener.address), key)
        if serve and not _is_serving:
            _is_serving = True
            start_daemon("norma-lender", _accept, _listener)
        return _lender


def forget_lender() -> None:
    """In a forked child, which must not answer in its parent's place."""
    global _listener, _lender, _is_serving, _lock
    if _listener is not None:
        _listener.close()
    _listener = None
    _lender = None
    _is_serving = False
    _lock = threading.Lock()


def _accept(listener: Listener) -> None:
    while True:
        with contextlib.suppress(OSError, EOFError, AuthenticationError):
            start_daemon("norma-loan", _serve, listener.accept())


def _serve(connection: Any) -> None:
    with connection, contextlib.suppress(OSError, EOFError):
        ids, ask = connection.recv()
        try:
            scopes = [scopes_by_id.get(id) for id in ids]
            if None in scopes:
                raise _gone("is closed")
            joint = Scope("the loan", Limits(), 0, [scope for scope in scopes if scope is not None])
            if ask is None:
                joint.take_turn()
                connection.send(None)
            else:
                _lend(connection, joint, *ask)
        except Failure as refusal:
            connection.send(refusal)


def _lend(connection: Any, scope: Scope, bound: Bound, id: str, name: str) -> None:
    hold = run_blocking(reserve(scope, bound, id, name))
    settled = Settled(id, hold.amount, confirmed=False)
    try:
        run_blocking(scope.report(Asked(id, name, hold.amount, hold.limit, "another process")))
        connection.send(hold.limit)
        settled = Settled(id, *connection.recv())
    finally:
        run_blocking(hold.settle(settled.cost, confirmed=settled.confirmed))
        with contextlib.suppress(Failure):
            run_blocking(scope.report(settled))


def _gone(how: str) -> SetupError:
    return SetupError(
        f"a budget of another process {how}: finish the work inside it, or use a named budget, "
        "which also holds on other machines"
    )


def _request(lender: Lender, ids: list[int], ask: object) -> tuple["Connection[Any, Any]", Any]:
    try:
        connection = Client(lender.address, authkey=lender.key)
        connection.send((ids, ask))
        answer = connection.recv()
    except (OSError, EOFError, AuthenticationError):
        raise _gone("cannot be reached") from None
    if isinstance(answer, Failure):
        connection.close()
        raise answer
    return connection, answer


def take_turn(lender: Lender, ids: list[int]) -> None:
    """Take a turn in borrowed scopes. Raises `OutOfTurns` if one has none left."""
    _request(lender, ids, None)[0].close()


class Loan:
    """One ask's money in the scopes of another process."""

    def __init__(self, connection: "Connection[Any, Any]", limit: int) -> None:
        self._connection = connection
        self.limit = limit
        """The output limit that it pays for."""

    @classmethod
    async def take(cls, lender: Lender, ids: list[int], bound: Bound, id: str, name: str) -> "Loan":
        """Hold the money, waiting as an ask of that process would. Raises its refusals."""
        taking = in_thread(_request, lender, ids, (bound, id, name))

        def give_back(taken: asyncio.Future[Any]) -> None:
            if not taken.cancelled() and taken.exception() is None:
                cls(*taken.result()).settle(0, confirmed=True)

        try:
            return cls(*await asyncio.shield(taking))
        except asyncio.CancelledError:
            taking.add_done_callback(give_back)
            raise

    def settle(self, cost: int | None, *, confirmed: bool, usage: Usage | None = None) -> None:
        """Charge the true cost there."""
        with self._connection, contextlib.suppress(OSError, EOFError):
            self._connection.send((cost, confirmed, usage))
            self._connection.poll(1)  # It closes once the charge counts.
