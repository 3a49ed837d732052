"""What reaches a run from outside: prompts, steering, notices, approvals and cancels.

Whatever the user says passes the UserPromptSubmit hooks before it is stored anywhere.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from ...core.failures import JournalError
from ...core.messages import ContentBlock, Media, Message, Text, note
from ...core.text import clean
from ...gateway.gateway import Gateway
from ...gateway.hooks import Hooks, as_text, stopped
from ...journal.facts import Answered, Cancel, InboxNote, Said, Steer
from ...journal.news import POST_SECONDS, posts_in
from ...tools.context import Context

_POINT = "UserPromptSubmit"


class Mailbox:
    """One run's messages, from this process and from its session's inbox."""

    _gateway: Gateway

    def __init__(self, cancel: Callable[[], None]) -> None:
        self.steering: deque[tuple[Message, str]] = deque()
        """Each with a key that is recorded beside it, if its sender wants to know that it came."""
        self.follow_ups: deque[Message] = deque()
        self.pace: Callable[[], Awaitable[None]] | None = None
        """Awaited between turns, when no money is held, so that a slow consumer can catch up."""
        self.closed = False
        """Whether the run has taken the last message that it will."""
        self._cancel = cancel

    async def open(
        self, gateway: Gateway, earlier: Sequence[tuple[int, InboxNote]], heeds_cancel: bool
    ) -> None:
        """Take the approvals that came since the last run. A cancel from then is for that run.

        With `heeds_cancel` it is for this one, which is the same run, and was waiting.
        """
        self._gateway = gateway
        journal, session = gateway.writer.journal, gateway.writer.session
        if gateway.state.turn.pending:  # An answer could be changed until the session was claimed.
            now = await journal.inbox(session)
            earlier = [each for each in now if each in earlier or isinstance(each[1], Answered)]
        for id, posted in earlier:
            if isinstance(posted, Answered) and posted.call in gateway.state.turn.pending:
                await gateway.record(posted, id)
            elif isinstance(posted, Answered | Cancel):
                await journal.discard(session, id)
                if heeds_cancel and isinstance(posted, Cancel):
                    self._cancel()

    @contextlib.contextmanager
    def watching(self, gateway: Gateway) -> Iterator[None]:
        """During a block, look out for a cancel from another process. After it, take no more."""
        watchers: list[asyncio.Task[None]] = []

        def start() -> None:
            watchers.append(asyncio.create_task(self._watch(gateway)))

        # A short run is over before it would have been looked at.
        timer = asyncio.get_running_loop().call_later(POST_SECONDS, start)
        try:
            yield
        finally:
            self.closed = True
            timer.cancel()
            for watcher in watchers:
                watcher.cancel()

    async def _watch(self, gateway: Gateway) -> None:
        journal, session = gateway.writer.journal, gateway.writer.session
        with posts_in(journal).watching(session) as has_post:
            while True:
                has_post.clear()
                try:
                    notes = await journal.inbox(session)
                except JournalError:  # The run meets the same fault at its next step.
                    await asyncio.sleep(POST_SECONDS)
                    continue
                if any(isinstance(posted, Cancel) for _, posted in notes):
                    return self._cancel()
                await has_post.wait()

    async def deliver(self, last_call: bool = False) -> bool:
        """Add what is waiting to the conversation. `last_call`: the run ends if nothing is."""
        gateway = self._gateway
        if self.pace is not None:
            await self.pace()
        before = len(gateway.state.messages)
        while gateway.kit.notices:
            await gateway.record(Said(note(gateway.kit.notices.pop(0)), new_turn=True))
        for id, posted in await gateway.writer.journal.inbox(gateway.writer.session):
            if isinstance(posted, Cancel):
                self._cancel()
                await asyncio.Future()
            elif isinstance(posted, Steer):
                await self._take_posted(posted, id)
        while self.steering:
            await self.submit(*self.steering.popleft())
        if last_call and self.follow_ups and len(gateway.state.messages) == before:
            await self.submit(self.follow_ups.popleft())
        return len(gateway.state.messages) > before

    async def submit(self, message: Message, key: str = "") -> None:
        """Record what the user said, as the hooks leave it. Raises `Stopped` if they refuse it."""
        gateway = self._gateway
        await self._record(await screened(gateway.hooks, gateway.context(), message), None, key)

    async def _take_posted(self, posted: Steer, id: int) -> None:
        gateway = self._gateway
        if posted.passed != _names(gateway.hooks):  # Its sender had other hooks, or none.
            try:
                again = await screened(gateway.hooks, gateway.context(), posted.message)
            except Exception:
                await gateway.writer.journal.discard(gateway.writer.session, id)
                raise
            posted = replace(again, notes=(*posted.notes, *again.notes))
        await self._record(posted, id)

    async def _record(self, said: Steer, posted: int | None, key: str = "") -> None:
        await self._gateway.record(Said(said.message, key=key), posted)
        for text in said.notes:
            await self._gateway.record(Said(note(text)))


async def screened(hooks: Hooks, context: Context[Any], message: Message) -> Steer:
    """A message of the user's as the hooks leave it, with their notes and names.

    Context that is for one run only passes them apart, so that it stays apart.

    Raises:
        Stopped: A hook refused it, or ended the run.
    """
    if _POINT not in hooks.at:
        return Steer(message)
    own = message.lasting()
    text, notes = await _through_hooks(hooks, context, own.text)
    blocks: list[ContentBlock] = list(own.blocks)
    if text != own.text:
        blocks = [*own.results, Text(text), *(each for each in blocks if isinstance(each, Media))]
    for block in message.blocks:
        if isinstance(block, Text) and block.for_one_run:
            text, _ = await _through_hooks(hooks, context, block.text)
            blocks.append(replace(block, text=text))
    return Steer(replace(message, blocks=tuple(blocks)), tuple(notes), _names(hooks))


async def screened_history(gateway: Gateway, history: Sequence[Message]) -> Sequence[Message]:
    """Earlier messages, with what the user said in them as the hooks leave it."""
    if _POINT not in gateway.hooks.at:
        return history
    messages = []
    try:
        async with asyncio.timeout(gateway.scope.seconds_left(time.monotonic())):
            for message in history:
                if message.role == "user" and message.text and not message.synthetic:
                    message = (await screened(gateway.hooks, gateway.context(), message)).message
                messages.append(message)
    except TimeoutError:
        raise gateway.scope.late() from None
    return messages


async def _through_hooks(hooks: Hooks, context: Context[Any], text: str) -> tuple[str, list[str]]:
    verdict = await hooks.fire(_POINT, context, text, put=as_text)
    if verdict.end is not None or verdict.blocks:
        raise stopped(_POINT, verdict.end or "".join(verdict.blocks))
    return clean(verdict.subject), verdict.notes


def _names(hooks: Hooks) -> tuple[str, ...]:
    """What tells one set of hooks from another, across processes."""
    return tuple(map(_name, hooks.at.get(_POINT, ())))


def _name(hook: Callable[..., Any]) -> str:
    named = hook if hasattr(hook, "__qualname__") else type(hook)
    line = getattr(getattr(hook, "__code__", None), "co_firstlineno", 0)
    return f"{named.__module__}.{named.__qualname__}:{line}"
