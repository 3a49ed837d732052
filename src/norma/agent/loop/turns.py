"""The loop. Each step is chosen from the journal's state, so a resumed run needs no other code."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ...core.failures import Invalid
from ...core.messages import Message, note
from ...gateway.asks import AskRequest, ask
from ...gateway.gateway import Gateway
from ...journal.facts import Said
from ...models.request import Setup
from ..context.clearing import Clearer
from ..context.window import MakeRoom, ask_with_room
from ..run.mailbox import Mailbox
from ..run.preparing import record_setup
from ..run.scheduler import Scheduler, close_calls
from .pacing import near_limit, todo_reminder
from .review import Review, call_reminder
from .stuck import StuckWatch

MAX_CONTINUATIONS = 3

_MAX_PAUSES = 10
_GO_ON = "Your reply was cut at the output limit. Carry on from exactly there, with no recap."
_AGAIN = "Your reply was interrupted. Give it again, from the start."
_CARRY_ON = "The run has been resumed, so that was not the end. Carry on with the task."


@dataclass(kw_only=True)
class Loop:
    """One agent's turns in a run."""

    gateway: Gateway
    setup: Setup
    review: Review
    mailbox: Mailbox
    brief: Callable[[], Awaitable[None]]
    make_room: MakeRoom
    continuations: int = MAX_CONTINUATIONS
    clearer: Clearer | None = None
    stuck: StuckWatch | None = None
    wrap_up: str | None = None

    def __post_init__(self) -> None:
        self._state = self.gateway.state
        self._scheduler = Scheduler(self.gateway)
        self._cuts = 0

    async def run(self) -> bool:
        """Take turns until a reply is the answer, which gives True, or there is a handoff.

        Raises:
            Failure: For any other ending.
        """
        state = self._state
        handoff = state.handoff
        try:
            if self.wrap_up and self._has_wound_down(self.wrap_up):
                await close_calls(self.gateway)
                await self._say(_CARRY_ON, new_turn=True)
            while True:
                if state.turn.calls:
                    await self._use_tools()
                elif state.messages[-1].role == "assistant" and await self._is_final():
                    return True
                if state.handoff != handoff:
                    return False
                await self.brief()
                await self.mailbox.deliver()
                if reminder := todo_reminder(self.gateway):
                    await self._say(reminder)
                if state.run.turn_due:
                    self.gateway.take_turn()
                if self.wrap_up and (limit := near_limit(self.gateway)):
                    await self._wind_down(self.wrap_up)
                    raise limit
                await self._ask()
        finally:
            await self._scheduler.stop()

    def _has_wound_down(self, prompt: str) -> bool:
        """Then the last reply, if there is one, is a last word and not the answer."""
        said = (each for each in reversed(self._state.messages) if each.role == "user")
        return next((each for each in said if not each.results), None) == note(prompt)

    async def _wind_down(self, prompt: str) -> None:
        await self._say(prompt)
        await self.make_room(None)
        await ask(self.gateway, self.gateway.model, AskRequest(self.setup, may_call=False))
        await close_calls(self.gateway)

    async def _ask(self) -> None:
        if self.clearer is not None and await self.clearer.clear(self.setup):
            self.setup = await record_setup(self.gateway, self.setup)
        review = self.review
        due = review.call_due
        if due and not self.gateway.model.route.codec.can_require_calls:
            await self._remind(note(call_reminder(due)))
        what = AskRequest(
            self.setup,
            output=review.answer.schema if review.answer else None,
            may_call=not review.is_misfit and self._state.run.terms.tool_choice != "none",
            must_call=due,
            on_call=self._scheduler.offer,
            on_void=self._scheduler.void,
        )
        review.is_misfit = False
        reply, _ = await ask_with_room(self.gateway, what, self.make_room)
        if reply.calls and not self._state.turn.calls:
            await self._use_tools(len(reply.calls))  # All of them ended while it streamed.

    async def _remind(self, reminder: Message) -> None:
        if self._state.messages[-1] != reminder:
            await self.gateway.record(Said(reminder))

    async def _use_tools(self, count: int = 0) -> None:
        count = count or len(self._state.turn.calls)
        with self.gateway.using_tools():
            await self._scheduler.run()
        self._cuts = self.review.idle_blocks = 0
        if self.stuck is not None and (warning := self.stuck.check(self._state.run.calls, count)):
            await self._say(warning)

    async def _is_final(self) -> bool:
        """Whether the last reply is the answer. If it is not, the model is told why."""
        ending = self._state.run.last_ending
        text = self._state.run.text
        if ending == "interrupted":
            await self.gateway.void("the reply was interrupted")
            await self._say(_AGAIN)
            return False
        if ending in ("length", "paused"):
            self._cuts += 1
            if ending == "paused" and self._cuts > _MAX_PAUSES:
                raise Invalid(f"the provider paused {self._cuts} times: resume to go on", text)
            if ending == "length" and self._cuts > self.continuations:
                raise Invalid("the reply was cut at the output limit: raise max_tokens", text)
            if ending == "length":
                await self._say(_GO_ON)
            return False
        if await self.mailbox.deliver(last_call=True):
            return False
        return await self.review.passes() and not await self.mailbox.deliver(last_call=True)

    async def _say(self, text: str, new_turn: bool = False) -> None:
        await self.gateway.record(Said(note(text), new_turn))
