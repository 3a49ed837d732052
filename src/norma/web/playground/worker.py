"""Reads a program from standard input, checks and runs it, and writes its findings."""

import sys
from contextlib import suppress
from functools import partial

import msgspec

from ...core.text import keep_ends, one_line
from ...lang.checks import Report, run_loaded
from ...lang.forms import head
from ...lang.interpreter import Interpreter, Outcome
from ...lang.loader import Loaded
from ...lang.problems import Place, Problem, Source, syntax_error
from ...lang.reader import read, source_of
from ...lang.scripted import Scripted
from ...lang.summary import summaries
from .findings import Evaluated, Fault, Findings, Request, Trace

STEPS = 2_000_000
MEMORY = 512 << 20
_CPU_SECONDS = 20
"""For when the server, which would stop it sooner, has died."""
_MOST_SHOWN = 100
"""Of one evaluation's requests, and of its lines of output."""


class _Collector(Report):
    def __init__(self, into: Evaluated) -> None:
        self._into = into

    def say(self, text: str) -> None:
        if not self._into.is_test:  # All that is said of a test is a count.
            self.print(text)

    def print(self, text: str) -> None:
        if (lines := len(self._into.output)) <= _MOST_SHOWN:
            self._into.output.append(keep_ends(text, 2000) if lines < _MOST_SHOWN else "…")

    def problem(self, problem: Problem) -> None:
        if isinstance(problem.__context__, MemoryError):  # Here it is a limit, with a figure.
            raise MemoryError
        self._into.faults += _faults(problem, self._into.line)

    def evaluated(self, at: Place, outcome: Outcome) -> None:
        events = sorted(outcome.trace, key=lambda event: event.start)
        shown = [
            Request(
                each.kind, one_line(each.site, 80), each.start, each.end, each.charge, each.outcome
            )
            for each in events[:_MOST_SHOWN]
        ]
        if shown:
            left_out = len(events) - len(shown)
            self._into.traces.append(Trace(outcome.spent, outcome.elapsed, shown, left_out))


def examine(source: Source) -> Findings:
    interpreter = Interpreter(steps=STEPS)
    try:
        for form in read(source):
            if head(form) == "use":
                raise syntax_error(form.at, "the playground reads no files: paste that one in")
        loaded = interpreter.load(source)
    except Problem as problem:
        return Findings(_faults(problem))
    checker, found = interpreter.checker, Findings()
    found.faults = [fault for warning in checker.warnings for fault in _faults(warning)]
    checker.warnings.clear()
    found.definitions = list(map(str, summaries(loaded.forms, checker)))
    parts = [(form.at, Loaded(forms=[form])) for form in loaded.forms]
    for at, part in parts + [(test.at, Loaded(tests=[test])) for test in loaded.tests]:
        text = source.text[at.offset : at.offset + 200].partition("\n")[0]
        report = _Collector(done := Evaluated(at.line, text, bool(part.tests)))
        run_loaded(interpreter, part, partial(Scripted, echo=report.print), report)
        if done.is_test or done.output or done.traces or done.faults:
            found.evaluated.append(done)
    return found


def _faults(problem: Problem, otherwise: int = 0) -> list[Fault]:
    faults = []
    for each in getattr(problem, "problems", [problem]):
        line, column = otherwise, 0
        if (at := each.at) and not at.source.builtin:
            before = at.source.text[at.source.starts[at.line - 1] : at.offset]
            line, column = at.line, len(before.encode("utf-16-le")) // 2
        message = keep_ends(each.message, 2000)
        faults.append(Fault(each.kind, message, line, column, each.expected, each.found))
    return faults


def main() -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))
    found = None
    with suppress(MemoryError):
        found = examine(source_of("playground", sys.stdin.buffer.read().decode(errors="replace")))
    full = Findings([Fault("limit", f"the program needs over {MEMORY >> 20} MiB of memory")])
    sys.stdout.buffer.write(msgspec.json.encode(found or full))


if __name__ == "__main__":
    main()
