"""Figures as people read them, and the small pieces that every page has."""

import time
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from ..core.messages import Usage
from ..core.money import MICRO
from .markup import Child, Html, h

_TONES = {
    "good": ("ok", "completed", "passed", "done"),
    "busy": ("running", "started"),
    "wait": ("needs_approval", "waiting", "blocked"),
    "idle": ("open", "branched", "not_run", "queued", "cancelled", "stopped", "not ended"),
}


def money(micros: int | None) -> str:
    if micros is None:
        return "unknown"
    digits = 2 if micros >= MICRO or micros % 10_000 == 0 else 4 if micros >= 1000 else 6
    return f"${micros / MICRO:,.{digits}f}"


def span(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def count(number: int) -> str:
    if number < 10_000:
        return f"{number:,}"
    return f"{number / 1e3:.1f}k" if number < 999_950 else f"{number / 1e6:,.1f}M"


def cached(usage: Usage) -> str:
    return f"{usage.cache_read / (usage.input or 1):.0%}"


def when(at: float) -> str:
    then = time.localtime(at)
    year = f" {then.tm_year}" * (then.tm_year != time.localtime().tm_year)
    return time.strftime(f"{then.tm_mday} %b{year}, %H:%M", then)


def project(root: str | None) -> Html:
    return h("span", PurePath(root).name or root if root else "No project", title=root)


def tone(status: str) -> str:
    return next((name for name, known in _TONES.items() if status in known), "bad")


def pill(status: str) -> Html:
    return h("span.pill", status.replace("_", " "), kind=tone(status))


def stat(label: str, value: str, note: Child = None) -> Html:
    return h("div.stat", h("span", label), h("strong", value), h("small", note))


def token_stats(usage: Usage) -> list[Html]:
    return [
        stat("Tokens", count(usage.total), f"{count(usage.input)} in, {count(usage.output)} out"),
        stat("From cache", cached(usage), f"{count(usage.cache_read)} tokens"),
    ]


def heading(title: str, *beside: Child) -> Html:
    return h("div.heading", h("h1", title), beside)


def empty(title: str, *how: Child) -> Html:
    return h("div.empty", h("h2", title), h("p", how))


def tabs(choices: Iterable[tuple[str, str, bool]]) -> Html:
    """Each is a label, a link, and whether it is the chosen one."""
    links = [h("a", label, href=to, aria_current=on and "page") for label, to, on in choices]
    return h("nav.tabs", links)


def table(titles: Sequence[str], rows: Iterable[Sequence[Child]], numbers: int = 0) -> Html:
    """The last `numbers` columns are set to the right."""
    kinds = [None] * (len(titles) - numbers) + ["right"] * numbers

    def line(tag: str, cells: Sequence[Child]) -> Html:
        return h("tr", [h(tag, cell, kind=kind) for cell, kind in zip(cells, kinds, strict=True)])

    body = h("tbody", [line("td", row) for row in rows])
    return h("div.card.scrolls", h("table", h("thead", line("th", titles)), body))


def bar(*pieces: tuple[float, float, str], of: float, kind: str = "") -> Html:
    """Each piece is a start, a length and a kind. Later ones are drawn over earlier ones."""
    scale = 100 / (of or 1)
    shapes = [
        h(
            "rect", x=f"{min(start * scale, 99.2):.2f}%", width=f"{max(size * scale, 0.8):.2f}%",
            height="100%", rx=2, kind=name,
        )
        for start, size, name in pieces
        if size or not kind
    ]  # fmt: skip
    return h("svg.bar", shapes, kind=kind, aria_hidden="true")
