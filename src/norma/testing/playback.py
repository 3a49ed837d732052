"""The real loop, with recorded replies and results in place of the model and the tools."""

from __future__ import annotations

import difflib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import msgspec

from ..agent.agent import Agent
from ..agent.handoffs import reachable
from ..agent.loop.settings import LoopSettings
from ..budgets.prices import FREE, Price
from ..core import failures
from ..core.answers import Answer
from ..core.failures import Failure
from ..core.messages import (
    Json,
    Message,
    SearchBlock,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    note,
)
from ..core.money import MICRO
from ..core.text import keep_ends, one_line
from ..gateway.gateway import Gateway, running
from ..gateway.hooks import Replace
from ..gateway.screening import Rejected
from ..journal import facts
from ..journal.memory import MemoryJournal
from ..journal.store import Claim
from ..models.draft import Draft
from ..models.model import Model
from ..models.request import Request, Setup
from ..models.settings import Guards
from ..tools.context import Context
from ..tools.definition import Tool
from ..tools.registry import Registry
from .doubles import Swapped, double, returning, stand_in
from .tape import Take, Tape, TapeEnd

_ALSO_ENDS_AS: dict[str, type[Failure]] = {
    "aborted_tools": failures.Cancelled,
    "blocking_limit": failures.Overflow,
    "image_error": failures.ModelError,
    "stop_hook_prevented": failures.Stopped,
}


class Diverged(AssertionError):
    """A replay left its recording. `turn` is the first at which it did."""

    def __init__(self, turn: int, how: str) -> None:
        super().__init__(f"the replay diverged at turn {turn}: {how}")
        self.turn = turn


@dataclass
class _Place:
    """How far a session has got through its recording."""

    ahead: deque[Tape] | None = None
    tape: Tape | None = None
    take: Take | None = None
    running: bool = False
    approved: set[str] = field(default_factory=set)

    @property
    def turn(self) -> int:
        return self.take.turn if self.take else 0

    @property
    def step(self) -> Take | TapeEnd | None:
        return self.tape.steps[0] if self.tape and self.tape.steps else None


