"""`norma permissions`."""

import csv
import re
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ..permissions import Action

_READING = ("Read", "LS", "Glob", "Grep")
_WRITING = ("Edit", "MultiEdit", "Write", "Delete", "Mkdir")
_RUNNING = ("Bash", "Monitor", "shell_open", "shell_send")
_CARRYING = ("Move", "Copy")


@click.group()
def permissions() -> None:
    """See what the rules allow."""


@permissions.command()
@click.argument("call")
@click.option("--dir", "root", metavar="FOLDER", help="The project, if not the one you are in.")
@click.option("--profile", metavar="NAME", help="A profile from the config.")
@click.option("--mode", metavar="MODE", help="Judge in this mode, not the configured one.")
@click.option("--trust", is_flag=True, help="Trust the project's config this once.")
def explain(call: str, **given: Any) -> None:
    """Say what would happen to CALL, and which rule decides. Nothing is run.

    CALL is, for example, 'Bash(cd app && git push)', 'Read(.env)', 'Move(old, new)',
    'WebFetch(https://example.com)' or 'Network(example.com)'.
    """
    from ..core.text import printable
    from ..permissions.tool_names import BUILT_IN
    from .assembly import Flags

    action, flags = _action(call), Flags.of(**given, settings_only=True)
    policy = flags.make_permissions(usual_mode=flags.usual_mode)
    policy.check({action.tool: False} | BUILT_IN)
    if action.tool in _RUNNING and (problem := policy.sandbox_problem()):
        click.echo(printable(problem), err=True)
    decision = policy.judge(action, flags.config.root)
    click.echo(printable(f"{decision.verdict}: {decision.why}"))
    for rule in decision.rules if decision.verdict != "allow" else ():
        click.echo(printable(f"  to always allow it: {rule}"))


def _action(call: str) -> "Action":
    from ..core.text import choices
    from ..permissions import Action, Touches
    from ..system.addresses import HostPort

    found = re.fullmatch(r"\s*([\w-]+)\s*(?:\((.*\S.*)\))?\s*", call, re.S)
    if not found:
        raise click.UsageError(f"{call[:200]!r} is not a call: write one as 'Bash(git status)'")
    name, subject = found[1], (found[2] or "").strip()
    known = (*_READING, *_WRITING, *_CARRYING, *_RUNNING, "WebFetch", "Network")
    if name not in known:
        if subject or name.lower() in map(str.lower, known):
            raise click.UsageError(f"what {name} touches is not known: {choices(name, known)}")
        return Action(tool=name, read_only=False)
    if not subject:
        raise click.UsageError(f"say what {name} is given: '{name}(...)'")
    if name in _READING + _WRITING and re.fullmatch(r"""(["']).+\1""", subject):
        subject = subject[1:-1]
    if name in _READING:
        return Action(tool=name, read_only=True, touches=Touches(reads=(subject,)))
    if name in _WRITING:
        touches = Touches(writes=(subject,))
    elif name in _CARRYING:
        source, destination = _two_paths(name, subject)
        moved = name == "Move"
        touches = Touches(reads=(source,) * (not moved), writes=(*[source] * moved, destination))
    elif name in _RUNNING:
        touches = Touches(command=subject)
    elif name == "Network":
        if (target := HostPort.of(subject if "://" in subject else f"//{subject}")) is None:
            raise click.UsageError("write 'Network(host)' or 'Network(host:port)'")
        touches = Touches(host=target)
    else:
        address = subject.removeprefix("domain:")
        touches = Touches(url=address if "://" in address else f"https://{address}")
    return Action(name, False, approval=True if name == "shell_send" else None, touches=touches)


def _two_paths(name: str, subject: str) -> list[str]:
    try:
        paths = [each.strip() for each in next(csv.reader([subject], skipinitialspace=True))]
    except csv.Error:
        paths = []
    if len(paths) != 2 or not all(paths):
        raise click.UsageError(
            f"write '{name}(source, destination)', with double quotes around a path with a comma"
        )
    return paths
