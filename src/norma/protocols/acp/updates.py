"""Norma's events and history, as an editor is shown them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...core.events import Event, Progress, Retry
from ...core.messages import (
    WEB_SEARCH,
    Json,
    Message,
    SearchBlock,
    SearchCall,
    SearchResult,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from ...core.text import one_line
from ...tools.conversation import todo_tool

_KINDS = {
    "Read": "read",
    "LS": "search",
    "Glob": "search",
    "Grep": "search",
    "Write": "edit",
    "Edit": "edit",
    "MultiEdit": "edit",
    "Mkdir": "edit",
    "Copy": "edit",
    "Move": "move",
    "Delete": "delete",
    "Bash": "execute",
    "Monitor": "execute",
    "WebFetch": "fetch",
    "WebSearch": "fetch",
    "TodoWrite": "think",
}
_PATHS = ("file_path", "path", "source", "destination")


def chunk(kind: str, text: str) -> Json:
    """The update for a piece of text of one kind, such as "agent_message" or "agent_thought"."""
    return {"sessionUpdate": f"{kind}_chunk", "content": {"type": "text", "text": text}}


def shown_call(call: ToolCall, root: Path) -> Json:
    """A call as ACP describes one: its title, its kind, its input and the files that it names."""
    texts = {key: value for key, value in call.input.items() if isinstance(value, str)}
    subject = next(
        (texts[key] for key in ("command", "pattern", "url", *_PATHS) if key in texts), ""
    )
    return {
        "toolCallId": call.id,
        "title": f"{call.name} {one_line(subject, 200)}".strip(),
        "kind": _KINDS.get(call.name, "other"),
        "rawInput": call.input,
        "locations": [{"path": str(root / texts[key])} for key in _PATHS if key in texts],
    }


def diffs(call: ToolCall, root: Path, before: str | None) -> list[Json]:
    """The changes that a file tool's call makes. `before` is what a Write replaces, if anything."""
    match call.name, call.input:
        case "Write", {"file_path": str(path), "content": str(new)}:
            pairs = [(before, new)]
        case "Edit", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            pairs = [(old, new)]
        case "MultiEdit", {"file_path": str(path), "edits": list(edits)}:
            pairs = [(e["old_string"], e["new_string"]) for e in edits if isinstance(e, dict)]
        case _:
            return []
    return [
        {"type": "diff", "path": str(root / path), "oldText": old, "newText": new}
        for old, new in pairs
    ]


def updates_of(
    event: Event, root: Path, calls: dict[str, ToolCall], before: str | None = None
) -> Iterator[Json]:
    """The updates that show an event.

    `calls` holds those that were announced and have not ended.
    """
    match event:
        case Text(text):
            yield chunk("agent_message", text)
        case Thinking(text) if text:
            yield chunk("agent_thought", text)
        case ToolCall(id) if id not in calls:
            calls[id] = event
            yield {"sessionUpdate": "tool_call", "status": "pending", **shown_call(event, root)}
        case Progress(id, text) if id in calls:
            yield _call_update(id, "in_progress", [_text(text)])
        case ToolResult(id) if id in calls:
            call = calls.pop(id)
            changed = [] if event.is_error else diffs(call, root, before)
            status = "failed" if event.is_error else "completed"
            yield _call_update(id, status, changed or [_text(event.text)])
            if call.name == "TodoWrite" and not event.is_error:
                todos = todo_tool.mend(call.input)["todos"]
                entries = [{"priority": "medium", **each} for each in todos]
                yield {"sessionUpdate": "plan", "entries": entries}
        case SearchCall(id, query):
            yield from updates_of(ToolCall(id, WEB_SEARCH, {"query": query}), root, calls)
        case SearchResult(id, error=error):
            result = ToolResult(id, WEB_SEARCH, event.text, "error" if error else "ok")
            yield from updates_of(result, root, calls)
        case Retry(why, gives_up=False):
            while calls:
                yield _call_update(calls.popitem()[0], "failed", [_text(why)])
            yield chunk("agent_message", f"\n\n[Asking again: {why}]\n\n")


def replayed(messages: Sequence[Message], root: Path) -> Iterator[Json]:
    """The updates that show a stored conversation, without the messages that Norma wrote."""
    calls: dict[str, ToolCall] = {}
    for message in messages:
        for block in () if message.synthetic else message.blocks:
            if isinstance(block, Text) and message.role != "assistant":
                yield chunk("user_message", block.text)
            elif isinstance(block, Text | Thinking | ToolCall | ToolResult | SearchBlock):
                yield from updates_of(block, root, calls)


def _call_update(id: str, status: str, content: list[Json]) -> Json:
    return {
        "sessionUpdate": "tool_call_update",
        "toolCallId": id,
        "status": status,
        "content": content,
    }


def _text(text: str) -> Json:
    return {"type": "content", "content": {"type": "text", "text": text}}
