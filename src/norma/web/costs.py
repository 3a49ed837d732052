"""What a session has paid: in all, as `norma cost` counts it, and turn by turn."""

from typing import NamedTuple

from ..core.failures import JournalError
from ..journal.cache_misses import CacheWatch
from ..journal.facts import Asked, Settled
from ..journal.run_state import Spend
from ..journal.spending import Total, spending
from ..journal.store import About, Journal
from ..journal.timeline import AskStep
from .markup import Html, Markup, h, url
from .parts import count, money, spent, stat
from .reading import SessionReading

_FEWEST_COLUMNS = 40
_MOST_COLUMNS = 120


class Paid(NamedTuple):
    """Micro-dollars, or None if a price is unknown."""

    cost: int | None
    up_to: int
    """The part of `cost` that is only a worst case."""
    total: Total
    """Of the same asks, for what they saved."""
    why: str = ""
    """Why the turns on the page add up to another figure, if they do."""


async def paid_by(journal: Journal, about: About, reading: SessionReading) -> Paid:
    """With the turns that were rewound, and without those that a fork took from its source."""
    on_page = Total()
    for _, _, (_, fact) in reading.record.stored:
        if isinstance(fact, Settled):
            on_page.add(fact)
    shown = Paid(reading.spend.cost.micros, reading.spend.up_to.micros or 0, on_page)
    if about.parent:
        return shown._replace(why="This is part of what its parent spent, and is counted there.")
    if not reading.branches:
        return shown
    try:
        since = min(about.created, reading.record.stored[0].entry.at)
        groups, _ = await spending(journal, ["session"], since)
    except JournalError as error:
        return shown._replace(why=f"Spent is that of the turns below alone, as {error}.")
    total = groups.get((about.id,), Total())
    own, inherited = _split(reading)
    cost, why = total.cost + total.up_to, []
    if cost > own.counted:
        rewound = spent(cost - own.counted, total.up_to - (own.up_to.micros or 0))
        why.append(f"Spent includes {rewound} for turns that were rewound, and are not shown.")
    if inherited.cost:
        taken = spent(inherited.cost.micros, inherited.up_to.micros or 0)
        why.append(f"Spent leaves out {taken} for the turns from the session that was forked.")
    if cost < own.counted:
        why.append("Spent leaves out the turns that another session in this journal has too.")
    return Paid(None if total.unpriced else cost, total.up_to, total, " ".join(why))


def saved_stat(total: Total) -> Html:
    """What was saved against list price, among a page's figures."""
    note = "against list price"  # Either fits one line, so that a live page does not move.
    if total.saved_by_clearing:
        note = f"{money(total.saved_by_clearing)} by clearing"
    return stat("Saved", _signed(total.saved), note)


def _signed(micros: int) -> str:
    return f"-{money(-micros)}" if micros < 0 else money(micros)


def cache_note(reading: SessionReading) -> Markup:
    """Say so if the cache keeps missing in the turns on the page, and after which changes."""
    caches = CacheWatch()
    for _, _, (at, fact) in reading.record.stored:
        caches.add(reading.id, at, fact)
    return [h("p.note.reckoning.misses", f"{record}.") for record in caches.missing().values()]


def _split(reading: SessionReading) -> tuple[Spend, Spend]:
    """The spend on the page that this session recorded, and that which others did."""
    own, inherited = Spend(), Spend()
    for _, session, (_, fact) in reading.record.stored:
        spend = own if session == reading.id else inherited
        if isinstance(fact, Asked):
            spend.open[fact.ask] = fact
        elif isinstance(fact, Settled):
            spend.settle(fact)
    return own, inherited


def by_turn(reading: SessionReading, *, linked: bool) -> Html | None:
    """A column for each turn, or for each few. Without prices, it shows tokens.

    It is there from the start, since adding it later would move the timeline.
    """
    asks = [step for step in reading.steps if type(step) is AskStep and step.turn]
    if reading.is_program and not asks:
        return None
    priced = any(ask.cost for ask in asks) or not asks
    each = max(1, -(-len(asks) // _MOST_COLUMNS))
    groups = [asks[n : n + each] for n in range(0, len(asks), each)]
    sizes = [sum(_size(ask, priced) for ask in group) for group in groups]
    columns, top = [], max(sizes, default=0) or 1
    for n, (group, size) in enumerate(zip(groups, sizes, strict=True)):
        turn, height = group[0].turn, max(3.0, 100 * size / top)
        name = f"Turns {turn} to {group[-1].turn}" if each > 1 else f"Turn {turn}"
        up_to = sum(ask.cost or 0 for ask in group if not ask.confirmed)
        tip = f"{name}: {spent(size, up_to) if priced else count(size)}"
        place = {"x": n + 0.1, "y": f"{100 - height:.1f}", "width": 0.8, "height": height}
        shape = h("rect.ask", h("title", tip), **place)
        link = url("session", id=reading.id, turn=turn)
        columns.append(h("a", shape, href=link, tabindex=-1, aria_label=tip) if linked else shape)
    box = f"0 0 {max(len(groups), _FEWEST_COLUMNS)} 100"
    chart = h("svg.strip", columns, viewBox=box, preserveAspectRatio="none")
    return h("div.card.by-turn", h("h2.label", f"{'Cost' if priced else 'Tokens'} by turn"), chart)


def _size(ask: AskStep, priced: bool) -> int:
    if priced:
        return ask.cost or 0
    return ask.usage.total if ask.usage else 0
