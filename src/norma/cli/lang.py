"""`norma lang`. Only a live run imports what it needs, so that scripted tests start fast."""

from __future__ import annotations

import dataclasses
import gc
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.failures import Failure, NeedsApproval, SetupError
from ..core.text import printable
from ..lang.checks import Report, run_loaded
from ..lang.interpreter import Interpreter, Worlds
from ..lang.loader import Loaded
from ..lang.machine import MAX_STEPS
from ..lang.problems import Problem
from ..lang.reader import MAX_SOURCE, read_file, read_stream
from ..lang.scripted import Scripted
from ..lang.values import Grant, ModelGrant, ToolGrant
from .options import F, model_options, project_options

if TYPE_CHECKING:
    from ..core.result import Result
    from ..lang.program import Program
    from .assembly import Flags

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
    "--format", "style", type=click.Choice(["text", "json"]), default="text",
    help="With json, each problem is one object on a line.",
)  # fmt: skip
_steps = click.option(
    "--max-steps", type=click.IntRange(1), default=MAX_STEPS, metavar="N",
    help="The most steps in one evaluation.",
)  # fmt: skip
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
    # Programs make many objects and few cycles, so frequent collections would only cost time.
    gc.set_threshold(200_000, 20, 100)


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
    """Run each file, then its tests. Each file has a namespace of its own."""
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
    from ..lang.summary import Summary

    report = _report(style)
    for file in files:
        if (loaded := _load(interpreter := Interpreter(), file, report)) is None:
            continue
        for form in loaded.forms:
            if form.name and form.kind != "grant":
                summary = Summary.of(form, interpreter.checker)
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
    """Evaluate forms as they are typed, after loading any FILES."""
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
    """Call main against real models and tools, and print its result as JSON."""
    from ..lang.program import Program
    from ..system.threads import run_blocking

    program, operator = Program(file), _Operator(flags)
    program.interpreter.steps = flags["max_steps"]
    _report().warnings(program.interpreter)
    answers = _answers(flags)
    if (flags["given"] is not None) if resume else answers:
        raise click.UsageError("--input starts a run, while answers go with --resume")
    arguments = [] if resume else _arguments(program, flags["function"], flags["given"])
    program.allow(grants=operator.grants(program.interpreter.grants), **operator.settings())
    session, budget = resume or program.new_session(), operator.flags.given_budget()
    click.echo(f"session {printable(session)}", err=True)
    try:
        result = run_blocking(
            program.resume(session, answers, budget=budget, record=record)
            if resume
            else program.call(
                flags["function"], *arguments, session=session, budget=budget, record=record
            )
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
        click.echo(json.dumps(ending | {"pending": [{"id": c.id, **c.input} for c in calls]}))
        return
    if failure is None:
        click.echo(json.dumps(result.output, ensure_ascii=sys.stdout.isatty()))
    lines = [f"waiting: {json.dumps({'id': c.id, **c.input}, ensure_ascii=False)}" for c in calls]
    lines.append(f"cost {result.cost}, {result.seconds:.1f}s")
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

    answers: dict[str, Any] = dict.fromkeys(flags["approve"], Approve())
    answers |= {id: Decline(why) for id, why in _pairs(flags["decline"]).items()}
    return answers | {id: _json(text, "--answer") for id, text in _pairs(flags["answer"]).items()}


def _pairs(given: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name, _, value in (each.partition("=") for each in given)}


def _json(text: str, flag: str) -> Any:
    from ..lang.notation import Misfit, parse_json

    try:
        return parse_json(text)
    except Misfit as misfit:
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


class _Operator:
    """What the flags and the config allow."""

    def __init__(self, given: dict[str, Any], *, testing: bool = False) -> None:
        from ..lang.live.settings import LangSettings
        from .assembly import Flags

        self.flags: Flags = Flags.of(**given)
        self._given, self._testing = given, testing
        self._named = _pairs((*given["grant"], *given["human"]))
        self._configured = self.flags.config.section("lang", LangSettings)

    def settings(self) -> dict[str, Any]:
        from ..budgets.budget import Budget

        config, permissions = self.flags.config, self.flags.make_permissions()
        if self._given["no_sandbox"]:
            permissions = permissions.replace(sandbox=False)
        usual = config.budget
        return {
            "budget": Budget(cost=usual.cost, time=usual.time, turns=usual.turns),
            "journal": self.flags.journal_place(),
            "permissions": permissions,
            "root": config.root,
        }

    def grants(self, declared: list[Grant]) -> dict[str, Any]:
        from ..lang.live.grants import check_names

        if not self._testing:
            check_names(self._named, declared)
        models = [grant for grant in declared if isinstance(grant, ModelGrant)]
        names = {grant.name: self._model_name(grant) for grant in models}
        bound = {name: to and self._model(to, set(names.values())) for name, to in names.items()}
        return bound | {grant.name: self._host(grant) for grant in declared if grant not in models}

    def _binding(self, grant: Grant, for_all: str | None = None) -> str | None:
        """The grant's own flag, the flag for its kind, or the config. Empty if only allowed."""
        configured = self._configured.binding(grant, self.flags.config.root)
        found = [to for to in (self._named.get(grant.name), for_all, configured) if to is not None]
        return next(filter(None, found), "") if found else None

    def _model_name(self, grant: ModelGrant) -> str | None:
        to = self._binding(grant, self.flags.model)
        allowed = self._testing or to is not None
        return to or self.flags.config.model or (grant.id if allowed else None)

    def _model(self, name: str, all_names: set[str | None]) -> Any:
        """An address, a key or a price is for one model, and must not reach another."""
        if name == self.flags.config.model:
            return self.flags.make_model()
        flags = dataclasses.replace(self.flags, model=name)
        if self.flags.model or len(all_names) > 1:
            if not self.flags.model and (flags.base_url or flags.api_key or flags.price):
                raise SetupError("with several models, --base-url, --api-key and --price need -m")
            flags = dataclasses.replace(flags, base_url=None, api_key=None, price=None, window=None)
        return flags.make_model()

    def _host(self, grant: Grant) -> Any:
        from ..lang.api import Files, Http, Kernel

        kind = grant.kind if isinstance(grant, ToolGrant) else "human"
        to = self._binding(grant, (self._given["python"] or None) if kind == "kernel" else None)
        if to is None:
            return None
        if kind == "kernel":
            return Kernel(to or sys.executable, resume_empty=bool(self._given.get("empty_kernels")))
        if kind == "http":
            return Http(*filter(None, to.split(",")))
        if kind == "filesystem":
            folder = to.removesuffix(":rw")
            return Files(folder or self.flags.config.root, write=folder != to)
        if to == "pause" and self._testing:
            raise SetupError(f"only `norma lang run` can pause: give --human {grant.name}=tty")
        return to or "tty"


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
        yield lambda _: partial(Scripted, echo=report.say)
        return
    from ..journal.store import open_journal
    from ..lang.live import run as live
    from ..system.threads import run_blocking

    granting = _Operator(given, testing=True)
    settings = granting.settings()
    settings["journal"] = journal = open_journal(settings["journal"])
    operator = live.Operator({}, echo=report.say, **settings)
    stack = AsyncExitStack()
    session = run_blocking(stack.enter_async_context(live.opened(operator, journal.new_id())))

    def worlds_for(interpreter: Interpreter) -> Worlds:
        operator.grants = granting.grants(interpreter.grants)
        session.rebind(interpreter.grants)
        return partial(session.blocking_world, fresh=fresh)

    try:
        run_blocking(session.begin([], granting.flags.given_budget()))
        yield worlds_for
    finally:
        run_blocking(stack.aclose())
