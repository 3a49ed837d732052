"""Playing a recorded session again: whole, or with a live model against the recorded tools."""

import dataclasses
import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from ..agent.agent import Agent
from ..agent.run.request import RunRequest
from ..agent.session import Session
from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..core.failures import Failure, SetupError
from ..core.messages import Json, Prompt, ToolCall, user_message
from ..core.result import Result
from ..gateway.gateway import running
from ..gateway.screening import Rejected
from ..journal import jsonl
from ..journal.records import SessionRecord, load
from ..permissions import Deny
from ..system.threads import invoke
from ..tools.context import Context
from ..tools.definition import Tool
from .doubles import Scratch, Swapped, double, returning, stand_in
from .playback import Playback
from .tape import RecordedResult, Tape, tapes

_UNRECORDED = "This call did not run: this is a rehearsal, and it has no recorded result."


@dataclass
class Replayed:
    """What `replay` came to: each run's result, and any calls that were not in the recording."""

    results: list[Result[Any]]
    """One for each run. A run that was recorded as failing has its `reason`."""
    unrecorded: list[ToolCall] = field(default_factory=list)
    """The calls of a live model that the recording lacks. Only read-only ones ran."""


async def replay(
    agent: Agent[Any, Any],
    recording: Session[Any, Any] | str | os.PathLike[str],
    *,
    live: bool = False,
    prompt: Prompt | None = None,
    output: Any = None,
    context: Any = None,
    budget: Budget | Scope | None = None,
) -> Replayed:
    """Give `agent` the prompts of a session, or of an exported file, with recorded tool results.

    The replies are the recorded ones too, and `Diverged` says where the agent first departs from
    them; unless `live`, which asks its real model. `prompt` takes the first prompt's place.

    The real loop runs, and a run that failed ends for the same reason. The project's path is
    rewritten, so a recording plays in any checkout. The recorded limits apply unless `budget` is
    given, and pauses are played through. Costs count against caps, but are not drawn from a named
    budget. An ACP agent runs its own tools, and so is refused.

    These are compared: the prompt, history and system prompt; each tool's description and schema;
    whether the rules allow or deny each call; and how and when each run ends. `system=` and
    `approval=` functions always run.

    These are not run, and so not compared: tools and `approve` callbacks; subagents, whose own
    sessions can be replayed; toolsets, and what they add to the prompt; compaction, retries and
    hooks. With toolsets, a line or a tool that was removed goes unnoticed, as it may have been
    theirs.

    With `live`, the model is asked within its budget, and toolsets and hooks are real too. A call
    with a recorded name and input gets the recorded result, and a mutating one gets each once.
    Another read-only call really runs, if the permissions allow it. Any other call, or a subagent,
    never runs, and the model is told so.
    """
    runs = tapes(await _record(recording), str(agent.root))
    if not runs:
        raise SetupError(f"{recording} has no run to play")
    for tape in runs:  # Pauses and limits that the run was resumed from are played through.
        tape.steps = deque([*tape.takes, tape.steps[-1]])
    rehearsal, playback = _Rehearsal(agent, runs), Playback([runs])
    twin = rehearsal.agent() if live else playback.agent(agent, prompt_hooks=False)
    if not live:
        twin.permissions = twin.permissions.replace(approve=playback.approve)
        twin.budget = None
    results = []
    async with twin.session() as session:
        for tape in runs:
            if tape.mode is not None:
                await session.switch(tape.mode)
            said = user_message(prompt) if prompt is not None and tape is runs[0] else tape.prompt
            limits = budget if budget is not None or live else _budget_of(tape)
            options = {"context": context, "budget": limits, "history": tape.history}
            request = RunRequest.of(said, tape.output and (output or tape.output), options)  # type: ignore[arg-type]
            try:
                results.append(await session.perform(request))
            except Failure as failure:
                if live or "result" not in vars(failure):
                    raise
                results.append(failure.result)
            if playback.divergence is not None:
                break
    if not live:
        playback.finish()
    return Replayed(results, rehearsal.unrecorded)


