"""`norma runs` and `norma prune`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from ..core.money import Money, show_spend
from ..core.text import one_line, printable
from .options import project_options
from .tasks import echo_json, json_option, repository

if TYPE_CHECKING:
    from ..orchestrator.project import BacklogProject
    from ..orchestrator.pruning import Pruned
    from ..orchestrator.records import CycleRecord

_dry_run = click.option("--dry-run", is_flag=True, help="Only say what would be removed.")


def _open(root: str | None = None, *, lock: bool = False) -> BacklogProject:
    from ..orchestrator.project import open_project

    return click.get_current_context().with_resource(open_project(repository(root), lock=lock))


def _line(run: CycleRecord) -> str:
    cost = show_spend(Money(run.cost_micros), Money(run.unconfirmed_micros))
    facts = f"{run.run_id}  {run.status:10}  {cost:>9}  {run.task_id}"
    return printable(f"{facts}  {one_line(run.goal, 60)}")


@click.group()
def runs() -> None:
    """See and remove the runs of tasks."""


@runs.command("list")
@json_option
def list_runs(as_json: bool) -> None:
    """List runs, newest first."""
    found = _open().records.runs()
    if as_json:
        echo_json(found)
    elif found:
        click.echo("\n".join(map(_line, found)))


@runs.command()
@click.argument("id")
@json_option
def show(id: str, as_json: bool) -> None:
    """Show a run, or a task's latest: its steps, and the commands that Norma ran."""
    project = _open()
    run = project.records.get(id)
    steps, events = project.records.steps(run), project.records.events(run)
    if as_json:
        return echo_json({"run": run, "steps": steps, "events": events})
    lines = [_line(run), run.message or run.phase, f"Files: {project.folder(run)}", ""]
    entries = [(s.started_at, f"{s.step_index:03}-{s.role} {s.status}: {s.summary}") for s in steps]
    entries += [(event.ts, f"{event.type}: {event.message}") for event in events]
    entries.sort(key=lambda entry: entry[0])
    lines += [text.replace("\n", "\n    ") for _, text in entries]
    return click.echo(printable("\n".join(lines)))


@runs.command("prune")
@click.option("--keep-last", type=click.IntRange(0), metavar="N", help="Keep the newest N.")
@click.option("--keep-days", type=click.IntRange(0), metavar="N", help="Keep N days' worth.")
@_dry_run
@project_options
def prune_old(keep_last: int | None, keep_days: int | None, dry_run: bool, **given: Any) -> None:
    """Remove old runs. Either limit replaces the config's cli.retention."""
    from ..orchestrator.pruning import prune_runs
    from ..orchestrator.settings import OrchestratorSettings, Retention
    from .assembly import Flags

    project = _open(given["root"], lock=True)
    if (policy := Retention(keep_last, keep_days)) == Retention():
        flags = Flags.of(**given | {"root": str(project.repo.folder)})
        policy = OrchestratorSettings.read(flags.config).cli.retention
    _recover(project, dry_run)
    _report("Runs", prune_runs(project, policy, dry_run=dry_run), dry_run)


@click.command()
@_dry_run
@click.option("--force", is_flag=True, help="Also remove work that has not landed.")
def prune(dry_run: bool, force: bool) -> None:
    """Remove all runs, and the branches of tasks that have landed."""
    from ..orchestrator.pruning import prune_branches, prune_runs
    from ..orchestrator.settings import Retention

    project = _open(lock=True)
    _recover(project, dry_run)
    _report("Runs", prune_runs(project, Retention(0, 0), dry_run=dry_run, force=force), dry_run)
    _report("Branches", prune_branches(project, dry_run=dry_run, force=force), dry_run)


def _recover(project: BacklogProject, dry_run: bool) -> None:
    from ..orchestrator.ending import recover

    if not dry_run:
        recover(project)


def _report(what: str, pruned: Pruned, dry_run: bool) -> None:
    kept, deleted, skipped = pruned
    for name in deleted:
        click.echo(f"{'Would remove' if dry_run else 'Removed'} {name}")
    for why in skipped:
        click.echo(printable(f"Skipped {why}"))
    click.echo(
        f"{what}: {kept + len(deleted) + len(skipped)} considered, {kept} kept, "
        f"{len(deleted)} {'to delete' if dry_run else 'deleted'}, {len(skipped)} skipped."
    )
