"""`norma` with no task: a chat at a terminal, or a prompt a line from a pipe.

The chat meets its user through a `Face`, so one conversation serves both. Text from a model or a
tool is made printable before it is shown.

Read `opening.py` first, which has the loop over lines. `commands.py` carries out each line,
`conversation.py` runs prompts under the limits in `budget.py`, and `mentions.py` attaches files.
The longer commands are in `modes.py`, `changes.py`, `sizes.py` and `shell_escape.py`.
`dialogs.py` and `forms.py` put questions, `calls.py` shows what a call would do, and `prefixes.py`
says what "always" covers. `faces.py` has the two faces: the plain one reads with `lines.py`, and
the terminal's is made of `screen.py`, `pastes.py`, `view.py`, `markdown.py` and `paint.py`.
`shells.py` is `norma completion`.
"""

import asyncio
import contextlib
import importlib
import os
import signal
import sys
from typing import Any

import click

from ...system.threads import in_thread


def start(prompt: None, as_json: bool, **flags: Any) -> None:
    """Hold a chat, in the editor at a capable terminal and otherwise in plain lines, and exit."""
    at_terminal = sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()
    if at_terminal and not as_json and os.environ.get("TERM") not in ("dumb", "unknown"):
        work = _at_terminal(flags)
    else:
        work = _plainly(flags, as_json)
    try:
        code = asyncio.run(work)
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    click.get_current_context().exit(code)


async def _plainly(flags: dict[str, Any], as_json: bool) -> int:
    from .faces import Plain
    from .opening import converse

    face = Plain(as_json)
    code = await converse(face, **flags)
    return 0 if face.attended else code


async def _at_terminal(flags: dict[str, Any]) -> int:
    from .screen import Screen, Stray

    screen = Screen()

    async def talk() -> None:
        try:
            await screen.drawn.wait()
            await in_thread(importlib.import_module, f"{__name__}.opening")
            from .faces import TerminalFace
            from .opening import converse

            await converse(TerminalFace(screen), **flags)
        finally:
            if screen.app.is_running and not screen.app.is_done:
                screen.app.exit()

    with contextlib.redirect_stderr(Stray(screen)):
        talking = asyncio.create_task(talk())
        for name in ("SIGTERM", "SIGHUP") if os.name == "posix" else ():
            asyncio.get_running_loop().add_signal_handler(getattr(signal, name), screen.close)
        try:
            with contextlib.suppress(EOFError):  # The terminal has gone.
                await screen.app.run_async(set_exception_handler=False)
        finally:
            screen.close()
            screen.drawn.set()
            await asyncio.wait([talking])
            screen.flush()
    talking.result()
    return 0
