"""The interactive prompt."""

from collections.abc import Callable

from ..core.failures import SetupError
from .checks import Report, run_loaded
from .interpreter import Interpreter, Worlds
from .problems import Problem, Source
from .reader import Unfinished, read, source_of
from .summary import Summary


def converse(
    interpreter: Interpreter,
    worlds_for: Callable[[Interpreter], Worlds],
    report: Report,
    line: Callable[[bool], str],
) -> None:
    """`line` reads one line, and is told whether a form is open. It ends with `EOFError`."""
    interpreter.namespace.redefinable = True
    while True:
        try:
            if (source := _entry(line)) is None:
                return
            with interpreter.namespace.all_or_nothing():
                loaded, worlds = interpreter.load(source), worlds_for(interpreter)
            run_loaded(interpreter, loaded, worlds, report)
            for form in loaded.forms:
                bound = form.name and interpreter.code.value(form) is not None
                if bound and form.kind != "grant" and interpreter.code.checked:
                    report.say(str(Summary.of(form, interpreter.checker)))
        except Problem as problem:
            report.problem(problem)
        except SetupError as error:
            report.problem(Problem("checked error", str(error)))
        except KeyboardInterrupt:
            report.say("interrupted")


def _entry(line: Callable[[bool], str]) -> Source | None:
    text = ""
    while True:
        try:
            text += line(bool(text)) + "\n"
        except EOFError:
            return source_of("input", text) if text else None
        try:
            read(source := source_of("input", text))
        except Unfinished:
            continue
        return source
