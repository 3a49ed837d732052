"""The two ways in which the chat meets its user: a terminal, and plain lines."""

import asyncio
import shutil
import sys
from collections.abc import Callable
from typing import Any, Protocol

import click
from rich.console import RenderableType

from ...agent.run.stream import Run
from ...core.failures import SetupError
from ...core.text import printable
from ...system.threads import in_thread
from .. import printing
from .lines import Lines, is_shell
from .paint import marked, paint, text
from .screen import LEAVING, Screen
from .view import ChatView, said


class Face(Protocol):
    """How the chat shows things to its user, and reads what they type."""

    attended: bool
    """Whether a person is there, who can be asked what no script would expect."""

    def show(self, what: RenderableType) -> None:
        """Show something for good, below all that was shown before."""

    async def line(self) -> str | None:
        """Wait for the user's next line, or return None at the end of input."""

    async def ask(self, question: str, fits: Callable[[str], object] = bool) -> str | None:
        """Put a question, and return the answer or None if there is none.

        From a pipe, a line that does not fit is no answer, and stays to be the next prompt.
        """

    async def follow(self, run: Run[Any]) -> None:
        """Show a run's events until it ends, and raise its failure if it fails."""

    async def wait(self, activity: str, work: asyncio.Future[Any]) -> None:
        """Wait until `work` has ended, or the user has cancelled it. `activity` names it."""

    def hand_back(self, line: str) -> None:
        """Offer a line for editing."""


class TerminalFace:
    """The face at a terminal, where the user can type while a run is under way."""

    attended = True

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.view = ChatView(self.paint, self._print)
        self.steered: list[str] = []
        """What was said to the latest run."""
        screen.live = self._live

    def paint(self, what: RenderableType) -> list[str]:
        """Render something as rows for this screen's width and colours."""
        return paint(what, self.screen.width - 1, self.screen.colour)

    def show(self, what: RenderableType) -> None:
        """Print above the editor, after any text that was still streaming."""
        self.view.settle()
        self.view.put(what)

    async def line(self) -> str | None:
        """Take the next line from the editor, and echo it above."""
        if (line := await self.screen.line()) is not None:
            self.show(said(self.screen.pastes.fold(line)))
        return line

    async def ask(self, question: str, fits: Callable[[str], object] = bool) -> str | None:
        """Ask above the editor, and echo the answer. Any line counts, so `fits` is not used."""
        answer = await self.screen.ask(question)
        if answer:
            self.view.put(marked("?", text(answer), "magenta bold"), "answer", after="any")
        return answer

    async def follow(self, run: Run[Any]) -> None:
        """Draw a run as it goes. Lines that are typed meanwhile steer it, and Esc cancels it."""
        screen, view = self.screen, self.view
        self.steered = []

        def steer(line: str) -> bool:
            if line.startswith("/") or is_shell(line) or view.done:
                return False
            try:
                run.steer(line)
            except SetupError:  # It has only just ended.
                return False
            self.steered.append(line)
            view.steers.append(screen.pastes.fold(line))
            return True

        view.begin()
        screen.steer, screen.interrupt = steer, run.cancel
        try:
            async with run:
                async for event in run:
                    view.take(event)
                    screen.app.invalidate()
        finally:
            screen.steer = screen.interrupt = None
            view.end()

    async def wait(self, activity: str, work: asyncio.Future[Any]) -> None:
        """Show a spinner until the work ends. Esc cancels it."""
        self.view.begin(activity)
        self.screen.interrupt = work.cancel
        try:
            await asyncio.wait([work])
        finally:
            self.screen.interrupt = None
            self.view.end()

    def hand_back(self, line: str) -> None:
        """Put the line in the editor, before whatever is there."""
        self.screen.draft(line)

    def _print(self, rows: list[str]) -> None:
        self.screen.print("".join([f"{row}\n" for row in rows]))

    def _live(self) -> list[str]:
        return [""] if self.screen.asking else self.view.live(self.screen.lines)


class Plain:
    """The face for a pipe or a simple terminal, which reads and writes whole lines.

    Answers go to standard output, and all else to standard error.
    """

    def __init__(self, as_json: bool) -> None:
        self.attended = bool(sys.stdin and sys.stdin.isatty())
        self._as_json = as_json
        self._lines = Lines()
        self._reading: asyncio.Future[str | None] | None = None

    def show(self, what: RenderableType) -> None:
        """Write to standard error, without styles."""
        click.echo("\n".join(paint(what, shutil.get_terminal_size().columns, None)), err=True)

    async def line(self) -> str | None:
        """Read a line of standard input, after a prompt if a person is there."""
        if self.attended:
            click.echo("> ", nl=False, err=True)
        return await self._next(lambda line: True)

    async def ask(self, question: str, fits: Callable[[str], object] = bool) -> str | None:
        """Ask on standard error. /exit, or a piped line that does not fit, is left for `line`."""
        click.echo(f"{printable(question)} ", nl=not self.attended, err=True)
        return await self._next(
            lambda line: line.lower() not in LEAVING and (self.attended or not line or fits(line))
        )

    async def follow(self, run: Run[Any]) -> None:
        """Print a run's events as `norma -p` does, in text or as JSON lines."""
        await printing.follow(run, printing.as_json if self._as_json else printing.Printer())

    async def wait(self, activity: str, work: asyncio.Future[Any]) -> None:
        """Await the work, showing nothing."""
        await work

    def hand_back(self, line: str) -> None:
        """Do nothing, since there is no editor."""

    async def _next(self, wanted: Callable[[str], object]) -> str | None:
        self._reading = self._reading or in_thread(self._lines.read)
        line = await asyncio.shield(self._reading)
        if line is None or not wanted(line):
            return None
        self._reading = None
        return line
