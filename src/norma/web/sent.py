"""What an ask sent, rebuilt from the entries that came before it."""

from collections.abc import Iterator

from ..core.messages import (
    Media,
    Message,
    SearchCall,
    SearchResult,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    note,
)
from ..journal.state import State
from .attachments import attachments
from .gist import gist
from .inputs import arguments
from .markup import Html, Markup, h, join, url
from .parts import fold, output, pager
from .reading import SessionReading
from .steps import WHOLE, setup

MESSAGES = 100


def sent(reading: SessionReading, place: int, start: int | None) -> Html:
    """The setup and messages of the ask at this place: the last, or those from `start`."""
    asked, entry, prepared, _ = reading.sendings[place]
    if asked.by is not None:
        return h("p.note", "This ask was outside the conversation, so its prompt was not recorded.")
    if not asked.max_tokens:  # As release 0.1.0 recorded such a turn.
        return h("p.note", "Another program took this turn, so Norma sent no request for it.")
    messages = State(reading.record.entries[:entry]).messages
    if asked.nudge is not None:
        messages.append(note(asked.nudge))
    last = max(0, len(messages) - MESSAGES)
    start = last if start is None else min(start, last)
    window = range(start, min(start + MESSAGES, len(messages)))
    links = pager("Messages", window, len(messages), MESSAGES, url("step", id=reading.id, n=place))
    shown = [_message(messages[number]) for number in window]
    return join([links, h("div.card.sent", setup(prepared), shown)])


def _message(message: Message) -> Html:
    by = "tool" if message.results else "norma" if message.synthetic else message.role
    return h("div.message", h("b", by), h("div", _blocks(message)), data_by=by)


def _blocks(message: Message) -> Iterator[Markup]:
    for block in message.blocks:
        match block:
            case Text(text):
                yield h("div.plain", text)
            case Thinking(text):
                yield fold("Thinking", h("div.plain", text))
            case ToolCall(name=name, input=input):
                yield fold(f"{name}: {gist(input)}", arguments(name, input, WHOLE))
            case ToolResult(name=name, text=text, status=status, media=media):
                title = f"{name}: {status}, {len(text):,} characters"
                yield fold(title, [output(text), attachments(media)])
            case SearchCall() | SearchResult():
                yield h("div.plain", block.text)
            case Media():
                yield attachments([block])
