"""`norma budget`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

from ..core.failures import SetupError
from ..core.limits import PERIODS
from ..core.money import Money, show_spend
from .journal_options import with_journal
from .listing import as_json_option, print_json, print_table

if TYPE_CHECKING:
    from ..budgets.accounts import AccountRow
    from ..journal.store import Journal

_SHOWN_BELOW = 50


@click.group()
def budget() -> None:
    """Caps that every process sharing the journal draws on."""


@budget.command("set")
@click.argument("name")
@click.option("--cost", required=True, metavar="DOLLARS", help="The most to spend.")
@click.option("--per", type=click.Choice(PERIODS, False), help="Left out: for all time.")
@with_journal
async def set_(journal: Journal, root: str, name: str, cost: str, per: str | None) -> None:
    """Make a budget or change its limit. What it has spent still counts."""
    from ..budgets import accounts
    from ..budgets.budget import Budget
    from ..budgets.named import database_of

    wanted = Budget(name=name, cost=cost, per=per).limits.accounts
    base = database_of(journal)
    _table([await base.transact(lambda db: accounts.pin(base, db, wanted[0], int(time.time())))])


@budget.command("list")
@click.option("-n", "--limit", type=click.IntRange(0), default=200, help="0 for no limit.")
@as_json_option
@with_journal
async def list_(journal: Journal, root: str, limit: int, as_json: bool) -> None:
    """Every budget, with what it has spent in this period."""
    await _show(journal, "", limit or 2**62, as_json)


@budget.command()
@click.argument("name")
@as_json_option
@with_journal
async def show(journal: Journal, root: str, name: str, as_json: bool) -> None:
    """One budget, and those below it."""
    await _show(journal, name, 2**62 if as_json else _SHOWN_BELOW, as_json)


async def _show(journal: Journal, under: str, most: int, as_json: bool) -> None:
    from ..budgets import accounts
    from ..budgets.named import database_of, reap

    await reap(base := database_of(journal))
    rows = await base.transact(lambda db: accounts.listed(db, under, most + 1, int(time.time())))
    if under and not rows:
        raise SetupError(f"there is no budget {under!r}: see `norma budget list`")
    if as_json:
        print_json([_figures(row) for row in rows[:most]])
    elif rows:
        _table(rows[:most])
    else:
        click.echo("There are no budgets. Make one with `norma budget set NAME --cost 20`.")
    if len(rows) > most:
        click.echo(f"Only the first {most} are shown: see `norma budget list -n 0`.", err=True)


def _figures(row: AccountRow) -> dict[str, object]:
    amounts = {"cost": row.cost, "spent": row.spent, "up_to": row.unconfirmed, "held": row.held}
    dollars = {name: float(Money(micros)) for name, micros in amounts.items()}
    period = {"per": row.per or None, "returns_at": row.returns_at}
    return {"name": row.name, "owner": row.owner, **period, **dollars}


def _table(rows: list[AccountRow]) -> None:
    lines = [["Budget", "Per", "Returns (UTC)", "Limit", "Spent", "Held", "Left"]]
    for row in rows:
        spent = show_spend(Money(row.spent), Money(row.unconfirmed))
        left = Money(max(0, row.cost - row.spent - row.held))
        returns = f"{row.returns_at:%Y-%m-%d %H:%M}" if row.returns_at else "never"
        amounts = [str(Money(row.cost)), spent, str(Money(row.held)), str(left)]
        lines.append([row.name, row.per or "all time", returns, *amounts])
    print_table(lines, numbers=4)
