"""Named budgets as rows of a database. Each function is one transaction, and is told the time.

The rules are the ledger's. A hold that spans two periods is held in both, and charged to the later.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from ..core.failures import Failure, OverBudget, SetupError
from ..core.limits import OWN, Account
from ..core.money import Money
from ..journal.database import Database, Transaction
from ..journal.statements import marks
from .alerts import Alert, BudgetState, DueAlert
from .ledger import Funds, runs_in

_COLUMNS = "name, cost, per, pinned, since, spent, unconfirmed, held, owner, told"
_SECONDS = {"hour": 3600, "day": 86_400, "week": 7 * 86_400}
_FIRST_MONDAY = 4 * 86_400
_RUNS_ELSEWHERE = 2
"""Assumed of a budget in which money is held, since other processes' runs cannot be counted."""
LASTING = "batch-"
"""Begins the id of a hold whose true cost a later process may learn."""
_CHARGED = "charged"
"""The holder of such a hold once it has been charged in full. Its row stays, for that process."""
_CHARGED_KEPT = 31 * 86_400
"""Seconds. Providers keep a batch's replies no longer."""


@dataclass(slots=True)
class AccountRow:
    """A named budget as it is stored. Amounts are in micro-dollars.

    `cost` is its limit for each period, and `since` is when this period began, in seconds since the
    epoch. `pinned` is 1 if the limit was set with `pin`. `told` has a word for each alert that was
    given in this period.
    """

    name: str
    cost: int
    per: str
    pinned: int
    since: int
    spent: int
    unconfirmed: int
    held: int
    owner: str | None
    told: str | None

    def roll(self, now: int) -> "AccountRow":
        """Into the period that `now` is in. A clock that is behind never rolls it back."""
        start = period_start(self.per, now)
        if start > self.since:
            self.since = start
            self.spent = 0
            self.unconfirmed = 0
        return self

    @property
    def returns_at(self) -> datetime | None:
        """When its next period begins, or None if it has no period."""
        if not self.per:
            return None
        later = self.since + _SECONDS.get(self.per, 32 * 86_400)
        return datetime.fromtimestamp(period_start(self.per, later), UTC)

    def state(self, limit: int | None = None) -> BudgetState:
        """As users read it. `limit` is a program's, where that is lower than the stored one."""
        limit = self.cost if limit is None else min(limit, self.cost)
        return BudgetState(
            name=self.name,
            owner=self.owner,
            limit=Money(limit),
            spent=Money(self.spent),
            unconfirmed=Money(self.unconfirmed),
            held=Money(self.held),
            left=Money(max(0, limit - self.spent - self.held)),
            per=self.per or None,
            returns_at=self.returns_at,
        )


class Granted(NamedTuple):
    """The amount that was held in named budgets, and what they had just before."""

    amount: int
    funds: Funds


class Want(NamedTuple):
    """An ask's request for a hold in named budgets."""

    accounts: Sequence[Account]
    size: Callable[[Funds], int]
    """How much to hold, given what the budgets have."""
    alerts: Sequence[Alert] = ()
    lasts: bool = False
    """Whether its work goes on if this process stops, as a provider's batch does."""


class Settlement(NamedTuple):
    """What to charge for a hold, and whether that cost was reported or is a worst case."""

    cost: int | None
    """None charges the whole hold, to its own period."""
    confirmed: bool
    in_doubt: bool = False
    """Whether the server may still be taking the hold, for a connection that has broken."""
    alerts: Sequence[Alert] = ()


HoldDecision = Granted | Failure | None
"""None means that it has to wait."""


class Posted(NamedTuple):
    """The outcome of each want, and the alerts that are now this process's to give."""

    decisions: list[HoldDecision]
    due: list[DueAlert]


class StoredHold(NamedTuple):
    """A row of `holds`: money set aside for one ask, and the time at which it was."""

    id: str
    names: str
    """The budgets that it is held in, one a line."""
    amount: int
    at: int
    is_charged: bool = False
    """Whether it already counts as spent, in full, and no longer as held."""


def period_start(per: str, now: int) -> int:
    """When the period that `now` is in began, or 0 for no period.

    Periods follow the calendar, in UTC. A week starts on Monday.
    """
    if not per:
        return 0
    if per == "month":
        midnight = now - now % 86_400
        days_gone = datetime.fromtimestamp(midnight, UTC).day - 1
        return midnight - days_gone * 86_400
    return now - (now - _FIRST_MONDAY) % _SECONDS[per]


