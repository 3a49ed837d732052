"""A session's timeline as lines of text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec

from ..core.text import keep_ends, one_line
from .listing import when

if TYPE_CHECKING:
    from ..core.messages import ToolCall
    from ..journal import timeline


def call_line(call: ToolCall | timeline.CallStep) -> str:
    """Write a call on one line, with all of its arguments."""
    return f"{one_line(call.name)} {msgspec.json.encode(call.input).decode()}"


def timeline_lines(line: timeline.Timeline, full: bool) -> Iterator[str]:
    """Each run with its steps. Unless `full`, long results are cut and thinking is left out."""
    from ..core.money import Money, show_spend

    for run in line.runs:
        yield f"Run of {when(run.at)}"
        for step in run.steps:
            yield from _indented(_step(step, full))
        error = f" ({run.error})" if run.error else ""
        cost = show_spend(Money(run.cost), Money(run.up_to))
        yield f"  {run.reason or 'not ended'}{error}; cost {cost}"


def _step(step: timeline.TimelineStep, full: bool) -> Iterator[str]:
    from ..core.messages import SearchCall, source_lines
    from ..core.money import Money
    from ..journal.timeline import AskStep, CallStep, ReplyStep, SaidStep

    if isinstance(step, SaidStep):
        yield f"{step.by}:"
        yield from _indented([step.text, *(f"[{name}]" for name in step.attachments)])
    elif isinstance(step, AskStep):
        what = f"turn {step.turn}" if step.turn else f"ask for {step.purpose or 'no reply'}"
        bound = "up to " * (not step.confirmed and step.cost is not None)
        yield f"{what}, {step.model}, cost {bound}{Money(step.cost)}:"
        thinking = f"(thinking) {step.thinking}" * bool(full and step.thinking)
        searches = [each.text for each in step.searches if full or isinstance(each, SearchCall)]
        text = step.text * (full or not step.purpose)
        sources = source_lines(step.citations)
        yield from _indented([thinking, *searches, text, *sources, step.error or ""])
    elif isinstance(step, ReplyStep):
        yield f"turn {step.turn}, {step.by}:"
        yield from _indented(
            [f"(thinking) {step.thinking}" * bool(full and step.thinking), step.text]
        )
    elif isinstance(step, CallStep):
        what = f"{step.kind} {step.name}".strip() if step.kind else call_line(step)
        yield f"  {what if full else one_line(what, 160)}: {step.status}"
        below = timeline_lines(step.subagent, full) if step.subagent else ()
        text = step.text if full else keep_ends(step.text, 300)
        yield from _indented(_indented([*below, text]))
    else:
        yield f"[{step.kind}: {step.text}]"


def _indented(texts: Iterable[str]) -> Iterator[str]:
    return (f"  {line}".rstrip() for text in texts for line in text.splitlines())
