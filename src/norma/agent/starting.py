"""The ways to start a run, which an agent and a session share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar, Unpack, overload

from ..core.events import Emit
from ..core.failures import Failure
from ..core.messages import Prompt, user_message
from ..core.result import Result
from ..core.typevars import ContextT, OutputT
from ..gateway.gateway import ignore
from ..system.threads import run_blocking
from .run.active import ActiveRun
from .run.request import RunOptions, RunRequest
from .run.stream import Run

T = TypeVar("T")


class Runs(ABC, Generic[ContextT, OutputT]):
    """`run`, `run_sync` and `stream`."""

    output: Any
    """The type of the answer, for runs that name none."""

    @abstractmethod
    def prepare(self, request: RunRequest, emit: Emit = ignore) -> ActiveRun:
        """The run for a request, not yet opened."""

    async def perform(self, request: RunRequest) -> Result[Any]:
        """`run`, for a request that is made already."""
        run = self.prepare(request)
        return await run.work(run.harness.drive)

    def watch(self, request: RunRequest) -> Run[Any]:
        """`stream`, for a request that is made already."""
        return Run(partial(self.prepare, request))

    @overload
    async def run(
        self, prompt: Prompt, **options: Unpack[RunOptions[ContextT]]
    ) -> Result[OutputT]: ...
    @overload
    async def run(
        self, prompt: Prompt, *, output: type[T], **options: Unpack[RunOptions[ContextT]]
    ) -> Result[T]: ...
    @overload
    async def run(
        self, prompt: Prompt, *, output: Any, **options: Unpack[RunOptions[ContextT]]
    ) -> Result[Any]: ...
    async def run(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[RunOptions[ContextT]]
    ) -> Result[Any]:
        """Work a prompt to its end.

        A new prompt closes every call that has not run, even an approved one. After a run that was
        cancelled, crashed or had no reply, it comes with a note that withdraws the last prompt.

        Args:
            prompt: Text, or a list of text, paths and `Media`. A path attaches a text file, an
                image or a PDF, and a message may have 32 MB in all.
            output: The answer's type: a dataclass, TypedDict, msgspec or pydantic type, a list or
                union of those, a plain type, or a JSON Schema. An answer is read as a `Tool`'s
                input is.
            options: Such as `context`, `budget`, `model` and `check`: see `RunOptions`.

        Raises:
            Failure: For any ending but `completed`. Its `result` has what was done and spent.
        """
        return await self.perform(self._request(prompt, output, options))

    @overload
    def run_sync(
        self, prompt: Prompt, **options: Unpack[RunOptions[ContextT]]
    ) -> Result[OutputT]: ...
    @overload
    def run_sync(
        self, prompt: Prompt, *, output: type[T], **options: Unpack[RunOptions[ContextT]]
    ) -> Result[T]: ...
    @overload
    def run_sync(
        self, prompt: Prompt, *, output: Any, **options: Unpack[RunOptions[ContextT]]
    ) -> Result[Any]: ...
    def run_sync(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[RunOptions[ContextT]]
    ) -> Result[Any]:
        """`run`, for blocking code. It works inside a notebook's running loop too."""
        return run_blocking(self.run(prompt, output=output, **options))

    @overload
    def stream(self, prompt: Prompt, **options: Unpack[RunOptions[ContextT]]) -> Run[OutputT]: ...
    @overload
    def stream(
        self, prompt: Prompt, *, output: type[T], **options: Unpack[RunOptions[ContextT]]
    ) -> Run[T]: ...
    @overload
    def stream(
        self, prompt: Prompt, *, output: Any, **options: Unpack[RunOptions[ContextT]]
    ) -> Run[Any]: ...
    def stream(
        self, prompt: Prompt, *, output: Any = None, **options: Unpack[RunOptions[ContextT]]
    ) -> Run[Any]:
        """`run`, with its events: `async with agent.stream(prompt) as run`."""
        return self._watch(lambda: self._request(prompt, output, options))

    def _request(self, prompt: Prompt, output: Any, options: RunOptions[Any]) -> RunRequest:
        wanted = self.output if output is None else output
        return RunRequest.of(user_message(prompt), wanted, options)

    def _watch(self, make: Callable[[], RunRequest]) -> Run[Any]:
        try:
            request = make()
        except Failure as failure:  # Such as an empty prompt from a browser.
            request = RunRequest(refusal=failure)
        return self.watch(request)
