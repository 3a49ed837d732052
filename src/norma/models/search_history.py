"""Which of a provider's own searches may be sent back to it.

They go only to the model that made them, and a call and its result go together or not at all.
Claude may end a reply with a search that has not run: it paused, or called one of our tools beside
it. The result then opens its next reply, provided that nothing but tools' results comes between.
"""

from collections.abc import Sequence

from ..core.messages import Message, SearchCall, SearchResult, ToolResult


def sendable_searches(messages: Sequence[Message], at: int, model: str, setup: str) -> set[str]:
    """The ids of the searches whose blocks may be sent, for the reply at an index.

    Args:
        messages: The whole conversation.
        at: The reply's place in it.
        model: The name of the model that is asked.
        setup: The digest of the system prompt and tools that it is asked with.
    """
    reply = messages[at]
    if reply.model not in (model, None):
        return set()
    calls, results = _ids(reply, SearchCall), _ids(reply, SearchResult)
    sendable = calls & results
    before = _nearest_reply(messages, at, -1)
    if before is not None and before >= 0 and messages[before].model == reply.model:
        sendable |= results & _ids(messages[before], SearchCall)
    after = _nearest_reply(messages, at, 1)
    if after == len(messages):
        sendable |= calls if reply.setup == setup else set()  # Else the tool may be gone.
    elif after is not None and messages[after].model == reply.model:
        sendable |= calls & _ids(messages[after], SearchResult)
    return sendable


def unanswered_searches(messages: Sequence[Message]) -> set[str]:
    """The ids of the searches that the next request would have the provider run."""
    last = _nearest_reply(messages, len(messages), -1)
    if last is None or last < 0:
        return set()
    return _ids(messages[last], SearchCall) - _ids(messages[last], SearchResult)


def _ids(reply: Message, kind: type[SearchCall | SearchResult]) -> set[str]:
    return {block.id for block in reply.searches if type(block) is kind}


def _nearest_reply(messages: Sequence[Message], at: int, step: int) -> int | None:
    """Its index, or one past either end. None if anything but results lies on the way."""
    at += step
    while 0 <= at < len(messages) and messages[at].role != "assistant":
        is_results = all(isinstance(block, ToolResult) for block in messages[at].blocks)
        if messages[at].role == "user" and not is_results:
            return None
        at += step
    return at