class Playback(MemoryJournal):
    """A journal that holds each fact against the recording, as it is written."""

    def __init__(self, sessions: Sequence[list[Tape]]) -> None:
        super().__init__()
        self.divergence: Diverged | None = None
        self._unplayed = [deque(tapes) for tapes in sessions if tapes]
        self._places: dict[str, _Place] = {}
        self._called = {
            call.name
            for tapes in sessions
            for take in (take for tape in tapes for take in tape.takes)
            for call in (*take.reply.calls, *take.ran.values())
        }

    def agent(self, usual: Agent, *, prompt_hooks: bool) -> Agent:
        """No toolset is opened and no other hook runs, as any of them may have effects."""
        has_toolsets = any(each.equipment.toolsets for each in (usual, *reachable(usual).values()))
        hooks = {"PreToolUse": [self._as_it_ran]}
        if prompt_hooks and "UserPromptSubmit" in usual.equipment.hooks.at:
            hooks["UserPromptSubmit"] = usual.equipment.hooks.at["UserPromptSubmit"]

        def swap(own: dict[str, Tool]) -> dict[str, Tool]:
            others = map(self._of_a_toolset, self._called if has_toolsets else ())
            swapped = {name: stand_in(tool, self._judged) for name, tool in own.items()}
            return {tool.name: tool for tool in others if tool} | swapped

        agent = double(usual, self)
        agent.model = _Replies(self, has_toolsets)
        agent.keeps_model = True
        agent.equipment = _Offline(usual.equipment, hooks, swap)
        agent.equipment.toolsets = []
        agent.loop = LoopSettings(compaction=False, stop_when_stuck=False)
        if usual.permissions.approve is not None:
            agent.permissions = usual.permissions.replace(approve=self.approve)
        return agent

    @property
    def place(self) -> _Place:
        """How far the session that is running now has got through its recording."""
        return self._places.setdefault(running().writer.session, _Place())

    def diverge(self, turn: int, how: str) -> Diverged:
        """Note that the replay left its recording, and return the first such error."""
        self.divergence = self.divergence or Diverged(turn, how)
        return self.divergence

    def finish(self) -> None:
        """Raise unless all was played as it was recorded."""
        begun = [place.ahead for place in self._places.values() if place.ahead]
        for place in self._places.values():
            if place.step is not None:
                self.diverge(place.turn, "the recorded run goes on, but this one was not resumed")
        for tape, *_ in (*begun, *self._unplayed):
            turn = next((take.turn for take in tape.takes), 1)
            self.diverge(turn, f"the recorded prompt {_shown(tape.prompt)} was never given")
        if self.divergence is not None:
            raise self.divergence

    async def append(self, claim: Claim, entry: facts.Entry, note: int | None = None) -> None:
        """Store an entry, and move its session on through the recording or note a divergence."""
        await super().append(claim, entry, note)
        place = self._places.setdefault(claim.session, _Place())
        match entry.fact:
            case facts.Began(resumed=resumed):
                place.running, place.tape = True, place.tape if resumed else None
            case facts.Said(message) if place.running and not (place.tape or message.synthetic):
                self._prompted(place, message)
            case facts.Settled(reply=reply) if reply and place.tape:
                if isinstance(take := place.tape.steps.popleft(), Take):
                    place.take = take
                    await self._interject(claim.session, take, place.step)
            case facts.Finished(result) if place.take:
                self._finished(place.take, result)
            case facts.Ended(reason, error):
                place.running = False
                self._ended(place, reason, error)

    def _prompted(self, place: _Place, prompt: Message) -> None:
        """Sessions may start in any order, so each takes the recording that starts as it does."""
        if place.ahead is None and self._unplayed:
            alike = (at for at, tapes in enumerate(self._unplayed) if tapes[0].prompt == prompt)
            place.ahead = self._unplayed.pop(next(alike, 0))
        if not place.ahead:
            raise self.diverge(place.turn + 1, f"no run is recorded for {_shown(prompt)}")
        tape = place.tape = place.ahead.popleft()
        if tape.prompt is not None and tape.prompt != prompt:
            change = _difference(tape.prompt.text, prompt.text) or " in its attachments"
            raise self.diverge(place.turn + 1, f"the prompt has changed{change}")
        if not place.take and running().state.messages[: len(tape.history)] != tape.history:
            raise self.diverge(1, "the history has changed")

    async def _interject(self, session: str, take: Take, then: Take | TapeEnd | None) -> None:
        """Say what users and hooks said after a reply, since that is what kept the run going."""
        for said in take.said:
            if said.new_turn:
                running().kit.notices.append(said.message.text)
            elif not (said.message.synthetic and take.ending == "length"):
                await self.post(session, facts.Steer(said.message))
        failed = isinstance(then, TapeEnd) and then.reason != "completed"
        if failed and not (take.said or take.reply.calls) and take.ending == "end":
            await self.post(session, facts.Steer(note("The recorded run was stopped here.")))

    def _finished(self, take: Take, result: ToolResult) -> None:
        was = take.results.get(result.call_id)
        if was is not None and was.status not in (result.status, "not_run"):
            self.diverge(
                take.turn,
                f"the {result.name} call was recorded as {was.status}, and now ends as "
                f"{result.status}: {one_line(result.text)}",
            )

    def _ended(self, place: _Place, reason: str, error: str | None) -> None:
        step = place.step
        if place.tape and isinstance(step, TapeEnd) and step.reason == reason:
            place.tape.steps.popleft()
        elif step is not None:
            was = f"ended as {step.reason}" if isinstance(step, TapeEnd) else "went on"
            now = f"{reason} ({error})" if error else reason
            self.diverge(place.turn + 1, f"the recorded run {was}, and this one ends as {now}")

    async def approve(self, call: Any) -> bool:
        """If it was refused before, that refusal is its recorded result."""
        self.place.approved.add(call.id)
        return True

    async def _as_it_ran(self, context: Context[Any], call: ToolCall) -> Replace | None:
        ran = (take := self.place.take) and take.ran.get(call.id)
        return Replace(ran.input) if ran else None

    async def _judged(self, context: Context[Any], arguments: Json) -> object:
        """The agent's own tool has just passed its rules, which were to refuse what they did."""
        place, id = self.place, context.call_id
        was = place.take and place.take.results.get(id)
        refused = was and was.status == "denied" and was.text.startswith("Denied: ")
        if was and refused and id not in place.approved:
            self.diverge(place.turn, f"the {was.name} call would now run, and was: {was.text}")
        return await self._recorded(context, arguments)

    async def _recorded(self, context: Context[Any], arguments: Json) -> object:
        take = self.place.take
        if take is None or context.call_id not in take.results:
            raise Rejected("This call has no recorded result.", "not_run")
        return await returning(take.outcome(context.call_id))

    def _of_a_toolset(self, name: str) -> Tool | None:
        async def paused(context: Context[Any], arguments: Json) -> bool:
            return (take := self.place.take) is not None and context.call_id in take.paused

        try:
            tool = Tool(name, "", {}, dict, self._recorded, dict, read_only=True, approval=paused)
        except failures.SetupError:
            return None  # The model made the name up.
        return stand_in(tool, self._recorded)


