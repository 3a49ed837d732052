"""`norma lang`. Only a live run imports what it needs, so that scripted tests start fast."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.failures import Failure, NeedsApproval, SetupError
from ..core.money import show_spend
from ..core.text import printable
from ..lang.checks import Report, run_loaded
from ..lang.interpreter import Interpreter, Worlds
from ..lang.loader import Loaded
from ..lang.machine import MAX_STEPS
from ..lang.problems import Problem
from ..lang.reader import MAX_SOURCE, read_file, read_stream
from ..lang.scripted import ScriptedWorld
from .options import F, model_options, project_options

if TYPE_CHECKING:
    from ..core.result import Result
    from ..lang.program import Program

_GRANTING = [
    click.option("--grant", multiple=True, metavar="NAME[=TO]", help="Allow a grant, and bind it."),
    click.option("--python", metavar="EXE", help="Allow every kernel, and run it with this."),
    click.option("--human", multiple=True, metavar="NAME=HOW", help="tty, pause or unattended."),
    click.option("--no-sandbox", is_flag=True, help="Run kernels with all your rights."),
    click.option("--deny", multiple=True, metavar="RULE", help="Such as 'Read(.env)'."),
    click.option("--cost", metavar="DOLLARS", help="The most that the whole run may spend."),
    click.option("--time", metavar="SPAN", help="The longest that the whole run may work."),
    click.option("--max-turns", type=int, metavar="N", help="The most asks; 0 for no limit."),
]
_format = click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json"]),
    default="text",
    help="With json, each problem is one object on a line.",
)
_steps = click.option(
    "--max-steps",
    type=click.IntRange(1),
    default=MAX_STEPS,
    metavar="N",
    help="The most steps in one evaluation.",
)
_trace = click.option("--trace", is_flag=True, help="Print each evaluation's trace and totals.")
_live = click.option("--live", is_flag=True, help="Use real models and tools; ignore scripts.")
_no_check = click.option("--no-check", is_flag=True, help="Skip the type and effect checker.")


def _operator_options(command: F) -> F:
    for option in reversed(_GRANTING):
        command = option(command)
    return model_options(project_options(command))


def _report(style: str = "text", trace: bool = False) -> Report:
    return Report(click.echo, partial(click.echo, err=True), as_json=style == "json", trace=trace)


@click.group()
def lang() -> None:
    """Check, test and run µNorman programs."""


@lang.command()
@click.argument("files", nargs=-1, required=True)
@_trace
@_no_check
@_format
@_steps
@_live
@_operator_options
def test(
    files: tuple[str, ...], trace: bool, no_check: bool, style: str, max_steps: int, **flags: Any
) -> None:
    """Run each file, then its tests. Each file has a namespace of its own.

    The exit code is 1 for any problem, or 2 if it cannot start.
    """
    report = _report(style, trace)
    with _worlds(report, flags, fresh=True) as worlds_for:
        for file in files:
            interpreter = Interpreter(check=not no_check, steps=max_steps)
            if loaded := _load(interpreter, file, report):
                run_loaded(interpreter, loaded, worlds_for(interpreter), report)
    sys.exit(0 if report.ok else 1)


@lang.command()
@click.argument("files", nargs=-1, required=True)
@_format
def check(files: tuple[str, ...], style: str) -> None:
    """Print each definition's type, effects and worst-case cost. Nothing is run."""
    from ..lang.summary import summaries

    report = _report(style)
    for file in files:
        if (loaded := _load(interpreter := Interpreter(), file, report)) is None:
            continue
        for summary in summaries(loaded.forms, interpreter.checker):
            report.say(json.dumps(summary._asdict()) if style == "json" else str(summary))
        for each in loaded.tests:
            if each.form != "check-type-error" and (fault := interpreter.checker.test(each)):
                report.problem(fault)
        report.warnings(interpreter)
    sys.exit(0 if report.ok else 1)


