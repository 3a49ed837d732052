"""Whole programs behind the proxy: under `norma cap`, and as ACP agents."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from provider import PRICE, Reply
from proxy.biller import KEYS

from norma import Budget, Money, OverBudget, SetupError
from norma.protocols.acp import AcpAgent

pytestmark = pytest.mark.slow

SPENDER = [sys.executable, str(Path(__file__).with_name("spender.py"))]
NORMA = [sys.executable, "-m", "norma"]


@pytest.fixture
def norma(biller, tmp_path):
    def run(*words, input="", **env):
        return subprocess.run(
            [*NORMA, *words],
            cwd=tmp_path,
            env=os.environ | biller.env | env,
            input=input,
            capture_output=True,
            text=True,
        )

    return run


def test_a_program_is_stopped_at_the_cap_and_never_sees_a_key(norma, biller, scratch_home):
    biller.answer = Reply("Hello.", tokens=10**6)
    command = ["--", *SPENDER, "100", KEYS["OPENAI_API_KEY"]]
    others = {"OPENROUTER_API_KEY": "dummy-real-other", "CODEX_API_KEY": "dummy-real-codex"}
    done = norma("cap", "--cost", "0.10", *command, **others)
    assert done.returncode == 4 and 80_000 < biller.bill <= 100_000
    assert f"spent {Money(biller.bill)} of $0.10" in done.stderr
    assert "not get OPENROUTER_API_KEY" in done.stderr
    assert "stand-in" in done.stdout and "dummy-real" not in done.stdout + done.stderr
    stored = b"".join(each.read_bytes() for each in scratch_home.rglob("*") if each.is_file())
    assert b"claude-sonnet-4-5" in stored and b"dummy-real" not in stored
    total = json.loads(norma("cost", "--json").stdout)["total"]
    assert (total["asks"], total["cost"]) == (len(biller.requests), biller.bill / 1e6)


def test_the_address_in_a_dotenv_is_used_once_it_is_trusted(norma, biller, tmp_path):
    (tmp_path / ".env").write_text(f"ANTHROPIC_BASE_URL={biller.url}\n")
    # Were the file passed over, the ask would go no further than this server.
    env = {"ANTHROPIC_BASE_URL": "", "HTTPS_PROXY": biller.url}
    command = ["cap", "--cost", "1", "--", *SPENDER, "1"]
    refused = norma(*command, **env)
    assert refused.returncode == 2 and "run `norma trust`" in refused.stderr
    assert norma("trust").returncode == 0
    assert norma(*command, **env).returncode == 0 and biller.paths == ["/v1/messages"]


def test_programs_share_a_named_budget(norma, biller):
    biller.answer = Reply("Hello.", tokens=10**6)
    unknown = norma("cap", "--budget", "team", *SPENDER, "1")
    assert unknown.returncode == 2 and "team" in unknown.stderr and not unknown.stdout
    assert norma("budget", "set", "team", "--cost", "0.10").returncode == 0
    codes = [norma("cap", "--budget", "team", *SPENDER, "3").returncode for _ in range(2)]
    assert codes == [0, 4] and 80_000 < biller.bill <= 100_000
    [row] = json.loads(norma("cost", "--by", "budget", "--json").stdout)["rows"]
    assert (row["budget"], row["cost"]) == ("team", biller.bill / 1e6)


def test_input_output_and_the_exit_code_are_the_programs(norma):
    done = norma("cap", "--cost", "1", "sh", "-c", "cat; exit 7", input="typed")
    assert (done.returncode, done.stdout) == (7, "typed") and "never used the proxy" in done.stderr


def test_the_deadline_ends_the_program_and_all_that_it_started(norma):
    """Whatever lived on would hold the pipe open."""
    script = "(sleep 100 &); " * (sys.platform == "linux") + "exec sleep 100"
    done = norma("cap", "--cost", "1", "--time", "0.5s", "sh", "-c", script)
    assert done.returncode == 5 and "time limit" in done.stderr


def test_a_signal_is_passed_on(tmp_path):
    script = "trap 'exit 9' TERM; echo up; while :; do sleep 0.05; done"
    with subprocess.Popen(
        [*NORMA, "cap", "--cost", "1", "sh", "-c", script], cwd=tmp_path, stdout=subprocess.PIPE
    ) as running:
        running.stdout.readline()
        running.send_signal(signal.SIGTERM)
    assert running.returncode == 9


async def test_an_acp_agent_has_a_real_cost_and_cap(biller):
    biller.answer = Reply("Hello.", tokens=10**6)
    agent = AcpAgent([*SPENDER, "acp"], env=biller.env, budget=Budget(cost=0.1))
    async with agent.session() as session:
        first = await session.run("1")
        assert first.cost.micros == biller.bill and first.usage.output > 1000 > first.usage.input
        assert "stand-in" in first.text and (await session.run("1")).text == first.text
        biller.bill = 0
        with pytest.raises(OverBudget) as stop:
            await session.run("100")
    assert 80_000 < stop.value.result.cost.micros == biller.bill <= 100_000


async def test_an_acp_agent_that_cannot_be_metered_fails(biller):
    options = {"env": biller.env, "budget": Budget(cost=1)}
    with pytest.raises(SetupError, match="did not send its asks") as stop:
        await AcpAgent([*SPENDER, "acp"], **options).run("0")
    assert not stop.value.result.cost.known
    with pytest.raises(SetupError, match="price of anthropic:odd is unknown"):
        await AcpAgent([*SPENDER, "acp"], **options).run("1 odd")
    result = await AcpAgent([*SPENDER, "acp"], price=PRICE, **options).run("1 odd")
    assert result.cost.micros == biller.bill > 0


def test_a_reply_that_the_cap_cut_is_told_of_and_exits_with_4(norma, biller):
    biller.answer = Reply("Hello.", tokens=10**6)
    done = norma("cap", "--cost", "0.03", *SPENDER, "1")
    assert done.returncode == 4 and "the cap cut a reply of anthropic:claude" in done.stderr
    rows = json.loads(norma("cost", "--by", "program", "--json").stdout)["rows"]
    assert [row["program"] for row in rows] == [Path(sys.executable).name]


async def test_an_acp_agent_takes_what_its_user_vouches_for(biller):
    options = {"env": biller.env | {"SPENDERS_FIELD": "turbo"}, "budget": Budget(cost=1)}
    with pytest.raises(SetupError, match="--vouch turbo"):
        await AcpAgent([*SPENDER, "acp"], **options).run("1")
    await AcpAgent([*SPENDER, "acp"], vouch=["turbo"], **options).run("1")
    assert [each["turbo"] for each in biller.requests] == [True]