async def _record(recording: Session[Any, Any] | str | os.PathLike[str]) -> SessionRecord:
    if isinstance(recording, Session):
        return await load(recording.agent.journal, recording.id)
    record, *others = jsonl.read(recording)
    if others:
        raise SetupError(f"{recording} has {len(others) + 1} sessions: export one to play")
    return record


def _budget_of(tape: Tape) -> Budget:
    """Its time is left out, as a replay's has no bearing on it."""
    budget = Budget()
    budget.limits = msgspec.structs.replace(tape.limits, seconds=None)
    if budget.limits.turns is None:
        budget.limits = msgspec.structs.replace(budget.limits, turns=len(tape.takes) + 1)
    return budget


class _Rehearsal:
    """A live model's calls are matched with recorded ones by their name and input."""

    def __init__(self, usual: Agent, runs: list[Tape]) -> None:
        self.unrecorded: list[ToolCall] = []
        self._usual = usual
        self._really_ran: set[str] = set()
        self._approved: set[str] = set()
        self._recorded: dict[bytes, deque[RecordedResult]] = {}
        for call, outcome in (each for tape in runs for each in tape.outcomes()):
            if outcome.result.status != "not_run":
                self._recorded.setdefault(_key(call), deque()).append(outcome)

    def agent(self) -> Agent:
        hooks = dict(self._usual.equipment.hooks.at)
        for point in hooks.keys() & {"PostToolUse", "PostToolUseFailure"}:
            hooks[point] = [partial(self._after_real_calls, hook) for hook in hooks[point]]
        agent = double(self._usual, Scratch())
        agent.permissions = agent.permissions.replace(approve=self._approve)
        agent.equipment = Swapped(agent.equipment, hooks, self._swap)
        return agent

    def _swap(self, tools: dict[str, Tool]) -> dict[str, Tool]:
        return {
            name: dataclasses.replace(
                stand_in(tool, partial(self._run, tool)),
                max_output=tool.max_output + 100,  # For the note in a result that was cut before.
            )
            for name, tool in tools.items()
        }

    async def _run(self, tool: Tool, context: Context[Any], arguments: Json) -> object:
        turn = running().state.turn
        call = turn.started[context.call_id].call or next(
            each for each in turn.calls if each.id == context.call_id
        )
        if results := self._recorded.get(_key(call)):
            # The rules have judged it afresh. Only an approver's refusal is played.
            unasked = call.id not in self._approved
            while unasked and len(results) > 1 and results[0].result.status == "denied":
                results.popleft()
            repeats = _is_harmless(tool) and len(results) == 1
            return await returning(results[0] if repeats else results.popleft())
        self.unrecorded.append(call)
        if not _is_harmless(tool):
            raise Rejected(_UNRECORDED, "not_run")
        self._really_ran.add(call.id)
        return await tool.run(context, arguments)

    async def _approve(self, call: Any) -> Any:
        """Only a call that will really run is anyone's to approve."""
        if self._recorded.get(_key(call)) or not _is_harmless(running().tools.tools[call.name]):
            self._approved.add(call.id)
            return True
        approve = self._usual.permissions.approve
        return await invoke(approve, call) if approve else Deny("nobody is here to approve it.")

    async def _after_real_calls(
        self, hook: Callable[..., Any], context: Context[Any], *subjects: Any
    ) -> Any:
        """A recorded result has been through these hooks."""
        ran = context.call_id in self._really_ran
        return await invoke(hook, context, *subjects) if ran else None


def _is_harmless(tool: Tool) -> bool:
    """A subagent counts as read-only, whatever it goes on to do."""
    return tool.read_only and not tool.resumable


def _key(call: ToolCall) -> bytes:
    return msgspec.json.encode([call.name, call.input], order="sorted")
