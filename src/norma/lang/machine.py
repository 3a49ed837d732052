"""The evaluator. It runs tasks until all wait for the world, and does no I/O of its own.

A compiled function is a generator. It yields a frame to call it, and an action to have the machine
do it. Last it yields `[result]`, or `[frame]` for a tail call: returning would raise StopIteration,
which costs as much as all the rest of a call.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterable
from types import GeneratorType
from typing import NamedTuple, Protocol

from .problems import Place, Problem, checked_error
from .requests import PENDING, World, WorldRequest
from .scopes import ProgramBudget
from .shapes import RESOURCES, failed
from .tasks import RunningWorkflow, WorkflowTask
from .values import CallFrame, Data, Dur, Failed, MoneyValue, ProgramValue

MAX_STEPS = 20_000_000
STEPS_A_CALL = 2
MAX_DEPTH = 3_000_000
_SLICE = 20_000
"""Calls between two pauses, in which a live driver lets its requests and a cancel get on."""


class Observe:
    """Asks the machine for the money and time that the task has left."""


class Caller:
    """Asks for the code of the frame that waits for this one, if any does."""


class Print(NamedTuple):
    """Asks the machine to have the world print a line."""

    text: str


class Enter(NamedTuple):
    """Asks the machine to run `body` within `cost` micro-dollars and `time` milliseconds."""

    cost: float
    time: float
    body: CallFrame


class SourceMap(Protocol):
    """Leads from an error in generated code back to the program's source."""

    def locate(self, error: BaseException, callers: Iterable[CallFrame]) -> Place | None:
        """Find where an error arose, from its traceback or else from the nearest of `callers`."""

    def unbound(self, error: NameError) -> Problem:
        """Make the error for a top-level name that was used before it had a value."""


