"""Spend over time, by model and by project."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from ..journal.spending import Total, spending
from ..journal.store import Journal
from ..lang.problems import counted
from .frame import View
from .markup import Child, Html, h, join, url
from .parts import (
    bar,
    cached,
    count,
    empty,
    heading,
    money,
    project,
    stat,
    table,
    tabs,
    token_stats,
)

RANGES = {7: "7 days", 30: "30 days", 90: "90 days", 365: "A year"}
_BY = ["day", "model", "project", "session"]
_COLOURS = 6
_Groups = dict[tuple[str, ...], Total]


async def spend(journal: Journal, days: int, by: str) -> View:
    days = min(days, max(RANGES))
    first = date.today() - timedelta(days - 1)
    since = datetime(first.year, first.month, first.day).timestamp()
    groups, total = await spending(journal, _BY, since)
    ranges = tabs((name, url("spend", days=n, by=by), n == days) for n, name in RANGES.items())
    if not groups:
        nothing = empty("Nothing was spent", "No ask was made in this time.")
        return View("Spend", [heading("Spend", ranges), nothing], "spend")
    usage, sessions = total.usage, _summed(groups, "session")
    stats = [
        stat(
            "Spent",
            money(None if total.unpriced == total.asks else total.cost),
            _beyond(total).removeprefix(" "),
        ),
        stat("Asks", f"{total.asks:,}", f"in {counted(len(sessions), 'session')}"),
        *token_stats(usage),
    ]
    stacks = tabs((f"By {each}", url("spend", days=days, by=each), each == by) for each in _BY[1:3])
    dearest = []
    for id, each in list(sessions.items())[:10]:
        about = await journal.about(id)
        dearest.append((h("a", (about and about.title) or id, href=url("session", id=id)), each))
    projects = _summed(groups, "project").items()
    body = [
        heading("Spend", ranges),
        h("div.stats", stats),
        h(
            "div.card.padded",
            h("div.pager", h("h3", "Each day"), stacks),
            _chart(groups, by, first, days),
        ),
        _table("Model", list(_summed(groups, "model").items())),
        _table(
            "Project", [(h("a", project(root), href=url("", root=root)), n) for root, n in projects]
        ),
        _table("Dearest sessions", dearest),
    ]
    return View("Spend", body, "spend")


def _summed(groups: _Groups, by: str) -> dict[str, Total]:
    """The dearest first."""
    sums: defaultdict[str, Total] = defaultdict(Total)
    for key, each in groups.items():
        total = sums[key[_BY.index(by)]]
        for name, value in vars(each).items():
            setattr(total, name, getattr(total, name) + value)
    return dict(sorted(sums.items(), key=lambda pair: -pair[1].cost))


def _beyond(total: Total) -> str:
    worst = f" + up to {money(total.up_to)}" * bool(total.up_to)
    return worst + f" + {total.unpriced:,} of unknown price" * bool(total.unpriced)


def _cost(total: Total) -> Child:
    known = [money(total.cost), h("small", _beyond(total))]
    return "unknown" if total.unpriced == total.asks else known


def _table(title: str, totals: Sequence[tuple[str, Total]]) -> Html:
    top = max(total.cost for _, total in totals)
    rows: list[list[Child]] = [
        [
            name, bar((0, each.cost, "ask"), of=top, kind="share"), f"{each.asks:,}",
            count(each.usage.total), cached(each.usage),
            _cost(each),
        ]
        for name, each in totals
    ]  # fmt: skip
    return h("div.totals", table([title, "", "Asks", "Tokens", "Cached", "Cost"], rows, numbers=4))


def _chart(groups: _Groups, by: str, first: date, days: int) -> Html:
    names = [name for name, total in _summed(groups, by).items() if total.cost]
    named = names if len(names) <= _COLOURS else names[: _COLOURS - 1]
    labels = [project(name) if by == "project" else name for name in named]
    labels += ["Others"] * (len(names) > len(named))
    stacks = {str(first + timedelta(n)): [0] * _COLOURS for n in range(days)}
    for key, total in groups.items():
        name = key[_BY.index(by)]
        if key[0] in stacks:
            stacks[key[0]][named.index(name) if name in named else -1] += total.cost
    top = _rounded_up(max(map(sum, stacks.values())))
    shapes = []
    for n, (day, costs) in enumerate(stacks.items()):
        y = 100.0
        for colour, cost in enumerate(costs):
            y -= (height := 100 * cost / top)
            if cost:
                tip = h(
                    "title", f"{day}: {money(cost)} on {[*named, 'others'][colour] or 'no project'}"
                )
                place = {"x": n + 0.14, "y": f"{y:.2f}", "width": 0.72, "height": f"{height:.2f}"}
                shapes.append(h(f"rect.s{colour}", tip, **place))
    drawn = h("svg", shapes, viewBox=f"0 0 {days} 100", preserveAspectRatio="none", role="img",
              aria_label=f"Spend each day, by {by}")  # fmt: skip
    marks = [first + timedelta(n) for n in (0, (days - 1) // 2, days - 1)]
    across = h("div.across", [h("span", f"{day.day} {day:%b}") for day in marks])
    up = h("div.up", [h("span", money(each)) for each in (top, top // 2, 0)])
    keys = [h("span.key", h("i", kind=f"s{n}"), label) for n, label in enumerate(labels)]
    return join([h("div.chart", up, drawn, across), h("div.keys", keys)])


def _rounded_up(micros: int) -> int:
    unit: int = 10 ** int(math.log10(max(micros, 100)) - 1)
    return next(step * unit for step in (10, 16, 20, 30, 40, 60, 80, 100) if step * unit >= micros)
