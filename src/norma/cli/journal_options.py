"""How a command is told which journal, and which of its sessions, to work on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.failures import SetupError
from ..core.text import clean
from .options import project_options

if TYPE_CHECKING:
    from ..journal.store import Journal

_SHORTEST_PREFIX = 4


def tenancy_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--owner` and `--label`, which reach the command as one `tenancy`."""

    @click.option("--owner", help="Only this owner's sessions.")
    @click.option("--label", multiple=True, metavar="NAME=VALUE", help="Only those with it.")
    @functools.wraps(command)
    def with_tenancy(owner: str | None, label: tuple[str, ...], **given: Any) -> None:
        from ..journal.owners import Tenancy

        labels: dict[str, str] = {}
        for pair in label:
            name, _, value = pair.partition("=")
            if not value:
                raise SetupError(f"--label takes NAME=VALUE, as in plan=free, not {pair!r}")
            if labels.setdefault(name, value) != value:
                raise SetupError(f"a session has one value of {name}: give that --label once")
        command(tenancy=Tenancy.of(owner, labels), **given)

    return with_tenancy


def with_journal(work: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Make a command of a coroutine that takes the journal and the project's root first."""

    @project_options
    @functools.wraps(work)
    def command(**given: Any) -> None:
        import asyncio

        from ..journal.opening import open_journal
        from .assembly import Flags

        names = ("root", "profile", "config_dir", "trust", "journal")
        flags = Flags.of(**{name: given.pop(name) for name in names}, settings_only=True)
        named, makes = flags.journal, click.get_current_context().command.name in ("import", "set")
        if named and not (makes or "://" in named or Path(named).expanduser().exists()):
            raise SetupError(f"there is no journal {named}: check the path")
        journal = open_journal(flags.journal_place())
        asyncio.run(work(journal, clean(str(flags.config.root)), **given))

    return command


async def named_session(journal: Journal, id: str) -> str:
    """The session with this id, or the only one whose id starts so."""
    from ..journal.store import check_id, unknown

    check_id(id)
    if await journal.about(id):
        return id
    like = [each.id for each in await journal.sessions() if each.id.startswith(id)]
    if not like or len(id) < _SHORTEST_PREFIX:
        raise unknown(id)
    if len(like) > 1:
        raise SetupError(f"{len(like)} sessions start with {id!r}, such as {like[0]}: give more")
    return like[0]