@lang.command()
@click.argument("files", nargs=-1)
@_trace
@_no_check
@_live
@_operator_options
def repl(files: tuple[str, ...], trace: bool, no_check: bool, **flags: Any) -> None:
    """Evaluate forms as they are typed, after loading any FILES.

    Here a definition may replace an earlier one.
    """
    from ..lang.repl import converse

    report, interpreter = _report(trace=trace), Interpreter(check=not no_check)
    if typed := sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 - importing it gives input() editing and history.

    def line(unfinished: bool) -> str:
        if typed:
            return input("   " if unfinished else "µ> ")
        if not (text := sys.stdin.readline(MAX_SOURCE + 1)):
            raise EOFError
        return text.removesuffix("\n")

    with _worlds(report, flags, fresh=False) as worlds_for:
        for file in files:
            if loaded := _load(interpreter, file, report):
                run_loaded(interpreter, loaded, worlds_for(interpreter), report)
        converse(interpreter, worlds_for, report, line)
    sys.exit(0 if report.ok or typed else 1)


@lang.command()
@click.argument("file")
@click.option("--input", "given", metavar="JSON", help="For main. @FILE reads a file, - stdin.")
@click.option("--function", default="main", metavar="NAME", help="Call this in place of main.")
@click.option("--record", metavar="FILE", help="Write the run as a script, with a test.")
@click.option("--resume", metavar="ID", help="Go on with a run that paused, crashed or failed.")
@click.option("--empty-kernels", is_flag=True, help="Go on without the kernels' variables.")
@click.option("--answer", multiple=True, metavar="ID=JSON", help="Answer a paused question.")
@click.option("--approve", multiple=True, metavar="ID", help="Accept what it proposed.")
@click.option("--decline", multiple=True, metavar="ID[=REASON]", help="Say no to it.")
@click.option("--json", "as_json", is_flag=True, help="Print the session, cost and ending too.")
@_steps
@_operator_options
def run(file: str, record: str | None, resume: str | None, as_json: bool, **flags: Any) -> None:
    """Call main against real models and tools, and print its result as JSON.

    It does not start until every grant is allowed. A model is allowed by -m or the config for all,
    by --grant NAME=provider:model for one, or by --grant NAME for the id that is declared. A kernel
    takes --grant NAME[=PYTHON], and a filesystem NAME=FOLDER, or FOLDER:rw to change it. http takes
    NAME for public hosts, or NAME=HOST,HOST for just those. At a tty, a human types an answer,
    /approve or /decline REASON.

    A main with several parameters takes an object or an array as --input, and a parameter that is a
    model or a tool takes a grant's name. --record cannot replay the requests of a top-level val.

    --resume, with the same grants and the start of the id, replays the journal, and makes again
    only the request whose failure ended the run. --cost and --time then raise the limits. A paused
    run exits with 11, and lists its questions.
    """
    from ..journal.opening import open_journal
    from ..lang.program import Program, ProgramRunOptions
    from ..system.threads import run_blocking
    from .granting import Granting
    from .journal_options import named_session

    program, granting = Program(file), Granting(flags)
    program.interpreter.steps = flags["max_steps"]
    _report().warnings(program.interpreter)
    answers = _answers(flags)
    if (flags["given"] is not None) if resume else answers:
        raise click.UsageError("--input starts a run, while answers go with --resume")
    arguments = [] if resume else _arguments(program, flags["function"], flags["given"])
    grants, settings = granting.grants(program.interpreter.grants), granting.settings()
    program.allow(grants=grants, **settings)
    resume = resume and run_blocking(named_session(open_journal(settings["journal"]), resume))
    options = ProgramRunOptions(budget=granting.flags.given_budget(), record=record)
    options["begun"] = lambda session: click.echo(f"session {printable(session)}", err=True)
    try:
        result = run_blocking(
            program.resume(resume, answers, **options)
            if resume
            else program.call(flags["function"], *arguments, **options)
        )
    except Failure as failure:
        if hasattr(failure, "result"):
            _ending(failure.result, failure, as_json)
        raise
    _ending(result, None, as_json)


