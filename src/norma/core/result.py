"""What a run did, and what it cost."""

from dataclasses import dataclass, field, fields
from typing import Any, Generic, TypeVar

from .messages import Citation, Json, Message, Status, Usage, Value, plain, since_the_prompt
from .money import Money

T_co = TypeVar("T_co", covariant=True)


class Call(Value, frozen=True):
    """One use of a tool, with its outcome."""

    id: str
    name: str
    input: Json
    status: Status
    """It is "ok", "error", "denied", "not_run", or "unknown" for a call that was cut off."""
    text: str
    display: Any = None

    @property
    def is_error(self) -> bool:
        """Whether the status is anything but "ok", as it is for a denied call too."""
        return self.status != "ok"


@dataclass(frozen=True)
class Result(Generic[T_co]):
    """What a run did and spent, including any part before a pause or a crash.

    It has `to_dict()` for a web framework, as each call, event and usage has.
    """

    reason: str
    """It is "completed", or the reason of the `Failure` that it came with."""
    text: str
    """The text of the last reply."""
    output: T_co
    """The typed answer; the text if no type was asked for; None in a failure's result."""
    cost: Money
    """All that counts against the cap, `unconfirmed` included."""
    unconfirmed: Money
    """The worst case of asks that ended without reported usage. They cost up to this much."""
    overrun: Money
    """What the provider reported beyond what was held for it. Zero if it kept to its limits."""
    usage: Usage
    turns: int
    seconds: float
    session_id: str
    """Give it to `Agent.session` to go on with the conversation."""
    calls: list[Call] = field(repr=False)
    """This run's calls, each with its whole result."""
    messages: list[Message] = field(repr=False)
    """The whole conversation, earlier runs included."""

    @property
    def citations(self) -> list[Citation]:
        """The web pages that the replies since the latest prompt cite, in order."""
        return [each for message in since_the_prompt(self.messages) for each in message.citations]

    def to_dict(self) -> Json:
        """As plain data, without `calls` and `messages`, and with `citations` if there are any."""
        made = {each.name: plain(getattr(self, each.name)) for each in fields(self) if each.repr}
        citations = self.citations
        if citations:
            made["citations"] = plain(citations)
        return made
