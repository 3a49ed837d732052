"""Workflows as jobs: what is queued of one, and the harness that a host works it under."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..agent.base_agent import BaseAgent
from ..agent.workflows.harness import shown_call, stored_arguments
from ..agent.workflows.values import StoredValue
from ..agent.workflows.workflow import Workflow
from ..budgets.budget import Budget
from ..core.failures import SessionBusy, SetupError
from ..core.limits import Limits
from ..core.text import choices
from ..gateway.hooks import Hooks
from ..journal.store import Journal
from ..permissions import Permissions
from .jobs import Work

AnyWorkflow = Workflow[Any, *tuple[Any, ...]]


def job_options(workflow: AnyWorkflow, arguments: Sequence[Any], id: str | None) -> dict[str, Any]:
    """The prompt, and the fields of `Work`, for a run of a workflow."""
    if not isinstance(workflow, Workflow):
        raise SetupError("start takes a function that is marked @workflow, and then its arguments")
    stored = stored_arguments(workflow.function, arguments)
    return {
        "prompt": shown_call(workflow.name, stored),
        "workflow": workflow.name,
        "arguments": [list(each) for each in stored],
        "session": id or f"{workflow.name}-{os.urandom(6).hex()}",
        "on_failure": "continue",
    }


def with_usual_limits(workflow: AnyWorkflow, given: Budget | None) -> Budget:
    """The job's budget: what it was given, and for the rest what the workflow declares."""
    usual = workflow.settings.get("budget")
    if not isinstance(usual, Budget | None):
        raise SetupError(f"an open scope cannot be queued: give {workflow.name} a Budget")
    budget = Budget()
    budget.limits = (given or budget).limits.over(usual.limits if usual else Limits())
    return budget


async def make_room(workflow: AnyWorkflow, work: Work, journal: Journal, session: str) -> None:
    """Give a job its session, so that events can be sent to it while it is still queued.

    Raises:
        SetupError: The session has begun as something else.
    """
    harness = workflow.harness(_arguments(work), journal=journal)
    harness.admit(harness.request(), session, (await journal.state(session)).run)
    with suppress(SessionBusy):  # Then it has one.
        await journal.release(await journal.claim(session), finished=False)


def harness_for(
    work: Work, known: Sequence[AnyWorkflow], settings: dict[str, Any], tools: Sequence[Any]
) -> BaseAgent:
    """What works a job's workflow: the host's settings, with the limits that it declares too.

    Raises:
        SetupError: The host does not have it.
    """
    by_name = {each.name: each for each in known}
    if work.workflow not in by_name:
        way_out = choices(work.workflow, by_name) if by_name else "give it workflows=[...]"
        raise SetupError(f"this host has no workflow {work.workflow}: {way_out}")
    workflow = by_name[work.workflow]
    declared = workflow.settings
    rules: Permissions = settings["permissions"]
    if (own := declared.get("permissions")) is not None:
        rules = rules.replace(
            allow=[*rules.allow, *own.allow],
            ask=[*rules.ask, *own.ask],
            deny=[*rules.deny, *own.deny],
            mode="plan" if own.mode == "plan" else rules.mode,
        )
    harness: BaseAgent = workflow.harness(
        _arguments(work),
        root=settings["root"],
        journal=settings["journal"],
        budget=settings["budget"],
        permissions=rules,
        hooks=Hooks(settings.get("hooks", {}), declared.get("hooks") or {}).at,
        tools=declared.get("tools") or tools,
        checks_rules=False,
    )
    return harness


def _arguments(work: Work) -> list[StoredValue]:
    return [StoredValue(*each) for each in work.arguments]
