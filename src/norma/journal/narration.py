"""A run's events, as its entries tell them. They are the same for every reader."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from ..core.answers import Answer
from ..core.events import Done, Event, Retry, Spent, done_of
from ..core.messages import Message, Text, Thinking, ToolResult
from ..core.partials import Partials
from ..core.shapes import Misfit
from .facts import Asked, Ended, Entry, Finished, Replied, Rewritten, Settled, Voided
from .state import State


class Narrator:
    """Turns entries into events, from a run's `Began` on.

    Each reply gives one `Thinking` and one `Text`, which may be empty, and then its searches,
    citations and calls.
    """

    def __init__(self, session: str) -> None:
        self.state = State()
        """Without what came before the run."""
        self.asking: Asked | None = None
        """The ask whose reply is under way."""
        self._session = session
        self._early: list[ToolResult] = []
        """Of calls that ended while their reply still streamed."""

    def tell(self, entry: Entry) -> Iterator[Event]:
        """The events of the next entry."""
        fact = entry.fact
        if type(fact) is not Rewritten:  # It may name messages from before the run.
            self.state.apply(entry)
        match fact:
            case Asked(by=None):
                self.asking = fact
            case Settled():
                yield from self._settled(fact)
            case Replied(reply):
                yield from self._reply(reply)
            case Finished(result) if self.asking is not None:
                self._early.append(result)
            case Finished(result):
                yield result
            case Voided(why, gives_up):
                yield Retry(why, 0, self.state.messages[-1].model or "", gives_up, rejected=True)
            case Ended(reason, error):
                yield from self.void("the reply was interrupted")
                yield self.done(reason, error)

    def void(self, why: str) -> Iterator[Retry]:
        """The end of an ask that brought no reply, if one is under way."""
        if self.asking is not None:
            yield Retry(why, 0, self.asking.model)
        self.asking, self._early = None, []

    def done(self, reason: str, error: str | None) -> Done:
        """The run's last event, with its typed answer if it completed."""
        run = self.state.run
        answer = self._answer()
        output = None
        if answer is not None and reason == "completed":
            with suppress(Misfit):  # This process may have a stricter type of the same name.
                output = answer.read(run.text)
        return done_of(self.state.result(self._session, reason), error, output)

    def _answer(self) -> Answer | None:
        run = self.state.run
        return None if run.output is None else Answer.recorded(run.output, run.terms.output_type)

    def _settled(self, fact: Settled) -> Iterator[Event]:
        early: list[ToolResult] = []
        if self.asking is not None and self.asking.ask == fact.ask:
            if fact.reply is None:
                yield from self.void(fact.error or "no reply came")
            else:
                early, self._early, self.asking = self._early, [], None
                yield from self._reply(fact.reply)
                early = [each for each in early if fact.ending != "interrupted"]
        spend = self.state.run.spend
        yield Spent(spend.usage, spend.cost, spend.up_to)
        yield from early

    def _reply(self, reply: Message) -> Iterator[Event]:
        yield Thinking("".join([each.text for each in reply.blocks if type(each) is Thinking]))
        yield Text(reply.text)
        answer = self._answer()
        if answer is not None and (partial := Partials(answer).add(self.state.run.text)):
            yield partial
        yield from (replace(each, replay=None) for each in reply.searches)
        yield from reply.citations
        yield from reply.calls
