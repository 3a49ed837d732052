"""A step's folder: what its role was given, what it answered, and its logs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

import msgspec

from ..core.events import Done, Event
from ..core.messages import Text, Thinking
from ..core.text import printable
from .project import log
from .records import now


class StepFiles:
    """The files of one step. Making it creates the folder, and writes the prompt there."""

    def __init__(self, folder: Path, prompt: str, *, typed: bool) -> None:
        """A `typed` step's prompt and answer are JSON."""
        self.folder, self._typed = folder, typed
        self.errors = folder / "logs" / "stderr.txt"
        self.errors.parent.mkdir(parents=True)
        with _private(folder / ("input.json" if typed else "prompt.txt")) as file:
            file.write(msgspec.json.format(prompt) if typed else prompt)

    def save(self, answer: str) -> None:
        """Write the step's answer: `output.json` if it is typed, else `response.txt`."""
        with _private(self.folder / ("output.json" if self._typed else "response.txt")) as file:
            file.write(answer)

    @contextmanager
    def logged(self, task_id: str) -> Iterator[Callable[[Event], None]]:
        """Gives the function that takes each event. `--debug` shows what it writes."""
        said: list[str] = []

        def mirror() -> None:
            if log.isEnabledFor(logging.DEBUG):
                for name, new in (("stdout", "".join(said)), ("stderr", copied.read())):
                    if new:
                        log.debug("%s %s: %s", task_id, name, printable(new.rstrip()))
            said.clear()

        def write(event: Event) -> None:
            timeline.write(f'{{"logged_at":"{now()}",{event.to_json()[1:]}\n')
            if isinstance(event, Text):
                text.write(event.text)
                said.append(event.text)
            elif not isinstance(event, Thinking):
                mirror()
                log.debug("%s %s", task_id, printable(event.to_json()))
            if isinstance(event, Done) and event.error:
                errors.write(f"{event.error}\n")

        with ExitStack() as files:
            paths = self.errors.with_name("events.log"), self.errors.with_name("stdout.txt")
            timeline, text, errors = map(files.enter_context, map(_private, (*paths, self.errors)))
            copied = files.enter_context(self.errors.open(encoding="utf-8", errors="replace"))
            files.callback(mirror)
            yield write


def as_json(value: object, indent: int = 2) -> str:
    """The value as JSON. With an `indent` of 0 it is one line, which takes a model fewer tokens."""
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()


def _private(path: Path) -> TextIO:
    path.touch(0o600)
    return path.open("a", encoding="utf-8", errors="replace", buffering=1)
