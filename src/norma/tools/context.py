"""What a tool is given besides its input."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from ..core.changes import Change
from ..permissions import Permissions

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Kit:
    """What a session's tools keep from one call to the next, such as files read and processes."""

    def __init__(self) -> None:
        self._things: dict[Callable[[], Any], Any] = {}
        self.notices: list[str] = []
        """News for the model, such as a process's exit. The loop passes it on between turns."""

    def get(self, make: Callable[[], T]) -> T:
        """The session's one `make()`. If it has `__aexit__`, that runs when the session closes."""
        if make not in self._things:
            self._things.setdefault(make, make())  # Atomic, for tools that run in threads.
        return cast(T, self._things[make])

    def share(self, make: Callable[[], Any], other: "Kit") -> None:
        """Use another kit's `make()`, which must need no closing."""
        self._things[make] = other.get(make)

    async def close(self) -> None:
        """Forget everything, and exit each async context manager in it, the newest first."""
        things, self._things = self._things, {}
        async with AsyncExitStack() as stack:
            for thing in things.values():
                if isinstance(thing, AbstractAsyncContextManager):
                    stack.push_async_exit(thing)


async def _unrecorded(change: Change) -> None:
    """Outside a run there is no journal."""


@dataclass(frozen=True, slots=True)
class Context(Generic[T_co]):
    """Passed to a tool's parameter of this type, which the model never sees."""

    value: T_co
    """The run's `context=`."""
    call_id: str
    """Unique in the session, so it can serve as an idempotency key. Empty outside a call."""
    session_id: str
    root: Path
    """The project folder: absolute, with links resolved."""
    permissions: Permissions = field(repr=False)
    kit: Kit = field(repr=False)
    progress: Callable[[str], None] = field(default=lambda text: None, repr=False)
    """Emit a `Progress` event. It may be called from any thread."""
    changing: Callable[[Change], Awaitable[None]] = field(default=_unrecorded, repr=False)
    """Record a change to a file before making it, so that a rewind can undo it."""
    reply: str | None = None
    """What `Session.answer` said to this call, after it paused the run."""
    in_plan_mode: bool = field(default=False, repr=False)
    """Whether the call was cleared under plan mode, its own agent's or that of one above."""
