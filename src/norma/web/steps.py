"""Runs and their steps, drawn as a timeline."""

import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..core.limits import OWN, Limits
from ..core.money import Money
from ..core.text import keep_ends, one_line
from ..journal.facts import Prepared
from ..journal.timeline import (
    AskStep,
    CallStep,
    EventStep,
    ReplyStep,
    Ruling,
    SaidStep,
    TimelineRun,
)
from ..lang.problems import counted
from . import edits, waits
from .attachments import attachments
from .citations import searches, sources
from .gist import gist
from .inputs import arguments
from .markup import Html, Markup, h, join, markdown, url
from .parts import at_most, bar, cached, count, fold, money, output, pill, span, spent, tone, when
from .reading import Clock, SessionReading, work_in

WHOLE = sys.maxsize
MOST_STEPS = 1000
"""What an open page's window on a session, or on a subagent, may grow to."""
_SUBAGENT_STEPS = 30
_CHOSEN_TEXT = 1_000_000
_REPLY_SHARE = 4
"""A reply may be this many times as long as other texts."""


@dataclass
class Drawing:
    """Draws the runs and steps of one session, with the choices that hold for a whole page."""

    reading: SessionReading
    most: int = 4000
    """Characters of one text. With `WHOLE`, nothing is left out and nothing links elsewhere."""
    running: bool = False
    chosen: int | None = None
    """The step to show whole, and marked."""
    opened: bool = True
    """Whether the chosen step is opened too."""
    since: float = math.inf
    """When the page was opened. A subagent's steps start where they did then."""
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

    def _run(self, number: int, run: TimelineRun, places: range) -> Html:
        clock = Clock(self.reading.steps[places.start : places.stop])
        live = self.running and run is self.reading.runs[-1]
        status = run.reason or ("running" if live else "not ended")
        name = self.name or f"Run {number + 1}"
        title = [h("h2", name), pill(status), h("span.dim", when(run.at))]
        limits = self.reading.limits(number)
        top = h("div.run-top", title, self._budgets(limits), _against(run, limits))
        error = run.error and h("p.ending", run.error, kind=tone(status))
        steps = [self.step(place, clock) for place in places]
        return h("div.card.run", top, steps, error, id=f"{self.prefix}-run-{number}")

    def _budgets(self, limits: Limits) -> Markup:
        names = [each.name for each in limits.accounts if not each.name.startswith(OWN)]
        if self.most == WHOLE:
            return [h("span.chip", f"budget {name}") for name in names]
        return [h("a.chip", f"budget {name}", href="spend#budgets") for name in names]

    def step(self, place: int, clock: Clock) -> Html:
        """The step at this place among the session's."""
        if place == self.chosen and self.most < _CHOSEN_TEXT:
            return replace(self, most=_CHOSEN_TEXT).step(place, clock)
        match step := self.reading.steps[place]:
            case SaidStep():
                body = self._said(place, step)
            case AskStep():
                body = self._ask(place, step, clock)
            case ReplyStep():
                body = self._reply(place, step)
            case CallStep() if step.terms:
                body = self._wait(place, step, clock)
            case CallStep():
                body = self._call(place, step, clock)
            case EventStep():
                body = self._event(step)
        kind = "chosen" if place == self.chosen else None
        return h("div.step", body, id=f"{self.prefix}-{place}", kind=kind)

    def _event(self, event: EventStep) -> Html:
        said = [h("b", event.kind), " ", keep_ends(event.text, self.most)]
        kind = "bad" if event.failed else None
        if event.detail:
            return h("div.event", fold(said, output(keep_ends(event.detail, self.most))), kind=kind)
        return h("p.event", said, kind=kind)

    def _attachments(self, place: int) -> Markup:
        link = None if self.most == WHOLE else url("image", id=self.reading.id, step=place)
        return attachments(self.reading.media(place), link)

    def _more(self, place: int, label: str) -> Markup:
        link = url("step", id=self.reading.id, n=place)
        return self.most != WHOLE and h("a.more", label, href=link)

    def _said(self, place: int, said: SaidStep) -> Html:
        text = h("div.plain", keep_ends(said.text, self.most))
        more = len(said.text) > self.most and self._more(place, "Show all")
        return h("div.said", h("b", said.by), text, self._attachments(place), more, data_by=said.by)

    def _reply(self, place: int, reply: ReplyStep) -> Html:
        thought = h("div.plain", keep_ends(reply.thinking, self.most))
        who = h("div.event", h("b", f"Turn {reply.turn}"), " ", reply.by)
        most = self.most * _REPLY_SHARE
        more = len(reply.text) > most and self._more(place, "Show all")
        text = reply.text.strip() and h("div.reply", _reply(keep_ends(reply.text, most)), more)
        return join([who, reply.thinking and fold("Thinking", thought), text])

    def _ask(self, place: int, ask: AskStep, clock: Clock) -> Html:
        sending, usage = self.reading.sendings[place], ask.usage
        what = [ask.model, ask.purpose and f" · {ask.purpose}"]
        if usage:
            what.append(f" · {count(usage.input)} in, {count(usage.output)} out")
            what.append(f", {cached(usage)} cached" * bool(usage.cache_read))
        status = "error" if ask.error else "ok"
        if ask.seconds is None:
            status = self._unended
        price = at_most(ask.cost, not ask.confirmed)
        name = f"Turn {ask.turn}" if ask.turn else "Ask"
        body = [
            h(
                "div.gauges",
                _money(ask, sending.asked.held),
                _tokens(ask, sending.asked.max_tokens),
            ),
            ask.error and output(ask.error, "bad"),
            sending.asked.nudge and h("p.note", f"This retry added: {sending.asked.nudge}"),
            ask.thinking and fold("Thinking", h("div.plain", keep_ends(ask.thinking, self.most))),
            sending.new_setup and self.most == WHOLE and setup(sending.setup),
            ask.purpose and ask.text and fold("Reply", _reply(keep_ends(ask.text, self.most))),
            self._more(place, "See what was sent"),
        ]
        row = _row(ask, clock, "ask", name, what, status, price)
        most = self.most * _REPLY_SHARE
        reply = not ask.purpose and ask.text.strip() and _reply(keep_ends(ask.text, most))
        more = len(ask.text) > most and self._more(place, "Show all")
        said = reply and h("div.reply", reply, more, sources(ask.citations))
        return join([self._opens(place, row, body), searches(ask.searches), said])

    def _call(self, place: int, call: CallStep, clock: Clock) -> Html:
        below = self.reading.subagent(call)
        compared = edits.made(call.name, call.input, self.reading.changes.get(call.id, ()))
        given = arguments(call.name, call.input, self.most, compared)
        asks = call.name == "AskUserQuestion"
        body = [
            given,
            h("p.decision", ruling(call.ruling, asks=asks)) if call.ruling else None,
            self._subagent(place, below, call) if below else None,
            call.text and output(keep_ends(call.text, self.most), tone(call.status)),
            self._attachments(place),
            max(len(given), len(call.text)) > self.most and self._more(place, "Show all"),
        ]
        kind, price, status = "call", "", call.status
        if below:
            kind, price = "agent", at_most(below.spend.cost.micros, bool(below.spend.up_to))
        elif call.kind:
            kind = "function"
        if status == "started":
            paused = below and below.runs and below.runs[-1].reason == "needs_approval"
            status = "waiting" if paused else self._unended
        elif status == "waiting" and call.ruling:
            status = _ruled(call.ruling, asks=asks)
        what = [[h("span.chip", name) for name in call.attachments], gist(call.input)]
        if call.kind:
            what = [_given_and_got(call, below)]
        return self._opens(place, _row(call, clock, kind, call.name, what, status, price), body)

    def _wait(self, place: int, wait: CallStep, clock: Clock) -> Html:
        body = [
            waits.details(wait, self.reading.id, self.most),
            len(wait.text) > self.most and self._more(place, "Show all"),
        ]
        outline = one_line(waits.outline(wait), 160)
        row = _row(wait, clock, "pause", waits.title(wait), outline, wait.status, "")
        return self._opens(place, row, body)

    @property
    def _unended(self) -> str:
        return "running" if self.running else "not ended"

    def _subagent(self, place: int, below: SessionReading, call: CallStep) -> Html:
        drawing = replace(
            self,
            reading=below,
            running=self.running and call.status == "started",
            chosen=None,
            prefix=f"{self.prefix}-{place}",
            name="Subagent",
        )
        if self.most == WHOLE:
            return h("div.subagent", drawing.runs())
        start = max(0, below.steps_by(self.since) - _SUBAGENT_STEPS)
        label = f"Open the subagent's session: {counted(len(below.steps), 'step')}"
        link = h("a.more", label, href=url("session", id=below.id))
        return h("div.subagent", link, drawing.runs(start, start + MOST_STEPS))

    def _opens(self, place: int, row: Html, body: Markup) -> Html:
        return h("details", row, h("div.inside", body), open=self.opened and place == self.chosen)


