"""`FunctionGuest`: an async function works the run, as a workflow whose input is the prompt."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from ..agent.base_agent import BaseAgent
from ..agent.run.active import ActiveRun
from ..agent.run.preparing import equip, take_prompt
from ..agent.workflows.driver import open_steps, work
from ..agent.workflows.flow import Flow
from ..core.failures import Invalid
from ..core.messages import Message, Text, text_of
from ..core.shapes import Misfit
from ..core.text import clean, one_line
from ..gateway.hooks import as_text, stopped
from ..journal.facts import Replied
from . import feedforward
from .lifecycle import RunState, running

GuestFunction = Callable[[RunState], Awaitable[Any]]


async def _run_function(run: ActiveRun, function: GuestFunction) -> Any:
    """Have the function work the run, and give its reply as the output."""
    gateway = run.gateway
    state = running.get()
    assert state is not None
    steps, _ = await open_steps(run, [])
    await take_prompt(run)
    await equip(run, None)
    # As the hooks left them, and as they were before a resume.
    state.prompt, state.feedforward = feedforward.apart(gateway.state.run.prompts[0])

    async def call(flow: Flow) -> Any:
        state.flow = flow
        return await function(state)

    answer = await work(run, steps, call)
    return await _reply(run, state.reply if answer is None else answer)


async def _reply(run: ActiveRun, answer: Any) -> Any:
    gateway = run.gateway
    shape = run.request.answer
    verdict = await gateway.hooks.fire("Reply", gateway.context(), text_of(answer), put=as_text)
    if verdict.end is not None or verdict.blocks:
        raise stopped("Reply", verdict.end or "".join(verdict.blocks))
    text = clean(verdict.subject)
    if text:
        await gateway.record(Replied(Message("assistant", (Text(text),), gateway.name)))
        gateway.emit(Text(text))
    try:
        output = text if shape is None else shape.read(text)
    except Misfit as misfit:
        why = one_line(str(misfit), 200)
        raise Invalid(f"the guest's reply does not fit output=: {why}", text) from None
    verdict = await gateway.hooks.fire("Stop", gateway.context(), list(gateway.state.messages))
    if verdict.end is not None or verdict.blocks:  # A function cannot be sent back to work.
        raise stopped("Stop", verdict.end or " ".join(verdict.blocks))
    return output


class FunctionGuest(BaseAgent):
    """A host's guest that is an async function of the run. `settings` are those of a harness."""

    def __init__(self, function: GuestFunction, **settings: Any) -> None:
        super().__init__(f"function:{getattr(function, '__name__', 'guest')}", **settings)
        self._function = function

    async def drive(self, run: ActiveRun) -> Any:
        """Call the function."""
        return await _run_function(run, self._function)
