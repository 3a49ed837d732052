"""`@file` in a prompt: completing it, and attaching what it names.

`@path` or `@"a path"` attaches an image, a PDF, or a text file of up to 100,000 characters. It must
be in the project, and not under a `Read` deny rule.
"""

import heapq
import re
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from ...agent.agent import Agent
from ...core.failures import CannotAttach
from ...core.messages import Media, Text, user_message
from ...core.text import one_line, printable
from ...permissions.secret_files import is_secret_file
from ...system.threads import run_blocking
from ...tools.context import Context, Kit
from ...tools.search.tree import Tree
from ...tools.secrets import known_secrets

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]{1,1000})"|(\S{1,1000}))')
_TYPING = re.compile(r"(?<!\S)@(\S*)$")
_MOST_TEXT, _MOST_FILES, _MOST_OFFERED, _FRESH_SECONDS = 100_000, 100_000, 50, 10


def attachments(line: str, agent: Agent) -> Iterator[tuple[str, str | Media | None]]:
    """A note on each file that is named, with its content if that may go to the model."""
    hidden = agent.permissions.hidden(agent.root)
    names = [quoted or bare.rstrip(".,;:!?)'") for quoted, bare in _MENTION.findall(line)]
    for name in dict.fromkeys(names):
        try:
            path = (agent.root / name).resolve()
            if not path.is_file():
                continue
        except (OSError, ValueError, RuntimeError):
            continue
        if not path.is_relative_to(agent.root):
            yield f"Not attached: {name} is outside the project.", None
        elif hidden and (hidden(str(path)) or hidden(str(agent.root / name))):
            yield f"Not attached: a deny rule hides {name}.", None
        else:
            note, content = _attach(name, path)
            yield note, _masked(content, path, agent) if isinstance(content, str) else content


def _masked(text: str, path: Path, agent: Agent) -> str:
    context = Context(None, "", "", agent.root, agent.permissions, Kit())
    return known_secrets(context, filter(is_secret_file, [str(path)])).mask(text)


def _attach(name: str, path: Path) -> tuple[str, str | Media | None]:
    try:
        [block] = user_message(path).blocks
    except CannotAttach as error:
        return f"Not attached: {error.why} ({name}).", None
    if isinstance(block, Media):
        return f"Attached {name}", block
    if isinstance(block, Text) and len(block.text) <= _MOST_TEXT:
        return f"Attached {name}", name + block.text[block.text.index(":\n") :]
    return f"Not attached: {name} is long, so the model can read the parts that it needs.", None


class Completions(Completer):
    """Completes slash commands, and the names of the project's files after an `@`."""

    def __init__(self, agent: Agent, commands: Callable[[], Mapping[str, str]]) -> None:
        self._agent, self._commands = agent, commands
        self._files: list[str] = []
        self._listed: float | None = None

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        """Yield the commands or files that match the word before the cursor."""
        typed = document.text_before_cursor
        if re.fullmatch(r"/\S*", typed):
            for name, about in self._commands().items():
                if name.startswith(typed.lower()) and name.isprintable():
                    yield Completion(name, -len(typed), display_meta=printable(one_line(about, 60)))
        elif found := _TYPING.search(typed[-1000:]):
            for name in self._matching(found[1].lower()):
                yield Completion(f'@"{name}"' if " " in name else f"@{name}", -len(found[0]), name)

    def _matching(self, part: str) -> list[str]:
        if self._listed is None or time.monotonic() - self._listed > _FRESH_SECONDS:
            self._files, self._listed = run_blocking(self._list()), time.monotonic()

        def rank(name: str) -> tuple[bool, int, str]:
            starts = name.lower().startswith(part) or f"/{part}" in name.lower()
            return not starts, len(name), name

        found = (name for name in self._files if part in name.lower())
        return heapq.nsmallest(_MOST_OFFERED, found, rank)

    async def _list(self) -> list[str]:
        agent = self._agent
        tree = Tree(Context(None, "", "", agent.root, agent.permissions, Kit()), ".")
        names = await tree.search(lambda: list(map(tree.show, islice(tree.walk(), _MOST_FILES))))
        return [name for name in names if name.isprintable()]
