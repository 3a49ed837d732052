"""Crossing between blocking code and the event loop, in both directions."""

import asyncio
import contextlib
import inspect
import itertools
import os
import queue
import selectors
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from .inheritance import context_for_new_work, unattached

T = TypeVar("T")

_IDLE_SECONDS = 10

_Job = Callable[[], Callable[[], None]]
"""Does the work, and returns what reports it."""
_idle: list[queue.SimpleQueue[_Job]] = []
_loops: dict[asyncio.AbstractEventLoop | None, asyncio.AbstractEventLoop] = {}
"""The loop that serves `run_blocking`, under None; and one for each of these that blocks on it."""
_lock = threading.Lock()


def start_daemon(name: str, function: Callable[..., object], *args: Any) -> None:
    """A thread that belongs to no run, and holds up no exit."""
    with unattached():
        threading.Thread(target=function, args=args, name=name, daemon=True).start()


def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> asyncio.Future[T]:
    """Run a blocking function in a thread, with the caller's context variables.

    Unlike asyncio's executor, this never queues one function behind another, and a function that
    is abandoned at a deadline holds up neither `asyncio.run` nor the interpreter's exit.
    """
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = queue.SimpleQueue()
        start_daemon("norma-worker", _work, jobs)
    jobs.put(job_for(future, partial(function, *args, **kwargs)))
    return future


def job_for(future: asyncio.Future[T], work: Callable[[], T]) -> _Job:
    """What another thread runs, with the caller's context variables, to complete the future."""
    context = context_for_new_work()

    def settle(setter: Callable[[Any], None], outcome: Any) -> None:
        if not future.done():
            setter(outcome)

    def report(setter: Callable[[Any], None], outcome: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            future.get_loop().call_soon_threadsafe(settle, setter, outcome)

    def job() -> Callable[[], None]:
        try:
            return partial(report, future.set_result, context.run(work))
        except StopIteration:  # A future cannot carry it.
            return partial(report, future.set_exception, RuntimeError("raised StopIteration"))
        except BaseException as error:
            return partial(report, future.set_exception, error)

    return job


async def iterate_in_thread(items: Iterable[T]) -> AsyncGenerator[T, None]:
    """Take each item as it is wanted, all in one thread, as a database's cursor needs."""
    loop, jobs = asyncio.get_running_loop(), queue.SimpleQueue[_Job | None]()

    def serve() -> None:
        while job := jobs.get():
            job()()

    def take() -> Iterator[T]:
        yield from items

    start_daemon("norma-iterator", serve)
    taking = take()
    try:
        while True:
            future: asyncio.Future[list[T]] = loop.create_future()
            jobs.put(job_for(future, lambda: list(itertools.islice(taking, 1))))
            if not (taken := await future):
                return
            yield taken[0]
    finally:
        jobs.put(None)


def _work(jobs: queue.SimpleQueue[_Job]) -> None:
    while True:
        try:
            report = jobs.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            with contextlib.suppress(ValueError):  # Just taken, so a job is on its way.
                return _idle.remove(jobs)
        else:
            _idle.append(jobs)  # Before reporting, so that the caller's next job finds this thread.
            report()
            del report


def wake_from_anywhere(future: asyncio.Future[None]) -> None:
    """Complete a future from any thread, unless it is done or its loop has closed."""
    with contextlib.suppress(RuntimeError):
        future.get_loop().call_soon_threadsafe(wake, future)


def wake(future: asyncio.Future[None] | None) -> None:
    """Complete a future that something waits on, unless there is none or it is done."""
    if future is not None and not future.done():
        future.set_result(None)


class LockForEachLoop:
    """Tasks of one event loop take turns. Another loop's do not wait for them.

    A loop can be blocked on work in another, so waiting across loops could last for ever.
    """

    def __init__(self) -> None:
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    def here(self) -> asyncio.Lock:
        """The running loop's lock, which is made on first use."""
        loop = asyncio.get_running_loop()
        return self._locks.get(loop) or self._locks.setdefault(loop, asyncio.Lock())


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that may be sync or async, without blocking the event loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await in_thread(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end from blocking code, even inside a running event loop.

    It runs on a loop that lasts, so connections are reused from one call to the next. Ctrl-C
    cancels it and waits for it to clean up; a second Ctrl-C stops waiting.
    """
    loop = _lasting_loop()
    outcome: Future[T] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def relay() -> None:
        try:
            outcome.set_result(await work)
        except BaseException as error:
            outcome.set_exception(error)

    def start() -> None:
        tasks.append(loop.create_task(relay()))

    loop.call_soon_threadsafe(start, context=context_for_new_work())
    try:
        with _stepping_aside() if _has_greenlets() else contextlib.nullcontext():
            return outcome.result()
    finally:
        if not outcome.done():
            try:
                loop.call_soon_threadsafe(lambda: loop.call_soon(tasks[0].cancel))
                outcome.exception()
            finally:
                loop.call_soon_threadsafe(lambda: tasks[0].cancel())


def in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine that belongs to no run, and outlasts the caller's event loop."""
    with unattached():
        return asyncio.run_coroutine_threadsafe(work, _lasting_loop())


def _lasting_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        current = asyncio._get_running_loop()
        caller = current if current in _loops.values() else None
        if caller not in _loops:
            loop = _loops[caller] = _new_loop()
            start_daemon("norma-loop", loop.run_forever)
        return _loops[caller]


def _has_greenlets() -> bool:
    """Whether gevent has made this process's threads greenlets, all in one real thread."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


@contextlib.contextmanager
def _stepping_aside() -> Iterator[None]:
    """asyncio notes the running loop by real thread, so other greenlets would take it for theirs.

    Then no second loop could start, and Django would refuse its database to all of them.
    """
    running = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(running)


def _new_loop() -> asyncio.AbstractEventLoop:
    if not _has_greenlets():
        return asyncio.new_event_loop()

    class Selector(selectors.DefaultSelector):
        def select(self, timeout: float | None = None) -> Any:
            with _stepping_aside():
                return super().select(timeout)

    return asyncio.SelectorEventLoop(Selector())


def _forget_threads() -> None:
    global _lock
    _lock = threading.Lock()
    _idle.clear()
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
