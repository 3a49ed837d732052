"""The journal's named budgets."""

import time

from ..budgets import accounts
from ..budgets.named import reap
from ..journal.store import Journal
from ..journal.tables import SqlJournal
from .markup import Markup, h
from .owners import owner_link
from .parts import bar, money, spent, table, when

_LISTED = 50


async def listed(journal: Journal, owner: str | None = None) -> list[accounts.AccountRow]:
    """The first by name, and one more if there is one."""
    if not isinstance(journal, SqlJournal):
        return []
    now = int(time.time())
    return await journal.look(lambda db: accounts.listed(db, "", _LISTED + 1, now, owner))


async def budgets(journal: Journal, owner: str | None = None) -> Markup:
    """A table of all, or of an owner's, with the figures of `norma budget list`, if any."""
    rows = await listed(journal, owner)
    if isinstance(journal, SqlJournal) and any(row.held for row in rows):
        await reap(journal)
        rows = await listed(journal, owner)
    if not rows:
        return None
    cells = {f"budget {row.name}": _cells(row) for row in rows[:_LISTED]}
    titles = ["Named budget", "Used", "Spent", "Held", "Limit", "Left"]
    rest = len(rows) > _LISTED and h("p.note", h("code", "norma budget list"), " has the rest.")
    return h("div.budgets", table(titles, cells, numbers=4), rest, id="budgets")


def _cells(row: accounts.AccountRow) -> list[Markup]:
    period = "For all time"
    if row.returns_at:
        period = f"Each {row.per}; returns {when(row.returns_at.timestamp())}"
    sure, used = row.spent - row.unconfirmed, row.spent + row.held
    return [
        [h("b", row.name), h("div.note", row.owner and [owner_link(row.owner), ". "], period)],
        bar((0, used, "held"), (0, sure, "ask"), of=max(row.cost, used), kind="track"),
        spent(row.spent, row.unconfirmed),
        money(row.held),
        money(row.cost),
        money(max(0, row.cost - used)),
    ]