def _ending(result: Result[Any], failure: Failure | None, as_json: bool) -> None:
    calls = failure.calls if isinstance(failure, NeedsApproval) else []
    if as_json:
        ending = {"session": result.session_id, "reason": result.reason, "output": result.output}
        ending |= {"cost": str(result.cost), "failure": getattr(failure, "value", None)}
        ending["unconfirmed"] = str(result.unconfirmed)
        click.echo(json.dumps(ending | {"pending": [{"id": c.id, **c.input} for c in calls]}))
        return
    if failure is None:
        click.echo(json.dumps(result.output, ensure_ascii=sys.stdout.isatty()))
    lines = [f"waiting: {json.dumps({'id': c.id, **c.input}, ensure_ascii=False)}" for c in calls]
    lines.append(f"cost {show_spend(result.cost, result.unconfirmed)}, {result.seconds:.1f}s")
    if calls:
        how = "--answer ID=JSON, --approve ID or --decline ID=REASON"
        lines.append(f"to go on, run it again with --resume {result.session_id} and {how}")
    click.echo(printable("\n".join(lines)), err=True)


def _load(interpreter: Interpreter, file: str, report: Report) -> Loaded | None:
    try:
        return interpreter.load(read_file(Path(file)))
    except Problem as problem:
        report.problem(problem)
        return None


def _answers(flags: dict[str, Any]) -> dict[str, Any]:
    from ..lang.live.people import Approve, Decline
    from .granting import pairs

    answers: dict[str, Any] = dict.fromkeys(flags["approve"], Approve())
    answers |= {id: Decline(why) for id, why in pairs(flags["decline"]).items()}
    return answers | {id: _json(text, "--answer") for id, text in pairs(flags["answer"]).items()}


def _json(text: str, flag: str) -> Any:
    from ..lang.notation import NotationMisfit, parse_json

    try:
        return parse_json(text)
    except NotationMisfit as misfit:
        raise SetupError(f"{flag} is JSON, with text in double quotes, but {misfit}") from None


def _arguments(program: Program, function: str, given: str | None) -> list[Any]:
    """One parameter takes the input whole; several take it by name or by position."""
    from ..lang.boundary import function_of, parameters_of

    names = parameters_of(function_of(program.interpreter, function))
    if given is None:
        if names:
            raise SetupError(f"{function} takes {', '.join(names)}: give --input JSON")
        return []
    if given == "-":
        given = read_stream(sys.stdin.buffer, "the input").text
    elif given.startswith("@"):
        given = read_file(Path(given[1:])).text
    data = _json(given, "--input")
    if len(names) != 1 and isinstance(data, dict) and data.keys() == set(names):
        return [data[name] for name in names]
    return data if len(names) != 1 and isinstance(data, list) else [data]


@contextmanager
def _worlds(
    report: Report, given: dict[str, Any], *, fresh: bool
) -> Iterator[Callable[[Interpreter], Worlds]]:
    """Scripted worlds, or live ones that share one session and the operator's limits."""
    if not given.pop("live"):
        for name in (name for name, value in given.items() if value):
            raise click.UsageError(
                f"--{name.replace('_', '-').replace('root', 'dir')} needs --live"
            )
        yield lambda _: partial(ScriptedWorld, echo=report.say)
        return
    from ..journal.opening import open_journal
    from ..lang.live import run as live
    from ..system.threads import run_blocking
    from .granting import Granting

    granting = Granting(given, testing=True)
    settings = granting.settings()
    settings["journal"] = journal = open_journal(settings["journal"])
    operator = live.Operator({}, echo=report.say, **settings)
    stack = AsyncExitStack()
    session = run_blocking(stack.enter_async_context(live.claimed(operator, journal.new_id())))

    def worlds_for(interpreter: Interpreter) -> Worlds:
        operator.grants = granting.grants(interpreter.grants)
        session.rebind(interpreter.grants)
        return partial(session.blocking_world, fresh=fresh)

    try:
        run_blocking(stack.enter_async_context(session.begun([], granting.flags.given_budget())))
        yield worlds_for
    finally:
        run_blocking(stack.aclose())
