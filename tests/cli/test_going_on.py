"""`--resume` and `--continue`."""

import pytest
from click.testing import CliRunner
from provider import Reply

from norma import Agent, SetupError, Stopped
from norma.cli.main import norma
from norma.system.threads import run_blocking
from norma.testing import Scripted


@pytest.fixture
def earlier(tmp_path):
    agent = Agent(Scripted("Before."), root=tmp_path, journal=tmp_path / "j.db")
    session = agent.session("ticket-7")
    session.run_sync("First.")
    return session


@pytest.fixture
def go_on(provider, tmp_path):
    flags = ["--model", "test", "--base-url", f"{provider.url}/v1", "--api-key", "dummy"]
    flags += ["--dir", str(tmp_path), "--journal", str(tmp_path / "j.db")]
    return lambda *more: CliRunner().invoke(norma, [*flags, *more], catch_exceptions=False).stdout


def test_the_start_of_an_id_is_enough(earlier, go_on):
    assert go_on("--resume", "tick", "-p") == "Before.\n"


def test_continue_passes_over_a_session_in_which_nothing_was_said(earlier, go_on, tmp_path):
    run_blocking(earlier.agent.session().switch("plan"))
    hooks = {"UserPromptSubmit": lambda context, text: 1 / 0}
    with pytest.raises(Stopped):
        Agent(Scripted(), root=tmp_path, journal=tmp_path / "j.db", hooks=hooks).run_sync("Hi.")
    assert go_on("--continue", "-p") == "Before.\n"


def test_a_run_that_had_completed_does_not_pass_for_verified(earlier, go_on):
    with pytest.raises(SetupError, match="--verify"):
        go_on("--continue", "--verify", "false", "-p")


def test_a_mode_that_is_given_goes_over_the_sessions_own(earlier, go_on, provider, tmp_path):
    run_blocking(earlier.switch("acceptEdits"))
    for more, written in ((["--mode", "plan"], False), ([], True)):
        provider.script(Reply(calls=[("Write", {"file_path": "a", "content": "x"})]), "Tried.")
        go_on("--continue", *more, "-p", "Write it.")
        assert (tmp_path / "a").exists() == written
