"""`norma -p`: one task, with nobody there to ask.

The exit code is 11, whatever the model says, if a call or a host lacked an approval, unless the
mode is `dontAsk`. It is 11 too, outside plan mode, if changes were denied for any reason and none
was made. With `--verify`, its commands decide instead, and one that cannot be run ends the run
early.

Piped input may be 32 MB. The answer is streamed to a terminal, and goes to a pipe only once it is
certain. Ctrl-C ends the run's commands, and leaves a session that can go on.

`--resume` takes the start of an id, and the session keeps its `--deny` rules. With a bare `-p` it
carries on the last run, under that run's `--verify`. `--mode` and `--yes` go over a mode that the
session was switched to.

If the model would end while a background command runs, it is told so. If it neither waits for the
command nor stops it, Norma waits, and wakes it with the result. After ten minutes the command is
stopped, and the run fails.
"""

import asyncio
import sys
import threading
from typing import Any

import click

from ..agent.agent import Agent
from ..agent.session import Session
from ..agent.toolsets.background import AwaitBackground
from ..agent.toolsets.verify import Verify
from ..core.failures import SetupError
from ..core.messages import MAX_FILE_BYTES
from ..core.text import clean
from ..gateway.screening import Approval
from ..journal.facts import RunTerms
from ..permissions import Deny
from . import denials, printing
from .assembly import Flags
from .journal_options import named_session

_LOOKED_AT = 100


def start(
    prompt: str | None,
    verify: tuple[str, ...],
    resume: str | None,
    latest: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Do one task, from the prompt and any piped input. With neither, resume a session's run.

    Args:
        verify: Commands that must pass before the run may end.
        resume: The id of a session to go on in, or the start of it.
        latest: Go on in this project's last session.

    Raises:
        SetupError: There is neither a task nor a session to resume.
        Failure: The run failed, or denied calls may have left the task undone.
    """
    flags, denied = Flags.of(**given), list[Approval]()

    async def deny(approval: Approval) -> Deny:
        denied.append(approval)
        return Deny(f"{approval.why}, and nobody is here to give it")

    def assemble(terms: RunTerms) -> Agent:
        checks = [Verify(*terms.verify)] if terms.verify else []
        agent = flags.make_agent(
            deny, [AwaitBackground(), *checks], also_deny=terms.deny, attended=False
        )
        agent.terms, agent.keeps_mode = terms, bool(flags.mode or flags.yes)
        return agent

    rules = flags.typed_rules(flags.deny, restricts=True)
    agent = assemble(RunTerms(deny=rules, verify=flags.typed_commands(verify)))
    text = "\n\n".join(filter(str.strip, ["" if prompt in (None, "-") else str(prompt), _piped()]))
    if not (text or resume or latest):
        raise SetupError('there is no task: give one, as in norma -p "Fix the failing test."')

    async def work() -> None:
        session = await find_session(agent, resume, latest)
        if (terms := await _carried_over(session, resuming=not text)) != agent.terms:
            session = assemble(terms).session(session.id)
        async with session:
            budget = flags.given_budget()
            run = session.stream(text) if text else session.stream_resume(budget=budget)
            show = printing.as_json if as_json else printing.Printer()
            result = await printing.follow(run, show)
        if not terms.verify:  # Otherwise its commands have passed, which settles it.
            denials.require_done(session.agent, result.calls, denied)

    try:
        asyncio.run(work())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        denials.report(denied)


async def find_session(agent: Agent, resume: str | None, latest: bool) -> Session:
    """Open the session that `resume` names, or the project's `latest`, or else a new one.

    Raises:
        SetupError: There is no such session, or several ids start with `resume`.
    """
    if resume is not None:
        return agent.session(await named_session(agent.journal, resume))
    if not latest:
        return agent.session()
    for about in await agent.journal.sessions(root=clean(str(agent.root)), limit=_LOOKED_AT):
        # Not one of `norma cap`, say, in which no model of ours was asked.
        if (await agent.journal.state(about.id)).setup is not None:
            return agent.session(about.id)
    raise SetupError(f"there is no earlier session in {agent.root}: leave out --continue")


async def _carried_over(session: Session, resuming: bool) -> RunTerms:
    """A session keeps its `--deny` rules, and a run its `--verify` commands."""
    run, given = (await session.agent.journal.state(session.id)).run, session.agent.terms
    if resuming and run.reason == "completed" and set(given.verify) - set(run.terms.verify):
        raise SetupError("that run is complete, so --verify would not be run: give a new prompt")
    deny = tuple(dict.fromkeys(run.terms.deny + given.deny))
    return RunTerms(deny=deny, verify=given.verify or (run.terms.verify if resuming else ()))


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    waiting = "Waiting for piped input. If there is none, add </dev/null to the command."
    hint = threading.Timer(3, click.echo, [waiting], {"err": True})
    hint.start()
    try:
        data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    finally:
        hint.cancel()
    if len(data) > MAX_FILE_BYTES:
        raise SetupError(f"the piped input is over {MAX_FILE_BYTES >> 20} MB: name a file instead")
    return data.decode("utf-8-sig", "replace")
