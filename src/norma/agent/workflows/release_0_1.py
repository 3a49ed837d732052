"""The calls that a host's function guest made under release 0.1.0, which recorded no steps."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from ...core.messages import ToolCall
from ...journal.facts import Began, Entry, Replied, Settled, Stepped
from ...journal.steps import RecordedSteps
from .identity import digest


def add_calls(record: RecordedSteps, entries: Sequence[Entry], salt: str) -> None:
    """Mark each such call as a step that has begun, so that the same step gets its result."""
    calls: list[ToolCall] = []
    for _, fact in entries:
        if type(fact) is Began and not fact.resumed:
            calls = []
        elif type(fact) is Replied and not fact.joins:
            calls += fact.message.calls
        elif type(fact) is Settled and fact.reply is not None:
            calls += fact.reply.calls
    seen: Counter[str] = Counter()
    for call in calls:
        result = record.results.get(call.id)
        if result is None or result.status != "not_run":
            same = digest(salt, "call", call.name, call.input)
            key = f"{same}-{seen[same]}"
            seen[same] += 1
            value = msgspec.json.encode(call.id).decode()
            record.begun.setdefault(key, Stepped(key, "call", call.name, "begun", value=value))
