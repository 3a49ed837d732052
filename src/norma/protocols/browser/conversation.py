"""Doing what a browser asks of a session, whichever protocol it asks in."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...agent.handoffs import reachable
from ...agent.run.request import RunOptions, RunRequest
from ...agent.session import Session
from ...core.events import Done, Spent
from ...core.failures import Failure, SessionBusy, SetupError
from ...core.messages import Message, ToolCall, Usage, user_message
from ...core.money import Money
from ...journal.branches import Cut, claimed
from ...journal.facts import Started
from ...journal.records import SessionRecord, subagents_of
from ...tools.context import Context
from .. import log
from .replies import CANCELLED, LABEL, PAUSED, Exchange, ShownReply, exchanges_in
from .wire import BrowserWire, CallAnswer, ChatRequest, ShownExchange, Unserved

_HANDOVER_SECONDS = 5
"""How long to wait for a session that is held, but not by a run: one has just ended or begun."""
_POLL_SECONDS = 0.02
_NOT_YOURS = "Someone else has to approve this."


@dataclass
class BrowserChat:
    """One request's use of a session. `routes.py` describes the settings."""

    session: Session[Any, Any]
    output: Any
    options: RunOptions[Any]
    may_approve: bool
    details: bool
    _has_started: bool = False

    async def history(self) -> list[ShownExchange]:
        """The conversation, as far as it is recorded."""
        shown = self._shown(await self._exchanges())
        if shown:
            shown[-1].reply.waiting = await self.session.pending()
        return shown

    async def cancel(self) -> None:
        """Stop the run that is under way, if there is one."""
        await self.session.check_owner()
        if await self._status() == "running":
            await self.session.cancel()

    async def take(self, request: ChatRequest) -> list[Exchange]:
        """Start or resume whatever run it asks for, and give the session's runs, that one last.

        Raises:
            Unserved: It cannot be done as the conversation stands.
            SessionBusy: A new message came while a run is under way.
        """
        exchanges = await self._exchanges()
        ids = [each.id for each in exchanges]
        if request.prompt and request.message_id not in ids:
            return [*exchanges, await self._start(request)]
        if request.answers:
            await self._answer(request.answers, exchanges)
        status = await self._status()
        if request.prompt:
            index = ids.index(request.message_id)
            is_retry = index == len(ids) - 1 and status not in ("completed", PAUSED, "running")
            if request.replaces or is_retry:
                return await self._redo(request, exchanges, index, is_retry=is_retry)
        if exchanges and exchanges[-1].prompt and await self._is_due(status, request):
            await self._resume()
        return exchanges

    async def _is_due(self, status: str, request: ChatRequest) -> bool:
        """Whether the latest run has stopped, and should go on now that a browser is here."""
        if request.answers:
            return status not in ("completed", "running")
        return status == "crashed" or (status == PAUSED and not await self.session.pending())

    async def _redo(
        self, request: ChatRequest, exchanges: list[Exchange], index: int, *, is_retry: bool
    ) -> list[Exchange]:
        """Answer a message anew. If that has been acted on, a failed run is resumed instead."""
        prompt = _prompt_of(request)  # A bad one must not cost the turns that it was to replace.
        if await self._when_free(lambda: self._take_back(exchanges[index])):
            return [*exchanges[:index], await self._start(request)]
        if not is_retry or prompt != exchanges[index].prompt:
            raise Unserved(409, "That has been acted on. Please send a new message.")
        await self._resume()
        return exchanges

    async def stream(
        self, wire: BrowserWire, request: ChatRequest, exchanges: Sequence[Exchange]
    ) -> AsyncGenerator[bytes, None]:
        """The latest run, in a protocol. It goes on if this is closed."""
        *earlier, latest = exchanges
        shown = self._shown(earlier) if wire.needs_history else []
        reply = latest.blank_reply(self.details)
        yield wire.begin(request, [*shown, ShownExchange(latest.id, latest.prompt, reply)])
        try:
            async with contextlib.aclosing(self.session.follow()) as following:
                async for event in following:
                    if type(event) is Done:
                        await self._note_ending(reply, event)
                    if frames := wire.write(event):
                        yield frames
        except Failure as failure:  # The journal failed, or the session was rewound or erased.
            log.error("session %r cannot be followed: %s", self.session.id, failure)
            if reply.done is None:
                yield wire.write(_cut_short(reply, failure))

    async def _note_ending(self, reply: ShownReply, done: Done) -> None:
        if done.reason == PAUSED:
            reply.waiting = await self.session.pending()
        elif done.error and done.reason not in CANCELLED and self._has_started:
            log.warning("the run of session %r failed: %s", self.session.id, done.error)

    async def _exchanges(self) -> list[Exchange]:
        lineage = await self.session.agent.journal.lineage(self.session.id)
        await self.session.check_owner()
        return exchanges_in(lineage)

    def _shown(self, exchanges: Sequence[Exchange]) -> list[ShownExchange]:
        return [ShownExchange(each.id, each.prompt, each.reply(self.details)) for each in exchanges]

    async def _status(self) -> str:
        about = await self.session.agent.journal.about(self.session.id)
        return about.status if about else ""

    async def _start(self, request: ChatRequest) -> Exchange:
        prompt = _prompt_of(request)
        output = self.session.output if self.output is None else self.output
        run = RunRequest.of(prompt, output, self.options)
        run.label = LABEL + request.message_id
        await self._when_free(lambda: self.session.begin(run))
        self._has_started = True
        return Exchange(request.message_id, run.answer is not None, prompt)

    async def _resume(self) -> None:
        """Another request may have got there first, and its run is then the one to follow."""
        with contextlib.suppress(SessionBusy):
            await self._when_free(lambda: self.session.start(output=self.output, **self.options))
            self._has_started = True

    async def _when_free(self, work: Callable[[], Awaitable[Any]]) -> Any:
        give_up = time.monotonic() + _HANDOVER_SECONDS
        while True:
            try:
                return await work()
            except SessionBusy:
                if time.monotonic() > give_up or await self._status() == "running":
                    raise
            await asyncio.sleep(_POLL_SECONDS)

    async def _answer(self, answers: Sequence[CallAnswer], exchanges: Sequence[Exchange]) -> None:
        """An answer to a call that no longer waits changes nothing: the first one stands."""
        if not self.may_approve:
            raise Unserved(403, _NOT_YOURS)
        steps = exchanges[-1].reply(self.details).steps if exchanges else []
        made = {call.id: call for step in steps for call in step.calls}
        named = [each.call_id.partition("/")[0] for each in answers]
        if not all(id in made for id in named):
            raise Unserved(409, "The conversation has moved on. Please reload it.")
        if not await self._are_own([made[id] for id in named]):
            raise Unserved(403, _NOT_YOURS)
        session = self.session
        by = session.tenancy.owner or ""
        waiting = {call.id for call in await session.pending()}
        for id, approved, reason in {each.call_id: each for each in answers}.values():
            if id in waiting:
                with contextlib.suppress(SetupError):  # Another request has just answered it.
                    reply = session.answer if approved else session.deny
                    await reply(id, reason, by=by)

    async def _are_own(self, calls: Sequence[ToolCall]) -> bool:
        """Whether the route's agent has the tools of these calls.

        Another agent may share the journal, behind a route on which its users approve nothing.
        """
        session, first = self.session, self.session.agent
        value = self.options.get("context")
        context = Context(value, "", session.id, first.root, first.permissions, session.kit)
        for agent in (first, *reachable(first).values()):
            offered = await agent.equipment.registry(context)
            calls = [each for each in calls if offered.target(each).name not in offered.tools]
            if not calls:
                return True
        return False

    async def _take_back(self, exchange: Exchange) -> bool:
        """Rewind to before a run, unless it or a later one may have changed anything.

        Otherwise a user could make the model forget a refund, and ask for it again.
        """
        journal, id = self.session.agent.journal, self.session.id
        async with claimed(journal, id, tenancy=self.session.tenancy) as claim:
            lineage = await journal.lineage(id)
            kept, dropped = lineage[: exchange.start], lineage[exchange.start :]
            if not dropped or dropped[0].id != exchange.stored[0].id:
                return False
            later = SessionRecord(id, None, dropped, await subagents_of(journal, dropped))
            facts = [fact for record in later.walk() for _, fact in record.entries]
            if any(isinstance(fact, Started) and fact.mutating for fact in facts):
                return False
            await journal.graft(claim, kept, Cut(Cut.at(kept, None).turn, kept, dropped).rewound())
        return True


def _cut_short(reply: ShownReply, failure: Failure) -> Done:
    spent = reply.spent or Spent(Usage(), Money(None))
    return Done(
        reason=failure.reason,
        error=str(failure),
        text="",
        usage=spent.usage,
        cost=spent.cost,
        unconfirmed=spent.unconfirmed,
        turns=0,
        seconds=0,
        session_id="",
    )


def _prompt_of(request: ChatRequest) -> Message:
    try:
        return user_message(list(request.prompt))
    except SetupError:
        raise Unserved(400, "The message is empty, or too large.") from None