def post(
    base: Database,
    db: Transaction,
    charges: Mapping[str, Settlement],
    wants: Mapping[str, Want],
    now: int,
) -> Posted:
    """Settle some holds and take others, by their ids.

    Settling is harmless the second time. Each budget is read and written once, however many asks
    there are.
    """
    holder = base.holder() if wants else ""
    gone = _remove_holds(db, charges)
    names = {name for hold in gone for name in hold.names.split("\n")}
    names.update(*map(_drawn_on, wants.values()))
    rows = _lock(base, db, names, now)
    before = {name: _values(row) for name, row in rows.items()}
    for account in (account for want in wants.values() for account in want.accounts):
        if account.name not in rows and account.cost is not None:
            rows[account.name] = _make(base, db, account, now)
    for hold in gone:
        for name in hold.names.split("\n"):
            if name in rows:  # Else it was erased with its owner.
                _settle(rows[name], hold, charges[hold.id])
    in_full = [hold for hold in gone if charges[hold.id].cost is None]
    _insert_holds(db, _CHARGED, [hold for hold in in_full if hold.id.startswith(LASTING)])
    outcomes, taken = _grant(rows, wants, now)
    due = [each for hold in gone for each in _mark_told(rows, charges[hold.id].alerts)]
    for want, outcome in zip(wants.values(), outcomes, strict=True):
        if isinstance(outcome, OverBudget):
            due += _mark_told(rows, want.alerts, outcome)
    for name, row in rows.items():
        if _values(row) != before.get(name):
            _save(db, row)
    _insert_holds(db, holder, taken)
    return Posted(outcomes, due)


def _mark_told(
    rows: dict[str, AccountRow], alerts: Sequence[Alert], refusal: OverBudget | None = None
) -> list[DueAlert]:
    """The alerts that are due and were not given. A new period or limit makes each new again."""
    due = []
    for alert in alerts:
        row = rows.get(alert.account.name)
        if row is None:
            continue
        limit = row.cost if alert.account.cost is None else min(row.cost, alert.account.cost)
        has_refused = refusal is not None and refusal.scope == _called(row)
        if not (row.spent >= alert.share * limit or (alert.share == 1 and has_refused)):
            continue
        period = f"{row.since}:"
        told = [word for word in (row.told or "").split() if word.startswith(period)]
        word = f"{period}{alert.share:g}:{limit}"
        if word not in told:
            row.told = " ".join([*told, word])
            due.append(DueAlert(alert, row.state(limit)))
    return due


def _called(row: AccountRow) -> str:
    return f"the budget {row.name}"


def _grant(
    rows: dict[str, AccountRow], wants: Mapping[str, Want], now: int
) -> tuple[list[HoldDecision], list[StoredHold]]:
    outcomes: list[HoldDecision] = []
    taken = []
    for id, want in wants.items():
        try:
            for account in want.accounts:
                _declare(account, rows.get(account.name), now)
            most = _limits(rows, want)
            granted = _take(rows, most, want)
        except Failure as refusal:
            outcomes.append(refusal)
            continue
        outcomes.append(granted)
        if granted is not None:
            taken.append(StoredHold(id, "\n".join(most), granted.amount, now))
    return outcomes, taken


def _limits(rows: dict[str, AccountRow], want: Want) -> dict[str, int]:
    """Of each budget that it draws on. A program may keep to less than was set."""
    most = {name: rows[name].cost for name in _drawn_on(want) if name in rows}
    for account in want.accounts:
        if account.cost is not None:
            most[account.name] = min(most[account.name], account.cost)
    return most


def _remove_holds(db: Transaction, charges: Mapping[str, Settlement]) -> list[StoredHold]:
    """A delete passes over a row that is not yet committed, but an insert of its id waits."""
    if not charges:
        return []
    blanks = [StoredHold(id, "", 0, 0) for id, charge in charges.items() if charge.in_doubt]
    _insert_holds(db, "", blanks, " ON CONFLICT DO NOTHING")
    columns = f"id, names, amount, at, holder = '{_CHARGED}'"
    query = f"DELETE FROM holds WHERE id IN ({marks(charges)}) RETURNING {columns}"
    found = db.execute(query, list(charges)).fetchall()
    return [hold for hold in map(StoredHold._make, found) if hold.names]


def _insert_holds(db: Transaction, holder: str, holds: list[StoredHold], ending: str = "") -> None:
    if holds:
        rows = ", ".join(["(?, ?, ?, ?, ?)"] * len(holds)) + ending
        values = [value for hold in holds for value in (holder, *hold[:4])]
        db.execute(f"INSERT INTO holds (holder, id, names, amount, at) VALUES {rows}", values)


def _take(rows: dict[str, AccountRow], most: dict[str, int], want: Want) -> Granted | None:
    """Hold money in each account and all above it, or in none."""
    drawn = [rows[name] for name in most]
    tightest = min(drawn, key=lambda row: most[row.name] - row.spent)
    funds = functools.reduce(Funds.within, [_funds(row, most[row.name]) for row in drawn])
    amount = want.size(funds)
    if amount > funds.unspent:
        limit = Money(most[tightest.name])
        name = _called(tightest)
        raise OverBudget(name, limit, Money(amount), Money(funds.unspent), tightest.returns_at)
    if amount > funds.free:
        return None
    for row in drawn:
        row.held += amount
    return Granted(amount, funds)


def _funds(row: AccountRow, limit: int) -> Funds:
    askers = max(1, runs_in(row.name))
    if row.held:
        askers += _RUNS_ELSEWHERE
    return Funds.of(limit - row.spent, row.held, askers)


