"""The first steps of a driver that offers tools: taking the prompt, and getting the tools ready."""

import asyncio

from ...core.answers import Answer
from ...core.failures import SetupError
from ...core.messages import note
from ...gateway.gateway import Gateway
from ...gateway.hooks import stopped
from ...journal.facts import Prepared, Said
from ...models.request import Setup
from ..harness import Harness
from .active import ActiveRun
from .recall import with_recall

_WITHDRAWN = (
    "[The request above was interrupted, and is withdrawn. Go on with it only if what follows "
    "asks for that.]"
)


async def take_prompt(run: ActiveRun) -> None:
    """Record the run's prompt, if it has one, as the hooks leave it."""
    gateway = run.gateway
    prompt = run.request.prompt
    if prompt is None:
        return
    if "SessionStart" in gateway.hooks.at and gateway.state.setup is None:
        verdict = await gateway.hooks.fire("SessionStart", gateway.context())
        if verdict.end is not None:
            raise stopped("SessionStart", verdict.end)
        for text in verdict.notes:
            await gateway.record(Said(note(text)))
    await run.mailbox.submit(prompt)


async def brief(gateway: Gateway, agent: Harness) -> None:
    """Record what an agent's toolsets have to tell the model by now."""
    for toolset in agent.equipment.toolsets:
        for text in await toolset.notes(gateway.context(), gateway.state.messages):
            await gateway.record(Said(note(text)))


async def introduce_prompt(run: ActiveRun, agent: Harness) -> None:
    """Record what the model should know before it reads a new prompt.

    It would take an earlier prompt that was interrupted for a part of the new one.
    """
    if run.request.prompt is None:
        return
    if run.follows_interruption:
        await run.gateway.record(Said(note(_WITHDRAWN)))
    await brief(run.gateway, agent)


async def equip(run: ActiveRun, answer: Answer | None, agent: Harness | None = None) -> Setup:
    """Give the gateway its tools, and record them with the system prompt if either is new.

    They are those of `agent`, if it has taken over from the run's own.

    Raises:
        SetupError: The run stopped at a call of a tool that its harness does not have.
    """
    gateway = run.gateway
    if run.cancelled:
        await asyncio.Future()  # The cancel lands here, before anything is started.
    tools, setup = await (agent or run.harness).equipment.prepare(gateway, answer)
    gateway.equip(tools)
    return await record_setup(gateway, setup)


async def record_setup(gateway: Gateway, setup: Setup) -> Setup:
    """The setup of the asks that follow, which is in the journal by now."""
    setup = with_recall(gateway, setup)
    if setup.digest != gateway.state.setup:
        _require_tools(gateway)
        await gateway.record(Prepared(setup.digest, setup.system, setup.tools))
    return setup


def _require_tools(gateway: Gateway) -> None:
    """Another agent must not use up the calls, or the approvals, that a run was left with."""
    turn = gateway.state.turn
    for call in turn.open:
        answer = turn.answers.get(call.id)
        name = gateway.tools.target(call).name
        is_denied = answer is not None and not answer.allow
        if not is_denied and name not in gateway.tools.tools:
            raise SetupError(
                f"this run stopped at a call of {name}, a tool that this agent does not have: "
                "resume it from the program that began it"
            )