class _Offline(Swapped):
    async def prepare(self, gateway: Gateway, answer: Answer | None) -> tuple[Registry, Setup]:
        gateway.scope.accounts = ()  # Named budgets count real money, and this was paid before.
        return await super().prepare(gateway, answer)


class _Replies(Model):
    has_server = False

    def __init__(self, playback: Playback, has_toolsets: bool) -> None:
        guards = Guards(repetition=False, leaked_calls=False, truncation=False)
        super().__init__("llamacpp:replay", guards=guards, max_tokens=1, retries=0)
        self.name, self._playback, self._has_toolsets = "replay", playback, has_toolsets
        self._compared: tuple[object, object] = None, None

    @property
    def price(self) -> Price | None:
        """Each ask costs what it did, so that a cap still binds."""
        step = self._playback.place.step
        if step is None or step.cost is None:
            return None if step else FREE
        return Price(0, 0, search=0, request=Decimal(step.cost) / MICRO)  # type: ignore[arg-type]

    async def send(
        self, request: Request, items: list[msgspec.Raw], max_tokens: int, draft: Draft
    ) -> None:
        playback, place = self._playback, self._playback.place
        step = place.step
        if playback.divergence is not None:
            raise playback.divergence
        if step is None or (isinstance(step, TapeEnd) and step.reason == "completed"):
            why = _shown(request.messages[-1])
            raise playback.diverge(place.turn + 1, f"the recording ends, and this run asks {why}")
        draft.sent, draft.usage = True, Usage()
        if isinstance(step, TapeEnd):
            raise _failure(step)
        if step.setup and self._compared != (step.setup.digest, request.setup.digest):
            if change := _setup_change(step.setup, request.setup, self._has_toolsets):
                raise playback.diverge(step.turn, change)
            self._compared = step.setup.digest, request.setup.digest
        _write(step.reply, draft)
        draft.usage, draft.stop = (
            step.usage or Usage(),
            "end" if step.ending == "interrupted" else step.ending,
        )


def _write(reply: Message, draft: Draft) -> None:
    for block in reply.blocks:
        if isinstance(block, Text):
            part = draft.open("text")
            part.replay = block.replay
            draft.text(block.text)
            for citation in block.citations:
                draft.cite(part, citation)
        elif isinstance(block, SearchBlock):
            draft.add_search(block)
        elif isinstance(block, Thinking):
            draft.open("thinking").replay = block.replay
            draft.thinking(block.text)
        elif isinstance(block, ToolCall):
            part = draft.open("call", block.id, block.name)
            draft.add(part, msgspec.json.encode(block.input).decode())
            part.replay, part.call = block.replay, block if block.fault else None
            draft.close(part)


def _failure(stop: TapeEnd) -> Failure:
    """Of the class that was raised, but with only its message and reason."""
    kinds = [each for each in vars(failures).values() if isinstance(each, type)]
    named = {kind.reason: kind for kind in kinds if issubclass(kind, Failure)} | _ALSO_ENDS_AS
    kind = named.get(stop.reason, Failure)
    # The gateway would try to mend a `ModelError`, unless it is of a kind that cannot be mended.
    failure = kind.__new__(kind, stop.error or stop.reason)
    vars(failure).update(reason=stop.reason, category="queue", body="", window=None, input=None)
    return failure


def _setup_change(was: facts.Prepared, now: Setup, has_toolsets: bool) -> str | None:
    """What toolsets added is in the recording alone, so with them the recording may have more."""
    before = {tool["name"]: tool for tool in was.tools}
    after = {tool["name"]: tool for tool in msgspec.json.decode(msgspec.json.encode(now.tools))}
    for name in sorted(after if has_toolsets else before | after):
        if name not in before or name not in after:
            return f"the tool {name} is {'new' if name in after else 'gone'}"
        if before[name] != after[name]:
            change = _difference(_laid_out(before[name]), _laid_out(after[name]))
            return f"the tool {name} has changed{change}"
    within = has_toolsets and set(now.system.splitlines()) <= set(was.system.splitlines())
    if now.system != was.system and not within:
        return f"the system prompt has changed{_difference(was.system, now.system)}"
    return None


def _laid_out(value: Json) -> str:
    return msgspec.json.format(msgspec.json.encode(value, order="sorted")).decode()


def _difference(was: str, now: str) -> str:
    lines = list(difflib.unified_diff(was.split("\n"), now.split("\n"), n=1, lineterm=""))[3:]
    return keep_ends("\n".join([":", *lines]), 2000) if lines else ""


def _shown(message: Message | None) -> str:
    return repr(one_line(message.text, 200)) if message and message.text else "again"
