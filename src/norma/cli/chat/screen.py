"""The bottom of the terminal: what is under way, the editor and the status line.

All else is printed above it, once, and so stays in the terminal's own scrollback. This module
loads nothing of the agent, so that the prompt is there before the rest is.
"""

import asyncio
import io
import os
import textwrap
from collections import deque
from collections.abc import Callable

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, DynamicCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, has_focus, is_done
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.output import ColorDepth, create_output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from ...core.text import clean, printable
from .lines import MAX_PROMPT, TOO_LONG
from .pastes import FoldedPastes, WholePastes

LEAVING = ("/exit", "/quit")

_STYLE = {
    "mark": "ansicyan bold",
    "asking": "ansimagenta bold",
    "faint": "dim",
    "completion-menu": "bg:default default",
    "completion-menu.completion.current": "bg:default ansicyan bold noreverse",
    "completion-menu.meta.completion": "bg:default default dim",
    "completion-menu.meta.completion.current": "bg:default ansicyan nodim",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:default",
}


class Screen:
    """The editor and the rows around it. The chat fills those in by setting its attributes."""

    def __init__(self) -> None:
        self.live: Callable[[], list[str]] = list
        """The painted rows that stand above the editor."""
        self.status: Callable[[int], str] = lambda width: "starting…"
        self.completer: Completer | None = None
        self.steer: Callable[[str], bool] | None = None
        """While a run is under way: offers it a line."""
        self.interrupt: Callable[[], object] | None = None
        self.at_once: Callable[[str], bool] = lambda line: False
        """Offers a line that was entered during a run or a question to be carried out now."""
        self.next_mode: Callable[[], None] = lambda: None
        self.pastes = FoldedPastes()
        self.lines: deque[str] = deque()
        """Entered, and waiting for their turn."""
        self.closed = False
        self.colour = not os.environ.get("NO_COLOR")
        self.drawn = asyncio.Event()
        self._changed = asyncio.Event()
        self._unprinted: list[str] = []
        self._question = self._hint = ""
        self._answer: asyncio.Future[str | None] | None = None
        self._drafting = False
        """Whether the editor holds a line that was begun before the question came."""
        self.buffer = Buffer(
            multiline=True,
            completer=DynamicCompleter(lambda: self.completer),
            complete_while_typing=Condition(lambda: not self.asking),
            on_text_changed=lambda _: self._typed(),
            tempfile_suffix=".md",
        )
        output = create_output()
        output.enable_cpr = False  # type: ignore[attr-defined]
        self.app: Application[None] = Application(
            self._layout(),
            Style.from_dict(_STYLE),
            key_bindings=self._keys(),
            output=output,
            color_depth=ColorDepth.ANSI_COLORS_ONLY if self.colour else ColorDepth.MONOCHROME,
            erase_when_done=True,
            min_redraw_interval=1 / 20,
            before_render=lambda _: self.flush(),
            after_render=lambda _: self.drawn.set(),
        )
        self.app.ttimeoutlen, self.app.timeoutlen = 0.05, 0.25  # Esc also begins other keys.
        if reader := getattr(self.app.input, "stdin_reader", None):  # Windows has none.
            reader.read = WholePastes(reader.read)

    @property
    def width(self) -> int:
        """The terminal's width in cells, taken to be at least 10."""
        return max(10, self.app.output.get_size().columns)

    @property
    def asking(self) -> bool:
        """Whether a question is waiting for its answer."""
        return self._answer is not None

    def print(self, painted: str) -> None:
        """Add whole lines to the scrollback, with the next frame."""
        self._unprinted.append(painted)
        self.app.invalidate()

    def flush(self) -> None:
        """Write what `print` has gathered, erasing the editor so that it is redrawn below."""
        if self._unprinted:
            lines, self._unprinted = self._unprinted, []
            self.app.renderer.erase()
            self.app.output.write_raw("".join(lines))
            self.app.output.flush()

    async def line(self) -> str | None:
        """The next that was entered, or None at the end of input."""
        while not (self.lines or self.closed):
            self._changed.clear()
            await self._changed.wait()
        return self.lines.popleft() if self.lines else None

    async def ask(self, question: str) -> str | None:
        """None if the user backs out. Nothing typed before the question can be its answer."""
        if self.closed:
            return None
        self._question, self._drafting = question, bool(self.buffer.text)
        self._answer = asyncio.get_running_loop().create_future()
        self.app.invalidate()
        try:
            return await self._answer
        finally:
            self._answer, self._drafting = None, False
            self.app.invalidate()

    def draft(self, text: str) -> None:
        """Put text in the editor, before whatever is there."""
        parts = [self.pastes.fold(text), self.buffer.text]
        self.buffer.document = Document("\n".join(filter(None, parts)))

    def recall(self, earlier: list[str]) -> None:
        """Put older prompts in the history."""
        buffer = self.buffer
        buffer.history = InMemoryHistory([*earlier, *buffer.history.get_strings()])
        buffer.reset(buffer.document)
        self.app.invalidate()

    def close(self) -> None:
        """End the input now: drop the waiting lines, and stop the run or else the question."""
        self.closed = True
        self.lines.clear()
        self._stop()
        self._changed.set()

    def _typed(self) -> None:
        self._hint = ""
        self._drafting &= bool(self.buffer.text)

    def _stop(self) -> None:
        if self.interrupt is not None:
            self.interrupt()
        elif self._answer is not None and not self._answer.done():
            self._answer.set_result(None)

    def _enter(self, event: KeyPressEvent) -> None:
        buffer, menu = self.buffer, self.buffer.complete_state
        if menu and menu.current_completion and not buffer.text.startswith("/"):
            return buffer.insert_text(" ")
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            return buffer.newline(copy_margin=False)
        whole = self.pastes.unfold(buffer.text)
        if not self._fits(whole):  # It may come from $EDITOR.
            return None
        text, answer = clean(whole).strip(), None if self._drafting else self._answer
        self._drafting = False
        buffer.reset(append_to_history=answer is None)
        if text.lower() in LEAVING and (self.steer or self.asking):
            self.close()
        elif (self.steer or self.asking) and self.at_once(text):
            pass
        elif answer is not None and not answer.done():
            answer.set_result(text)
        elif text and not (self.steer and self.steer(text)):
            self.lines.append(text)
            self._changed.set()
        return None

    def _paste(self, event: KeyPressEvent) -> None:
        pasted = event.data.replace("\r\n", "\n").replace("\r", "\n")
        if self._fits(self.pastes.unfold(self.buffer.text) + pasted):
            self.buffer.insert_text(self.pastes.add(pasted))

    def _open_editor(self, event: KeyPressEvent) -> None:
        self.buffer.document = Document(self.pastes.unfold(self.buffer.text))
        self.buffer.open_in_editor()

    def _fits(self, text: str) -> bool:
        if len(text) > MAX_PROMPT:
            self.print(f"\n{textwrap.fill(f'Not taken: {TOO_LONG}.', self.width - 1)}\n")
        return len(text) <= MAX_PROMPT

    def _control_c(self, event: KeyPressEvent) -> None:
        if self.buffer.text:
            self._drafting = False
            self.buffer.reset()
        elif self.interrupt or self.asking:
            self._stop()
        elif self._hint:
            self.close()
        else:
            self._hint = "Press Ctrl-C again to leave"

    def _control_d(self, event: KeyPressEvent) -> None:
        """The end of input: what was entered before it is still done."""
        self.closed = True
        self._changed.set()
        if self._answer is not None and not self._answer.done():
            self._answer.set_result(None)

    def _keys(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self.buffer
        editing = has_focus(buffer)
        keys.add("enter", filter=editing)(self._enter)
        keys.add("escape", "enter", filter=editing)(lambda _: buffer.newline(copy_margin=False))
        keys.add("escape", filter=editing)(lambda _: self._stop())
        keys.add("escape", filter=has_completions)(lambda _: buffer.cancel_completion())
        keys.add("<bracketed-paste>", filter=editing)(self._paste)
        keys.add("c-c", filter=editing)(self._control_c)
        keys.add("<sigint>")(self._control_c)
        keys.add("c-d", filter=editing & Condition(lambda: not buffer.text))(self._control_d)
        keys.add("c-g", filter=editing)(self._open_editor)
        keys.add("s-tab", filter=editing & ~has_completions)(lambda _: self.next_mode())
        keys.add("c-z")(lambda _: self.app.suspend_to_background())
        return keys

    def _layout(self) -> Layout:
        def row(text: Callable[[], str], style: str = "class:faint") -> Window:
            return Window(FormattedTextControl(text), height=1, style=style)

        search = SearchToolbar()
        empty = Condition(lambda: not self.buffer.text)
        hint = ConditionalProcessor(AfterInput(self._placeholder, "class:faint"), empty)
        editor = Window(
            BufferControl(self.buffer, [hint], search_buffer_control=search.control),
            height=Dimension(min=1, max=12),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=self._margin,
        )
        question = FormattedTextControl(self._asked)
        parts: list[AnyContainer] = [
            Window(FormattedTextControl(self._live), dont_extend_height=True),
            ConditionalContainer(
                Window(question, wrap_lines=True, dont_extend_height=True),
                Condition(lambda: self.asking),
            ),
            row(lambda: "─" * self.width),
            editor,
            row(lambda: "─" * self.width),
            search,
            CompletionsMenu(max_height=8),
            ConditionalContainer(row(self._status), ~has_completions),
        ]
        return Layout(
            ConditionalContainer(HSplit(parts, align=VerticalAlign.TOP), ~is_done), editor
        )

    def _live(self) -> ANSI:
        room = max(1, self.app.output.get_size().rows - 7)
        return ANSI("\n".join(self.live()[-room:]))

    def _asked(self) -> StyleAndTextTuples:
        question, gap, hint = printable(self._question).partition("  ")
        return [("bold", question), ("", gap + hint)]

    def _margin(self, line: int, wraps: int) -> StyleAndTextTuples:
        if line or wraps:
            return [("", "  ")]
        answering = self.asking and not self._drafting
        return [("class:asking", "? ") if answering else ("class:mark", "> ")]

    def _placeholder(self) -> str:
        hint = "Type to steer" if self.steer else "Give a task, or /help"
        return "" if self.asking else hint[: self.width - 3]

    def _status(self) -> str:
        if self._drafting:
            return "Send or clear (Ctrl-C) your line, and then answer"
        return self._hint or printable(self.status(self.width))


class Stray(io.TextIOBase):
    """Stands in for standard error, so that a warning lands above the editor and not on it."""

    def __init__(self, screen: Screen) -> None:
        self._screen, self._rest = screen, ""

    def write(self, text: str) -> int:
        """Print each whole line above the editor, and keep the rest until its line ends."""
        whole, newline, self._rest = (self._rest + text).rpartition("\n")
        if newline:
            width = self._screen.width - 1
            rows = [textwrap.fill(line, width) for line in printable(whole).split("\n")]
            self._screen.print("\n".join(["", *rows, ""]))
        return len(text)
