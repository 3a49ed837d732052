"""From flags and config to an orchestrator at work, and from its results to an exit code."""

import asyncio
import dataclasses
import logging
import signal
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..core.durations import parse_duration
from ..core.failures import Failure, SetupError
from ..core.text import printable
from ..models.model import Model
from ..orchestrator import pdca
from ..orchestrator.crew import Crew
from ..orchestrator.cycle import CycleSetting
from ..orchestrator.dispatch import Dispatcher
from ..orchestrator.project import open_project
from ..orchestrator.settings import Cap, OrchestratorSettings, Own
from ..orchestrator.swarm import Swarm
from .assembly import Flags
from .board import Board
from .tasks import repository

T = TypeVar("T")


def make_crew(given: dict[str, Any], name: str) -> tuple[Crew, Scope]:
    """Make the crew that the flags and config describe, and the command's scope, called `name`."""
    _set_logging(given)
    repo = repository(given["root"])
    flags = Flags.of(**given | {"root": str(repo.folder)})
    config, settings = flags.config, _with_flags(OrchestratorSettings.read(flags.config), given)
    budgets, step = settings.cli.budgets, config.budget
    permissions = flags.make_permissions(usual_mode="auto")

    def make_model(block: Own) -> Model:
        if flags.model or block == Own():
            return flags.make_model()
        own = dataclasses.replace(
            flags,
            model=block.model,
            base_url=flags.base_url or block.base_url,
            window=flags.window or block.window,
        )
        if block.price:
            vars(own)["config"] = dataclasses.replace(own.config, price=block.price)
        return own.make_model()

    seconds = min(map(parse_duration, filter(None, [step.time, budgets.step_time])))
    crew = Crew(
        repo,
        settings,
        permissions,
        Budget(cost=step.cost, time=seconds, turns=step.turns),
        flags.journal_place(),
        flags.system_prompt(),
        flags.system_prompt(writes=False),
        make_model,
        clearing=flags.config.clearing is not False,
    )
    whole = Budget(cost=budgets.loop.cost, time=budgets.loop.time)
    whole.limits = flags.given_budget().limits.over(whole.limits)
    return crew, whole.open(name)


def _with_flags(settings: OrchestratorSettings, given: dict[str, Any]) -> OrchestratorSettings:
    budgets = settings.cli.budgets
    limits = Flags(cost=given.get("task_cost"), time=given.get("task_time")).given_budget().limits
    task = Cap(
        budgets.task.cost if limits.cost is None else f"{limits.cost / 1e6:.6f}",
        given.get("task_time") or budgets.task.time,
    )
    iterations = given.get("max_iterations") or budgets.max_iterations
    budgets = replace(budgets, task=task, max_iterations=iterations)
    return replace(settings, cli=replace(settings.cli, budgets=budgets))


def _set_logging(given: dict[str, Any]) -> None:
    before = click.get_current_context().find_root().params
    trace = given["trace"] or before.get("trace")
    if trace or given["debug"] or before.get("debug"):
        logging.basicConfig(format="%(name)s: %(message)s")
        logging.getLogger("norma").setLevel(logging.DEBUG)
        logging.getLogger("norma.protocols").setLevel(logging.DEBUG if trace else logging.INFO)


@contextmanager
def _open_setting(given: dict[str, Any]) -> Iterator[CycleSetting]:
    crew, scope = make_crew(given, "the budget of the whole command")
    base = crew.repo.branch()
    if crew.repo.maybe("var", "GIT_AUTHOR_IDENT") is None:
        raise SetupError("git cannot commit here: set user.name and user.email with `git config`")
    with open_project(crew.repo, lock=True) as project, Board(scope) as board:
        yield CycleSetting(project, crew, base, scope, board.changed)


def until_stopped(work: Coroutine[Any, Any, T]) -> T:
    """Ctrl-C or SIGTERM cancels it, and waits for it to save its work."""

    async def main() -> T:
        task, loop = asyncio.create_task(work), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        return await task

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def run_one(task: str, given: dict[str, Any]) -> None:
    """Take one task through its cycle, and raise a `Failure` if that ends without passing."""
    with _open_setting(given) as setting:
        pdca.check_providers(setting.crew)
        ending = until_stopped(Dispatcher(setting, pdca.drive).one(task)).ending
    if ending and ending.status != "passed":
        raise Failure(f"{task} did not pass: see `norma runs show {task}`", reason=ending.reason)


def run_loop(jobs: int, until_idle: bool, preferred: Sequence[str], given: dict[str, Any]) -> None:
    """Work on ready tasks, `jobs` at a time, until stopped or, with `until_idle`, none is ready.

    Args:
        preferred: The features and epics whose tasks go first.

    Raises:
        Failure: The work was stopped short, or left tasks unfinished.
    """
    with _open_setting(given) as setting:
        pdca.check_providers(setting.crew)
        preferred = [setting.project.backlog.get(id).id for id in preferred]
        dispatcher = Dispatcher(setting, pdca.drive, jobs, preferred)
        until_stopped(dispatcher.all(until_idle))
        unfinished = dispatcher.unfinished()
    _conclude(dispatcher, unfinished)


def run_swarm(epic: str, jobs: int | None, given: dict[str, Any]) -> None:
    """Let the roles work on an epic until nothing is ready. `jobs` defaults to one for each role.

    Raises:
        Failure: The work was stopped short, or left tasks unfinished.
    """
    with _open_setting(given) as setting:
        swarm = Swarm(setting, epic)
        jobs = jobs or len(setting.crew.settings.swarm.roles)
        dispatcher = Dispatcher(setting, swarm.drive, jobs, [epic], swarm.admits)
        until_stopped(dispatcher.all(until_idle=True))
        unfinished, left = dispatcher.unfinished(), swarm.left_over()
    for task in left:
        click.echo(printable(f"{task.id} is {task.status}, for {task.assignee or 'nobody'}."))
    _conclude(dispatcher, [*unfinished, *(task.id for task in left)])


def _conclude(dispatcher: Dispatcher, unfinished: Sequence[str]) -> None:
    if dispatcher.stopped:
        raise dispatcher.stopped
    if unfinished:
        raise Failure(f"not finished: {', '.join(dict.fromkeys(unfinished))}")
