"""Named budgets as rows of a database. Each function is one transaction, and is told the time.

The rules are the ledger's. A hold that spans two periods is held in both, and charged to the later.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ..core.failures import Failure, OverBudget, SetupError
from ..core.limits import OWN, Account
from ..core.money import Money
from ..journal.database import Database, Transaction

_COLUMNS = "name, cost, per, pinned, since, spent, unconfirmed, held"
_SECONDS = {"hour": 3600, "day": 86_400, "week": 7 * 86_400}
_FIRST_MONDAY = 4 * 86_400


@dataclass(slots=True)
class Row:
    name: str
    cost: int
    per: str
    pinned: int
    since: int
    spent: int
    unconfirmed: int
    held: int

    def roll(self, now: int) -> "Row":
        """Into the period that `now` is in. A clock that is behind never rolls it back."""
        if (start := period_start(self.per, now)) > self.since:
            self.since, self.spent, self.unconfirmed = start, 0, 0
        return self

    @property
    def returns_at(self) -> datetime | None:
        if not self.per:
            return None
        later = self.since + _SECONDS.get(self.per, 32 * 86_400)
        return datetime.fromtimestamp(period_start(self.per, later), UTC)


class Granted(NamedTuple):
    amount: int
    unspent: int


class Want(NamedTuple):
    accounts: Sequence[Account]
    size: Callable[[int], int]
    """How much to hold, given what the tightest budget has unspent."""


class Charge(NamedTuple):
    cost: int | None
    """None charges the whole hold, to its own period."""
    confirmed: bool


Outcome = Granted | Failure | None
"""None means that it has to wait."""


def period_start(per: str, now: int) -> int:
    """Periods follow the calendar, in UTC. A week starts on Monday."""
    if per == "month":
        day = now - now % 86_400
        return day - int(timedelta(datetime.fromtimestamp(day, UTC).day - 1).total_seconds())
    return now - (now - _FIRST_MONDAY) % _SECONDS[per] if per else 0


def post(
    base: Database,
    db: Transaction,
    charges: Mapping[str, Charge],
    wants: Mapping[str, Want],
    now: int,
) -> list[Outcome]:
    """Settle some holds and take others, by their ids. Settling is harmless the second time.

    Each budget is read and written once, however many asks there are.
    """
    holder = base.holder() if wants else ""
    query = f"DELETE FROM holds WHERE id IN ({_marks(charges)}) RETURNING id, names, amount, at"
    gone = db.execute(query, list(charges)).fetchall() if charges else []
    drawn = [_drawn_on(want) for want in wants.values()]
    rows = _lock(base, db, set().union(*drawn, *(hold[1].split("\n") for hold in gone)), now)
    before = {name: _values(row) for name, row in rows.items()}
    for id, names, amount, at in gone:
        for name in names.split("\n"):
            _settle(rows[name], amount, at, charges[id])
    outcomes: list[Outcome] = []
    holds: list[object] = []
    for (id, want), names in zip(wants.items(), drawn, strict=True):
        try:
            for account in want.accounts:
                rows[account.name] = _declare(base, db, account, rows.get(account.name), now)
            found = {name: rows[name] for name in names if name in rows}
            outcomes.append(granted := _take(found, want))
        except Failure as refusal:
            outcomes.append(refusal)
            continue
        if granted is not None:
            holds += id, holder, "\n".join(found), granted.amount, now
    for name, row in rows.items():
        if _values(row) != before.get(name):
            _save(db, row)
    if holds:
        marks = ", ".join(["(?, ?, ?, ?, ?)"] * (len(holds) // 5))
        db.execute(f"INSERT INTO holds (id, holder, names, amount, at) VALUES {marks}", holds)
    return outcomes


def _take(rows: dict[str, Row], want: Want) -> Granted | None:
    """Hold money in each account and all above it, or in none."""
    limits = {name: row.cost for name, row in rows.items()}
    for account in want.accounts:
        if account.cost is not None:
            limits[account.name] = min(limits[account.name], account.cost)
    tightest = min(rows.values(), key=lambda row: limits[row.name] - row.spent)
    unspent = max(0, limits[tightest.name] - tightest.spent)
    if (amount := want.size(unspent)) > unspent:
        limit, name = Money(limits[tightest.name]), f"the budget {tightest.name}"
        raise OverBudget(name, limit, Money(amount), Money(unspent), tightest.returns_at)
    if any(amount > max(0, limits[name] - row.spent - row.held) for name, row in rows.items()):
        return None
    for row in rows.values():
        row.held += amount
    return Granted(amount, unspent)


def _settle(row: Row, held: int, at: int, charge: Charge) -> None:
    cost = held * (at >= row.since) if charge.cost is None else charge.cost
    row.held = max(0, row.held - held)
    row.spent += cost
    row.unconfirmed += 0 if charge.confirmed else cost


def orphans(base: Database, db: Transaction) -> list[str]:
    """The holds of processes that have died."""
    holds = db.execute("SELECT id, holder FROM holds", ()).fetchall()
    dead = {holder for holder in {holder for _, holder in holds} if not base.is_alive(db, holder)}
    return [id for id, holder in holds if holder in dead]


def pin(base: Database, db: Transaction, account: Account, now: int) -> Row:
    """Set a limit that no program can raise. What was spent in this period still counts."""
    row = _lock(base, db, [account.name], now).get(account.name)
    if row is None:
        row = _declare(base, db, account, None, now)
    _relimit(row, account, now)
    row.pinned = 1
    _save(db, row)
    return row


def listed(db: Transaction, under: str, most: int, now: int) -> list[Row]:
    """By name: all budgets, or one and those below it."""
    query = f"SELECT {_COLUMNS} FROM budgets {{}} ORDER BY name LIMIT ?"
    if under:  # "0" is the character after "/".
        where = "WHERE name = ? OR (name > ? AND name < ?)"
        found = db.execute(query.format(where), (under, f"{under}/", f"{under}0", most))
    else:
        found = db.execute(query.format("WHERE name NOT LIKE ?"), (f"{OWN}%", most))
    return [Row(*values).roll(now) for values in found.fetchall()]


def _drawn_on(want: Want) -> list[str]:
    """Each account's name, and all above it."""
    paths = [account.name.split("/") for account in want.accounts]
    return sorted({"/".join(parts[: n + 1]) for parts in paths for n in range(len(parts))})


