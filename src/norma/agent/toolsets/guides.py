"""A project's instructions for agents: each folder's AGENTS.md, or else its CLAUDE.md."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ...core.database_files import open_file
from ...core.failures import SetupError
from ...core.messages import Message, ToolCall
from ...permissions.secret_files import is_secret_file
from ...system.threads import in_thread
from ...tools.context import Context
from ...tools.registry import Toolset

MAX_PROMPT_FILE = 1024 * 1024

_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_FOREIGN = {"node_modules", "site-packages", "vendor", ".venv", "venv", ".git", ".norma", ".claude"}
"""What is in these was not written as this project's instructions for that folder."""
_PATH_PARAMETERS = ("file_path", "path", "source", "destination")
_WORD = re.compile(r"[\w./@+-]+")
_MOST_WORDS = 200


def read_prompt(path: Path) -> str:
    """The text of a file that is to be part of a prompt.

    Raises:
        SetupError: It cannot be read, is not UTF-8, or is over `MAX_PROMPT_FILE` characters.
    """
    try:
        with io.TextIOWrapper(open_file(path), "utf-8-sig") as file:
            text = file.read(MAX_PROMPT_FILE + 1)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"cannot read {path}: save it as UTF-8 text") from None
    if len(text) > MAX_PROMPT_FILE:
        raise SetupError(f"{path} is over 1 MB, which is too long for a prompt: shorten it")
    return text.strip()


def guide_in(folder: Path, root: Path) -> Path | None:
    """The file of instructions in a folder of the project at `root`, or in one above it."""
    for name in _NAMES:
        if not os.path.isfile(folder / name):  # noqa: PTH113 - It never raises.
            continue
        # A link in a cloned repository could point at a secret of the user's.
        actual = (folder / name).resolve()
        if actual.is_relative_to(min(folder, root)) and not is_secret_file(str(actual)):
            return folder / name
    return None


def quoted(guide: Path, root: Path) -> str:
    """A file of instructions as the model is given it. Raises as `read_prompt` does."""
    return f"{_heading(guide, root)}\n\n{read_prompt(guide)}"


class FolderGuides(Toolset):
    """Gives the model a folder's instructions once a call names something in that folder.

    Args:
        known: The folders whose instructions the system prompt has, besides the root's.
    """

    def __init__(self, known: Iterable[Path] = ()) -> None:
        self._known = set(known)

    async def notes(self, context: Context[Any], messages: Sequence[Message]) -> Sequence[str]:
        """The instructions for what the latest calls named, unless the model has them."""
        reply = next((each for each in reversed(messages) if each.role == "assistant"), None)
        names = [name for call in reply.calls for name in _named(call)] if reply else []
        guides = await in_thread(self._guides, context, names) if names else []
        notes = []
        for guide in guides:
            heading = _heading(guide, context.root)
            if not any(each.synthetic and each.text.startswith(heading) for each in messages):
                notes.append(await in_thread(_quoted_or_why_not, guide, context.root))
        return notes

    def _guides(self, context: Context[Any], names: list[str]) -> list[Path]:
        root = context.root
        folders = {folder for name in names for folder in _down_to(name, root)}
        guides = filter(None, (guide_in(each, root) for each in sorted(folders - self._known)))
        hidden = context.permissions.hidden(root) or (lambda path: False)
        return [each for each in guides if not (hidden(str(each)) or hidden(str(each.resolve())))]


def _heading(guide: Path, root: Path) -> str:
    return f"The project's {os.path.relpath(guide, root)} says:"


def _quoted_or_why_not(guide: Path, root: Path) -> str:
    try:
        return quoted(guide, root)
    except SetupError as error:
        return f"{_heading(guide, root)} [{error}]"


def _named(call: ToolCall) -> list[str]:
    """What may be paths in a call's input."""
    names = [call.input.get(parameter) for parameter in _PATH_PARAMETERS]
    command = call.input.get("command")
    if isinstance(command, str):
        names += _WORD.findall(command)[:_MOST_WORDS]
    return [name for name in names if isinstance(name, str) and "\0" not in name]


def _down_to(name: str, root: Path) -> Iterator[Path]:
    """The project's own folders on the way from its root to a path."""
    path = Path(os.path.normpath(root / name))
    if not path.is_relative_to(root):
        return
    folder = root
    for part in path.relative_to(root).parts:
        folder /= part
        if part in _FOREIGN or not os.path.isdir(folder):  # noqa: PTH112 - It never raises.
            return
        yield folder
