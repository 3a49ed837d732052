"""The work that every client does: what the user asks, what the model says, what tools return.

Sizes are in tokens of four characters. Each workload is drawn from a generator seeded by its name.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

MINUTE = 60
WORDS = ["the", "order", "was", "sent", "on", "time", "but", "two", "parts", "came", "late", "and"]
WORDS += ["we", "check", "each", "figure", "against", "its", "source", "before", "a", "report"]


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict[str, str]
    result: str
    seconds: float = 0


@dataclass(frozen=True)
class Turn:
    """One reply of the model."""

    text: str
    calls: list[Call] = field(default_factory=list)


@dataclass(frozen=True)
class Ask:
    """A user's message, and the replies that it gets. Its last part ends with "(Request N.)"."""

    parts: list[str]
    turns: list[Turn]
    pause: float = 0
    """Seconds that pass before it is sent."""


@dataclass(frozen=True)
class Workload:
    label: str
    manner: Literal["separate", "chat", "gather", "map"]
    """Asks that go one by one; one conversation; all at once; or `AT_ONCE` at a time."""
    system: str
    asks: list[Ask]
    target: float = 1
    """How many times cheaper than the best peer Norma should be. 1 allows 3% dearer."""
    told: dict[str, Any] = field(default_factory=dict)
    """Norma's setting, if it is given one."""

    @property
    def calls(self) -> list[Call]:
        return [call for ask in self.asks for turn in ask.turns for call in turn.calls]

    @property
    def is_concurrent(self) -> bool:
        return self.manner in ("gather", "map")


AT_ONCE = 50


