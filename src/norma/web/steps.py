"""Runs and their steps, drawn as a timeline."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from ..core.limits import Limits
from ..core.money import Money
from ..core.text import keep_ends
from ..journal.facts import Prepared
from ..journal.timeline import Ask, Call, Event, Run, Said
from .gist import gist
from .inputs import arguments
from .markup import Child, Html, h, join, markdown, url
from .parts import bar, cached, count, money, pill, span, tone, when
from .reading import Clock, Reading, cost_of

WHOLE = sys.maxsize
_SUBAGENT_STEPS = 30
_REPLY_SHARE = 4
"""A reply may be this many times as long as other texts."""


@dataclass
class Drawing:
    reading: Reading
    most: int = 4000
    """Characters of one text. With `WHOLE`, nothing is left out and nothing links elsewhere."""
    running: bool = False
    chosen: int | None = None
    """The step to show opened."""
    prefix: str = "step"
    name: str = ""
    """For each run, in place of its number."""

    def runs(self, start: int = 0, end: int = WHOLE) -> Iterator[Html]:
        """Those with steps from `start` up to `end`."""
        first = 0
        for number, run in enumerate(self.reading.runs):
            last = first + len(run.steps)
            places = range(max(first, start), min(last, end))
            if places or (not run.steps and start <= first <= end):
                yield self._run(number, run, places)
            first = last

    def _run(self, number: int, run: Run, places: range) -> Html:
        clock = Clock(self.reading.steps[places.start : places.stop])
        live = self.running and run is self.reading.runs[-1]
        status = run.reason or ("running" if live else "not ended")
        name = self.name or f"Run {number + 1}"
        title = [h("h2", name), pill(status), h("span.dim", when(run.at))]
        top = h("div.run-top", title, _against(run, self.reading.limits(number)))
        error = run.error and h("p.ending", run.error, kind=tone(status))
        steps = [self.step(place, clock) for place in places]
        return h("section.card.run", top, steps, error, id=f"{self.prefix}-run-{number}")

    def step(self, place: int, clock: Clock) -> Html:
        match step := self.reading.steps[place]:
            case Said():
                body = self._said(place, step)
            case Ask():
                body = self._ask(place, step, clock)
            case Call():
                body = self._call(place, step, clock)
            case Event():
                body = h("p.event", h("b", step.kind), " ", keep_ends(step.text, self.most))
        return h("div.step", body, id=f"{self.prefix}-{place}")

    def _more(self, place: int, label: str) -> Child:
        link = url("step", id=self.reading.id, n=place)
        return self.most != WHOLE and h("a.more", label, href=link)

    def _said(self, place: int, said: Said) -> Html:
        text = h("div.plain", keep_ends(said.text, self.most))
        more = len(said.text) > self.most and self._more(place, "Show all")
        files = [h("span.chip", name) for name in said.attachments]
        return h("div.said", h("b", said.by), text, files, more, data_by=said.by)

    def _ask(self, place: int, ask: Ask, clock: Clock) -> Html:
        sending, usage = self.reading.sendings[place], ask.usage
        what = [ask.model, ask.purpose and f" · {ask.purpose}"]
        if usage:
            what.append(f" · {count(usage.input)} in, {count(usage.output)} out")
            what.append(f", {cached(usage)} cached" * bool(usage.cache_read))
        status = "error" if ask.error else "started" if ask.seconds is None and self.running else ""
        price = "≤ " * (not ask.confirmed and ask.cost is not None) + money(ask.cost)
        name = f"Turn {ask.turn}" if ask.turn else "Ask"
        body = [
            h(
                "div.gauges",
                _money(ask, sending.asked.held),
                _tokens(ask, sending.asked.max_tokens),
            ),
            ask.error and h("pre.bad", ask.error),
            ask.thinking and fold("Thinking", h("div.plain", keep_ends(ask.thinking, self.most))),
            sending.new_setup and self.most == WHOLE and setup(sending.setup),
            ask.purpose and ask.text and fold("Reply", markdown(keep_ends(ask.text, self.most))),
            self._more(place, "See what was sent"),
        ]
        row = _row(ask, clock, "ask", name, what, status, price)
        most = self.most * _REPLY_SHARE
        reply = not ask.purpose and ask.text.strip() and markdown(keep_ends(ask.text, most))
        more = len(ask.text) > most and self._more(place, "Show all")
        return join([self._opens(place, row, body), reply and h("div.reply", reply, more)])

    def _call(self, place: int, call: Call, clock: Clock) -> Html:
        below = self.reading.subagent(call)
        changes = self.reading.changes.get(call.id, ())
        given = arguments(call.name, call.input, changes, self.most)
        body = [
            given,
            self._subagent(place, below, call) if below else None,
            call.text and h("pre", keep_ends(call.text, self.most), kind=tone(call.status)),
            max(len(given), len(call.text)) > self.most and self._more(place, "Show all"),
        ]
        kind, price = ("agent", money(cost_of(below.runs))) if below else ("call", "")
        row = _row(call, clock, kind, call.name, gist(call.input), call.status, price)
        return self._opens(place, row, body)

    def _subagent(self, place: int, below: Reading, call: Call) -> Html:
        start = 0 if self.most == WHOLE else max(0, len(below.steps) - _SUBAGENT_STEPS)
        running = self.running and call.status == "started"
        drawing = Drawing(
            below, self.most, running, prefix=f"{self.prefix}-{place}", name="Subagent"
        )
        label = f"Open the subagent's {len(below.steps):,} steps"
        link = bool(start) and h("a.more", label, href=url("session", id=below.id))
        return h("div.subagent", link, drawing.runs(start))

    def _opens(self, place: int, row: Html, body: Child) -> Html:
        return h("details", row, h("div.inside", body), open=place == self.chosen)


def fold(title: str, body: Child) -> Html:
    return h("details.fold", h("summary", title), body)


def setup(prepared: Prepared | None) -> Html | None:
    if prepared is None:
        return None
    tools = [
        fold(str(each.get("name")), h("pre", json.dumps(each, indent=2, ensure_ascii=False)))
        for each in prepared.tools
    ]
    system = prepared.system and fold("System prompt", h("pre", prepared.system))
    return join([system, bool(tools) and fold(f"Tools ({len(tools)})", tools)])


def _row(
    step: Ask | Call, clock: Clock, kind: str, name: str, what: Child, status: str, price: str
) -> Html:
    flag = status not in ("", "ok") and pill("running" if status == "started" else status)
    return h(
        "summary.row",
        h("span.what", h("b", name), flag, h("span.gist", what)),
        bar((clock.start(step), step.seconds or 0, kind), of=clock.seconds),
        h("span.figure", span(step.seconds)),
        h("span.figure.price", price),
        kind=kind,
    )


def _against(run: Run, limits: Limits) -> Html:
    if limits.cost is None or run.cost is None:
        return h("span.against", money(run.cost))
    meter = bar((0, run.cost, "ask"), of=limits.cost, kind="track")
    return h("span.against", meter, money(run.cost), h("span.dim", f"of {money(limits.cost)}"))


def _gauge(title: str, drawn: Html | None, *figures: tuple[str, str, str]) -> Html:
    keys = [h("span.key", h("i", kind=k), f"{label} ", h("b", n)) for k, label, n in figures]
    return h("div.gauge", h("h3", title), drawn, h("div.keys", keys))


def _money(ask: Ask, held: int | None) -> Html:
    if held is None or ask.cost is None:
        return _gauge("Money", None, ("held", "The price is", "unknown"))
    drawn = bar((0, held, "held"), (0, ask.cost, "ask"), of=max(held, ask.cost))
    spent = ("ask", "Spent" if ask.confirmed else "Counted, up to", str(Money(ask.cost)))
    over = [("bad", "Over the hold by", str(Money(ask.cost - held)))] * (ask.cost > held)
    return _gauge("Money", drawn, spent, ("held", "Held", str(Money(held))), *over)


def _tokens(ask: Ask, limit: int) -> Html:
    if (usage := ask.usage) is None:
        return _gauge("Tokens", None, ("held", "Reported:", "none"))
    sizes = [
        ("s2", "From cache", usage.cache_read),
        ("s3", "Into cache", usage.cache_write),
        ("s1", "Uncached", usage.input - usage.cache_read - usage.cache_write),
        ("s4", "Reasoning", usage.reasoning),
        ("s0", "Output", usage.output - usage.reasoning),
    ]
    pieces, figures, start = [], [], 0
    for kind, label, size in sizes:
        if size > 0:
            pieces.append((start, size, kind))
            figures.append((kind, label, f"{size:,}"))
            start += size
    title = "Tokens" + f" · output limit {limit:,}" * bool(limit)
    return _gauge(title, bar(*pieces, of=start), *figures)
