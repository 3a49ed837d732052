"""The pytest plugin: fixtures, a block on live requests, and one budget for the whole run.

`--norma-budget`, or `norma_budget` in pytest's config, caps the tests that are live or being
recorded. With xdist, each worker gets an equal share. A request from a thread that lacks the test's
context variables would escape the cap, so it fails.
"""

from __future__ import annotations

import re
import time
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..budgets.reach import enter_scope, leave_scope
from ..core.failures import SetupError
from ..core.limits import Limits
from ..models.model import Model
from ..models.scripted import Scripted

if TYPE_CHECKING:
    from ..agent.agent import Agent
    from .clock import VirtualClock

_TOTAL = pytest.StashKey[Scope]()
_AFTERWARDS = pytest.StashKey[list[Callable[[], object]]]()
"""What is left to check or save, if the test itself has passed."""


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--norma-record`, `--norma-budget` and the ini option `norma_budget`."""
    group = parser.getgroup("norma")
    group.addoption(
        "--norma-record",
        action="store_true",
        help="Run the tests that use `recorded` against real models, and save their recordings.",
    )
    about = "The most that all live and recording tests may spend together, such as 2.50."
    group.addoption("--norma-budget", metavar="DOLLARS", help=about)
    parser.addini("norma_budget", about)


def pytest_configure(config: pytest.Config) -> None:
    """Register the `norma_live` marker, and open the budget. xdist's workers split it evenly."""
    config.addinivalue_line("markers", "norma_live: may send requests to real models")
    if given := config.getoption("norma_budget") or config.getini("norma_budget"):
        try:
            cost = Budget(cost=given).limits.cost or 0
        except SetupError as error:
            raise pytest.UsageError(f"--norma-budget: {error}") from None
        share = cost // getattr(config, "workerinput", {}).get("workercount", 1)
        config.stash[_TOTAL] = Scope("the test run's budget", Limits(share), time.monotonic())


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Say how much of the test run's budget this process spent, if it spent any."""
    if (total := config.stash.get(_TOTAL, None)) and total.spent:
        from ..core.money import show_spend

        spent = show_spend(total.spent, total.unconfirmed)
        terminalreporter.write_line(f"norma: spent {spent} of {total.limit}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Block a test's requests to models beyond loopback, or if it is live, apply the budget."""
    records = item.config.getoption("norma_record")
    live = item.get_closest_marker("norma_live") is not None
    live |= records and "recorded" in getattr(item, "fixturenames", ())
    total = item.config.stash.get(_TOTAL, None) if live else None
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name in ("send", "send_texts", "count"):
            patch.setattr(Model, name, _guarded(getattr(Model, name), live, total))
        patch.setattr(Model, "probe", _guarded(Model.probe, live, None))  # It costs nothing.
        if total is not None:
            scope = enter_scope(Scope(item.name, Limits(), time.monotonic(), [total]))
            stack.callback(leave_scope, scope)
        return (yield)


def _guarded(request: Callable[..., Any], live: bool, total: Scope | None) -> Callable[..., Any]:
    """It fails the test outright, since an agent would take an ordinary error in its stride."""

    async def guarded(model: Model, *args: Any) -> Any:
        from ..gateway.gateway import running

        if not (live or model.route.endpoint.is_loopback):
            pytest.fail(
                f"a live request to {model.name} was blocked: use a scripted model or "
                "`recorded`, or mark the test norma_live",
                pytrace=False,
            )
        if total is not None and total not in running().scope.chain:
            pytest.fail(
                f"a request to {model.name} is outside the test run's budget: start its thread "
                "with contextvars.copy_context().run",
                pytrace=False,
            )
        return await request(model, *args)

    return guarded


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """Once a test has passed, check that its scripts were used up, and save its recording."""
    outcome = yield
    for step in item.stash.get(_AFTERWARDS, []):
        step()
    return outcome


def _afterwards(request: pytest.FixtureRequest, step: Callable[[], object]) -> None:
    request.node.stash.setdefault(_AFTERWARDS, []).append(step)


@pytest.fixture
def scripted(request: pytest.FixtureRequest) -> Callable[..., Scripted]:
    """Makes a `Scripted` model. The test fails if it leaves a step unused."""

    def all_used(model: Scripted) -> None:
        if left := len(model.steps):
            pytest.fail(f"the script has {left} unused steps, from {model.steps[0]!r}", False)

    def make(*steps: Any, **options: Any) -> Scripted:
        model = Scripted(*steps, **options)
        _afterwards(request, lambda: all_used(model))
        return model

    return make


@pytest.fixture
def virtual_clock() -> Iterator[VirtualClock]:
    """Sleeps, backoffs and deadlines pass at once.

    Time in which the event loop would only wait is skipped, and `result.seconds` counts it.
    `advance("20s")` moves it by hand. While a thread is at work, or a socket or a child's pipe is
    open, time passes at its real speed.
    """
    from .clock import VirtualClock

    with VirtualClock().running() as clock:
        yield clock


@pytest.fixture
def recorded(request: pytest.FixtureRequest) -> Callable[[Agent], Agent]:
    """Gives a copy of an agent that plays this test's recording; --norma-record makes that.

    It plays as `replay` does, except that UserPromptSubmit hooks run, on the test's prompts, and it
    pauses where the recording did. It cannot play a fork, a rewind or the approval of a subagent's
    call.
    """
    from ..journal import jsonl
    from .playback import Playback
    from .tape import tapes

    path = _recording(request.node)
    if request.config.getoption("norma_record"):
        return _recorder(request, path)
    if not path.exists():
        pytest.fail(f"there is no recording {path}: make it with --norma-record", pytrace=False)
    playbacks: list[Playback] = []

    def play(agent: Agent) -> Agent:
        if not playbacks:
            playbacks.append(Playback([tapes(each, str(agent.root)) for each in jsonl.read(path)]))
            _afterwards(request, playbacks[0].finish)
        return playbacks[0].agent(agent, prompt_hooks=True)

    return play


def _recorder(request: pytest.FixtureRequest, path: Path) -> Callable[[Agent], Agent]:
    from ..journal import jsonl
    from ..journal.records import load
    from ..system.atomic import write_atomic
    from ..system.threads import run_blocking
    from .doubles import Scratch, double

    journal = Scratch()

    async def save() -> None:
        records = [await load(journal, each.id) for each in await journal.sessions()]
        records.sort(key=lambda each: each.stored[0].entry.at)
        if lines := [line for each in records for line in jsonl.export(each)]:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, b"".join(lines))

    _afterwards(request, lambda: run_blocking(save()))
    return lambda agent: double(agent, journal)


def _recording(item: pytest.Item) -> Path:
    """A name that had to be changed ends in a checksum, so that no two tests share a file."""
    name = item.nodeid.partition("::")[2].replace("::", ".")
    if (safe := re.sub(r"[^a-z0-9_.]+", "-", name.lower())[:100]) != name:
        safe = f"{safe.rstrip('-')}-{zlib.crc32(name.encode()):08x}"
    return item.path.parent / "recordings" / item.path.stem / f"{safe}.jsonl"
