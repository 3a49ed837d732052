"""From bills to ratios, shown as a table or a chart."""

import math
from collections import Counter
from dataclasses import dataclass
from html import escape
from typing import Any

from peers.drawing import INK, MET, MISSED, markdown, svg_start

from .cache import RATES
from .workloads import Workload

PEERS = {"pydantic_ai": "pydantic-ai", "langchain": "LangChain"}
LEVEL = 1 / 1.03
"""The ratio at which Norma is 3% dearer, which still counts as level."""
Bill = dict[str, Any]
"""A `setting`, its `dollars`, the number of results `cleared` at the end, and its `requests`."""


@dataclass(frozen=True)
class Comparison:
    workload: Workload
    bills: dict[str, list[Bill]]
    """By client, one for each of its settings."""

    def cheapest(self, client: str, *, trim: bool = False) -> Bill | None:
        bills = self.bills.get(client, [])
        fitting = [bill for bill in bills if bill["setting"].get("trim", False) == trim]
        return min(fitting, key=lambda bill: bill["dollars"], default=None)

    def best_peer(self, *, trim: bool = False) -> float | None:
        bills = filter(None, (self.cheapest(peer, trim=trim) for peer in PEERS))
        return min((bill["dollars"] for bill in bills), default=None)

    def ratio(self, *, trim: bool = False) -> float | None:
        """The best peer's bill over Norma's."""
        peer, norma = self.best_peer(trim=trim), self.cheapest("norma")
        return peer / norma["dollars"] if peer and norma else None

    @property
    def is_met(self) -> bool:
        """Whether Norma reaches its target against the peers that drop nothing."""
        target = self.workload.target
        return (self.ratio() or 0) >= (target if target > 1 else LEVEL)


def _cell(bill: Bill | None) -> str:
    if bill is None:
        return ""
    setting = bill["setting"]
    words = [f"${bill['dollars']:.3f}", setting.get("cache")]
    if setting.get("cache") != "off":
        words.append(setting.get("ttl"))
    if bill["cleared"]:
        words.append(f"({bill['cleared']} cleared)")
    return " ".join(filter(None, words))


def _times(ratio: float | None) -> str:
    return f"{ratio:.2f}" if ratio else ""


def table(rows: list[Comparison]) -> str:
    """Each client's cheapest bill with its setting: first dropping nothing, then trimming."""
    trimming = [f"{name}, trimming" for name in PEERS.values()]
    lines = [["", "Norma", *PEERS.values(), "times cheaper", "target", *trimming, "times cheaper"]]
    for row in rows:
        whole = [_cell(row.cheapest(client)) for client in ("norma", *PEERS)]
        trimmed = [_cell(row.cheapest(peer, trim=True)) for peer in PEERS]
        target = f"{row.workload.target:g}"
        if row.ratio():
            target += " met" if row.is_met else " MISSED"
        cells = [*whole, _times(row.ratio()), target, *trimmed, _times(row.ratio(trim=True))]
        lines.append([row.workload.label, *cells])
    return markdown(lines)


def itemise(rows: list[Comparison], client: str, *, each_request: bool) -> str:
    """One client's bills, with their tokens at each rate."""
    lines = [["", "bill", *RATES]]
    for row in rows:
        for bill in row.bills[client]:
            requests = list(map(Counter, bill["requests"]))
            total = sum(requests, Counter())
            lines.append([row.workload.label, _cell(bill), *(f"{total[k]:,}" for k in RATES)])
            for number, tokens in enumerate(requests if each_request else [], start=1):
                lines.append(["", str(number), *(f"{tokens[kind]:,}" for kind in RATES)])
    return markdown(lines)


WIDTH, LEFT, BARS, TOP, STEP = 780, 215, 330, 56, 26


def chart(rows: list[Comparison]) -> str:
    """A bar for each workload, and a hollow one below it where a peer can trim."""
    unit = BARS / math.ceil(max(max(row.ratio(), row.ratio(trim=True) or 0) for row in rows))
    parts, y = [], TOP
    for row in rows:
        for trim in (False, True):
            if row.ratio(trim=trim):
                parts += _bar(row, y, unit, trim=trim)
                y += STEP
    start = svg_start(
        title="How many times cheaper Norma is than the best peer",
        legend="Dashed line: level. Each peer has its cheapest setting; Norma only those named.",
        size=(WIDTH, y + 10),
        left=LEFT,
    )
    level = f'<path d="M{LEFT + unit:.1f} {TOP - 6}V{y}" stroke="{INK}" stroke-dasharray="3 3"/>'
    return "\n".join([*start, *parts, level, "</svg>\n"])


def _bar(row: Comparison, y: int, unit: float, *, trim: bool) -> list[str]:
    ratio = row.ratio(trim=trim)
    colour = MET if ratio >= LEVEL else MISSED
    label = "if the peer drops old results" if trim else escape(row.workload.label)
    paint = f'fill="none" stroke="{colour}"' if trim else f'fill="{colour}"'
    bills = f"${row.cheapest('norma')['dollars']:.2f} against ${row.best_peer(trim=trim):.2f}"
    return [
        f'<text x="{LEFT - 10}" y="{y + 13}" text-anchor="end">{label}</text>',
        f'<rect x="{LEFT}" y="{y + 2}" width="{ratio * unit:.1f}" height="13" {paint}/>',
        f'<text x="{LEFT + max(ratio, 1) * unit + 8:.1f}" y="{y + 13}">'
        f'<tspan font-weight="600" fill="{colour}">{ratio:.2f}×</tspan> {bills}</text>',
    ]
