"""What a browser may see of a run: its prompt, and the reply that its events add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.events import Done, Event, Partial, Retry, Spent
from ...core.messages import Citation, Json, Message, Text, Thinking, ToolCall, ToolResult
from ...journal.facts import Began, Said
from ...journal.narration import Narrator
from ...journal.store import Stored

LABEL = "browser:"
"""Starts the label of a run that a browser began. The id of the browser's message follows."""
PAUSED = "needs_approval"
CANCELLED = ("aborted_streaming", "aborted_tools")

FAILED = "Something went wrong. Please try again."
_FAILURES = {
    "over_budget": "The spending limit has been reached.",
    "timeout": "This took too long, and was stopped.",
    "max_turns": "This took too many steps, and was stopped.",
    "refused": "This request cannot be answered.",
    "hook_stopped": "This request cannot be answered.",
    "prompt_too_long": "This conversation is too long. Please start a new one.",
    "model_error": "The assistant is not available just now. Please try again.",
    "crashed": "The reply was interrupted. Please try again.",
}
_NO_RESULT = {
    "error": "The tool failed.",
    "denied": "The call was not allowed.",
    "not_run": "The tool did not run.",
    "unknown": "The tool was interrupted, so its outcome is unknown.",
}


@dataclass
class BrowserStep:
    """What the model thought and said, up to and with one set of calls."""

    thinking: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)
    """The titles of the web pages that it cites, by their addresses."""
    calls: list[ToolCall] = field(default_factory=list)
    recorded: tuple[int, int] = (0, 0)
    """How many pieces of the thinking and the text are from replies that came whole."""


class ShownReply:
    """A run's side of the conversation, so far.

    Args:
        id: What a browser knows it by.
        is_typed: Whether its text is a typed answer's JSON, which is shown as `answer` instead.
        details: Whether errors keep the words that were written for developers.
    """

    def __init__(self, id: str, *, is_typed: bool, details: bool) -> None:
        self.id = id
        self.steps = [BrowserStep()]
        self.results: dict[str, ToolResult] = {}
        self.answer: Any = None
        self.spent: Spent | Done | None = None
        self.done: Done | None = None
        self.waiting: Sequence[ToolCall] = ()
        """The calls that need an answer. Those of subagents are in no step."""
        self.is_typed = is_typed
        self._details = details

    def opens_step(self, event: Event) -> bool:
        """Whether the event is the first of a new step."""
        calls = self.steps[-1].calls
        if not calls:
            return False
        if type(event) is ToolCall:
            return all(call.id in self.results for call in calls)
        return type(event) in (Text, Thinking, Partial, Retry)

    def add(self, event: Event) -> None:
        """Take the run's next event."""
        if self.opens_step(event):
            self.steps.append(BrowserStep())
        step = self.steps[-1]
        self.done = None
        match event:
            case Text(text) if text and not self.is_typed:
                step.text.append(text)
            case Thinking(text) if text:
                step.thinking.append(text)
            case Citation(url, title) if url.startswith(("https://", "http://")):
                step.sources.setdefault(url, title)
            case ToolCall():
                step.calls.append(event)
            case ToolResult():
                self.results[event.call_id] = event
            case Partial(value):
                self.answer = value
            case Retry():
                if event.rejected:
                    step.recorded = (0, 0)
                    step.sources.clear()
                thought, said = step.recorded
                del step.thinking[thought:]
                del step.text[said:]
                self.answer = None
            case Spent():
                self.spent = event
                step.recorded = (len(step.thinking), len(step.text))
            case Done():
                self.spent = self.done = event
                self.answer = event.output

    def output_of(self, result: ToolResult) -> Any:
        """What a tool gave for the user's program, or else what it gave the model."""
        return result.text if result.display is None else result.display

    def error_of(self, result: ToolResult) -> str:
        """Why a call has no output. The model was told more."""
        return result.text if self._details else _NO_RESULT[result.status]

    @property
    def failure(self) -> str | None:
        """What to tell the user, if the run has failed. A pause or a cancel is no failure."""
        done = self.done
        if done is None or done.reason in ("completed", PAUSED, *CANCELLED):
            return None
        if self._details and done.error:
            return done.error
        return _FAILURES.get(done.reason, FAILED)

    @property
    def figures(self) -> Json:
        """Its cost in dollars and its tokens so far, and how it ended if it has."""
        figures: Json = {}
        if self.spent is not None:
            usage = self.spent.usage
            figures["cost"] = self.spent.cost
            figures["usage"] = {"inputTokens": usage.input, "outputTokens": usage.output}
        if self.done is not None:
            figures["reason"] = self.done.reason
        if self.failure:
            figures["error"] = self.failure
        return figures


@dataclass
class Exchange:
    """One run of a session, as a user's message and the reply to it."""

    id: str
    """That of the user's message."""
    is_typed: bool
    prompt: Message | None = None
    """None if a hook refused it."""
    start: int = 0
    """Its place among the session's entries."""
    stored: list[Stored] = field(default_factory=list)

    def blank_reply(self, details: bool) -> ShownReply:
        """Its reply before any event."""
        return ShownReply(f"{self.id}-reply", is_typed=self.is_typed, details=details)

    def reply(self, details: bool) -> ShownReply:
        """Its reply, as far as it is recorded."""
        reply = self.blank_reply(details)
        narrator = Narrator("")
        for stored in self.stored:
            for event in narrator.tell(stored.entry):
                reply.add(event)
        if narrator.state.run.reason is None:  # It was resumed after its last ending.
            reply.done = None
        return reply


def exchanges_in(lineage: Sequence[Stored]) -> list[Exchange]:
    """A session's runs. What Norma and hooks said to the model is not among their prompts."""
    found: list[Exchange] = []
    for index, stored in enumerate(lineage):
        fact = stored.entry.fact
        if type(fact) is Began and not fact.resumed:
            id = f"run-{stored.id}"
            if fact.label.startswith(LABEL):
                id = fact.label.removeprefix(LABEL)
            found.append(Exchange(id, fact.output is not None, start=index))
        if not found:
            continue
        latest = found[-1]
        latest.stored.append(stored)
        if isinstance(fact, Said) and latest.prompt is None and not fact.message.synthetic:
            latest.prompt = fact.message.lasting()
    return found
