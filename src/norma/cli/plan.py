"""`norma plan`."""

from typing import Any

import click

from .run import crew_options


@click.group()
def plan() -> None:
    """Talk a goal into an epic, features and tasks. Nothing is written until you approve."""


@plan.command()
@crew_options
def repl(**given: Any) -> None:
    """Plan line by line. `exit`, `quit` or the end of input leaves."""
    from .planning import converse, read_lines

    converse(given, read_lines)


@plan.command()
@crew_options
def tui(**given: Any) -> None:
    """Plan on the whole screen. Enter sends; Esc or Ctrl-C leaves."""
    from .planning import converse, full_screen

    converse(given, full_screen)
