"""Finding sessions by what was said and done in them."""

import asyncio
import re
import unicodedata
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from ..core.failures import JournalError, SetupError
from . import facts, timeline
from .owners import ANYONE, Tenancy
from .records import load
from .store import About, Journal
from .tables import SqlJournal

MAX_QUERY = 2000
_AROUND = 60
_SHORTEST_ID_PART = 4
_BETWEEN_PAUSES = 50
"""Sessions. SQLite works on the event loop, which a search must not keep to itself."""
_OWN_AND_SUBAGENTS = """
    WITH RECURSIVE family(key, id) AS (
        SELECT key, id FROM sessions WHERE id = ?
        UNION ALL
        SELECT s.key, s.id FROM sessions s JOIN family ON s.parent = family.id
    )
    SELECT fact FROM family CROSS JOIN entries
    WHERE session = family.key AND kind NOT IN ('began', 'prepared', 'asked', 'compacted', 'ended')
"""

_decode = msgspec.json.Decoder(facts.Fact).decode


class Found(NamedTuple):
    """A session that matches a search, with an excerpt and where that is."""

    about: About
    session: str
    """The one that has the excerpt, which may be a subagent's."""
    turn: int
    excerpt: str
    step: int | None = None
    """The place of the step that has it, among that session's. None if only an id matched."""


async def search(
    journal: Journal,
    query: str,
    root: str | None = None,
    skipped: Callable[[JournalError], object] | None = None,
    tenancy: Tenancy = ANYONE,
) -> AsyncIterator[Found]:
    """The sessions that have every word and "quoted phrase", the last used first.

    A word may be in what was said, in a call's name, arguments or result, or in the session's id.

    There is no index, so recording costs nothing more and deleted text survives nowhere. A damaged
    session raises, unless `skipped` takes its error.
    """
    terms = _terms(query)
    found = None
    for count, about in enumerate(await journal.sessions(root=root, tenancy=tenancy), 1):
        if count % _BETWEEN_PAUSES == 0:
            await asyncio.sleep(0)
        try:
            # Just after a hit another is likely, and sifting would only add to the work.
            if found is None and not await _may_have(journal, about.id, terms):
                continue
            found = _first(about, timeline.timeline(await load(journal, about.id)), terms)
        except SetupError:
            continue  # It was deleted meanwhile.
        except JournalError as error:
            if skipped is None:
                raise
            skipped(error)
        else:
            if found is not None:
                yield found


def _terms(query: str) -> list[str]:
    if len(query) > MAX_QUERY:
        raise SetupError(f"a search has at most {MAX_QUERY:,} characters: give fewer words")
    matches = re.findall(r'"([^"]*)"|(\S+)', _fold(query))
    terms = [" ".join((phrase or word).split()) for phrase, word in matches]
    if not any(terms):
        raise SetupError("the search is empty: give a word or more")
    return list(filter(None, terms))


async def _may_have(journal: Journal, session: str, terms: list[str]) -> bool:
    """One query rules most sessions out, without putting their entries in order."""
    if not isinstance(journal, SqlJournal):
        return True
    if any(term.startswith(f"{_fold(session)}/") for term in terms):
        return True  # It may be the id of a subagent.
    rows = await journal.look(lambda db: db.execute(_OWN_AND_SUBAGENTS, (session,)).fetchall())
    texts: list[str] = []
    for (stored,) in rows:
        try:
            fact = _decode(stored)
        except (ValueError, TypeError):
            return True  # Reading it in full names the damage.
        match fact:
            case facts.Said(message) | facts.Replied(message) | facts.Settled(reply=message) if (
                message is not None
            ):
                texts.append(timeline.words(message))
                texts += _strings([call.input for call in message.calls])
            case facts.Finished(result):
                texts.append(result.text)
            case facts.Started(call=call) | facts.Paused(call) if call is not None:
                texts += [call.name, *_strings(call.input)]
            case facts.Branched(source) if source is not None:
                return True  # A fork has its source's entries too.
    folded = "\n".join(map(_fold, texts))
    return all(_has(folded, term) or _names(session, term) for term in terms)


def _first(about: About, line: timeline.Timeline, terms: list[str]) -> Found | None:
    missing = [term for term in terms if not _names(about.id, term)]
    first = None
    places = Counter[str]()
    for session, turn, step in line.steps():
        place = places[session]
        places[session] += 1
        if place == 0 and terms == [_fold(session)]:
            return Found(about, session, turn, session)
        for text in _texts(step):
            folded = _fold(text)
            here = [term for term in missing or terms if _has(folded, term)]
            if here:
                first = first or Found(about, session, turn, _excerpt(text, here[0]), place)
                missing = [term for term in missing if term not in here]
                if not missing:
                    return first
    return None if missing else Found(about, about.id, 1, about.id)


def _names(session: str, term: str) -> bool:
    """Whether it is the id, or starts one of its parts. Within a random id, too much would."""
    id = _fold(session)
    if len(term) < _SHORTEST_ID_PART or term not in id:
        return term == id
    return re.search(rf"(?<![^\W_]){re.escape(term)}", id) is not None


def _has(text: str, term: str) -> bool:
    """A phrase may be broken over lines."""
    word, space, _ = term.partition(" ")
    return word in text and (not space or term in " ".join(text.split()))


def _fold(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def _texts(step: timeline.TimelineStep) -> Iterator[str]:
    if isinstance(step, timeline.CallStep):
        yield step.name
        yield from _strings(step.input)
    if not isinstance(step, timeline.EventStep):
        yield step.text


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
    else:
        yield str(value)


def _excerpt(text: str, term: str) -> str:
    """Folding may change a text's length, so the place is found by the words before it."""
    words = text.split()
    folded = " ".join([_fold(word).replace(" ", "_") for word in words])
    at = max(0, folded.find(term))
    into_word = at - folded.rfind(" ", 0, at) - 1
    at = sum(len(word) + 1 for word in words[: folded.count(" ", 0, at)]) + into_word
    line = " ".join(words)
    start = max(0, at - _AROUND)
    end = at + len(term) + _AROUND
    opening = "…" if start > 0 else ""
    closing = "…" if end < len(line) else ""
    return opening + line[start:end] + closing
