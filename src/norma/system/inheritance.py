"""Context variables that follow work into threads, as asyncio makes them follow it into tasks.

A thread starts with an empty context, so work that is handed to one would leave its budget behind.
Python has no hook for that. So the three ways of handing work over are wrapped, to pass on these
variables and no others. Where none of them is set, the wrappers change nothing.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_Values = dict[ContextVar[Any], Any]
_variables: list[ContextVar[Any]] = []


def inherited(name: str) -> ContextVar[Any]:
    """A new variable of this kind, which starts as None."""
    _variables.append(variable := ContextVar[Any](name, default=None))
    return variable


@functools.cache
def follow_threads() -> None:
    """From now on, in the whole process."""
    start, when_done = threading.Thread.start, Future[Any].add_done_callback
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def starting(thread: threading.Thread) -> None:
        if values := _current():
            own = thread.run

            def run() -> None:
                vars(thread).pop("run")  # So that a finished thread keeps no run alive.
                _run(values, own)

            vars(thread)["run"] = run
        start(thread)

    @functools.wraps(submit)
    def submitting(
        pool: ThreadPoolExecutor, function: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> Future[T]:
        if not (values := _current()):
            return submit(pool, function, *args, **kwargs)
        with unattached():  # A worker that starts now goes on to serve others.
            return submit(pool, _run, values, function, *args, **kwargs)

    @functools.wraps(when_done)
    def following(future: Future[T], fn: Callable[[Future[T]], object]) -> None:
        when_done(future, functools.partial(_run, values, fn) if (values := _current()) else fn)

    Future.add_done_callback = following  # type: ignore[method-assign, assignment]
    threading.Thread.start = starting  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submitting  # type: ignore[method-assign, assignment]


def unattached() -> contextlib.AbstractContextManager[None]:
    """What runs or starts inside is under none of the budgets and runs around it."""
    return _holding(dict.fromkeys(_variables))


def _current() -> _Values:
    return {variable: value for variable in _variables if (value := variable.get()) is not None}


def _run(values: _Values, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    with _holding(values):
        return function(*args, **kwargs)


@contextlib.contextmanager
def _holding(values: _Values) -> Iterator[None]:
    tokens = [variable.set(value) for variable, value in values.items()]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)
