"""The events of `Agent.stream`."""

from .core.events import Done, Event, Partial, Progress, Retry, Spent, Subagent
from .core.messages import Citation, SearchCall, SearchResult, Text, Thinking, ToolCall, ToolResult

__all__ = [
    "Citation",
    "Done",
    "Event",
    "Partial",
    "Progress",
    "Retry",
    "SearchCall",
    "SearchResult",
    "Spent",
    "Subagent",
    "Text",
    "Thinking",
    "ToolCall",
    "ToolResult",
]
