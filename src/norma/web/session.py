"""One session: its figures, what waits in it, and a window on its timeline."""

from collections.abc import Iterator, Sequence

from ..core.failures import SetupError
from ..core.messages import Media, Message, Text, Thinking, ToolCall, ToolResult
from ..journal.records import load
from ..journal.state import State
from ..journal.store import About, Journal, unknown
from ..journal.timeline import Ask, Call, Timeline
from ..lang.problems import counted
from . import approvals
from .frame import View, standalone
from .gist import gist
from .inputs import arguments
from .markup import Child, Html, h, join, url
from .parts import count, heading, money, pill, project, span, stat, tabs, token_stats, when
from .reading import Clock, Reading
from .steps import WHOLE, Drawing, fold, setup

STEPS = 150
MESSAGES = 100
_COLUMNS = 120


async def session(journal: Journal, id: str, start: int | None, turn: int | None) -> View:
    """The last steps, or those from `start`, or those around `turn`."""
    about, reading = await _read(journal, id)
    chosen = None if turn is None else reading.place_of(turn)
    last = max(0, len(reading.steps) - STEPS)
    start = start if chosen is None else max(0, chosen - 10)
    start = last if start is None else min(start, last)
    drawing = Drawing(reading, running=about.status == "running", chosen=chosen)
    waiting = not about.parent and _waits(reading) and await approvals.cards(journal, about)
    pager = _pager("session", start, STEPS, len(reading.steps), "Steps", id=id)
    above = about.parent and h("a.back", "← Its parent", href=url("session", id=about.parent))
    download = h("a.button", "Export", href=url("export", id=id), download=True)
    body = [
        above, _top(about, reading, download), waiting, _costs(reading, linked=True), pager,
        drawing.runs(start, start + STEPS), pager,
    ]  # fmt: skip
    return View(about.title or id, body)


async def export(journal: Journal, ids: Sequence[str]) -> str:
    """One page with all of these sessions, which needs nothing else."""
    body: list[Child] = []
    titles = []
    for number, id in enumerate(ids):
        about, reading = await _read(journal, id)
        runs = Drawing(reading, WHOLE, prefix=f"session-{number}").runs()
        body += [_top(about, reading, None), _costs(reading, linked=False), runs]
        titles.append(about.title or id)
    return standalone(View(", ".join(titles), body))


async def step(journal: Journal, id: str, place: int, start: int | None) -> View:
    """One step with nothing left out, and for an ask, all that was sent."""
    about, reading = await _read(journal, id)
    if place >= len(reading.steps):
        raise SetupError(f"session {id!r} has no step {place}: it may have been rewound")
    drawn = Drawing(reading, WHOLE, chosen=place).step(place, Clock([reading.steps[place]]))
    link = f"{url('session', id=id, start=max(0, place - 10))}#step-{place}"
    body = [h("a.back", f"← {about.title or id}", href=link), h("section.card.run", drawn)]
    if place in reading.sendings:
        body += [h("h2", "What was sent"), _sent(reading, place, start)]
    return View(about.title or id, body, live=False)


async def _read(journal: Journal, id: str) -> tuple[About, Reading]:
    if (about := await journal.about(id)) is None:
        raise unknown(id)
    return about, Reading(await load(journal, id))


def _waits(reading: Reading) -> bool:
    steps = Timeline(reading.id, reading.runs[-1:]).steps()
    return any(type(step) is Call and step.status == "waiting" for _, _, step in steps)


def _top(about: About, reading: Reading, action: Child) -> Html:
    spend, usage = reading.spend, reading.spend.usage
    turns = sum(type(step) is Ask and step.turn is not None for step in reading.steps)
    calls = [step for step in reading.steps if type(step) is Call]
    failed = sum(call.status in ("error", "denied", "unknown") for call in calls)
    unsure = spend.up_to and f"{money(spend.up_to.micros)} is a worst case"
    stats = [
        stat("Spent", money(spend.cost.micros), unsure or None),
        stat(
            "Turns",
            f"{turns:,}",
            counted(len(calls), "call") + f", {failed:,} failed" * bool(failed),
        ),
        *token_stats(usage),
        stat("At work", span(Clock(reading.steps).seconds), f"since {when(about.created)}"),
    ]
    facts = h("p.facts", pill(about.status), project(about.root), h("code", about.id))
    return join([heading(about.title or about.id, action), facts, h("div.stats", stats)])


