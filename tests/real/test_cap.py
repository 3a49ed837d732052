"""Real agents behind the metering proxy, against a provider that keeps its own bill."""

import itertools
import json
import os
import platform
import subprocess
import sys

import pytest
from protocols.isolation import isolated, program, quieten_gemini
from provider import PRICE, Reply
from proxy.biller import Biller

from norma import Budget, Money, OverBudget
from norma.protocols.acp import AcpAgent

pytestmark = [pytest.mark.real, pytest.mark.timeout(120)]


def opencode(biller, package="@ai-sdk/openai-compatible", prefix="OPENAI"):
    """Its command and its variables."""
    url = f"{{env:{prefix}_BASE_URL}}" if prefix == "OPENAI" else f"{biller.url}/v1"
    options = {"baseURL": url, "apiKey": f"{{env:{prefix}_API_KEY}}"}
    config = {
        "model": "mock/a",
        "share": "disabled",
        "enabled_providers": ["mock"],
        "provider": {"mock": {"npm": package, "models": {"a": {}}, "options": options}},
    }
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
    env = {f"OPENCODE_DISABLE_{each}": "1" for each in off} | biller.env
    env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "npm_config_offline": "true"}
    machine = "arm64" if platform.machine() == "aarch64" else "x64"
    return program(f"opencode-linux-{machine}/bin/opencode"), env


def writing(folder, files):
    """A model that writes one dear file a turn."""
    numbers = itertools.count()

    def answer(body):
        if not body.get("tools") or (number := next(numbers)) >= files:
            return Reply("Done.")
        arguments = {"filePath": str(folder / f"{number}.txt"), "content": "hello"}
        return Reply(calls=[("write", arguments)], tokens=10**6)

    return answer


def cap(folder, env, *words):
    return subprocess.run(
        [sys.executable, "-m", "norma", "cap", "--time", "90s", *words],
        cwd=folder,
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


@isolated
def test_opencode_finishes_under_the_cap_or_is_stopped_at_it(tmp_path):
    for package, prefix, files, code in (
        ("@ai-sdk/openai-compatible", "OPENAI", 1000, 4),
        ("@ai-sdk/anthropic", "ANTHROPIC", 1, 0),
    ):
        (folder := tmp_path / prefix).mkdir()
        with Biller() as biller:
            biller.answer = writing(folder, files)
            command, env = opencode(biller, package, prefix)
            done = cap(
                folder, env, "--cost", "1", "--price", "3,15", "--", command, "run", "Write."
            )
        assert done.returncode == code, done.stderr
        assert (folder / "0.txt").read_text() == "hello"
        assert f"spent {Money(biller.bill)} of $1.00" in done.stderr
        assert (700_000 if code else 0) < biller.bill <= 1_000_000


@isolated
async def test_opencode_over_acp_is_stopped_at_the_cap(tmp_path):
    with Biller() as biller:
        biller.answer = writing(tmp_path, 1000)
        command, env = opencode(biller)
        agent = AcpAgent([command, "acp"], root=tmp_path, env=env, price=PRICE)
        with pytest.raises(OverBudget) as stop:
            await agent.run("Write.", budget=Budget(cost=1, time=90))
    assert 700_000 < biller.bill == stop.value.result.cost.micros <= 1_000_000


@isolated
def test_gemini_cli_works_under_a_cap(tmp_path, scratch_home):
    quieten_gemini(scratch_home)
    with Biller() as biller:
        env = biller.env | {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
        address = env.pop("GOOGLE_GEMINI_BASE_URL")
        (scratch_home / ".gemini/.env").write_text(f"GOOGLE_GEMINI_BASE_URL={address}\n")
        command = [program("gemini"), "-m", "gemini-2.5-pro", "-p", "Hi"]
        done = cap(tmp_path, env, "--cost", "1", "--price", "3,15", "--", *command)
    assert (done.returncode, done.stdout.strip()) == (0, "Hello."), done.stderr
    assert f"spent {Money(biller.bill)} of $1.00" in done.stderr
