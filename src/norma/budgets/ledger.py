"""The ledger: in every scope, at every moment, spent + held <= limit.

It does no I/O and is told the time. Amounts are whole micro-dollars. One lock covers all scopes,
because a hold is taken in a scope and in all above it at once, or in none.
"""

from __future__ import annotations

import itertools
import math
import threading
import weakref
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..core.durations import show_duration
from ..core.failures import Failure, OutOfTurns, OverBudget, PastDeadline, SetupError
from ..core.limits import Account, Limits
from ..core.money import Money

if TYPE_CHECKING:
    from ..journal.facts import Asked, Settled
    from ..journal.store import Journal
    from .alerts import Alert

lock = threading.RLock()
_UNLIMITED = Limits()
_runs: Counter[Scope | str] = Counter()
"""How many runs of this process are asking or about to, in each scope and each named budget."""


class Funds(NamedTuple):
    """What one ask has to go by, under the tightest of the caps above it."""

    unspent: int
    free: int
    """What is neither spent nor held."""
    share: int
    """Its even part of `unspent`, among all that draw on it."""

    @classmethod
    def of(cls, unspent: int, held: int, askers: int) -> Funds:
        """Where several ask, one more share is kept back, for a latecomer or a second try."""
        unspent = max(0, unspent)
        share = unspent if askers <= 1 else unspent // (askers + 1)
        return cls(unspent, max(0, unspent - held), share)

    def within(self, other: Funds | None) -> Funds:
        """Under both sets of caps."""
        return self if other is None else Funds._make(map(min, self, other))


class Lender(NamedTuple):
    """The socket of a process that lends its scopes, and the key to it."""

    address: str
    key: bytes


class Borrowed(NamedTuple):
    """What another process needs to know of a scope, to draw on it."""

    lender: Lender
    id: int
    deadline: float
    seconds: float | None
    capped: bool
    counts_turns: bool


_ids = itertools.count()
scopes_by_id: weakref.WeakValueDictionary[int, Scope] = weakref.WeakValueDictionary()
"""This process's scopes, by the ids under which others borrow them."""


def start_over() -> None:
    """Forget the lock's holder and the runs, in a process that has none of their threads."""
    global lock
    lock = threading.RLock()
    _runs.clear()


def runs_in(name: str) -> int:
    """How many runs of this process draw on a named budget."""
    return _runs[name]


