"""A run's events, as rows: those that are final, and those that still change."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.text import Text

from ...core import events, messages
from ...core.messages import (
    WEB_SEARCH,
    Citation,
    Json,
    SearchCall,
    SearchResult,
    ToolCall,
    ToolResult,
    source_lines,
)
from ...core.text import keep_ends, one_line
from ...tools.conversation import todo_tool
from ..printing import as_call, describe
from .calls import EDITS, Diff, from_input
from .markdown import Blocks, MarkdownBlock
from .paint import Indented, marked, span, text

_SPINNER = "◐◓◑◒"
_MOST_DIFF, _MOST_OUTPUT, _MOST_LIVE = 30, 4, 6
_MOST_ECHOED = 20_000
_TODOS = {"pending": ("☐", ""), "in_progress": ("▸", "bold"), "completed": ("✓", "dim")}
_OUTCOMES = {"error": "failed", "not_run": "not run", "unknown": "outcome unknown"}
_WITH_OUTPUT = ("Bash", "TaskOutput")
_NAME_ONLY = ("AskUserQuestion", "ExitPlanMode", "TodoWrite")


@dataclass
class _Open:
    call: ToolCall
    doing: str = ""
    steps: int = 0
    """A subagent's calls."""


class ChatView:
    """Turns a run's events into rows: printed once they are final, and until then in `live`.

    Args:
        paint: Renders something as rows.
        print: Adds rows to the scrollback.
    """

    def __init__(
        self, paint: Callable[[RenderableType], list[str]], print: Callable[[list[str]], None]
    ) -> None:
        self._paint, self._print = paint, print
        self.done = True
        self.seconds = 0.0
        """Of all the runs that have ended."""
        self.previewed: set[str] = set()
        """The calls that were shown whole, for approval."""
        self.steers: list[str] = []
        """Typed, and not yet heard by the model."""
        self.heard: Callable[[], int] = lambda: 0
        """How many more of those it has heard by now."""
        self._blocks = Blocks()
        self._open: dict[str, _Open] = {}
        self._cited: list[Citation] = []
        self._last = self._activity = ""
        self._began = 0.0

    @property
    def elapsed(self) -> float:
        """The seconds of work so far, with those of the work under way."""
        return self.seconds + (time.monotonic() - self._began if self._began else 0)

    def begin(self, activity: str = "Working") -> None:
        """Start the clock, and the spinner with `activity` beside it."""
        self.done, self._began, self._activity = False, time.monotonic(), activity

    def end(self) -> None:
        """Print the text that is left, stop the clock, and forget the run's calls and steering."""
        self.settle()
        self.done, self.seconds, self._began = True, self.elapsed, 0
        self._open.clear()
        self.previewed.clear()
        self.steers.clear()

    def put(self, what: RenderableType, kind: str = "", after: str | None = None) -> None:
        """Print it for good, with a gap above unless it follows the kind `after`."""
        gap = [] if after in (self._last, "any") else [""]
        self._last = kind
        self._print(gap + self._paint(what))

    def settle(self) -> None:
        """The text so far is all that there will be."""
        self._put_blocks(self._blocks.finish())
        if self._cited:
            sources = [text(line, "dim") for line in source_lines(self._cited)]
            self._cited.clear()
            self.put(Indented(Group(*sources)), "text")

    def take(self, event: events.Event) -> None:
        """Take in one event, and print whatever it makes final."""
        if self.steers and not isinstance(event, ToolResult | events.Spent):
            self._put_steers()
        match event:
            case messages.Text(piece):
                self._activity = "Writing"
                self._put_blocks(self._blocks.feed(piece))
            case messages.Thinking():
                self._activity = "Thinking"
            case ToolCall():
                self.settle()
                self._open[event.id], self._activity = _Open(event), "Working"
            case ToolResult():
                self._result(event)
            case SearchCall():
                self.take(as_call(event))
            case SearchResult(id, error=error):
                found = f"{len(event.urls):,} found" if event.urls else "done"
                self._result(ToolResult(id, WEB_SEARCH, error or found, "error" if error else "ok"))
            case Citation():
                self._cited.append(event)
            case events.Progress(call_id, words) if call_id in self._open:
                self._open[call_id].doing = words
            case events.Subagent(call_id) if call_id in self._open:
                self._subagent(self._open[call_id], event)
            case events.Retry(gives_up=False, why=why, wait=wait):
                self.settle()
                void = " The text above is void." * (self._last == "text")
                self._open.clear()
                self.put(marked("↻", text(f"Trying again in {wait:.1f} s: {why}.{void}"), "red"))
            case events.Done():
                self.done = True

    def live(self, queued: Iterable[str]) -> list[str]:
        """Paint what still changes: unfinished text, open calls, the spinner and waiting lines."""
        rows = [""]
        if (tail := self._blocks.tail) is not None:
            rows = [*rows[: not tail.joined], *self._paint(Indented(tail)), ""]
        spinner = _SPINNER[int(time.monotonic() * 5) % len(_SPINNER)]
        lines = []
        for each in list(self._open.values())[:_MOST_LIVE]:
            lines.append(Text.assemble((f"{spinner} ", "cyan"), _title(each.call)))
            if each.doing:
                lines.append(text(f"  {one_line(each.doing)}", "dim"))
        if not self.done:
            about = f"  {span(time.monotonic() - self._began)} · Esc interrupts"
            lines.append(Text.assemble((f"{spinner} {self._activity}…", "cyan"), (about, "dim")))
        for line in [*self.steers, *queued][:_MOST_LIVE]:
            lines.append(text(f"> {one_line(line)} (waiting)", "dim"))
        return rows + self._paint(Group(*map(_cropped, lines))) if lines else rows

    def _put_blocks(self, blocks: list[MarkdownBlock]) -> None:
        for block in blocks:
            self.put(Indented(block), "text", after="text" if block.joined else None)

    def _put_steers(self) -> None:
        for _ in range(min(self.heard(), len(self.steers))):
            self.settle()
            self.put(said(self.steers.pop(0)))

    def _subagent(self, open: _Open, event: events.Subagent) -> None:
        while isinstance(event.event, events.Subagent):
            event = event.event
        if isinstance(event.event, ToolCall):
            open.steps += 1
            open.doing = f"{event.name}, call {open.steps}: {describe(event.event)}"
        elif isinstance(event.event, ToolResult) and event.event.name in (*EDITS, "Bash"):
            outcome = _OUTCOMES.get(event.event.status, event.event.status)
            line = f"{event.name}: {one_line(event.event.text, 80)} ({outcome})"
            self.put(Indented(text(line, "dim")), "call", after="call")

    def _result(self, result: ToolResult) -> None:
        self.settle()
        open = self._open.pop(result.call_id, None)
        open = open or _Open(ToolCall(result.call_id, result.name, {}))
        title, below = _title(open.call), list[RenderableType]()
        if result.is_error:
            title.append(f"  {_OUTCOMES.get(result.status, result.status)}", "red")
            below = _ending(result.text) if result.status in ("error", "denied") else []
        elif open.call.input and result.name == "TodoWrite":
            below = _todos(open.call.input)
        elif open.call.input and result.name in EDITS:
            below = self._changes(open.call)
        elif result.name in _WITH_OUTPUT:
            below = _ending(result.text)
        elif result.name not in _NAME_ONLY:
            title.append(f"  {_in_brief(result.text, open.steps)}", "dim")
        mark = ("✗", "red") if result.is_error else ("✓", "green")
        self.put(marked(mark[0], Group(title, *below), mark[1]), "call", after="call")

    def _changes(self, call: ToolCall) -> list[RenderableType]:
        if call.id in self.previewed:
            return []
        try:
            rows = from_input(call.input)
        except (LookupError, TypeError, AttributeError):  # It ran on a mended form of its input.
            return []
        more = [text(f"… {len(rows) - _MOST_DIFF:,} more lines", "dim")] * (len(rows) > _MOST_DIFF)
        shown = [row._replace(line=row.line[:400]) for row in rows[:_MOST_DIFF]]
        return [Diff(shown, numbered=False), *more]