def _costs(reading: Reading, *, linked: bool) -> Html | None:
    """A column for each turn, or for each few. Without prices, it shows tokens."""
    asks = [step for step in reading.steps if type(step) is Ask and step.turn]
    if len(asks) < 12:
        return None
    priced, each = any(ask.cost for ask in asks), -(-len(asks) // _COLUMNS)
    groups = [asks[n : n + each] for n in range(0, len(asks), each)]
    sizes = [
        sum((ask.cost if priced else ask.usage and ask.usage.total) or 0 for ask in group)
        for group in groups
    ]
    columns, top = [], max(sizes) or 1
    for n, (group, size) in enumerate(zip(groups, sizes, strict=True)):
        turn, height = group[0].turn, max(3.0, 100 * size / top)
        name = f"Turns {turn} to {group[-1].turn}" if each > 1 else f"Turn {turn}"
        tip = h("title", f"{name}: {money(size) if priced else count(size)}")
        shape = h("rect.ask", tip, x=n + 0.1, y=f"{100 - height:.1f}", width=0.8, height=height)
        link = url("session", id=reading.id, turn=turn)
        columns.append(h("a", shape, href=link, tabindex=-1) if linked else shape)
    chart = h("svg.strip", columns, viewBox=f"0 0 {len(groups)} 100", preserveAspectRatio="none")
    return h("div.card.padded", h("h3", f"{'Cost' if priced else 'Tokens'} by turn"), chart)


def _pager(page: str, start: int, size: int, total: int, what: str, **query: object) -> Child:
    if total <= size:
        return None
    last = total - size
    moves = {"First": 0, "Earlier": max(0, start - size), "Later": min(last, start + size)}
    links = [
        (name, url(page, **query, start=to), False) for name, to in moves.items() if to != start
    ]
    links += [("Latest", url(page, **query), False)] * (start < last)
    where = f"{what} {start + 1:,} to {start + size:,} of {total:,}"
    return h("div.pager", h("span.dim", where), tabs(links))


def _sent(reading: Reading, place: int, start: int | None) -> Html:
    asked, entry, prepared, _ = reading.sendings[place]
    if asked.by is not None:
        return h("p.note", "This ask was outside the conversation, so its prompt was not recorded.")
    messages = State(reading.record.entries[:entry]).messages
    last = max(0, len(messages) - MESSAGES)
    start = last if start is None else min(start, last)
    pager = _pager("step", start, MESSAGES, len(messages), "Messages", id=reading.id, n=place)
    shown = [_message(message) for message in messages[start : start + MESSAGES]]
    return join([pager, h("div.card.sent", setup(prepared), shown)])


def _message(message: Message) -> Html:
    by = "tool" if message.results else "norma" if message.synthetic else message.role
    return h("div.message", h("b", by), h("div", _blocks(message)), data_by=by)


def _blocks(message: Message) -> Iterator[Child]:
    for block in message.blocks:
        match block:
            case Text(text):
                yield h("div.plain", text)
            case Thinking(text):
                yield fold("Thinking", h("div.plain", text))
            case ToolCall(name=name, input=input):
                yield fold(f"{name}: {gist(input)}", arguments(name, input, (), WHOLE))
            case ToolResult(name=name, text=text, status=status, media=media):
                title = f"{name}: {status}, {len(text):,} characters"
                yield fold(title, [h("pre", text), [h("span.chip", each.mime) for each in media]])
            case Media():
                yield h("span.chip", block.name or block.mime)
