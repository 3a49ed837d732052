"""`norma acp`, `norma acp-dump` and `norma acp-repl`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from .options import agent_options
from .peers import ProgramCommand, program_options, show

if TYPE_CHECKING:
    from ..core.events import Event
    from ..gateway.screening import Approval
    from ..protocols.acp import AcpAgent


@click.command()
@agent_options
def acp(**given: Any) -> None:
    """Serve Norma's agent to an editor, over the Agent Client Protocol on stdio.

    The editor shows text, thinking, calls, diffs and the todo list, and asks whatever the rules
    would ask about. "Always" keeps the rule that it shows, for the session. The editor can cancel a
    run, load any session of the project, and change the permission mode from the next call on.

    A run that meets its cost or time limit ends with an error that names the limit. A message that
    is not JSON, or has over 64 MB or 2 million values, gets an error, and the next is served.
    """
    from ..protocols.extras import require

    require("acp")
    import asyncio
    import dataclasses
    from pathlib import Path

    from ..agent.agent import Agent
    from ..protocols.acp.serving import serve
    from .assembly import Flags

    flags = Flags.of(**given)

    def make(root: Path, approve: Callable[..., Any], tools: Sequence[Any]) -> Agent:
        return dataclasses.replace(flags, root=str(root)).make_agent(approve, tools)

    asyncio.run(serve(make))


@click.command("acp-dump", cls=ProgramCommand)
@click.option("--json", "as_json", is_flag=True, help="Print it all as JSON.")
@program_options
def acp_dump(as_json: bool, command: tuple[str, ...]) -> None:
    """Start an ACP agent, and show what it offers. It gets all of your variables."""
    from ..protocols.extras import require

    require("acp")
    import asyncio
    import os
    from pathlib import Path

    from ..protocols.acp.link import Launch, connect

    async def look() -> dict[str, Any]:
        async with connect(Launch(Path(command[0]).name, command, Path.cwd(), os.environ)) as link:
            return link.greeting | link.session

    show(asyncio.run(look()), as_json)


@click.command("acp-repl", cls=ProgramCommand)
@click.option("--model", metavar="ID", help="One of the agent's models.")
@click.option("--mode", metavar="ID", help="One of the agent's modes.")
@program_options
def acp_repl(model: str | None, mode: str | None, command: tuple[str, ...]) -> None:
    """Talk to an ACP agent, one prompt a line, until `exit`, `quit` or the end of input.

    It gets all of your variables. Permission choices are numbered, and any other reply denies.
    """
    import asyncio
    import os

    from ..permissions import Permissions
    from ..protocols.acp import AcpAgent

    permissions = Permissions(approve=_approve)
    agent = AcpAgent(command, model=model, mode=mode, env=os.environ, permissions=permissions)
    raise click.exceptions.Exit(asyncio.run(_converse(agent)))


async def _converse(agent: AcpAgent) -> int:
    """The exit code is that of the last prompt."""
    from ..core.failures import Failure, SetupError
    from ..core.text import printable
    from ..system.threads import in_thread
    from .main import EXIT_CODES

    code = 0
    async with agent.session() as session:
        while (line := await in_thread(_read, "> ")) is not None:
            if line.lower() in ("exit", "quit"):
                break
            if not line:
                continue
            try:
                async with session.stream(line) as run:
                    async for event in run:
                        _print(event)
                code = 0
            except SetupError:
                raise
            except Failure as failure:
                click.echo(f"norma: {printable(str(failure))}", err=True)
                code = EXIT_CODES.get(failure.reason, 1)
    return code


def _print(event: Event) -> None:
    from .. import events
    from ..core.text import one_line, printable

    match event:
        case events.Text(text):
            click.echo(printable(text), nl=False)
        case events.ToolResult(name=name, status=status, text=text):
            click.echo(printable(f"[{name}: {status}] {one_line(text, 200)}"), err=True)
        case events.Done():
            click.echo()


def _approve(call: Approval) -> Any:
    from ..core.text import printable
    from ..permissions import Allow

    options: list[tuple[str, Any]] = [("Allow", True), ("Deny", False)]
    if len(call.rules) == 1:
        options.append((f"Allow {call.rules[0]} from now on", Allow(remember=call.rules[0])))
    lines = [f"  {number}. {name}" for number, (name, _) in enumerate(options, 1)]
    click.echo(printable("\n".join([f"{call.name} {call.input}", call.why, *lines])), err=True)
    answers = {str(number): answer for number, (_, answer) in enumerate(options, 1)}
    return answers.get(_read("Choose: ") or "", False)


def _read(prompt: str) -> str | None:
    """Unbuffered, since a thread that waits on a buffer's lock would break an exit by Ctrl-C."""
    import io

    click.echo(prompt, nl=False, err=True)
    line = io.FileIO(0, closefd=False).readline()
    return line.decode("utf-8-sig", "replace").strip() if line else None
