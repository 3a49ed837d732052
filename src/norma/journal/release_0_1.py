"""Reading what release 0.1.0 kept inside a prompt's text, where later ones store it as facts."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from ..core.messages import Message, Text
from .facts import Began, Entry, Fact, Said

_LABEL = re.compile(r"\[run ([\w-]+)\]$", re.MULTILINE)


def label_in(prompt: Message) -> str:
    """The label of a job's run."""
    found = _LABEL.findall(prompt.text)
    return found[-1] if found else ""


def with_feedforward_marked(prompt: Message) -> Message:
    """The prompt, with a host's feedforward marked as being for one run."""
    *rest, last = prompt.blocks
    if rest and type(last) is Text and last.text.startswith("<feedforward>\n"):
        return replace(prompt, blocks=(*rest, replace(last, for_one_run=True)))
    return prompt


def with_notes(entries: Iterable[Entry], as_fact: Callable[[str], Fact]) -> Iterator[Entry]:
    """The entries of a µNorman run, with each note that it kept as a message made a fact."""
    edition = 1
    for at, fact in entries:
        if isinstance(fact, Began):
            edition = fact.edition
        elif isinstance(fact, Said) and edition == 1:
            with contextlib.suppress(msgspec.DecodeError):
                fact = as_fact(fact.message.text)
        yield Entry(at, fact)
