"""Named budgets as rows of a database. Each function is one transaction, and is told the time.

The rules are the ledger's. A hold that spans two periods is held in both, and charged to the later.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ..core.failures import OverBudget, SetupError
from ..core.limits import Account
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


def period_start(per: str, now: int) -> int:
    """Periods follow the calendar, in UTC. A week starts on Monday."""
    if per == "month":
        day = now - now % 86_400
        return day - int(timedelta(datetime.fromtimestamp(day, UTC).day - 1).total_seconds())
    return now - (now - _FIRST_MONDAY) % _SECONDS[per] if per else 0


def take(
    base: Database,
    db: Transaction,
    id: str,
    accounts: Sequence[Account],
    size: Callable[[int], int],
    now: int,
) -> Granted | None:
    """Hold money in each account and all above it, or in none. None means that it has to wait."""
    rows = _lock(base, db, {name for each in accounts for name in _lineage(each.name)}, now)
    limits = {name: row.cost for name, row in rows.items()}
    for account in accounts:
        row = rows[account.name] = _declare(base, db, account, rows.get(account.name), now)
        limits[row.name] = row.cost if account.cost is None else min(row.cost, account.cost)
    tightest = min(rows.values(), key=lambda row: limits[row.name] - row.spent)
    unspent = max(0, limits[tightest.name] - tightest.spent)
    if (amount := size(unspent)) > unspent:
        limit, name = Money(limits[tightest.name]), f"the budget {tightest.name}"
        raise OverBudget(name, limit, Money(amount), Money(unspent), tightest.returns_at)
    if any(amount > max(0, limits[name] - row.spent - row.held) for name, row in rows.items()):
        return None
    for row in rows.values():
        row.held += amount
        _save(db, row)
    held = (id, base.holder(), "\n".join(rows), amount, now)
    db.execute("INSERT INTO holds (id, holder, names, amount, at) VALUES (?, ?, ?, ?, ?)", held)
    return Granted(amount, unspent)


def settle(
    base: Database, db: Transaction, id: str, cost: int | None, confirmed: bool, now: int
) -> None:
    """Harmless the second time. A cost of None charges the whole hold, to its own period."""
    gone = db.execute("DELETE FROM holds WHERE id = ? RETURNING names, amount, at", (id,))
    for names, amount, at in gone.fetchall():
        for row in _lock(base, db, names.split("\n"), now).values():
            charge = amount * (at >= row.since) if cost is None else cost
            row.held = max(0, row.held - amount)
            row.spent += charge
            row.unconfirmed += 0 if confirmed else charge
            _save(db, row)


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
        found = db.execute(query.format(""), (most,))
    return [Row(*values).roll(now) for values in found.fetchall()]


def _lineage(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[: n + 1]) for n in range(len(parts))]


def _lock(base: Database, db: Transaction, names: Iterable[str], now: int) -> dict[str, Row]:
    """Always in the same order, so that two transactions cannot wait for each other."""
    marks = ", ".join("?" * len(wanted := list(names)))
    query = f"SELECT {_COLUMNS} FROM budgets WHERE name IN ({marks}) ORDER BY name{base.for_update}"
    return {values[0]: Row(*values).roll(now) for values in db.execute(query, wanted).fetchall()}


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
        (row.cost, row.per, row.pinned, row.since, row.spent, row.unconfirmed, row.held, row.name),
    )
