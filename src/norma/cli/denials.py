"""What `norma -p` makes of the calls that were denied. A model may say "Fixed it." all the same."""

import shlex
from collections.abc import Sequence

import click

from ..agent.harness import Harness
from ..core.failures import Failure
from ..core.result import Call
from ..core.text import printable
from ..gateway.screening import Approval
from ..permissions import Action, Permissions


def require_done(agent: Harness, calls: Sequence[Call], unapproved: Sequence[Approval]) -> None:
    """Raise a `Failure` if a call lacked an approval, or if every change was denied."""
    if unapproved:
        why = "a call needed an approval that nobody was here to give"
    elif agent.permissions.mode != "plan" and _all_changes_were_denied(agent, calls):
        why = "every call that would have changed something was denied"
    else:
        return
    raise Failure(f"the task may not be done: {why}", reason="needs_approval")


def report(unapproved: Sequence[Approval]) -> None:
    """Say which flags would allow the calls that lacked an approval."""
    if not unapproved:
        return
    rules = list(dict.fromkeys(rule for each in unapproved for rule in each.rules))
    allowing = "".join(f"--allow {shlex.quote(rule)} " for rule in rules[:5])
    widest = "--network" if all(each.name == "Network" for each in unapproved) else "--yes"
    way = f"{allowing}or {widest}" if all(each.rules for each in unapproved) else "--yes"
    names = ", ".join(dict.fromkeys(each.name for each in unapproved))
    count = "1 call was" if len(unapproved) == 1 else f"{len(unapproved)} calls were"
    click.echo(printable(f"{count} denied ({names}). To allow that, add {way}."), err=True)


def _all_changes_were_denied(agent: Harness, calls: Sequence[Call]) -> bool:
    if not any(call.status == "denied" and _changes(agent, call) for call in calls):
        return False
    return not any(call.status == "ok" and _changes(agent, call) for call in calls)


def _changes(agent: Harness, call: Call) -> bool:
    """Whether plan mode would forbid it. Of toolsets, only MCP servers reach the world."""
    tool = next((each for each in agent.equipment.tools if each.name == call.name), None)
    if tool is None:
        return call.name.startswith("mcp__")
    try:
        touches = tool.touches and tool.touches(tool.read(call.input))
    except Exception:  # The gateway denies a call whose input makes this fail.
        touches = None
    action = Action(tool.name, tool.read_only, None, touches)
    return Permissions("plan", sandbox=False).forbids(action, agent.root) is not None