class Writer(random.Random):
    """Draws texts, calls and asks, and numbers the last two."""

    asks = calls = 0

    def text(self, tokens: float) -> str:
        size = int(tokens) * 4
        lines = (" ".join(self.choices(WORDS, k=16)) for _ in range(size // 48 + 1))
        return ".\n".join(lines)[: size - 1] + "."

    def ask(self, *parts: str, turns: list[Turn], pause: float = 0) -> Ask:
        tagged = f"{parts[-1]} (Request {self.asks}.)"
        self.asks += 1
        return Ask([*parts[:-1], tagged], turns, pause)

    def say(self, tokens: float) -> list[Turn]:
        return [Turn(self.text(tokens))]

    def call(self, tool: str, tokens: float, seconds: float = 0, **arguments: str) -> Call:
        self.calls += 1
        target = f"src/part_{self.calls}.py"
        if tool == "run_command":
            arguments["command"] = f"pytest {target}"
        else:
            arguments["path"] = target
        return Call(tool, arguments, self.text(tokens), seconds)


def documents(draw: Writer) -> Workload:
    asks = [draw.ask(draw.text(10_000), turns=draw.say(50)) for _ in range(10)]
    return Workload("10 separate documents", "separate", draw.text(20), asks)


def items(draw: Writer) -> Workload:
    asks = [draw.ask(draw.text(500), turns=draw.say(10)) for _ in range(100)]
    return Workload("100 items under one prompt", "map", draw.text(8000), asks, target=3.5)


def loop(count: int, target: float) -> Callable[[Writer], Workload]:
    def build(draw: Writer) -> Workload:
        sizes = [draw.uniform(200, 3200) for _ in range(count)]
        scale = 1700 * count / sum(sizes)
        turns = [Turn("", [draw.call("read_file", size * scale)]) for size in sizes]
        ask = draw.ask(draw.text(30), turns=turns + draw.say(50))
        return Workload(f"{count} tool turns", "separate", draw.text(1500), [ask], target)

    return build


def chat(draw: Writer, label: str, pauses: list[float]) -> Workload:
    asks = []
    for pause in [0, *pauses]:
        is_paste = draw.random() < 0.2
        size = draw.uniform(1000, 4000) if is_paste else draw.uniform(15, 150)
        answer = draw.say(draw.uniform(150, 700))
        asks.append(draw.ask(draw.text(size), turns=answer, pause=pause))
    return Workload(label, "chat", draw.text(3000), asks)


def long_pauses(draw: Writer) -> Workload:
    pauses = [draw.uniform(8, 40) * MINUTE for _ in range(10)]
    pauses += [draw.uniform(20, 180) for _ in range(14)]
    draw.shuffle(pauses)
    return chat(draw, "Chat with long pauses", pauses)


def short_pauses(draw: Writer) -> Workload:
    return chat(draw, "Chat with short pauses", [draw.uniform(10, 150) for _ in range(24)])


def one_pause(draw: Writer) -> Workload:
    pauses = [draw.uniform(10, 150) for _ in range(23)] + [draw.uniform(8, 40) * MINUTE]
    draw.shuffle(pauses)
    return chat(draw, "Chat with one long pause", pauses)


def two_messages(draw: Writer) -> Workload:
    return chat(draw, "Chat of two messages", [45])


def coding_turn(draw: Writer) -> Turn:
    kind = draw.choices(["read", "edit", "command"], weights=[5, 3, 2])[0]
    if kind == "read":
        count = draw.choice([1, 1, 1, 2, 3])
        sizes = [min(7000, 60 + draw.lognormvariate(6.8, 1)) for _ in range(count)]
        calls = [draw.call("read_file", size) for size in sizes]
    elif kind == "edit":
        old, new = draw.text(draw.uniform(20, 200)), draw.text(draw.uniform(30, 600))
        calls = [draw.call("edit_file", 15, old=old, new=new)]
    else:
        size = min(6000, 20 + draw.lognormvariate(5.8, 1.3))
        calls = [draw.call("run_command", size, seconds=draw.uniform(2, 90))]
    return Turn(draw.text(draw.uniform(10, 80)), calls)


def coding(draw: Writer) -> Workload:
    asks = []
    for count in (28, 9, 22, 5, 24):
        turns = [coding_turn(draw) for _ in range(count)] + draw.say(250)
        asks.append(draw.ask(draw.text(80), turns=turns, pause=draw.uniform(30, 200)))
    return Workload("Coding session", "chat", draw.text(5000), asks)


def parallel(draw: Writer) -> Workload:
    turns = [
        Turn("", [draw.call("read_file", draw.uniform(100, 600)) for _ in range(30)])
        for _ in range(8)
    ]
    ask = draw.ask(draw.text(30), turns=turns + draw.say(200))
    return Workload("Turns of 30 parallel calls", "separate", draw.text(1500), [ask])


def gather(draw: Writer) -> Workload:
    document = draw.text(20_000)
    asks = [draw.ask(document, draw.text(25), turns=draw.say(120)) for _ in range(20)]
    return Workload("20 questions at once", "gather", draw.text(20), asks)


def questions(draw: Writer) -> Workload:
    document = draw.text(20_000)
    asks = [draw.ask(document, draw.text(25), turns=draw.say(120), pause=20) for _ in range(8)]
    return Workload("8 questions in a row", "separate", draw.text(20), asks)


def one_question_each(label: str, count: int) -> Callable[[Writer], Workload]:
    def build(draw: Writer) -> Workload:
        question = draw.text(25)
        asks = [draw.ask(draw.text(10_000), question, turns=draw.say(50)) for _ in range(count)]
        return Workload(label, "separate", draw.text(20), asks)

    return build


WORKLOADS = {
    "documents": documents,
    "items": items,
    "turns-30": loop(30, target=1),
    "turns-150": loop(150, target=1.7),
    "turns-400": loop(400, target=3),
    "long-pauses": long_pauses,
    "short-pauses": short_pauses,
    "one-pause": one_pause,
    "two-messages": two_messages,
    "coding": coding,
    "parallel": parallel,
    "gather": gather,
    "questions": questions,
    "question-each": one_question_each("10 documents, in two parts", 10),
    "one-question": one_question_each("One document, one question", 1),
}


class Variant(NamedTuple):
    """A workload again, with a setting for Norma. The peers' bills are those of the original."""

    original: str
    told: dict[str, Any]
    target: float = 1


VARIANTS = {
    "items-batch": Variant("items", {"batch": True}, target=7),
    "long-pauses-told": Variant("long-pauses", {"cache": "long"}),
    "one-pause-told": Variant("one-pause", {"cache": "short"}),
    "one-question-told": Variant("one-question", {"cache": False}),
}


def original(name: str) -> str:
    return VARIANTS[name].original if name in VARIANTS else name


NAMES = [name for each in WORKLOADS for name in (each, *VARIANTS) if original(name) == each]


def build(name: str, seed: int) -> Workload:
    if name in VARIANTS:
        variant = VARIANTS[name]
        [(option, value)] = variant.told.items()
        label = f"the same, with {option}={value!r}"
        workload = build(variant.original, seed)
        return replace(workload, label=label, target=variant.target, told=variant.told)
    return WORKLOADS[name](Writer(f"{name} {seed}"))
