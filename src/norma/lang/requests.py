"""What a program wants from the world, and what the world's reply means for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Protocol

from msgspec import Struct

from .notation import validate
from .problems import Place, checked_error
from .shapes import TEXT, Answer, Shape, failed
from .syntax import Entry
from .values import Failed, HumanGrant, ModelGrant, Sym, ToolGrant, Value, size

if TYPE_CHECKING:
    from .tasks import Task


class Request(Struct, eq=False):
    kind: ClassVar[str]
    at: Place
    site: str


class Asking(Request, eq=False):
    kind = "ask"
    model: ModelGrant
    answer: Answer
    context: list[tuple[str, str]]
    """Each message's role and content."""


class Calling(Request, eq=False):
    kind = "call"
    tool: ToolGrant
    operation: str
    arguments: list[str]
    """Each as JSON."""

    @property
    def shape(self) -> Shape:
        return self.tool.operations.get(self.operation, TEXT)


class Consulting(Request, eq=False):
    kind = "consult"
    person: HumanGrant
    shape: Shape
    prompt: str
    proposal: str | None
    """As JSON."""


AnyRequest = Asking | Calling | Consulting
PENDING = object()


class World(Protocol):
    """What drives the evaluator: scripts, or the gateway."""

    def now(self) -> int: ...

    def send(self, task: Task, request: AnyRequest) -> Value:
        """`PENDING`, with the task to be woken later; else its result now. May raise `Failed`."""

    def cancel(self, tasks: list[Task]) -> None:
        """Give up the requests that these tasks are waiting for."""

    def remaining(self, task: Task) -> tuple[float, float]:
        """Micro-dollars and milliseconds."""

    def print(self, text: str) -> None: ...


class Event(Struct, omit_defaults=True):
    """One line of a trace. Times are milliseconds and the charge is micro-dollars."""

    kind: str
    site: str
    task: Task
    tokens_in: int
    tokens_out: int
    charge: int
    start: int
    end: int
    outcome: str
    prompt: str | None = None
    proposal: str | None = None
    reply: str | None = None

    @classmethod
    def of(cls, request: AnyRequest, task: Task, start: int) -> Event:
        event = cls(request.kind, request.site, task, 0, 0, 0, start, start, "cancelled")
        if isinstance(request, Consulting):
            event.prompt, event.proposal = request.prompt, request.proposal
        return event

    def finish(self, end: int, result: Value, entry: Entry | None) -> None:
        self.end = end
        self.outcome = result.value.constructor.name if isinstance(result, Failed) else "ok"
        if entry and self.kind == "consult":
            self.reply = entry.text or entry.kind


def result_of(request: AnyRequest, entry: Entry, *, cut_short: bool = False) -> Value:
    """The request's value, or the `Failed` that it raises."""
    if entry.kind == "refusal":
        return failed("Refused", Sym(entry.text))
    if entry.kind in ("provider-error", "error"):
        return failed("ToolError", entry.text)
    if entry.kind == "decline":
        return failed("Declined", entry.text)
    if cut_short:
        return failed("Invalid", entry.text, detail="the reply was cut at its output limit")
    shape = request.answer.shape if isinstance(request, Asking) else request.shape
    text = entry.text
    if entry.kind == "approve":
        if not isinstance(request, Consulting) or request.proposal is None:
            raise checked_error(f"nothing was proposed at {request.site} to approve", request.at)
        text = request.proposal
    if entry.kind == "result" and shape.name == "Text":
        if shape.bound is None or size(text) <= shape.bound:
            return text
        return failed("Invalid", text, detail=f"{size(text):,} bytes are too many for {shape}")
    try:
        return validate(text, shape)
    except Failed as failure:
        return failure