class Scope:
    """A budget while it is open. Whatever is held or spent in it counts in the scopes above it too.

    `with Budget(...)` and `Budget.open` make one. Given as `budget=`, it holds in any thread. It
    can also be pickled for another process of this machine, whose spend then counts in the process
    that opened it.
    """

    def __init__(
        self,
        name: str,
        limits: Limits,
        now: float,
        parents: Sequence[Scope] = (),
        alerts: Sequence[Alert] = (),
    ) -> None:
        self.name = name
        self.limits = limits
        self.turns = 0
        self.closed = False
        self._opened = now
        self._spent = self._held = self._unconfirmed = 0
        self._unpriced = False
        self._holds = 0
        self._is_asking = False
        self._waiting: deque[Hold] = deque()
        above = dict.fromkeys(scope for parent in parents for scope in parent.chain)
        self.chain: tuple[Scope, ...] = (self, *above)
        """Itself, and then every scope above it."""
        self._capped = [(s, s.limits.cost) for s in self.chain if s.limits.cost is not None]
        self.accounts = tuple(dict.fromkeys(a for s in self.chain for a in s.limits.accounts))
        """The named budgets here and above. `bounds.reserve` draws on them."""
        self.alerts: Sequence[Alert] = [*alerts, *(a for each in parents for a in each.alerts)]
        self.capped: bool = bool(self._capped or self.accounts) or any(s.capped for s in parents)
        self._home: Journal | None = None
        self._on_close: list[Callable[[], None]] = []
        self.recorder: Callable[[Asked | Settled], Awaitable[None]] | None = None
        """Of the run whose scope it is. It is told what other processes spend in it."""
        self.borrowed: Borrowed | None = None
        self.id = next(_ids)
        scopes_by_id[self.id] = self

    def __deepcopy__(self, memo: object) -> Scope:
        return self  # A second ledger would be a second budget.

    def become(self, borrowed: Borrowed) -> None:
        """From here on it keeps only the deadline itself, and counts what this process spends."""
        self.borrowed = borrowed
        self.capped = borrowed.capped
        self.recorder = None
        self._is_asking = False
        self.chain = (self,)
        self._capped = []
        self.accounts = ()
        self.limits = Limits(seconds=borrowed.seconds)
        self._opened = borrowed.deadline - (borrowed.seconds or 0)
        self._spent = self._held = self._unconfirmed = 0

    @property
    def loans(self) -> dict[Lender, list[int]]:
        """The scopes here and above that belong to other processes."""
        loans: dict[Lender, list[int]] = {}
        for scope in self.chain:
            if scope.borrowed is not None:
                loans.setdefault(scope.borrowed.lender, []).append(scope.borrowed.id)
        return loans

    @property
    def is_bound_elsewhere(self) -> bool:
        """Whether a borrowed scope here or above has a cap, and does not merely keep count."""
        return any(scope.borrowed and scope.borrowed.capped for scope in self.chain)

    async def report(self, fact: Asked | Settled) -> None:
        """Record another process's spend in the nearest run that it is part of."""
        for scope in self.chain:
            if scope.recorder is not None:
                return await scope.recorder(fact)
        return None

    def __repr__(self) -> str:
        return f"<Scope {self.name!r}: spent {self.spent}, held {self.held}, limit {self.limit}>"

    @property
    def limit(self) -> Money | None:
        """Its own cost limit, if it has one. A scope above it may have less left."""
        return None if self.limits.cost is None else Money(self.limits.cost)

    @property
    def spent(self) -> Money:
        """All that counts against the limit, `unconfirmed` included."""
        return Money(None if self._unpriced else self._spent)

    @property
    def unconfirmed(self) -> Money:
        """The worst case of asks that ended without reported usage."""
        return Money(self._unconfirmed)

    @property
    def held(self) -> Money:
        """The worst case of the asks in flight."""
        return Money(self._held)

    @property
    def unspent(self) -> int | None:
        """What the tightest cap here or above has left, holds aside. None if there is no cap."""
        left = [limit - scope._spent for scope, limit in self._capped]
        return min(left) if left else None

    @property
    def funds(self) -> Funds | None:
        """What the next ask has to go by. None if there is no cap."""
        funds = None
        for scope, limit in self._capped:
            askers = max(_runs[scope], scope._holds + len(scope._waiting) + 1)
            funds = Funds.of(limit - scope._spent, scope._held, askers).within(funds)
        return funds

    @property
    def deadline(self) -> float:
        """The earliest deadline here or above."""
        return min([scope._own_deadline for scope in self.chain])

    def seconds_left(self, now: float) -> float | None:
        """Until the deadline, as asyncio takes a timeout: None if there is none."""
        deadline = self.deadline
        return None if deadline == math.inf else deadline - now

    @property
    def first_to_end(self) -> Scope:
        """The scope here or above whose deadline is the earliest."""
        return min(self.chain, key=lambda scope: scope._own_deadline)

    @property
    def _own_deadline(self) -> float:
        return math.inf if self.limits.seconds is None else self._opened + self.limits.seconds

    @property
    def tightest(self) -> Scope:
        """The scope here or above that has the least money left."""
        if not self._capped:
            return self
        left = {scope: limit - scope._spent for scope, limit in self._capped}
        return min(left, key=lambda scope: left[scope])

    def move_in(self, journal: Journal) -> None:
        """Say where named budgets are that do not say. The first to use a scope decides for it."""
        for scope in self.chain:
            if scope._home is None and (scope is self or scope.limits.accounts):
                scope._home = journal

    def home_of(self, account: Account) -> Journal | None:
        """Where the outermost scope that has a budget of its family finds it, or else this one."""
        start = 0
        for index, scope in enumerate(self.chain):
            if any(each.family == account.family for each in scope.accounts):
                start = index
        for scope in self.chain[start:]:
            if scope._home and scope._home.stored:
                return scope._home
        return None

    def carry_over(self, spent: int, unconfirmed: int, seconds: float) -> None:
        """Count what a resumed run had used. The scopes above did not pay for that."""
        with lock:
            self._spent += spent
            self._unconfirmed += unconfirmed
            self._opened -= seconds

    def set_asking(self, is_asking: bool) -> None:
        """Say whether its run is asking or about to, and so takes a share of the money above."""
        if not self.capped:
            return
        with lock:
            if is_asking != self._is_asking and not (is_asking and self.closed):
                self._is_asking = is_asking
                self._count(1 if is_asking else -1)

    def close(self) -> None:
        """Refuse new asks. Those in flight still settle."""
        with lock:
            self.closed = True
            self.recorder = None
            self.set_asking(False)
            on_close, self._on_close = self._on_close, []
        for call in on_close:
            call()

    def when_closed(self, call: Callable[[], None]) -> None:
        """Have `close` call this."""
        self._on_close.append(call)

    def _count(self, change: int) -> None:
        names = {name for account in self.accounts for name in account.drawn_on}
        keys: list[Scope | str] = [*(scope for scope, _ in self._capped), *names]
        for key in keys:
            _runs[key] += change
            if not _runs[key]:
                del _runs[key]

    def late(self, how: str = "has passed") -> PastDeadline:
        """The failure for its deadline. It names the scope, here or above, that ends first."""
        scope = self.first_to_end
        allowed = show_duration(scope.limits.seconds or 0)
        return PastDeadline(
            f"{scope.name} allows {allowed}, which {how}: raise the time limit to go on", scope.name
        )

    def take_turn(self) -> None:
        """Count a turn here and above. Raises `OutOfTurns` if a scope has none left."""
        if any(scope.borrowed and scope.borrowed.counts_turns for scope in self.chain):
            from .lending import take_turn

            for lender, ids in self.loans.items():
                take_turn(lender, ids)
        with lock:
            for scope in self.chain:
                if scope.limits.turns is not None and scope.turns >= scope.limits.turns:
                    raise out_of_turns(scope.name, scope.limits.turns)
            for scope in self.chain:
                scope.turns += 1

    def hold(self, size: Callable[[Funds | None], int], now: float) -> Hold:
        """Ask for money. `size` is given `funds` and says how much, anew at each attempt.

        The hold comes back granted, or waiting for those in flight. It is refused at once if no
        outcome of theirs could make it fit.
        """
        if now >= self.deadline:
            raise self.late()
        hold = Hold(self, size)
        with lock:
            hold._attempt(ahead_in=None)
        if hold.refusal is not None:
            raise hold.refusal
        return hold


