"""Which scopes are open around the running code.

A block covers all that is written or started inside it. A context variable says most of that, but
is wrong in two places. A generator has no context of its own, so its block is also tied to its
frame, and found on the stack. And a connection keeps the context of whoever last read from it, so
a request that arrives there is not bound by a block that has since closed.
"""

import asyncio
import contextvars
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import NamedTuple

from ..core.failures import SetupError
from ..system.inheritance import follow_work, inherited
from ..system.tasks import corrections, follow_tasks
from .ledger import Scope

_ENTERING = ("__enter__", "__aenter__", "enter_context", "enter_async_context")
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_THREAD_POOLS = ("anyio._backends.", "concurrent.futures.thread", "trio._threads")
_ON_ARRIVAL = ("data_received", "buffer_updated", "connection_made", "datagram_received")


class _Around(NamedTuple):
    """The scopes in a context."""

    binding: tuple[Scope, ...] = ()
    """The code was started inside these, so once they close it may not ask."""
    passing: tuple[Scope, ...] = ()
    """It only shares a context with these. They count while they are open."""
    left: tuple[Scope, ...] = ()
    """Generators' scopes that `unattached` has stepped out of."""


_NONE = _Around()
_in_generators: dict[FrameType, list[Scope]] = {}


def open_scopes() -> tuple[Scope, ...]:
    """The scopes that an ask made here draws on."""
    around = _here()
    return (*around.binding, *(scope for scope in around.passing if not scope.closed))


def enclosing_scopes() -> tuple[Scope, ...]:
    """Those of them that a scope opened here lies inside, for as long as it lasts."""
    return _here().binding


def enter_scope(scope: Scope, caller: FrameType | None = None) -> Scope:
    """Put what follows, and all tasks, threads and processes that it starts, under a scope.

    Args:
        scope: Close it with `leave_scope`.
        caller: The frame of the user's `with` statement, if it is one.

    Raises:
        SetupError: The block is entered where nothing that follows could see it.
    """
    owner = None if caller is None else _owner(caller)
    follow_work()
    if caller is not None or scope.capped or scope.limits.seconds is not None:
        follow_tasks()
    around = _around.get() or _NONE
    if owner is not None and owner.f_code.co_flags & _GENERATOR:
        _in_generators.setdefault(owner, []).append(scope)
        scope.when_closed(lambda: _forget(owner, scope))
        # A test's fixture is a generator too, and means to cover the code that reads it.
        passing = [each for each in around.passing if not each.closed]
        _around.set(around._replace(passing=(*passing, scope)))
    else:
        _around.set(around._replace(binding=(*around.binding, scope)))
    return scope


def leave_scope(scope: Scope) -> None:
    """Close a scope, and no other."""
    scope.close()
    around = _around.get() or _NONE
    binding = tuple([each for each in around.binding if each is not scope])
    passing = tuple([each for each in around.passing if each is not scope])
    _around.set(
        _Around(binding, passing, around.left) if binding or passing or around.left else None
    )


def _owner(frame: FrameType) -> FrameType:
    """The frame whose block it is, past any context managers that enter it for that one."""
    while (caller := frame.f_back) is not None:
        is_managed = frame.f_code.co_flags & _GENERATOR and caller.f_code.co_name in _ENTERING
        is_ours = frame.f_globals.get("__name__") == follow_work.__module__
        if not (is_managed or is_ours or frame.f_code.co_name in _ENTERING):
            break
        frame = caller
    if frame.f_globals.get("__name__", "").startswith(_THREAD_POOLS):
        raise SetupError(
            "this `with Budget` is entered in a pool's thread, as a sync FastAPI dependency is, so "
            "it would cover nothing: make that `async def`, or use Budget(...).open() and pass "
            "budget=scope"
        )
    return frame


def _forget(frame: FrameType, scope: Scope) -> None:
    _in_generators[frame].remove(scope)
    if not _in_generators[frame]:
        del _in_generators[frame]


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _written_inside() -> list[Scope]:
    """The scopes of the generators that are running this code."""
    if not _in_generators:
        return []
    return [scope for frame in _stack() for scope in _in_generators.get(frame, ())]


def _here() -> _Around:
    around = _around.get() or _NONE
    written = [scope for scope in _written_inside() if scope not in around.left]
    if not written:
        return around
    # Other generators that happen to be read from the same context have no say in this one.
    others = {scope for scopes in list(_in_generators.values()) for scope in scopes}
    passing = tuple([scope for scope in around.passing if scope not in others])
    return _Around(tuple(dict.fromkeys([*around.binding, *written])), passing, around.left)


def _hand_on() -> _Around | None:
    around = _here()
    passing = tuple([scope for scope in around.passing if not scope.closed])
    return _Around(around.binding, passing) if around.binding or passing else None


def _leave() -> _Around | None:
    written = _written_inside()
    return _Around(left=tuple(written)) if written else None


_around: contextvars.ContextVar[_Around | None] = inherited(
    "norma_scopes", hand_on=_hand_on, leave=_leave, to_processes=True
)


def _correction(loop: asyncio.AbstractEventLoop) -> Callable[[], object] | None:
    around = _for_a_task(loop)
    return None if around is None else partial(_around.set, around)


corrections.append(_correction)


def _for_a_task(loop: asyncio.AbstractEventLoop) -> _Around | None:
    """None if the context that a task would inherit is right as it is."""
    around = _around.get() or _NONE
    if around.binding and asyncio.current_task(loop) is None and _is_arrival():
        return _Around(passing=(*around.passing, *around.binding))
    return _here() if _written_inside() else None


def _is_arrival() -> bool:
    return any(frame.f_code.co_name in _ON_ARRIVAL for frame in _stack())
