"""`norma tasks`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from ..core.failures import SetupError
from ..core.text import one_line, printable

if TYPE_CHECKING:
    from ..orchestrator.backlog import Backlog, Task
    from ..orchestrator.repository import Repository

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def repository(root: str | None = None) -> Repository:
    """The one around `root`, or else around the folder that --dir names."""
    from ..orchestrator.repository import Repository

    return Repository(root or click.get_current_context().find_root().params["root"] or ".")


def open_tasks(root: str | None = None) -> Backlog:
    """The backlog of the repository, open until the command ends."""
    from ..orchestrator.backlog import open_backlog

    backlog = open_backlog(repository(root).folder)
    click.get_current_context().call_on_close(backlog.release)
    return backlog


def echo_json(value: object) -> None:
    """Print a value as indented JSON, in ASCII so that no text can speak to the terminal."""
    import json

    import msgspec

    click.echo(msgspec.json.format(json.dumps(msgspec.to_builtins(value))))


@click.group()
def tasks() -> None:
    """Keep the backlog: in Beads if the repository has it, otherwise in .norma."""


def _field_options(command: Callable[..., Any]) -> Callable[..., Any]:
    types = click.Choice(["task", "bug", "chore", "feature", "epic"], case_sensitive=False)
    for option in (
        click.option("-a", "--assignee", metavar="NAME"),
        click.option("--acceptance", "acceptance_criteria", help="Criteria, one a line."),
        click.option("-p", "--priority", type=int, help="0 (first) to 4. A new task has 2."),
        click.option("-t", "--type", "issue_type", type=types),
        click.option("--after", multiple=True, metavar="ID", help="A task that it waits for."),
        click.option("--verify", multiple=True, metavar="COMMAND", help="One that must pass."),
        click.option("-d", "--description", help="Objective:, Artifact: and Verify: lines."),
    ):
        command = option(command)
    return command


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in flags.items() if value not in (None, ())}
    if "\\nverify:" in fields.get("description", "").lower():
        raise SetupError("the description has \\n where a new line was meant: quote it as $'...'")
    return fields


@tasks.command()
@click.argument("title")
@_field_options
@click.option("--parent", metavar="ID", help="Its feature or epic.")
def add(verify: tuple[str, ...], **flags: Any) -> None:
    """Add a task, and print its id."""
    from ..orchestrator.backlog.task import verify_commands, with_verify

    text = (fields := _given(flags)).get("description", "")
    fields["description"] = with_verify(text, [*verify_commands(text), *verify])
    click.echo(open_tasks().add(**fields))


@tasks.command()
@click.argument("id")
@click.option("--title")
@_field_options
def edit(id: str, verify: tuple[str, ...], **flags: Any) -> None:
    """Change what is named. --verify and --after replace all that it had, and '' leaves none.

    A new description with no Verify: keeps the commands. A cycle that is under way goes on with the
    task as it was.
    """
    from ..orchestrator.backlog.task import UNAPPROVED, verify_commands, with_verify

    if not ((fields := _given(flags)) or verify):
        raise click.UsageError("name something to change, such as --title or --verify")
    task = (backlog := open_tasks()).get(id)
    if verify or "description" in fields:
        text = fields.get("description", task.description)
        fields["description"] = with_verify(text, verify or verify_commands(text) or task.verify)
    if "after" in fields:
        fields["after"] = list(filter(None, fields["after"]))
    backlog.update(id, remove=[UNAPPROVED] * bool(verify), **fields)
    if task.status == "in_progress":
        click.echo(f"A cycle that is under way goes on with {id} as it was.", err=True)


@tasks.command("list")
@click.option("--all", "everything", is_flag=True, help="Closed tasks too.")
@click.option("--ready", is_flag=True, help="Only those that can start now.")
@json_option
def list_tasks(everything: bool, ready: bool, as_json: bool) -> None:
    """List the tasks that are not closed."""
    backlog = open_tasks()
    found = backlog.ready() if ready else list(backlog.all().values())
    found = [task for task in found if everything or task.status != "closed"]
    found.sort(key=lambda task: (task.priority, task.created_at, task.id))
    if as_json:
        echo_json(found)
    elif found:
        click.echo("\n".join(map(_line, found)))


def _line(task: Task) -> str:
    line = f"{task.id}  {task.status:11}  P{task.priority}  {task.issue_type:7}  {task.title}"
    assignee = f"  @{task.assignee}" if task.assignee else ""
    return printable(f"{line}{assignee}").replace("\n", " ")


@tasks.command()
@click.argument("id")
@json_option
def show(id: str, as_json: bool) -> None:
    """Show a task, with the commands that will verify it."""
    task = open_tasks().get(id)
    if as_json:
        return echo_json(task)
    facts = {
        "status": task.status,
        "reason": task.close_reason,
        "type": task.issue_type,
        "priority": f"P{task.priority}",
        "assignee": task.assignee,
        "parent": task.parent,
        "waits for": ", ".join(task.blockers),
        "labels": ", ".join(task.labels),
        "reference": task.external_ref,
    }
    lines = [f"{task.id}: {one_line(task.title, 500)}"]
    lines += [f"{name}: {value}" for name, value in facts.items() if value]
    lines += [f"runs: {command}" for command in task.verify]
    texts = ["\n".join(lines), task.description, task.acceptance_criteria, task.notes]
    return click.echo(printable("\n\n".join(filter(None, texts))))


@tasks.command()
@click.argument("id")
@click.option("-r", "--reason", default="Closed by hand.")
def close(id: str, reason: str) -> None:
    """Close a task, and any feature or epic that this finishes."""
    open_tasks().close(id, reason)


@tasks.command()
@click.argument("id")
def reopen(id: str) -> None:
    """Put a closed or deferred task back in the queue."""
    open_tasks().mark(id, "open")


@tasks.command()
@click.argument("id")
@click.argument("blocker")
def dep(id: str, blocker: str) -> None:
    """Make ID wait until BLOCKER is closed."""
    open_tasks().depend(id, blocker)


@tasks.command()
@click.argument("id")
@click.argument("assignee")
def assign(id: str, assignee: str) -> None:
    """Give a task to someone, or with '' to nobody."""
    open_tasks().update(id, assignee=assignee.strip())


@tasks.command()
@click.argument("id")
def approve(id: str) -> None:
    """Vouch for Verify: commands that a model wrote. `show` lists them."""
    from ..orchestrator.backlog.task import UNAPPROVED

    open_tasks().update(id, remove=[UNAPPROVED])


@tasks.command("import")
@click.argument("file", type=click.File("rb"))
def import_tasks(file: BinaryIO) -> None:
    """Add or replace tasks from Beads' JSONL."""
    from ..orchestrator.backlog.builtin import MAX_IMPORT, BuiltinBacklog

    if not isinstance(backlog := open_tasks(), BuiltinBacklog):
        raise SetupError("this repository keeps its tasks in Beads: use `bd import`")
    click.echo(f"Tasks imported: {backlog.load(file.read(MAX_IMPORT + 1), file.name)}")


@tasks.command()
def export() -> None:
    """Print every task as Beads' JSONL."""
    click.echo(open_tasks().export(), nl=False)