def _marks(values: Collection[str]) -> str:
    return ", ".join("?" * len(values))


def _lock(base: Database, db: Transaction, names: Collection[str], now: int) -> dict[str, Row]:
    """Always in the same order, so that two transactions cannot wait for each other."""
    if not names:
        return {}
    query = f"SELECT {_COLUMNS} FROM budgets WHERE name IN ({_marks(names)}) ORDER BY name"
    found = db.execute(query + base.for_update, list(names)).fetchall()
    return {values[0]: Row(*values).roll(now) for values in found}


def _declare(base: Database, db: Transaction, account: Account, row: Row | None, now: int) -> Row:
    """The account's row, made or brought up to date from what the program says of it."""
    if row is None:
        if account.cost is None:
            raise SetupError(
                f"there is no budget {account.name} in this journal: give Budget a cost=, or run "
                f"`norma budget set {account.name} --cost ...`"
            )
        made = (account.name, account.cost, account.per, period_start(account.per, now))
        values = "VALUES (?, ?, ?, 0, ?, 0, 0, 0) ON CONFLICT DO NOTHING"
        db.execute(f"INSERT INTO budgets ({_COLUMNS}) {values}", made)
        return _lock(base, db, [account.name], now)[account.name]
    if row.pinned and account.cost is not None and account.per != row.per:
        raise SetupError(
            f"the budget {row.name} was set per={row.per or None!r}, and this program says "
            f"per={account.per or None!r}: make them agree, or give only its name"
        )
    if not row.pinned and account.cost is not None:
        _relimit(row, account, now)
    return row


def _relimit(row: Row, account: Account, now: int) -> None:
    row.cost = row.cost if account.cost is None else account.cost
    if account.per != row.per:
        row.per, row.since = account.per, period_start(account.per, now)


def _save(db: Transaction, row: Row) -> None:
    db.execute(
        "UPDATE budgets SET cost = ?, per = ?, pinned = ?, since = ?, spent = ?, unconfirmed = ?, "
        "held = ? WHERE name = ?",
        _values(row),
    )


def _values(row: Row) -> tuple[object, ...]:
    return row.cost, row.per, row.pinned, row.since, row.spent, row.unconfirmed, row.held, row.name
