"""What a workflow's runs work under, and how each begins and ends."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from ...core.failures import NeedsApproval, SetupError, Waiting
from ...core.messages import Message, Text, user_message
from ...core.text import one_line
from ...journal.facts import Replied, RunTerms, Said, Stepped
from ...journal.run_state import RecordedRun
from ..base_agent import BaseAgent
from ..run.active import ActiveRun
from ..run.request import RunRequest
from .driver import RESULT, open_steps, work
from .functions import hints_of
from .identity import digest
from .values import StoredValue, restore, store

SCOPE = "the workflow's budget"
WorkflowFunction = Callable[..., Awaitable[Any]]


def stored_arguments(function: WorkflowFunction, arguments: Sequence[Any]) -> list[StoredValue]:
    """A workflow's arguments as they are recorded. Raises `SetupError` if they cannot be."""
    try:
        inspect.signature(function).bind(None, *arguments)
    except TypeError as error:
        raise SetupError(f"{function.__name__} cannot take these arguments: {error}") from None
    return [store(value, *kind) for value, kind in zip(arguments, _kinds(function), strict=False)]


def _kinds(function: WorkflowFunction) -> Any:
    """For each argument without end: its annotation, and what a message calls it."""
    hints = hints_of(function)
    for each in list(inspect.signature(function).parameters.values())[1:]:
        kind = hints.get(each.name, Any), f"the argument {each.name} of {function.__name__}"
        yield kind
        while each.kind is each.VAR_POSITIONAL:
            yield kind


def shown_call(name: str, arguments: Sequence[StoredValue]) -> str:
    """A workflow's call in one line, which lists have as its title."""
    return one_line(f"{name}({', '.join(each.json[:200] for each in arguments)})", 200)


class WorkflowHarness(BaseAgent[Any, Any]):
    """Runs one workflow's function. A session of it has one run, however often it is asked for.

    Args:
        function: The workflow's.
        name: What the journal knows it by.
        arguments: Those of a run that has yet to begin. None can only carry one on.
        checks_rules: Whether its tools are all that the function calls, so that a rule which names
            another is a mistake.
        settings: Those of a harness.
    """

    def __init__(
        self,
        function: WorkflowFunction,
        name: str,
        arguments: Sequence[StoredValue] | None,
        checks_rules: bool,
        **settings: Any,
    ) -> None:
        rules = None if checks_rules else settings.pop("permissions", None)
        super().__init__(name, **settings)
        if rules is not None:
            self.set_permissions(rules)
        self._function = function
        self._arguments = arguments

    def request(self, **options: Any) -> RunRequest:
        """For the run that its arguments ask for."""
        prompt = user_message(shown_call(self.name, self._arguments or ()))
        return RunRequest.of(prompt, None, options)  # type: ignore[arg-type]

    def admit(self, request: RunRequest, session: str, past: RecordedRun) -> None:
        """A run that has begun is carried on, if it is this workflow's with these arguments."""
        request.scope_name, request.shares_turns = SCOPE, True
        given = self._arguments
        call = None if given is None else f"{self.name}:{digest(self._restored(given))}"
        if not past.prompts:
            if call is None and not request.resumes:
                raise SetupError(f"{self.name} takes no prompt: call its run() with its arguments")
            self.terms = RunTerms(workflow=call or "")
            return
        began_as = f"{session!r} began as {one_line(past.prompts[0].text, 100)}"
        if past.terms.workflow.rpartition(":")[0] != self.name:
            raise SetupError(f"{began_as}, and not as {self.name}: use another id")
        if call not in (None, past.terms.workflow):
            raise SetupError(f"{began_as}, with other arguments: give those, or use another id")
        self.terms = RunTerms(workflow=past.terms.workflow)
        request.resumes, request.prompt = True, None
        request.heeds_old_cancel = past.reason in (Waiting.reason, NeedsApproval.reason)

    def _restored(self, arguments: Sequence[tuple[str, str]]) -> list[Any]:
        pairs = zip(arguments, _kinds(self._function), strict=False)
        return [restore(StoredValue(*stored), *kind) for stored, kind in pairs]

    async def drive(self, run: ActiveRun) -> Any:
        """Replay the function, take it on from there, and record what it returns."""
        gateway = run.gateway
        gateway.lift_usual_turn_limit()
        steps, start = await open_steps(run, list(self._arguments or ()))
        if run.request.prompt is not None:
            await gateway.record(Said(run.request.prompt))
        if self.equipment.tools or self.equipment.toolsets:
            gateway.equip(await self.equipment.registry(gateway.context()))
        arguments = self._restored(start.arguments)
        value = await work(run, steps, lambda flow: self._function(flow, *arguments))
        stored = store(value, *self._result_kind)
        await gateway.record(Stepped(RESULT, RESULT, "", "done", 0, stored.json, stored.kind))
        text = Text(value if isinstance(value, str) else stored.json)
        await gateway.record(Replied(Message("assistant", (text,), self.name)))
        gateway.emit(text)
        return value

    @property
    def _result_kind(self) -> tuple[Any, str]:
        return hints_of(self._function).get("return", Any), f"the value of {self.name}"

    async def recorded_output(self, run: ActiveRun) -> Any:
        """What the function returned."""
        facts = [each.entry.fact for each in await self.journal.tail(run.session)]
        result = next(f for f in reversed(facts) if isinstance(f, Stepped) and f.key == RESULT)
        return restore(StoredValue(result.value, result.shape), *self._result_kind)
