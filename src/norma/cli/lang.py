"""`norma lang`."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import click

from ..lang.checks import Report, run_loaded
from ..lang.interpreter import Interpreter
from ..lang.problems import Problem
from ..lang.reader import read_file
from ..lang.scripted import Scripted


@click.group()
def lang() -> None:
    """Check, test and run µNorman programs."""


@lang.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--trace", is_flag=True)
@click.option("--no-check", is_flag=True)
def test(files: tuple[str, ...], trace: bool, no_check: bool) -> None:
    """Run each file's tests against its scripts."""
    report = Report(click.echo, partial(click.echo, err=True), trace=trace)
    for file in files:
        interpreter = Interpreter(check=not no_check)
        try:
            loaded = interpreter.load(read_file(Path(file)))
        except Problem as problem:
            report.problem(problem)
        else:
            run_loaded(interpreter, loaded, partial(Scripted, echo=report.say), report)
    raise SystemExit(not report.ok)
