"""From the flags to a chat that is ready, and from there to its end."""

import asyncio
import contextlib
import dataclasses
import importlib
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

from prompt_toolkit.completion import ThreadedCompleter
from rich.console import Group

from ...agent.toolsets.verify import Verify
from ...config import trust_folder, untrusted_settings
from ...core.failures import Failure, SetupError
from ...journal.facts import Said
from ...models.local import find_local
from ...protocols.mcp import Servers
from ...system.threads import in_thread
from ...tools import web_tools
from ..assembly import Flags
from ..task import find_session
from . import commands, dialogs, modes
from .calls import Barred
from .conversation import Chat, typed
from .faces import Face, TerminalFace
from .mentions import Completions
from .paint import text
from .screen import LEAVING

_RECALLED_SESSIONS = 20


async def converse(
    face: Face, verify: tuple[str, ...], resume: str | None, latest: bool, **given: Any
) -> int:
    """Returns the exit code of the first line that failed."""
    flags = await _with_model(face, await _with_trust(face, Flags.of(**given)))
    chat = await in_thread(_assemble, face, flags, verify)
    await chat.move_to(await find_session(chat.agent, resume, latest))
    chores = asyncio.create_task(_furnish(chat, face)) if isinstance(face, TerminalFace) else None
    try:
        if face.attended:
            place = re.sub(f"^{re.escape(str(Path.home()))}(?=/|$)", "~", str(chat.agent.root))
            about = text(f" {version('norma-agent')} in {place}", "not bold dim")
            face.show(text("Norma", "bold").append(about))
            commands.recap(chat)
        await _take_lines(chat)
    finally:
        if chores is not None:
            chores.cancel()
        await asyncio.gather(chat.close_session(), *(s.close() for s in chat.toolsets(Servers)))
    if face.attended and chat.state.messages:
        chat.note(f"Spent {chat.budget.shown}. To go on:\nnorma --resume {chat.session.id}")
    return chat.exit_code


async def _take_lines(chat: Chat) -> None:
    """Carry out one line after another. While none comes, a background command's end is news."""
    while True:
        reading = asyncio.create_task(chat.face.line())
        waits: list[asyncio.Task[Any]] = [reading]
        if chat.face.attended:
            waits.append(asyncio.create_task(chat.news()))
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        if not reading.done():
            await chat.attempt(chat.wake())
        elif (line := reading.result()) is None or line.lower() in LEAVING:
            break
        elif line:
            await chat.attempt(commands.obey(chat, line))
    if chat.state.messages:
        await chat.attempt(chat.record_mode())


async def _with_trust(face: Face, flags: Flags) -> Flags:
    root = flags.project
    if face.attended and not flags.trust and (settings := untrusted_settings(root)):
        listed = Barred(text("\n".join(settings)))
        face.show(
            Group(
                text("This folder has settings that you have not trusted", "bold magenta"), listed
            )
        )
        if await dialogs.confirm(face, "Trust them, until they change?"):
            if untrusted_settings(root) != settings:
                raise SetupError("the settings changed while you read them: start again")
            trust_folder(root)
    return flags


async def _with_model(face: Face, flags: Flags) -> Flags:
    if flags.config.model or flags.provider or not face.attended:
        return flags
    try:
        flags.make_model()
    except SetupError:
        if not (names := await in_thread(find_local)):
            raise
        face.show(text("No model is set, but these run on this machine", "bold magenta"))
        if (index := await dialogs.pick(face, list(map(text, names)), "Use which?")) is None:
            raise
        return dataclasses.replace(flags, model=names[index])
    return flags


def _assemble(face: Face, flags: Flags, verify: tuple[str, ...]) -> Chat:
    tools: list[Any] = [Verify(*flags.typed_commands(verify))] if verify else []
    with contextlib.suppress(SetupError):  # They are an extra.
        tools += web_tools()
    chat = Chat(face, flags, tools)
    commands.check_model(chat, chat.agent.model)
    return chat


async def _furnish(chat: Chat, face: TerminalFace) -> None:
    screen = face.screen
    screen.status = lambda width: chat.status(width, face.view.elapsed)
    screen.at_once = lambda line: commands.obey_at_once(chat, line)
    screen.next_mode = lambda: modes.next_mode(chat)
    screen.completer = ThreadedCompleter(Completions(chat.agent, lambda: commands.offered(chat)))
    screen.app.invalidate()
    with contextlib.suppress(Failure):  # The first prompt meets the same fault, and reports it.
        screen.recall(await _earlier_prompts(chat))
    await in_thread(importlib.import_module, "norma.models.transport")
    while True:  # The clock and the spinner move while nothing else does.
        await asyncio.sleep(0.2)
        if not (face.view.done or screen.asking):
            screen.app.invalidate()


async def _earlier_prompts(chat: Chat) -> list[str]:
    """They come from the journal, so that a deleted session leaves nothing behind in a history."""
    journal = chat.agent.journal
    recent = await journal.sessions(root=str(chat.agent.root), limit=_RECALLED_SESSIONS)
    ids, prompts = {each.id for each in recent}, list[str]()
    if recent:
        async for _, session, (_, fact) in journal.scan(["said"], min(a.created for a in recent)):
            if session in ids and isinstance(fact, Said):
                prompts += filter(None, [typed(fact.message)])
    return prompts
