"""The events of `Agent.stream`."""

from .core.events import Done, Event, Partial, Progress, Retry, Spent, Subagent
from .core.messages import Text, Thinking, ToolCall, ToolResult

__all__ = [
    "Done",
    "Event",
    "Partial",
    "Progress",
    "Retry",
    "Spent",
    "Subagent",
    "Text",
    "Thinking",
    "ToolCall",
    "ToolResult",
]
