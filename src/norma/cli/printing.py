"""A run's events as plain lines. The answer goes to standard output, and all else to errors."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, TextIO

import click

from ..agent.run.stream import Run
from ..core import events
from ..core.messages import (
    WEB_SEARCH,
    Citation,
    SearchCall,
    SearchResult,
    Text,
    ToolCall,
    ToolResult,
    source_lines,
)
from ..core.money import show_spend
from ..core.result import Result
from ..core.text import one_line, printable
from ..web.gist import gist


async def follow(run: Run[Any], show: Callable[[events.Event], object]) -> Result[Any]:
    """Show a run to its end. Ctrl-C cancels it, and a second one stops waiting for a tool."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    stops: list[Callable[[], object]] = [run.cancel]

    def interrupt() -> None:
        if stops:
            stops.pop()()
        elif task is not None:
            task.cancel()

    async with run:
        with contextlib.ExitStack() as handlers:
            for number in (signal.SIGINT, signal.SIGTERM):
                usual = signal.signal(number, lambda *_: loop.call_soon_threadsafe(interrupt))
                handlers.callback(signal.signal, number, usual)
            async for event in run:
                show(event)
    return run.result


def as_json(event: events.Event) -> None:
    """Write an event to standard output as one line of JSON, at once."""
    sys.stdout.buffer.write(event.to_json().encode() + b"\n")
    sys.stdout.buffer.flush()


def describe(call: ToolCall) -> str:
    """A call in a few words."""
    return printable(f"{one_line(call.name)}({gist(call.input)})")


def as_call(search: SearchCall) -> ToolCall:
    """A search that the provider runs, to be shown as a call is."""
    return ToolCall(search.id, WEB_SEARCH, {"query": search.query})


def closing_line(done: events.Done) -> str:
    """Sum a run up in one line: its turns, tokens, cost, time and session."""
    usage = done.usage
    cost = show_spend(done.cost, done.unconfirmed) if done.cost.known else "cost unknown"
    return (
        f"{done.turns} turn{'s' * (done.turns != 1)}, {usage.input:,} tokens in and "
        f"{usage.output:,} out, {cost}, {done.seconds:.1f} s; session {printable(done.session_id)}"
    )


class Printer:
    """Prints the events that it is called with. Given a `log`, it writes its notes there.

    Text streams to a terminal. A pipe gets the answer alone, once it is certain.
    """

    def __init__(self, log: TextIO | None = None) -> None:
        self._log = log or sys.stderr
        self._live = log is not None or sys.stdout.isatty()
        self._pending: list[str] = []
        self._calls: dict[str, ToolCall] = {}
        self._cited: list[Citation] = []
        self._last_line = ""

    def __call__(self, event: events.Event, indent: str = "") -> None:
        match event:
            case Text(text) if not indent:
                self._pending.append(text)
                if self._live:
                    click.echo(printable(text), nl=False)
            case ToolCall():
                self._calls[indent + event.id] = event
                self._line(f"{indent}> {describe(event)}")
            case ToolResult():
                self._result(event, indent)
            case SearchCall():
                self._line(f"{indent}> {describe(as_call(event))}")
            case SearchResult(error=str()):
                self._line(f"{indent}  {printable(one_line(event.text))}", "red")
            case Citation() if not indent:
                self._cited.append(event)
            case events.Progress("", text):
                self._line(printable(text))
            case events.Retry(gives_up=False, why=why, wait=wait):
                void = " The text above is void." if self._live and self._pending else ""
                self._end_text(keep=False)
                self._cited.clear()
                self._line(
                    f"{indent}Trying again in {wait:.1f} s: {printable(why)}.{void}", "yellow"
                )
            case events.Subagent(event=inner) if not isinstance(inner, events.Done):
                self(inner, indent + "    ")
            case events.Done():
                self._end_text(keep=event.reason != "completed")
                if event.reason == "completed" and not self._live:
                    click.echo(printable(event.text))
                for line in source_lines(self._cited):
                    self._line(printable(line))
                self._line(closing_line(event))

    def _result(self, result: ToolResult, indent: str) -> None:
        call = self._calls.pop(indent + result.call_id, None)
        which = f"{describe(call)}: " if call else ""
        if call and not self._calls and self._last_line == f"{indent}> {describe(call)}":
            which = ""
        if result.is_error:
            last = result.text.strip().rpartition("\n")[2].removeprefix("Denied: ")
            self._line(f"{indent}  {which}{result.status}: {printable(one_line(last, 200))}", "red")
        else:
            self._line(f"{indent}  {which}ok")

    def _end_text(self, keep: bool) -> None:
        text, self._pending = "".join(self._pending), []
        if self._live and text and not text.endswith("\n"):
            click.echo()
        elif keep and not self._live and text.strip():
            click.echo(printable(text.rstrip()), self._log)

    def _line(self, text: str, colour: str | None = None) -> None:
        self._end_text(keep=True)
        self._last_line = text
        click.echo(click.style(text, fg=colour, dim=colour is None), self._log, color=_colour())


def _colour() -> bool | None:
    return False if os.environ.get("NO_COLOR") else None
