"""`norma init`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ..orchestrator.repository import Repository

_SHOWN = 2000


@click.command()
@click.option("--dir", "root", metavar="FOLDER", help="The project, if not the one you are in.")
@click.option("--no-try", is_flag=True, help="Do not try the worktrees' set-up.")
def init(root: str | None, no_try: bool) -> None:
    """Write .norma/config.yaml, start a backlog, and try set-up. Nothing is overwritten."""
    from ..config import untrusted_settings
    from ..core.text import printable
    from ..orchestrator.scaffold import initialise
    from .tasks import repository

    repo = repository(root)
    for line in initialise(repo):
        click.echo(printable(line))
    has_commit = repo.maybe("rev-parse", "--quiet", "--verify", "HEAD") is not None
    if has_commit and not (no_try or untrusted_settings(repo.folder)):
        _try(repo)


def _try(repo: Repository) -> None:
    from ..core.failures import Failure
    from ..core.text import keep_ends, one_line, printable
    from ..orchestrator.project import open_project
    from ..orchestrator.setting_up import try_set_up
    from .working import make_crew, until_stopped

    given: dict[str, Any] = {"root": str(repo.folder), "debug": False, "trace": False}
    crew, scope = make_crew(given, "the budget of set-up")
    if not crew.settings.workspace.setup:
        return
    click.echo("Trying set-up in a worktree of the last commit…")
    with open_project(repo, lock=True) as project:
        failed = until_stopped(try_set_up(project, crew, scope))
    if failed is not None:
        click.echo(printable(keep_ends(failed.output, _SHOWN)), err=True)
        raise Failure(
            f"set-up failed at `{one_line(failed.command, 200)}`: mend workspace.setup, or allow "
            "a host, in .norma/config.yaml, then run `norma trust` and `norma init` again"
        )
    click.echo("Set-up works.")
