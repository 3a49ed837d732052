"""One session: its figures, a window on its timeline, and what waits in it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..core.failures import SetupError
from ..core.messages import Media
from ..journal.approvals import PausedCall, paused_calls
from ..journal.records import load
from ..journal.store import About, Journal, unknown
from ..journal.timeline import AskStep, CallStep, ReplyStep, Ruling, Timeline
from ..lang.problems import counted
from . import approvals, owners, waits
from .attachments import is_picture
from .costs import Paid, by_turn, cache_note, paid_by, saved_stat
from .frame import View, standalone
from .markup import Html, Markup, h, join, url
from .parts import (
    heading,
    key,
    pager,
    pill,
    project,
    span,
    spent_stat,
    stat,
    stats,
    token_stats,
    when,
)
from .reading import Clock, SessionReading
from .sent import sent
from .steps import MOST_STEPS, WHOLE, Drawing

STEPS = 150
_LEAD = 10
"""The steps that are shown before a chosen one."""


class WantedPage(NamedTuple):
    """The part of a session that an address asks for. With nothing given, it is the end."""

    start: int | None = None
    turn: int | None = None
    """The turn whose ask is chosen."""
    step: int | None = None
    """The step that is chosen, as a search found it."""
    size: int | None = None
    since: int | None = None
    """An open page asks with these two, to keep the steps that it has: how many it may grow to,
    and the time of the last entry when it was opened, in milliseconds."""


async def session(journal: Journal, id: str, wanted: WantedPage) -> View:
    """A session's page. Whatever a run adds comes at its end, so that nothing has to move."""
    about, reading, paused = await _read(journal, id)
    total, chosen = len(reading.steps), wanted.step
    if wanted.turn is not None:
        chosen = reading.place_of(wanted.turn)
    start, size = _window(wanted, chosen, total)
    since = wanted.since or _last_entry(reading)
    window = range(start, min(start + size, total))
    # An ask's reply is outside its fold, and opening that would only push the reply down.
    is_reply = wanted.step is not None and wanted.step in reading.sendings
    drawing = Drawing(
        reading,
        running=about.status == "running",
        chosen=chosen,
        opened=not is_reply,
        since=since / 1000,
    )
    links = pager("Steps", window, total, STEPS, url("session", id=id))
    download = h("a.button", "Export", href=url("export", id=id), download=True)
    body = [
        about.parent and h("a.back", "← Its parent", href=url("session", id=about.parent)),
        _top(about, reading, paused, await paid_by(journal, about, reading), download),
        by_turn(reading, linked=True),
        start > 0 and links,
        drawing.runs(start, start + size),
        window.stop < total and links,
        not about.parent and await approvals.cards(journal, about, paused),
    ]
    kept = wanted._replace(start=start, size=size, since=since)
    return View(about.title or id, body, address=url("session", id=id, **kept._asdict()))


def _window(wanted: WantedPage, chosen: int | None, total: int) -> tuple[int, int]:
    """Where it starts, and how many steps it may have. One that reaches the end grows with it."""
    if wanted.start is not None and wanted.size and wanted.start <= total:
        return wanted.start, min(wanted.size, MOST_STEPS)
    last = max(0, total - STEPS)
    start = wanted.start if chosen is None else max(0, chosen - _LEAD)
    if start is None or start >= last:
        return last, MOST_STEPS
    return start, STEPS


def _last_entry(reading: SessionReading) -> int:
    times = [each.stored[-1].entry.at for each in reading.record.walk() if each.stored]
    return math.ceil(1000 * max(times, default=0))


async def export(journal: Journal, ids: Sequence[str]) -> str:
    """One page with all of these sessions, which needs nothing else."""
    body: list[Markup] = []
    titles = []
    for number, id in enumerate(ids):
        about, reading, paused = await _read(journal, id)
        paid = await paid_by(journal, about, reading)
        runs = Drawing(reading, WHOLE, prefix=f"session-{number}").runs()
        body += [_top(about, reading, paused, paid, None), by_turn(reading, linked=False), runs]
        titles.append(about.title or id)
    return standalone(View(", ".join(titles), body))


async def step(journal: Journal, id: str, place: int, start: int | None) -> View:
    """One step with nothing left out, and for an ask, all that was sent."""
    about, reading, _ = await _read(journal, id)
    if place >= len(reading.steps):
        raise SetupError(f"session {id!r} has no step {place}: it may have been rewound")
    drawing = Drawing(reading, WHOLE, running=about.status == "running", chosen=place)
    drawn = drawing.step(place, Clock([reading.steps[place]]))
    back = h("a.back", "← Its session", href=url("session", id=id, step=place))
    body = [
        back,
        heading(about.title or id),
        h("h2", f"Step {place + 1:,}"),
        h("div.card.run", drawn),
    ]
    if place in reading.sendings:
        body += [h("h2", "What was sent"), sent(reading, place, start)]
    return View(about.title or id, body, live=False)


async def image(journal: Journal, id: str, place: int, index: int) -> Media:
    """One of a step's pictures. Raises `SetupError` if it has no such one."""
    found = SessionReading(await load(journal, id)).media(place)
    if index >= len(found) or not is_picture(found[index]):
        raise SetupError(f"step {place} of session {id!r} has no image {index}")
    return found[index]


async def _read(journal: Journal, id: str) -> tuple[About, SessionReading, list[PausedCall]]:
    """Its timeline also has the answers that lie in an inbox, where no entry shows them yet."""
    about = await journal.about(id)
    if about is None:
        raise unknown(id)
    reading = SessionReading(await load(journal, id))
    waiting = {
        (session, step.id): step
        for session, _, step in Timeline(id, reading.runs[-1:]).steps()
        if type(step) is CallStep and step.status == "waiting"
    }
    paused = await paused_calls(journal, id) if waiting else []
    for each in paused:
        call = waiting.get((each.session, each.own.id))
        if call and each.answer:
            call.ruling = Ruling(each.answer.at, each.answer.allow, each.answer.why, each.answer.by)
    return about, reading, paused


def _top(
    about: About, reading: SessionReading, paused: list[PausedCall], paid: Paid, action: Markup
) -> Html:
    figures = [
        spent_stat(paid.cost, paid.up_to),
        _count_stat(reading),
        *token_stats(reading.spend.usage),
        saved_stat(paid.total),
        stat("At work", span(Clock(reading.steps).seconds), f"since {when(about.created)}"),
    ]
    status = approvals.status_of(about, paused)
    facts = [project(about.root), h("code", about.id), pill(status), waits.summary(reading)]
    facts += owners.tags(about.tenancy, linked=action is not None)  # An export has no links.
    return join(
        [
            heading(about.title or about.id, action),
            h("p.facts", facts, id=key("facts", about.id), data_in_place=True),
            stats(figures),
            bool(paid.why) and h("p.note.reckoning", paid.why),
            cache_note(reading),
        ]
    )


def _count_stat(reading: SessionReading) -> Html:
    """How many turns and calls it has had, or for a workflow, how many steps."""
    calls = [step for step in reading.steps if type(step) is CallStep]
    failed = sum(call.status in ("error", "denied", "unknown") for call in calls)
    if any(call.kind for call in calls):
        return stat("Steps", f"{len(calls):,}", f"{failed:,} failed")
    turns = sum(
        isinstance(step, AskStep | ReplyStep) and step.turn is not None for step in reading.steps
    )
    called = counted(len(calls), "call") + f", {failed:,} failed" * bool(failed)
    return stat("Turns", f"{turns:,}", called)
