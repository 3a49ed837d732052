"""The orchestrator's cycles in this project."""

from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path

from ..journal.store import About, Journal
from ..orchestrator.records import EventRecord, Record, Records, StepRecord
from .frame import View
from .markup import Child, h, url
from .parts import bar, empty, heading, money, pill, span, stat, table, tone, when

_LISTED = 200


async def cycles(journal: Journal, root: Path, id: str) -> View:
    """All of them, or the one with this id."""
    states = (folder / ".norma" for folder in (root, *root.parents))
    if state := next((each for each in states if (each / "norma.db").is_file()), None):
        with closing(Records(state)) as records:
            if id:
                run = records.get(id)
                return _cycle(
                    run, records.steps(run), records.events(run), await journal.sessions()
                )
            if runs := records.runs():
                return View("Cycles", [heading("Cycles"), _listed(runs)], "cycles")
    how = [
        h("code", "norma run"),
        " and ",
        h("code", "norma loop"),
        " work on this project's tasks.",
    ]
    return View("Cycles", [heading("Cycles"), empty("No cycles yet", how)], "cycles")


def _listed(runs: Sequence[Record]) -> Child:
    rows: list[list[Child]] = [
        [
            h("a", h("b", run.goal), h("div.note", run.task_id), href=url("cycles", id=run.run_id)),
            [pill(run.status), run.status == "running" and h("small", f" {run.phase}")],
            when(_at(run.created_at)), span(_lasted(run.created_at, run.ended_at)),
            money(run.cost_micros),
        ]
        for run in runs[:_LISTED]
    ]  # fmt: skip
    rest = len(runs) > _LISTED and h("p.note", h("code", "norma runs list"), " has the rest.")
    return h(
        "div.work", table(["Goal", "Status", "Started", "Time", "Cost"], rows, numbers=3), rest
    )


def _cycle(
    run: Record, steps: list[StepRecord], events: list[EventRecord], sessions: list[About]
) -> View:
    began = _at(run.created_at)
    whole = max((_at(step.ended_at or step.started_at) for step in steps), default=began)
    drawn: list[tuple[str, Child]] = []
    for step in steps:
        seconds, name = _lasted(step.started_at, step.ended_at), f"{step.step_index:03}-{step.role}"
        what = h(
            "span.what",
            h("b", step.role.title()),
            pill(step.status),
            h("span.gist", f"iteration {step.iteration}"),
        )
        timing = bar((_at(step.started_at) - began, seconds or 0, "agent"), of=whole - began)
        links = [
            h("a.more", "Open its session", href=url("session", id=about.id))
            for about in sessions
            if about.id.startswith(f"{run.run_id}-{name}")
        ]
        row = h("div.row.agent", what, timing, h("span.figure", span(seconds)))
        drawn.append((step.started_at, [row, h("div.reply", h("div.plain", step.summary), links)]))
    drawn += [
        (each.ts, h("p.event.plain", h("b", each.type), " ", each.message)) for each in events
    ]
    drawn.sort(key=lambda pair: pair[0])
    stats = [
        stat("Spent", money(run.cost_micros)),
        stat("Iterations", str(run.iteration), run.verdict and f"verdict: {run.verdict}"),
        stat(
            "Time", span(_lasted(run.created_at, run.ended_at)) or run.phase, f"since {when(began)}"
        ),
    ]
    ending = run.message and h("p.ending", run.message, kind=tone(run.status))
    body = [
        h("a.back", "← Cycles", href="cycles"),
        heading(run.goal),
        h("p.facts", pill(run.status), h("code", run.task_id), h("span", f"onto {run.base}")),
        h("div.stats", stats),
        h("section.card.run", [h("div.step", each) for _, each in drawn], ending),
    ]
    return View(run.goal, body, "cycles")


def _at(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def _lasted(start: str, end: str | None) -> float | None:
    return _at(end) - _at(start) if end else None
