"""`norma run`, `norma loop` and `norma swarm`."""

from collections.abc import Callable
from typing import Any

import click

from .options import model_options, project_options


def crew_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """For every command that puts the config's providers to work."""
    for option in (
        click.option("--trace", is_flag=True, help="--debug, and every ACP and MCP message."),
        click.option("--debug", is_flag=True, help="Log what Norma and the agents do."),
        click.option("--time", metavar="SPAN", help="The longest to work in all, such as 8h."),
        click.option("--cost", metavar="DOLLARS", help="The most to spend in all."),
        click.option("--network", is_flag=True, help="Let sandboxed commands reach any host."),
        click.option("--env", multiple=True, metavar="NAME", help="Let commands have this secret."),
        click.option("--deny", multiple=True, metavar="RULE", help="Such as 'Read(.env)'."),
        click.option("--allow", multiple=True, metavar="RULE", help="Such as 'Bash(pytest:*)'."),
        project_options,
        model_options,
    ):
        command = option(command)
    return command


def _cycle_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--task-time", metavar="SPAN", help="The longest to work on one task."),
        click.option("--task-cost", metavar="DOLLARS", help="The most to spend on one task."),
        crew_options,
    ):
        command = option(command)
    return command


_iterations = click.option(
    "--max-iterations", type=click.IntRange(1), metavar="N", help="Goes at a task in one run."
)


@click.command()
@click.argument("task")
@_iterations
@_cycle_options
def run(task: str, **given: Any) -> None:
    """Plan, do, check and act on one task, and land it if its checks pass."""
    from .working import run_one

    run_one(task, given)


@click.command()
@click.argument("task", required=False)
@click.option("-j", "--jobs", type=click.IntRange(1, 64), default=1, help="Tasks at once.")
@click.option("--until-idle", is_flag=True, help="End when nothing is ready.")
@click.option("--active-feature", metavar="ID", help="Prefer this feature's tasks.")
@click.option("--active-epic", metavar="ID", help="Prefer this epic's tasks.")
@_iterations
@_cycle_options
def loop(task: str | None, jobs: int, until_idle: bool, **given: Any) -> None:
    """Work on ready tasks until interrupted, or on TASK alone."""
    from .working import run_loop, run_one

    if task is not None:
        run_one(task, given)
    else:
        preferred = list(filter(None, [given["active_feature"], given["active_epic"]]))
        run_loop(jobs, until_idle, preferred, given)


@click.command()
@click.argument("epic")
@click.option("-j", "--jobs", type=click.IntRange(1, 64), help="[default: one for each role]")
@_cycle_options
def swarm(epic: str, jobs: int | None, **given: Any) -> None:
    """Let roles work on an epic's tasks, and hand them to one another."""
    from .working import run_swarm

    run_swarm(epic, jobs, given)