def said(line: str) -> RenderableType:
    """Draw a line of the user's as it is echoed, with the middle of a very long one left out."""
    return marked(">", text(keep_ends(line, _MOST_ECHOED), "bold"), "cyan bold")


def _title(call: ToolCall) -> Text:
    title = text(call.name if call.name in _NAME_ONLY or not call.input else describe(call))
    title.stylize("bold", 0, len(call.name))
    return title


def _cropped(line: Text) -> Text:
    line.no_wrap, line.overflow = True, "ellipsis"
    return line


def _in_brief(output: str, steps: int) -> str:
    if steps:
        return f"{steps} call{'s' * (steps > 1)}"
    count = output.rstrip().count("\n") + 1
    return one_line(output, 60) if count == 1 else f"{count:,} lines"


def _ending(output: str) -> list[RenderableType]:
    lines = output.strip("\n").splitlines()
    shown = [f"… {len(lines) - _MOST_OUTPUT:,} earlier lines"] * (len(lines) > _MOST_OUTPUT + 1)
    kept = lines[-_MOST_OUTPUT:] if shown else lines
    return [text(line if len(line) < 300 else f"{line[:300]}…", "dim") for line in shown + kept]


def _todos(input: Json) -> list[RenderableType]:
    todos = todo_tool.mend(input).get("todos")
    rows: list[RenderableType] = []
    for todo in todos if isinstance(todos, list) else ():
        mark, style = _TODOS.get(todo.get("status"), _TODOS["pending"])
        rows.append(marked(mark, text(str(todo.get("content")), style), style))
    return rows
