"""The seven check forms, and running a file from top to bottom.

`(under ([script name] [cost c] [time t]) test...)` sets the scene, and each expression of each test
starts it afresh. Steps that can run at one instant run in the order written.

- `(check-expect a b)` passes if the values, or the failures, are equal.
- `(check-assert e)` passes if `e` is `#t`.
- `(check-fail e pattern)` passes if `e` fails in that way.
- `(check-error e)` passes if `e` hits a checked error, and `(check-type-error e)` if it is
  ill-typed.
- `(check-within e ([cost c] [time t]))` passes if `e` uses no more, however it ends.
- `(check-equiv a b grade)` compares two. For `'value` their values are equal, or both fail. For
  `'resource` their endings, cost and time are equal. For `'exact` their traces are too.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable

from ..core.text import printable
from . import syntax as s
from .interpreter import Interpreter, Outcome, Worlds, uncaught
from .loader import Loaded
from .notation import amount, brief, notate
from .problems import Place, Problem, counted
from .requests import TraceEvent
from .runtime import head_of
from .values import Dur, Failed, MoneyValue, equal


class Report:
    """Where the results of a run go. `ok` stays true until an error is reported.

    Args:
        out: Takes each line of output.
        err: Takes each error and warning.
        as_json: Write each of those as a JSON object.
        trace: Also write the requests of each evaluation.
    """

    def __init__(
        self,
        out: Callable[[str], object],
        err: Callable[[str], object],
        *,
        as_json: bool = False,
        trace: bool = False,
    ) -> None:
        self.ok = True
        self._out, self._err, self._as_json, self._trace = out, err, as_json, trace

    def say(self, text: str) -> None:
        """Write a line of output, made safe for a terminal."""
        self._out(printable(text))

    def problem(self, problem: Problem) -> None:
        """Report a problem, or each error of a rejected program. A warning leaves `ok` alone."""
        for each in getattr(problem, "problems", [problem]):
            self.ok &= each.kind == "warning"
            self._err(json.dumps(each.to_json()) if self._as_json else str(each))

    def warnings(self, interpreter: Interpreter) -> None:
        """Report the warnings that the checker has gathered, and clear them."""
        warnings, interpreter.checker.warnings = interpreter.checker.warnings, []
        for warning in warnings:
            self.problem(warning)

    def evaluated(self, at: Place, outcome: Outcome) -> None:
        """Write the trace of the evaluation at this place, if traces were asked for."""
        if self._trace:
            self.say(f"trace of {at}: {counted(len(outcome.trace), 'request')}, {_used(outcome)}")
            for event in outcome.trace:
                self.say(f"  {_line(event)}")


def _line(event: TraceEvent) -> str:
    words = [f"{amount(Dur(event.start))} to {amount(Dur(event.end))}", event.kind, event.site]
    if path := event.task.path:
        words.append(f"step {'.'.join(map(str, path))}")
    if event.kind == "ask":
        words.append(f"{event.tokens_in} in, {event.tokens_out} out")
    words += (amount(MoneyValue(event.charge)), event.outcome)
    said = {"prompt": event.prompt, "proposal": event.proposal, "reply": event.reply}
    words += (f"{name} {brief(text)}" for name, text in said.items() if text is not None)
    return "  ".join(words)


def run_loaded(interpreter: Interpreter, loaded: Loaded, worlds: Worlds, report: Report) -> None:
    """Run the forms, print what bare expressions give, then run the tests."""
    report.warnings(interpreter)
    for form in loaded.forms:
        if (outcome := interpreter.run(form, worlds)) is None:
            continue
        report.evaluated(form.at, outcome)
        try:
            if problem := outcome.problem:
                raise problem
            if not form.name:
                report.say(notate(outcome.result))
        except Problem as problem:
            problem.at = problem.at or form.at
            report.problem(problem)
    total, passed = Counter[str](), Counter[str]()
    for test in loaded.tests:
        fault = _run_test(interpreter, test, worlds, report)
        report.warnings(interpreter)
        total[test.at.source.name] += 1
        passed[test.at.source.name] += fault is None
        if fault is not None:
            report.problem(fault)
    for name, count in total.items():
        report.say(f"{name}: {passed[name]} of {count} test{'s' * (count != 1)} passed")


def _run_test(
    interpreter: Interpreter, test: s.Test, worlds: Worlds, report: Report
) -> Problem | None:
    if test.form == "check-type-error":
        fault = interpreter.checker.test(test)
        interpreter.checker.warnings.clear()
        return None if fault else _differs(test, "a type error", "a well-typed expression")
    if interpreter.code.checked and (fault := interpreter.checker.test(test)):
        return fault
    outcomes = []
    for subject in test.subjects:
        outcomes.append(outcome := interpreter.evaluate(subject, worlds(test.setting)))
        report.evaluated(subject.at, outcome)
        if isinstance(error := outcome.result, Problem):
            if test.form == "check-error":
                return None
            if error.at is not None and error.at.line != test.at.line:
                error.message += f" (in the test at {test.at})"
            return error
    return _judge(test, *outcomes)


def _judge(test: s.Test, first: Outcome, second: Outcome | None = None) -> Problem | None:
    result = first.result
    if second is not None:
        return _compare(test, first, second)
    if test.form == "check-assert":
        return None if result is True else _differs(test, "#t", _ending(first))
    if test.form == "check-error":
        return _differs(test, "a checked error", _ending(first))
    if isinstance(pattern := test.pattern, s.IllTyped):
        return Problem("checked error", pattern.message, pattern.at)
    if pattern is not None:
        if isinstance(result, Failed) and pattern.head in ("_", head_of(result.value)):
            return None
        return _differs(test, f"the failure {getattr(pattern.head, 'name', '_')}", _ending(first))
    for limit, used, unit in (
        (test.within.cost, first.spent, MoneyValue),
        (test.within.time, first.elapsed, Dur),
    ):
        if limit is not None and used > limit:
            return _differs(test, f"at most {amount(unit(limit))}", amount(unit(used)))
    return None


def _compare(test: s.Test, first: Outcome, second: Outcome) -> Problem | None:
    a, b = first.result, second.result
    if isinstance(a, Failed) and isinstance(b, Failed):
        same = test.grade == "value" or equal(a.value, b.value)
    else:
        same = equal(a, b)
    if not same:
        return _differs(test, _ending(second), _ending(first))
    if test.grade in ("resource", "exact") and _used(first) != _used(second):
        return _differs(test, _used(second), _used(first))
    if test.grade == "exact" and _steps(first) != _steps(second):
        return _differs(test, f"the trace {_steps(second)}", f"the trace {_steps(first)}")
    return None


def _used(outcome: Outcome) -> str:
    return f"{amount(MoneyValue(outcome.spent))} in {amount(Dur(outcome.elapsed))}"


def _steps(outcome: Outcome) -> list[tuple[object, ...]]:
    return [(e.kind, e.site, e.charge, e.start, e.end, e.outcome) for e in outcome.trace]


def _ending(outcome: Outcome) -> str:
    if isinstance(outcome.result, Failed):
        return f"the failure {uncaught(outcome.result).message}"
    return brief(outcome.result)


def _differs(test: s.Test, expected: str, found: str) -> Problem:
    message = f"this {test.form} does not hold"
    return Problem("failed test", message, test.at, expected=expected, found=found)
