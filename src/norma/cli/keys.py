"""`norma keys`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

from ..core.failures import SetupError
from .journal_options import with_journal
from .listing import as_json_option, print_json, print_table

if TYPE_CHECKING:
    from ..journal.store import Journal
    from ..protocols.proxy.service.keys import KeyStore


@click.group()
def keys() -> None:
    """The keys with which people and programs use `norma proxy`."""


@keys.command()
@click.argument("name")
@click.option("--budget", required=True, metavar="NAME", help="The named budget that it draws on.")
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="PATTERN",
    help="A model that it may use, such as 'claude-sonnet-*'. It may be repeated. [default: all]",
)
@with_journal
async def add(journal: Journal, root: str, name: str, budget: str, models: tuple[str, ...]) -> None:
    """Make a key, and print it. Only its hash is stored, so it cannot be shown again."""
    click.echo(await _store(journal).add(name, budget, models))


@keys.command("list")
@as_json_option
@with_journal
async def list_(journal: Journal, root: str, as_json: bool) -> None:
    """Every key's name, budget, models and state."""
    found = await _store(journal).listed()
    if as_json:
        print_json([key._asdict() | {"models": key.models.splitlines()} for key in found])
        return
    if not found:
        click.echo("There are no keys. Make one with `norma keys add NAME --budget BUDGET`.")
        return
    table = [["Key", "Budget", "Models", "Made", "State"]]
    for key in found:
        made = time.strftime("%Y-%m-%d", time.localtime(key.made))
        state = f"refused: {key.stopped}" if key.stopped else "in use"
        table.append([key.name, key.budget, ", ".join(key.models.split()) or "all", made, state])
    print_table(table)


@keys.command()
@click.argument("name")
@with_journal
async def revoke(journal: Journal, root: str, name: str) -> None:
    """Refuse a key for good, from its next request on.

    A new key of the same name gets its files and batches.
    """
    from ..protocols.proxy.service.keys import REVOKED

    await _set_stopped(journal, name, REVOKED)


@keys.command()
@click.argument("name")
@with_journal
async def resume(journal: Journal, root: str, name: str) -> None:
    """Put a suspended key back in use.

    A key is suspended by a reply that bills more than was held.
    """
    await _set_stopped(journal, name, None)


async def _set_stopped(journal: Journal, name: str, why: str | None) -> None:
    if not await _store(journal).set_stopped(name, why):
        raise SetupError(f"there is no key {name!r}, or it was revoked: see `norma keys list`")


def _store(journal: Journal) -> KeyStore:
    from ..budgets.named import database_of
    from ..protocols.proxy.service.keys import KeyStore

    return KeyStore(database_of(journal))