def _settle(row: AccountRow, hold: StoredHold, charge: Settlement) -> None:
    in_full = hold.amount if hold.at >= row.since else 0
    cost = in_full if charge.cost is None else charge.cost
    if hold.is_charged:
        refund = min(in_full, row.unconfirmed)
        row.spent -= refund
        row.unconfirmed -= refund
    else:
        row.held = max(0, row.held - hold.amount)
    row.spent += cost
    if not charge.confirmed:
        row.unconfirmed += cost


def orphans(base: Database, db: Transaction, now: int) -> list[str]:
    """The holds of processes that have died. Charged ones that nobody came back for are dropped."""
    db.execute("DELETE FROM holds WHERE holder = ? AND at < ?", (_CHARGED, now - _CHARGED_KEPT))
    holds = db.execute("SELECT id, holder FROM holds WHERE holder <> ?", (_CHARGED,)).fetchall()
    holders = {holder for _, holder in holds}
    dead = {holder for holder in holders if not base.is_alive(db, holder)}
    return [id for id, holder in holds if holder in dead]


def pin(base: Database, db: Transaction, account: Account, now: int) -> AccountRow:
    """Set a limit that no program can raise. What was spent in this period still counts."""
    row = _lock(base, db, [account.name], now).get(account.name) or _make(base, db, account, now)
    _relimit(row, account, now)
    row.pinned = 1
    _save(db, row)
    return row


def listed(
    db: Transaction, under: str, most: int, now: int, owner: str | None = None
) -> list[AccountRow]:
    """By name: all budgets, or one and those below it. With an `owner`, only theirs."""
    where = "name NOT LIKE ?"
    values = [f"{OWN}%"]
    if under:  # "0" is the character after "/".
        where = "(name = ? OR (name > ? AND name < ?))"
        values = [under, f"{under}/", f"{under}0"]
    if owner is not None:
        where += " AND owner = ?"
        values.append(owner)
    query = f"SELECT {_COLUMNS} FROM budgets WHERE {where} ORDER BY name LIMIT ?"
    return [AccountRow(*row).roll(now) for row in db.execute(query, [*values, most]).fetchall()]


def erase(db: Transaction, owner: str) -> None:
    """Delete an owner's budgets. What they spent stays spent in those above."""
    erased = db.execute("DELETE FROM budgets WHERE owner = ? RETURNING name", (owner,)).fetchall()
    theirs = {name for (name,) in erased}
    charged = db.execute("SELECT DISTINCT names FROM holds WHERE holder = ?", (_CHARGED,))
    for (names,) in charged.fetchall():
        if theirs.intersection(names.split("\n")):
            db.execute("DELETE FROM holds WHERE holder = ? AND names = ?", (_CHARGED, names))


def _drawn_on(want: Want) -> list[str]:
    """Each account's name, and all above it."""
    return sorted({name for account in want.accounts for name in account.drawn_on})


def _lock(
    base: Database, db: Transaction, names: Collection[str], now: int
) -> dict[str, AccountRow]:
    """Always in the same order, so that two transactions cannot wait for each other."""
    if not names:
        return {}
    query = f"SELECT {_COLUMNS} FROM budgets WHERE name IN ({marks(names)}) ORDER BY name"
    found = db.execute(query + base.for_update, list(names)).fetchall()
    return {values[0]: AccountRow(*values).roll(now) for values in found}


def _make(base: Database, db: Transaction, account: Account, now: int) -> AccountRow:
    made = (account.name, account.cost, account.per, period_start(account.per, now))
    values = "VALUES (?, ?, ?, 0, ?, 0, 0, 0, NULL, NULL) ON CONFLICT DO NOTHING"
    db.execute(f"INSERT INTO budgets ({_COLUMNS}) {values}", made)
    return _lock(base, db, [account.name], now)[account.name]


def _declare(account: Account, row: AccountRow | None, now: int) -> None:
    """Bring the account's row up to date from what the program says of it."""
    if row is None:
        raise SetupError(
            f"there is no budget {account.name} in this journal: give Budget a cost=, or run "
            f"`norma budget set {account.name} --cost ...`"
        )
    if row.pinned and account.cost is not None and account.per != row.per:
        raise SetupError(
            f"the budget {row.name} was set per={row.per or None!r}, and this program says "
            f"per={account.per or None!r}: make them agree, or give only its name"
        )
    if not row.pinned and account.cost is not None:
        _relimit(row, account, now)
    row.owner = account.owner or row.owner


def _relimit(row: AccountRow, account: Account, now: int) -> None:
    if account.cost is not None:
        row.cost = account.cost
    if account.per != row.per:
        row.per = account.per
        row.since = period_start(account.per, now)


def _save(db: Transaction, row: AccountRow) -> None:
    db.execute(
        "UPDATE budgets SET cost = ?, per = ?, pinned = ?, since = ?, spent = ?, unconfirmed = ?, "
        "held = ?, owner = ?, told = ? WHERE name = ?",
        _values(row),
    )


def _values(row: AccountRow) -> tuple[object, ...]:
    limit = (row.cost, row.per, row.pinned)
    figures = (row.since, row.spent, row.unconfirmed, row.held)
    return *limit, *figures, row.owner, row.told, row.name
