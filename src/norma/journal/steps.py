"""The record of a program's steps, from which it is replayed: a workflow's, or µNorman's."""

from collections import Counter
from collections.abc import Iterable

from ..core.messages import ToolResult
from .facts import Asked, Began, Entry, Finished, Settled, Started, Stepped


class RecordedSteps:
    """What the latest run among `entries` has done."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._start()
        for _, fact in entries:
            match fact:
                case Stepped(key):
                    self._stepped(key, fact)
                case Asked():
                    self._asked[fact.ask] = fact
                    self.asks += fact.max_tokens > 0
                    self.spent[fact.step or fact.by or ""] += fact.held or 0
                case Settled() if asked := self._asked.pop(fact.ask, None):
                    self.spent[asked.step or asked.by or ""] += (fact.cost or 0) - (asked.held or 0)
                case Started(call_id, mutating=True):
                    self.mutating.add(call_id)
                case Finished(result):
                    self.results[result.call_id] = result
                case Began(resumed=False):
                    self._start()

    def _start(self) -> None:
        self.latest: dict[str, Stepped] = {}
        """What was last recorded of each step, by key, in the order in which that was."""
        self.begun: dict[str, Stepped] = {}
        """What was recorded as a step began, unless it has been reopened since."""
        self.reopened: set[str] = set()
        self.results: dict[str, ToolResult] = {}
        self.mutating: set[str] = set()
        """The ids of the calls that started, and could change things."""
        self.spent: Counter[str] = Counter()
        """By the step that asked. A hold that was never settled counts in full."""
        self.asks = 0
        self._asked: dict[str, Asked] = {}

    def _stepped(self, key: str, fact: Stepped) -> None:
        self.latest.pop(key, None)
        if fact.status == "reopened":
            self.begun.pop(key, None)
            self.reopened.add(key)
            return
        self.latest[key] = fact
        if fact.status == "begun":
            self.begun[key] = fact