def _given_and_got(step: CallStep, below: SessionReading | None) -> str:
    """A workflow's step in a line: its arguments, or the prompt of its run, and then its value."""
    given = ", ".join(
        value if name.isdecimal() else f"{name}={value}" for name, value in step.input.items()
    )
    if below is not None:
        prompts = (each for each in below.steps if type(each) is SaidStep and each.by == "user")
        given = next((each.text for each in prompts), "")
    got = step.text and f" → {one_line(step.text, 160)}"
    return (one_line(given, 60 if got else 160) + got).strip()


def ruling(given: Ruling, *, asks: bool) -> Markup:
    """What a person decided on a call, when and why. `asks` says that the call is a question."""
    moment = given.at is not None and h("time", f" {when(given.at, seconds=True)} ")
    who = bool(given.by) and h("span.by", f"by {given.by} ")
    return [pill(_ruled(given, asks=asks)), moment, who, h("span.plain", given.why)]


def _ruled(given: Ruling, *, asks: bool) -> str:
    if not given.allow:
        return "denied"
    return "answered" if asks else "approved"


def _reply(text: str) -> Markup:
    """Markdown leaves characters out, so the text as it was written comes with it."""
    formatted = markdown(text)
    if formatted is None:
        return h("div.plain.prose", text.strip())
    return [formatted, fold("Plain text", output(text))]


