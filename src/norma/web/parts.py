"""Figures as people read them, and the small pieces that every page has."""

import hashlib
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath

from ..core.messages import Usage
from ..core.money import MICRO, Money, show_spend
from .markup import Html, Markup, h

_TONES = {
    "good": ("ok", "completed", "passed", "done", "approved", "pass"),
    "busy": ("running", "answered"),
    "wait": ("needs_approval", "waiting", "sleeping", "awaited", "blocked", "retrying"),
    "idle": (
        *("open", "branched", "not_run", "queued", "cancelled", "stopped", "handed_off"),
        *("not ended", "not judged"),
    ),
}


def money(micros: int | None) -> str:
    """Write micro-dollars as dollars, with more decimals for small amounts. None is "unknown"."""
    if micros is None:
        return "unknown"
    digits = 2 if micros >= MICRO or micros % 10_000 == 0 else 4 if micros >= 1000 else 6
    return f"${micros / MICRO:,.{digits}f}"


def spent(cost: int | None, up_to: int) -> str:
    """An amount, of which the part `up_to` is only a worst case."""
    return show_spend(Money(cost), Money(up_to), lambda amount: money(amount.micros))


def at_most(cost: int | None, unconfirmed: bool) -> str:
    """`spent` as one figure, for a narrow column, if any part of it is `unconfirmed`."""
    return f"up to {money(cost)}" if cost and unconfirmed else money(cost)


def spent_stat(cost: int | None, up_to: int) -> Html:
    """`spent` among a page's figures."""
    if cost is None or not up_to:
        return stat("Spent", money(cost))
    return stat("Spent", money(max(0, cost - up_to)), f"+ up to {money(up_to)}")


def span(seconds: float | None) -> str:
    """Write a length of time in the unit that suits it, from ms to h. None gives ""."""
    if seconds is None:
        return ""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def count(number: int) -> str:
    """Write a number in full below 10,000, and from there as in "12.3k" or "1.2M"."""
    if number < 10_000:
        return f"{number:,}"
    return f"{number / 1e3:.1f}k" if number < 999_950 else f"{number / 1e6:,.1f}M"


def cached(usage: Usage) -> str:
    """Write the share of the input tokens that came from the cache, as a percentage."""
    return f"{usage.cache_read / (usage.input or 1):.0%}"


def when(at: float, *, seconds: bool = False) -> str:
    """Write a timestamp in this machine's time zone, with its year unless that is this one."""
    then = time.localtime(at)
    year = f" {then.tm_year}" * (then.tm_year != time.localtime().tm_year)
    return time.strftime(f"{then.tm_mday} %b{year}, %H:%M{':%S' * seconds}", then)


def project(root: str | None) -> Html:
    """Draw a project as its folder's name, with the whole path as a tooltip."""
    return h("span", PurePath(root).name or root if root else "No project", title=root)


def project_folders(root: Path) -> list[Path]:
    """This folder and those above it, as far as the top of its repository."""
    folders = []
    for folder in (root, *root.parents):
        folders.append(folder)
        if (folder / ".git").exists():
            break
    return folders


def tone(status: str) -> str:
    """Give the CSS class that colours a status. One that is not listed counts as "bad"."""
    return next((name for name, known in _TONES.items() if status in known), "bad")


def pill(status: str) -> Html:
    """Draw a status as a small label in its colour."""
    return h("span.pill", status.replace("_", " "), kind=tone(status))


def stat(label: str, value: str, note: Markup = None) -> Html:
    """Draw one figure for `stats`, with its label and a note."""
    return h("div.stat", h("span", label), h("strong", value), h("small", note))


def stats(figures: Markup) -> Html:
    """A page's row of figures."""
    return h("div.stats", figures, id="stats", data_in_place=True)


def token_stats(usage: Usage) -> list[Html]:
    """Draw the two figures of a usage: its tokens, and the share read from the cache."""
    return [
        stat("Tokens", count(usage.total), f"{count(usage.input)} in, {count(usage.output)} out"),
        stat("From cache", cached(usage), f"{count(usage.cache_read)} tokens"),
    ]


def heading(title: str, *beside: Markup) -> Html:
    """Draw a page's title, with any controls beside it."""
    return h("div.heading", h("h1", title), beside)


def empty(title: str, how: Markup, commands: Sequence[str] = ()) -> Html:
    """What stands in for a page's content, with the commands that would give it some."""
    body: list[Markup] = [h("h2", title), h("p", how)]
    if commands:
        advice = ["Norma needs a model: ", h("code", "norma doctor"), " says what is missing."]
        body += [h("pre", "\n".join(commands)), h("p", advice)]
    return h("div.empty", body)


def output(text: str, kind: str | None = None) -> Html:
    """Text as a program wrote it. A long one scrolls, by keyboard too."""
    return h("pre.output", text, kind=kind, tabindex=0)


def fold(title: Markup, body: Markup) -> Html:
    """A line that opens."""
    return h("details.fold", h("summary", title), body)


def damaged(session: str, error: Exception) -> Html:
    """What a page of many sessions says of one that it cannot read."""
    said = [h("b", f"The session {session} cannot be read. "), str(error)]
    return h("p.banner.bad", said, id=key("damaged", session))


def key(kind: str, name: str) -> str:
    """An element's id, by which a live update knows it again."""
    return f"{kind}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]}"


def tabs(name: str, choices: Iterable[tuple[str, str, bool]]) -> Html:
    """Each choice is a label, a link, and whether it is the chosen one."""
    links = [h("a", label, href=to, aria_current=on and "page") for label, to, on in choices]
    return h("nav.tabs", links, aria_label=name)


def table(titles: Sequence[str], rows: Mapping[str, Sequence[Markup]], numbers: int = 0) -> Html:
    """Each row is under a name of its own. The last `numbers` columns are set to the right."""
    kinds = [None] * (len(titles) - numbers) + ["right"] * numbers

    def cells(tag: str, row: Sequence[Markup]) -> list[Html]:
        return [h(tag, cell, kind=kind) for cell, kind in zip(row, kinds, strict=True)]

    lines = [
        h("tr", cells("td", row), id=key("row", name), data_in_place=True)
        for name, row in rows.items()
    ]
    return h("div.card", h("table", h("thead", h("tr", cells("th", titles))), h("tbody", lines)))


def bar(*pieces: tuple[float, float, str], of: float, kind: str = "") -> Html:
    """Each piece is a start, a length and a kind. Later ones are drawn over earlier ones."""
    scale = 100 / (of or 1)
    shapes = [
        h(
            "rect",
            x=f"{min(start * scale, 99.2):.2f}%",
            width=f"{max(size * scale, 0.8):.2f}%",
            height="100%",
            rx=2,
            kind=name,
        )
        for start, size, name in pieces
        if size or not kind
    ]
    return h("svg.bar", shapes, kind=kind, aria_hidden="true")


def pager(what: str, window: range, total: int, size: int, link: str) -> Html | None:
    """Which of `total` things a page shows, or None if it shows all.

    It leads to the others, `size` at a time. `link` is the address of the last of them.
    """
    if len(window) >= total:
        return None
    links = []
    if window.start > 0:
        links.append(("First", f"{link}&start=0"))
        links.append(("Earlier", f"{link}&start={max(0, window.start - size)}"))
    if window.stop < total:
        links += [("Later", f"{link}&start={window.stop}"), ("Latest", link)]
    where = f"{what} {window.start + 1:,} to {window.stop:,} of {total:,}"
    choices = [h("a", label, href=to) for label, to in links]
    return h("div.pager", h("span.dim", where), h("div.tabs", choices))
