"""Spend over time, by model, project, owner and label."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import partial

from ..core.failures import JournalError
from ..journal.cache_misses import CacheWatch
from ..journal.owners import Tenancy
from ..journal.spending import LABEL, Total, spending
from ..journal.store import Journal
from ..lang.problems import counted
from . import budgets, owners
from .costs import saved_stat
from .frame import View
from .markup import Html, Markup, h, join, url
from .parts import (
    bar,
    cached,
    count,
    empty,
    heading,
    money,
    project,
    stat,
    stats,
    table,
    tabs,
    token_stats,
)

RANGES = {7: "7 days", 30: "30 days", 90: "90 days", 365: "A year"}
_BY = ["day", "model", "project", "owner", "session"]
_MOST_ROWS = 10
_MOST_LABELS = 5
_LABELS_FROM = 1000
"""The latest sessions, whose commonest labels get a table each."""
_COLOURS = 6
_Groups = dict[tuple[str, ...], Total]


async def spend(journal: Journal, days: int, by: str, tenancy: Tenancy) -> View:
    """Draw the page of the last `days` days, up to a year, charted `by` one of `_BY`.

    `tenancy` keeps to an owner or a label.
    """
    link = partial(url, "spend", **owners.in_address(tenancy))
    labels = await _common_labels(journal, tenancy)
    days = min(days, max(RANGES))
    first = date.today() - timedelta(days - 1)
    since = datetime(first.year, first.month, first.day).timestamp()
    periods = [(name, link(days=n, by=by), n == days) for n, name in RANGES.items()]
    caches = CacheWatch()
    try:
        names = [*_BY, *(LABEL + name for name in labels)]
        groups, total = await spending(journal, names, since, caches=caches, tenancy=tenancy)
    except JournalError as error:  # A total without that session would pass for the whole.
        figures: Markup = empty("This cannot be added up", str(error))
    else:
        figures = [
            await _figures(journal, groups, total, by, first, days, link, labels),
            _misses(caches),
        ]
    everyone = h("a", "All", href=url("spend", days=days, by=by))
    body = [
        heading("Spend", tabs("Period", periods)),
        any(tenancy) and h("p.facts", owners.tags(tenancy, linked=True), everyone),
        await budgets.budgets(journal, tenancy.owner),
        figures,
    ]
    return View("Spend", body, "spend")


async def _common_labels(journal: Journal, tenancy: Tenancy) -> list[str]:
    latest = await journal.sessions(limit=_LABELS_FROM, tenancy=tenancy)
    counts = Counter(name for about in latest for name in about.labels)
    return [name for name, _ in counts.most_common(_MOST_LABELS)]


async def _figures(
    journal: Journal,
    groups: _Groups,
    total: Total,
    by: str,
    first: date,
    days: int,
    link: Callable[..., str],
    labels: list[str],
) -> Markup:
    if not groups:
        commands = ['norma -p "What is in this folder?"']
        return empty("Nothing was spent", "No ask was made in this time. To make one:", commands)
    usage, sessions = total.usage, _summed(groups, "session")
    overall = [
        stat(
            "Spent",
            money(None if total.unpriced == total.asks else total.cost),
            _beyond(total).removeprefix(" "),
        ),
        stat("Asks", f"{total.asks:,}", f"in {counted(len(sessions), 'session')}"),
        *token_stats(usage),
        saved_stat(total),
    ]
    by_owner = _summed(groups, "owner")
    has_owners = any(by_owner)
    kinds = ["model", "project"] + ["owner"] * has_owners
    stacks = [(f"By {each}", link(days=days, by=each), each == by) for each in kinds]
    by_label = [
        _table(name, _dearest(_summed_at(groups, place)), partial(owners.label_link, name))
        for place, name in enumerate(labels, len(_BY))
    ]
    dearest = _dearest(sessions)
    titles = {}
    for id in dearest:
        about = await journal.about(id)
        name = h("a", about.title or id, href=url("session", id=id)) if about else "Expired "
        titles[id] = [name, h("code.id", id)]
    return [
        stats(overall),
        h(
            "div.card.padded",
            h("div.pager", h("h2.label", "Each day"), tabs("Colours", stacks)),
            _chart(groups, by, first, days),
        ),
        _table("Model", _summed(groups, "model"), str),
        _table("Project", _summed(groups, "project"), _project_link),
        has_owners and _table("Dearest owners", _dearest(by_owner), owners.owner_link),
        by_label,
        _table("Dearest sessions", dearest, titles.get),
    ]


def _misses(caches: CacheWatch) -> Markup:
    lines = [
        h("p", h("a", id, href=url("session", id=id)), f": {record}.")
        for id, record in list(caches.missing().items())[:10]
    ]
    title = h("h2.label", "Sessions whose cache keeps missing")
    return bool(lines) and h("div.card.padded.misses", title, lines)


def _project_link(root: str) -> Html:
    return h("a", project(root), href=url("", root=root))


def _dearest(totals: dict[str, Total]) -> dict[str, Total]:
    return dict(list(totals.items())[:_MOST_ROWS])


def _summed(groups: _Groups, by: str) -> dict[str, Total]:
    return _summed_at(groups, _BY.index(by))


def _summed_at(groups: _Groups, place: int) -> dict[str, Total]:
    """The dearest first."""
    sums: defaultdict[str, Total] = defaultdict(Total)
    for key, each in groups.items():
        total = sums[key[place]]
        for name, value in vars(each).items():
            setattr(total, name, getattr(total, name) + value)
    return dict(sorted(sums.items(), key=lambda pair: -pair[1].cost - pair[1].up_to))


def _beyond(total: Total) -> str:
    worst = f" + up to {money(total.up_to)}" * bool(total.up_to)
    return worst + f" + {total.unpriced:,} of unknown price" * bool(total.unpriced)


def _cost(total: Total) -> Markup:
    known = [money(total.cost), h("small", _beyond(total))]
    return "unknown" if total.unpriced == total.asks else known


def _table(title: str, totals: dict[str, Total], label: Callable[[str], Markup]) -> Html:
    top = max(total.cost + total.up_to for total in totals.values())
    rows: dict[str, list[Markup]] = {}
    for name, each in totals.items():
        pieces = (0, each.cost, "ask"), (each.cost, each.up_to, "held")
        figures = [f"{each.asks:,}", count(each.usage.total), cached(each.usage), _cost(each)]
        rows[f"{title} {name}"] = [label(name), bar(*pieces, of=top, kind="share"), *figures]
    titles = [title, "Share", "Asks", "Tokens", "Cached", "Cost"]
    return h("div.totals", table(titles, rows, numbers=4))


def _chart(groups: _Groups, by: str, first: date, days: int) -> Html:
    names = [name for name, total in _summed(groups, by).items() if total.cost]
    named = names if len(names) <= _COLOURS else names[: _COLOURS - 1]
    labels = [project(name) if by == "project" else name or "No owner" for name in named]
    labels += ["Others"] * (len(names) > len(named))
    stacks = {str(first + timedelta(n)): [0] * _COLOURS for n in range(days)}
    up_to = dict.fromkeys(stacks, 0)
    for key, total in groups.items():
        name = key[_BY.index(by)]
        if key[0] in stacks:
            stacks[key[0]][named.index(name) if name in named else -1] += total.cost
            up_to[key[0]] += total.up_to
    top = _rounded_up(max(sum(costs) + up_to[day] for day, costs in stacks.items()))
    shapes = []
    for n, (day, costs) in enumerate(stacks.items()):
        pieces = [
            (f"s{colour}", cost, f"{money(cost)} on {[*named, 'others'][colour] or f'no {by}'}")
            for colour, cost in enumerate(costs)
            if cost
        ]
        if up_to[day]:
            pieces.append(("held", up_to[day], f"up to {money(up_to[day])} more"))
        y = 100.0
        for kind, cost, said in pieces:
            height = 100 * cost / top
            y -= height
            place = {"x": n + 0.14, "y": f"{y:.2f}", "width": 0.72, "height": f"{height:.2f}"}
            shapes.append(h("rect", h("title", f"{day}: {said}"), kind=kind, **place))
    frame = {"viewBox": f"0 0 {days} 100", "preserveAspectRatio": "none"}
    drawn = h("svg", shapes, role="img", aria_label=f"Spend each day, by {by}", **frame)
    marks = [first + timedelta(n) for n in (0, (days - 1) // 2, days - 1)]
    across = h("div.across", [h("span", f"{day.day} {day:%b}") for day in marks])
    up = h("div.up", [h("span", money(each)) for each in (top, top // 2, 0)])
    keys = [h("span.key", h("i", kind=f"s{n}"), label) for n, label in enumerate(labels)]
    if any(up_to.values()):
        keys.append(h("span.key", h("i.held"), "Up to: no usage was reported"))
    return join([h("div.chart", up, drawn, across), h("div.keys", keys)])


def _rounded_up(micros: int) -> int:
    unit: int = 10 ** int(math.log10(max(micros, 100)) - 1)
    return next(step * unit for step in (10, 16, 20, 30, 40, 60, 80, 100) if step * unit >= micros)