def setup(prepared: Prepared | None) -> Html | None:
    """Draw the system prompt and the tools that a model was given, each folded away."""
    if prepared is None:
        return None
    tools = [
        fold(str(each.get("name")), output(json.dumps(each, indent=2, ensure_ascii=False)))
        for each in prepared.tools
    ]
    system = prepared.system and fold("System prompt", output(prepared.system))
    return join([system, bool(tools) and fold(f"Tools ({len(tools)})", tools)])


def _row(
    step: AskStep | CallStep,
    clock: Clock,
    kind: str,
    name: str,
    what: Markup,
    status: str,
    price: str,
) -> Html:
    flag = status != "ok" and pill(status)
    return h(
        "summary.row",
        h("span.what", h("b", name), flag, h("span.gist", what)),
        bar((clock.start(step), work_in(step), kind), of=clock.seconds),
        h("span.figure", span(step.seconds)),
        h("span.figure.price", price),
        kind=kind,
    )


def _against(run: TimelineRun, limits: Limits) -> Html:
    figure = spent(run.cost, run.up_to)
    if limits.cost is None or run.cost is None:
        return h("span.against", figure)
    pieces = (0, run.cost, "held"), (0, run.cost - run.up_to, "ask")
    meter = bar(*pieces, of=limits.cost, kind="track")
    return h("span.against", meter, figure, h("span.dim", f"of {money(limits.cost)}"))


def _gauge(title: str, drawn: Html | None, *figures: tuple[str, str, str]) -> Html:
    keys = [h("span.key", h("i", kind=k), f"{label} ", h("b", n)) for k, label, n in figures]
    return h("div.gauge", h("h3", title), drawn, h("div.keys", keys))


def _money(ask: AskStep, held: int | None) -> Html:
    if held is None or ask.cost is None:
        return _gauge("Money", None, ("held", "The price is", "unknown"))
    drawn = bar((0, held, "held"), (0, ask.cost, "ask"), of=max(held, ask.cost))
    charged = ("ask", "Spent" if ask.confirmed else "Counted, up to", str(Money(ask.cost)))
    over = [("bad", "Over the hold by", str(Money(ask.cost - held)))] * (ask.cost > held)
    return _gauge("Money", drawn, charged, ("held", "Held", str(Money(held))), *over)


def _tokens(ask: AskStep, limit: int) -> Html:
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