def out_of_turns(name: str, turns: int) -> OutOfTurns:
    """The failure for the scope `name`, all of whose `turns` are used."""
    used = "1 turn, which is used" if turns == 1 else f"{turns:,} turns, and all are used"
    return OutOfTurns(f"{name} allows {used}: raise the turn limit to go on", name)


class Hold:
    """Money set aside for one ask. It waits, is granted or refused, and then is settled."""

    def __init__(self, scope: Scope, size: Callable[[Funds | None], int]) -> None:
        self.amount = 0
        self.funds: Funds | None = None
        """What `size` was given when the hold was granted."""
        self.granted = False
        self.refusal: Failure | None = None
        self._scope = scope
        self._held_in: Sequence[Scope] | None = None
        """Set if that is not its scope and all above it."""
        self._size = size
        self._queued_in: Scope | None = None
        self._wake: Callable[[], object] = lambda: None

    @classmethod
    def carried_over(cls, scopes: Sequence[Scope], amount: int) -> Hold:
        """Hold again what these scopes, the innermost first, count as an unconfirmed charge."""
        hold = cls(scopes[0], lambda funds: amount)
        hold.amount = amount
        hold.granted = True
        hold._held_in = scopes
        with lock:
            for scope in scopes:
                scope._spent -= amount
                scope._unconfirmed -= amount
                scope._held += amount
                scope._holds += 1
        return hold

    def when_decided(self, wake: Callable[[], object]) -> None:
        """Call `wake`, from whichever thread, once the hold is no longer waiting."""
        with lock:
            self._wake = wake
            if self._queued_in is None:
                wake()

    def settle(self, cost: int | None, *, confirmed: bool = True) -> None:
        """Release the hold and charge the true cost, even if that is more. None is unknown."""
        with lock:
            if self._queued_in is not None:
                self._queued_in._waiting.remove(self)
                self._queued_in = None
            elif self.granted:
                self.granted = False
                for scope in self._held_in or self._scope.chain:
                    scope._holds -= 1
                    scope._held -= self.amount
                    scope._spent += cost or 0
                    if not confirmed:
                        scope._unconfirmed += cost or 0
                    if cost is None:
                        scope._unpriced = True
            for scope, _ in self._scope._capped:
                _serve(scope)

    def shrink(self, amount: int, funds: Funds) -> None:
        """Keep less, because a named budget has less to give."""
        with lock:
            for scope in self._scope.chain:
                scope._held -= self.amount - amount
            self.amount = amount
            self.funds = funds
            for scope, _ in self._scope._capped:
                _serve(scope)

    def release(self) -> None:
        """Give up the hold, or its place in the queue, at no cost. Harmless once settled."""
        self.settle(0)

    def _attempt(self, ahead_in: Scope | None) -> None:
        """Become granted or refused, or join the queue of the scope that stands in the way."""
        chain = self._scope.chain
        capped = self._scope._capped
        for scope in chain:
            if scope.closed and scope.limits != _UNLIMITED:
                self.refusal = SetupError(
                    f"{scope.name} is closed: finish the work inside it, or start what should "
                    "outlive it under `with norma.unattached():`"
                )
                return
        funds = self._scope.funds
        amount = self._size(funds)
        for scope, limit in capped:
            left = max(0, limit - scope._spent)
            if amount > left:
                self.refusal = OverBudget(scope.name, Money(limit), Money(amount), Money(left))
                return
        for scope, limit in capped:
            full = amount > max(0, limit - scope._spent - scope._held)
            # One that has had its turn in a queue is not sent to the back of another for nothing.
            if full or (scope._waiting and ahead_in is None):
                self._queued_in = scope
                if scope is ahead_in:
                    scope._waiting.appendleft(self)
                else:
                    scope._waiting.append(self)
                return
        self.amount = amount
        self.funds = funds
        self.granted = True
        for scope in chain:
            scope._holds += 1
            scope._held += amount


def _serve(scope: Scope) -> None:
    """Decide a scope's waiting holds in order, until one still has to wait there."""
    while scope._waiting:
        hold = scope._waiting.popleft()
        hold._queued_in = None
        hold._attempt(ahead_in=scope)
        if hold._queued_in is scope:
            return
        if hold._queued_in is None:
            hold._wake()