class Machine:
    """One evaluation. Its driver calls `advance`, and `wake` as each request is answered.

    Args:
        frame: The compiled expression to evaluate.
        steps: The most steps that it may take.
    """

    def __init__(
        self, world: World, code: SourceMap, frame: CallFrame, budget: ProgramBudget, steps: int
    ) -> None:
        self.result: ProgramValue = PENDING
        """In the end a value or a `Failed`."""
        self._world, self._code, self._steps = world, code, steps
        self.busy = False
        """Whether it only paused, and is to advance again before any task is woken."""
        self._calls_left, self._pause_at = steps // STEPS_A_CALL, 0
        self._ready = [WorkflowTask(frame, budget, None, 0)]
        """The task to run next is last."""

    def wake(self, task: WorkflowTask, result: ProgramValue) -> None:
        """Let a waiting task go on, with a value or a `Failed`, at the next `advance`."""
        task.incoming = result
        self._ready.append(task)

    def advance(self) -> bool:
        """Run the tasks that can run, for one slice. True once the evaluation has ended.

        Raises:
            Problem: The program met a checked error, or passed a limit on steps, depth or memory.
        """
        ready = self._ready
        if not self.busy:
            ready.sort()
        self._pause_at = max(0, self._calls_left - _SLICE)
        self.busy = False
        while ready and not self.busy:
            if (task := ready.pop()).stack:
                try:
                    self._run(task)
                except Problem as problem:
                    problem.at = problem.at or self._code.locate(problem, reversed(task.stack))
                    raise
                except NameError as error:
                    raise self._code.unbound(error) from None
                except MemoryError:
                    task.stack.clear()
                    raise checked_error("the machine has no more memory for it") from None
        return self.result is not PENDING

    def _run(self, task: WorkflowTask) -> None:
        stack, value, calls_left = task.stack, task.incoming, self._calls_left
        push, pop, pause_at = stack.append, stack.pop, self._pause_at
        frame, failure = pop(), value if type(value) is Failed else None
        while True:
            try:
                if failure is None:
                    value = frame.send(value)
                else:
                    thrown, failure = failure, None
                    value = frame.throw(thrown.with_traceback(None))
            except Failed as raised:
                raised.at = raised.at or self._code.locate(raised, stack[:-50:-1])
                if not stack:
                    self._fail(task, raised)
                    break
                frame, failure = pop(), raised
                continue
            if type(value) is list:
                next(frame, None)
                if type(value := value[0]) is not GeneratorType:
                    if not stack:
                        self._finish(task, value)
                        break
                    frame = pop()
                    continue
            else:
                push(frame)
                if type(value) is not GeneratorType:
                    if (value := self._act(task, value)) is PENDING:
                        break
                    if type(value) is not GeneratorType:
                        frame, failure = pop(), value if type(value) is Failed else None
                        continue
                if len(stack) > MAX_DEPTH:
                    raise checked_error(f"calls nest over {MAX_DEPTH:,} deep")
            frame, value = value, None
            if (calls_left := calls_left - 1) < pause_at:
                if calls_left < 0:
                    raise checked_error(f"the run took over {self._steps:,} steps")
                push(frame)
                self.wake(task, None)
                self.busy = True
                break
        self._calls_left = calls_left

    def _act(self, task: WorkflowTask, action: ProgramValue) -> ProgramValue:
        """Gives a value, a `Failed`, a frame to call, or `PENDING`."""
        if isinstance(action, WorldRequest):
            task.sent += 1
            try:
                return self._world.send(task, action)  # type: ignore[arg-type]
            except Failed as failure:
                return failure
        if type(action) is RunningWorkflow:
            if not action.steps:
                return []
            task.sent += 1
            task.waits_on = action
            free = [n for n in reversed(range(len(action.steps))) if not action.blocked[n]]
            self._ready += [_start(task, action, position) for position in free]
            return PENDING
        if type(action) is Enter:
            budget = task.budget.within(action.cost, action.time, self._world.now())
            return _within(task, budget, action.body)
        if type(action) is Caller:
            return task.stack[-2].gi_code if len(task.stack) > 1 else None  # type: ignore[attr-defined]
        if type(action) is Print:
            self._world.print(action.text)
            return None
        task.sent += 1
        cost, time = self._world.remaining(task)
        return Data(RESOURCES.constructors["Resources"], MoneyValue(cost), Dur(time))

    def _finish(self, task: WorkflowTask, value: ProgramValue) -> None:
        if (parent := task.parent) is None or (flow := parent.waits_on) is None:
            self.result = value
            return
        flow.results[task.position] = value
        del flow.running[task.position]
        for position in flow.plan.unblocks[task.position]:
            flow.blocked[position] -= 1
            if not flow.blocked[position]:
                step = _start(parent, flow, position)
                if not self._ready or self._ready[-1] < step:
                    self._ready.append(step)
                else:
                    insort(self._ready, step)
        if not flow.running:
            parent.waits_on = None
            self.wake(parent, flow.results)

    def _fail(self, task: WorkflowTask, failure: Failed) -> None:
        if (parent := task.parent) is None:
            self.result = failure
            return
        cancelled, pending = list[WorkflowTask](), [parent]
        while pending:
            if (flow := (above := pending.pop()).waits_on) is not None:
                above.waits_on = None
                pending += flow.running.values()
                cancelled += flow.running.values()
        for step in cancelled:
            step.stack.clear()
        # Those that were ready sort before all others, so the parent takes their place.
        while self._ready and not self._ready[-1].stack:
            self._ready.pop()
        self._world.cancel(cancelled)
        self.wake(parent, failure)


def _start(parent: WorkflowTask, flow: RunningWorkflow, position: int) -> WorkflowTask:
    step = flow.steps[position]
    frame = step.code(*step.captured, *[flow.results[n] for n in flow.plan.after[position]])
    task = flow.running[position] = WorkflowTask(frame, parent.budget, parent, position)
    return task


def _within(task: WorkflowTask, budget: ProgramBudget, body: CallFrame) -> CallFrame:
    outer, task.budget = task.budget, budget
    try:
        value = yield body
    finally:
        task.budget = outer
    yield [value]


def check_deadline(task: WorkflowTask, now: int) -> None:
    """Fail with `PastDeadline` if the task's time is up at `now`."""
    if now >= task.budget.deadline:
        raise failed("PastDeadline", detail="time was up before the request could be sent")
