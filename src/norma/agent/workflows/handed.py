"""The errors that a workflow's function was handed, and which of them nothing has built on."""

import asyncio
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from .branches import Branches

StepT = TypeVar("StepT")


class _Handed(NamedTuple, Generic[StepT]):
    step: StepT
    original: BaseException
    reaches: set[asyncio.Task[Any]]
    """The task that was handed it, and those above."""
    when: int


class HandedErrors(Generic[StepT]):
    """If one of these gets out of the function, its step can be tried again."""

    def __init__(self, branches: Branches) -> None:
        self._branches = branches
        self._errors: dict[BaseException, _Handed[StepT]] = {}

    def add(self, given: BaseException, step: StepT, original: BaseException) -> None:
        """Note that the running task is given an error, which may be a copy of the step's own."""
        branches = self._branches
        self._errors[given] = _Handed(step, original, {*branches.lineage()}, branches.changes)

    def go_on(self) -> None:
        """The running task takes a step, which may rest on any error that it can know of."""
        if not self._errors:
            return
        task = asyncio.current_task()
        branch = task and self._branches.running.get(task)
        self._errors = {
            error: handed
            for error, handed in self._errors.items()
            if branch and task not in handed.reaches and branch.number < handed.when
        }

    def steps_behind(self, error: BaseException) -> Iterator[StepT]:
        """Those whose errors are this one, its causes or its members."""
        causes = [error]
        for cause in causes:
            if cause in self._errors:
                yield self._errors[cause].step
            inner = cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
            linked = (*inner, cause.__cause__, cause.__context__)
            causes += [each for each in linked if each is not None and each not in causes]

    def original(self, error: BaseException) -> BaseException:
        """The step's own error, if this is a copy of that."""
        return self._errors[error].original if error in self._errors else error
