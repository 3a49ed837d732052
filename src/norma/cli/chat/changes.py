"""The commands that show and take back what prompts led to: /diff, /undo and /rewind."""

from pathlib import Path
from typing import NamedTuple

from rich.console import Group, RenderableType

from ...agent.rewinding import ChangedFile
from ...core.failures import SetupError
from ...core.messages import ToolCall
from ...core.text import one_line
from ...journal.facts import Asked, Said, Settled
from ...system.threads import in_thread
from ...tools.files import diff
from ...tools.files.document import Document, is_binary, readable
from ...tools.paths import shown
from ..printing import describe
from . import dialogs
from .calls import Barred, Diff
from .conversation import Chat, typed
from .paint import text

_LISTED = 15
_ROWS_A_FILE, _ROWS_IN_ALL, _WIDEST = 400, 2000, 400


class _GivenPrompt(NamedTuple):
    turn: int
    """How many turns came before it."""
    words: str


async def show_diff(chat: Chat, rest: str) -> None:
    """Show what the agent has changed in this session, or for the last so many prompts."""
    prompts = await _prompts(chat)
    if not prompts:
        raise SetupError("the conversation has not begun: give a prompt first")
    turn = prompts[_index("/diff", rest, prompts)].turn if rest else 0
    files = await chat.session.changes(turn)
    if files:
        chat.face.show(await in_thread(_drawn, files, chat.agent.root))
    else:
        chat.note("The agent has changed no file.")


async def undo(chat: Chat, rest: str) -> None:
    """Take back the last prompt, or the last so many."""
    await rewind(chat, rest or "1")


async def rewind(chat: Chat, rest: str) -> None:
    """Take back the last so many prompts, or let the user pick. The mode stays as it is."""
    prompts = await _prompts(chat)
    if not prompts:
        raise SetupError("there is nothing to rewind yet")
    if rest:
        index: int | None = _index("/rewind", rest, prompts)
    else:
        rows = [text(one_line(each.words, 100)) for each in prompts[:_LISTED]]
        index = await dialogs.pick(chat.face, rows, "Back to before which?")
    if index is None:
        return
    mode = chat.mode
    done = await chat.session.rewind(prompts[index].turn)
    await chat.refresh()
    if chat.mode != mode:
        chat.set_mode(mode)
    lines = [f"Rewound to before: {one_line(prompts[index].words, 60)}"]
    lines += done.about_files()
    lines += done.about_calls(lambda call: describe(ToolCall(call.id, call.name, call.input)))
    chat.note("\n".join(lines).replace(f"{chat.agent.root}/", ""))
    if done.copies:
        chat.note(f"Copies of the files that commands had changed: {done.copies}")
    chat.face.hand_back(prompts[index].words)


async def _prompts(chat: Chat) -> list[_GivenPrompt]:
    """The latest first. Of those that came between the same two turns, only the first counts."""
    prompts: list[_GivenPrompt] = []
    own_asks, turn = set[str](), 0
    for _, fact in await chat.agent.journal.read(chat.session.id, whole=True):
        if isinstance(fact, Asked) and fact.by is None:
            own_asks.add(fact.ask)
        elif isinstance(fact, Settled) and fact.reply and fact.ask in own_asks:
            turn += 1
        elif isinstance(fact, Said):
            words = typed(fact.message)
            if words and (not prompts or prompts[-1].turn != turn):
                prompts.append(_GivenPrompt(turn, words))
    return prompts[::-1]


def _index(command: str, count: str, prompts: list[_GivenPrompt]) -> int:
    if count not in [str(n + 1) for n in range(len(prompts))]:
        raise SetupError(f"{command} takes a number of prompts, from 1 to {len(prompts)}")
    return int(count) - 1


def _drawn(files: list[ChangedFile], root: Path) -> RenderableType:
    """Every file is named. Past a limit, its rows are only counted."""
    parts: list[RenderableType] = []
    room = _ROWS_IN_ALL
    for file in files:
        title = text(shown(root, Path(file.path)).replace("\n", "\\n"), "bold")
        if file.before is None or file.after is None:
            title.append("  new" if file.before is None else "  deleted", "not bold dim")
        parts.append(title)
        before, after = file.before or b"", file.after or b""
        if is_binary(before) or is_binary(after):
            parts.append(text(f"  binary, {len(before):,} to {len(after):,} bytes", "dim"))
            continue
        rows = list(diff.rows(_as_text(before), _as_text(after)))
        kept = [row._replace(line=row.line[:_WIDEST]) for row in rows[: min(room, _ROWS_A_FILE)]]
        room -= len(kept)
        if kept:
            parts.append(Barred(Diff(kept, numbered=True)))
        if len(rows) > len(kept):
            parts.append(text(f"  … {len(rows) - len(kept):,} more lines", "dim"))
    return Group(*parts)


def _as_text(data: bytes) -> str:
    return readable(Document.decode(data).text)
