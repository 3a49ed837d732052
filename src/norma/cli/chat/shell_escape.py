"""`!command`: shell that the user runs, and that the model hears of with the next prompt."""

import asyncio
import os

from ...core.failures import SetupError, ToolError
from ...tools.context import Context
from ...tools.shell.commands import RunningCommand, start
from .calls import Barred
from .conversation import Chat
from .paint import text


async def run_typed(chat: Chat, line: str) -> None:
    """Run the line as the user's own: outside the sandbox, under no rule, with all variables.

    Secrets in its output are masked, since the model gets that.

    Raises:
        SetupError: The line is empty or too long.
    """
    agent = chat.agent
    permissions = agent.permissions.replace(env=filter(str.isidentifier, os.environ))
    context = Context(None, "", chat.session.id, agent.root, permissions, chat.session.kit)
    try:
        command = await start(context, line, {}, unsandboxed=True)
    except ToolError as error:
        raise SetupError(str(error)) from None
    ended = asyncio.ensure_future(command.process.wait())
    try:
        await chat.face.wait("Running", ended)
    finally:
        if command.code is None:
            await command.stop()
    printed = command.secrets.mask(command.output.ends()).rstrip()
    if printed:
        chat.face.show(Barred(text(printed)))
    chat.note(_ending(command))
    shown = command.secrets.mask(line)
    chat.typed_commands.append(f"I ran this myself:\n$ {shown}\n{printed}\n[{_ending(command)}]")


def _ending(command: RunningCommand) -> str:
    return "Interrupted." if command.stopped else command.ending
