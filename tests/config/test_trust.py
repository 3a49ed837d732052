import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import pytest
from click.testing import CliRunner

from norma.cli.trust import trust
from norma.config import (
    distrust_folder,
    load_config,
    remember_rule,
    trust_folder,
    untrusted_settings,
)
from norma.core.failures import SetupError

OWN = "budget: {cost: $1, time: 1min}\npermissions: {deny: [Read(.env)]}"
SHARED = "permissions:\n  allow: [Bash]\n  deny: [Bash(rm:*)]\n"


def effect(config):
    return replace(config, ignored=(), trusted=False), config.section("runtime", dict[str, Any])


@pytest.mark.parametrize("wrap", ["%s", "profiles: {default: {%s}}"])
@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("model: 'openrouter:x'", "model"),
        ("base_url: 'http://elsewhere.invalid'", "base_url"),
        ("price: {input: 0, output: 0}", "price.input, price.output"),
        ("window: 1", "window"),
        ("journal: 'postgresql://elsewhere.invalid'", "journal"),
        ("budget: {cost: 1.01}", "budget.cost"),
        ("budget: {time: 61s}", "budget.time"),
        ("budget: {turns: 1000}", "budget.turns"),
        ("Permissions: {MODE: accept-edits}", "permissions.mode"),
        ("permissions: {allow: Bash}", "permissions.allow"),
        ("permissions: {roots: /}", "permissions.roots"),
        ("permissions: {sandbox: no}", "permissions.sandbox"),
        ("permissions: {deny: [Read($SECRET)]}", "permissions.deny"),
        ("runtime: {mcp_servers: {x: {cmd: [run]}}}", "runtime.mcp_servers"),
    ],
)
def test_what_could_widen_waits_for_trust(root, user, project, monkeypatch, wrap, text, name):
    monkeypatch.setenv("SECRET", "hunter2")
    user(OWN)
    before = effect(load_config(root))
    project(wrap % text)
    config = load_config(root)
    assert effect(config) == before
    (line,) = config.ignored
    assert f"Ignored {name} in" in line and "norma trust" in line
    waiting = untrusted_settings(root)
    assert waiting and "hunter2" not in str(waiting)

    assert trust_folder(root) == waiting
    config = load_config(root)
    assert effect(config) != before
    assert (config.trusted, config.ignored, untrusted_settings(root)) == (True, (), [])


def test_what_only_tightens_needs_no_trust(root, user, project):
    user(OWN)
    project("""
        system: Be brief.
        budget: {cost: 0.99, time: , turns: 5}
        permissions: {mode: plan, deny: Bash, ask: Read, allow: [], sandbox: true}
    """)
    config = load_config(root)
    assert effect(config) == effect(load_config(root, trust=True))
    assert (config.ignored, config.budget.cost, config.budget.time) == ((), "0.99", "1min")
    assert config.permissions.deny == ("Read(.env)", "Bash")


@pytest.mark.parametrize(
    ("own", "theirs", "used"),
    [
        ("bypassPermissions", "acceptEdits", "acceptEdits"),
        ("default", "dontAsk", "dontAsk"),
        ("dontAsk", "default", "dontAsk"),
        ("plan", "dontAsk", "plan"),
        ("auto", "acceptEdits", "auto"),
        ("acceptEdits", "auto", "acceptEdits"),
    ],
)
def test_an_untrusted_mode_counts_only_if_it_is_stricter(root, user, project, own, theirs, used):
    user(f"permissions: {{mode: {own}}}")
    project(f"permissions: {{mode: {theirs}}}")
    assert load_config(root).permissions.mode == used


def test_an_untrusted_project_cannot_escape_a_profile_or_a_variable(
    root, user, project, monkeypatch
):
    user("profiles: {safe: {budget: {cost: 1}}}")
    project("budget: {time: 9h}\nprofiles: {safe: {budget: {cost: 2}}}")
    monkeypatch.setenv("NORMA_BUDGET_TIME", "1s")
    budget = load_config(root, profile="safe").budget
    assert (budget.cost, budget.time) == ("1", "1s")


@pytest.mark.parametrize(
    ("changed", "holds"),
    [
        ("# Ours\r\nsystem: Hi\r\n" + SHARED, True),
        (SHARED.replace("rm:*)", "rm:*), WebFetch"), True),
        (SHARED.replace("[Bash]", "[Bash, Write]"), False),
        (SHARED.replace("Bash(rm:*)", ""), False),
        (SHARED + "profiles: {later: {base_url: x}}", False),
    ],
)
def test_trust_lapses_when_what_was_trusted_changes(root, project, changed, holds):
    project(SHARED)
    trust_folder(root)
    project(changed)
    config = load_config(root)
    assert bool(config.permissions.allow) == config.trusted == holds
    assert ("changed since you trusted" in "".join(config.ignored)) != holds


def test_trust_is_for_one_real_folder_until_it_is_taken_back(root, project, tmp_path):
    project(SHARED)
    assert load_config(root, trust=True).trusted and not load_config(root).trusted
    (tmp_path / "link").symlink_to(root)
    trust_folder(tmp_path / "link")
    assert load_config(root).trusted
    assert not load_config(root.rename(tmp_path / "moved")).trusted
    (tmp_path / "moved").rename(root)
    assert (distrust_folder(root), distrust_folder(root)) == (True, False)
    assert not load_config(root).trusted


def test_an_env_file_counts_only_while_trusted(root, dotenv, monkeypatch):
    dotenv("\ufeff# Keys\r\nexport KEY='sk-dummy'\r\n\r\nNORMA_MODEL = a\r\nNORMA_WINDOW=1\r\n")
    config = load_config(root)
    assert (config.env, config.model) == ({}, None) and ".env" in config.ignored[0]
    assert trust_folder(root) == [".env: KEY, NORMA_MODEL, NORMA_WINDOW"]
    monkeypatch.setenv("NORMA_WINDOW", "2")
    config = load_config(root)
    assert (config.env["KEY"], config.model, config.window) == ("sk-dummy", "a", 2)
    assert "KEY" not in os.environ and "sk-dummy" not in repr(config)
    dotenv("KEY=sk-other\nNORMA_MODEL=a\nNORMA_WINDOW=1")
    assert load_config(root).env == {}


def test_a_broken_env_file_matters_only_when_it_would_be_used(root, dotenv):
    dotenv("A=1\n\nsk-dummy is my key\n")
    assert load_config(root).env == {}
    with pytest.raises(SetupError, match=r"\.env:3: write each variable as NAME=value, in UTF-8$"):
        trust_folder(root)


def test_a_virtual_environment_named_env_is_no_env_file(root):
    (root / ".env").mkdir()
    assert load_config(root, trust=True).env == {}


def test_remembered_rules_stay_out_of_the_project_and_none_is_lost(root, tmp_path):
    rules = [f"Bash(make {n})" for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rule: remember_rule(root, rule), rules * 2))
    assert sorted(load_config(root).permissions.allow) == rules
    assert not list(root.iterdir())
    assert load_config(tmp_path).permissions.allow == ()


def test_the_command_shows_what_it_trusts_and_takes_it_all_back(root, project):
    def run(*args):
        return CliRunner().invoke(trust, ["--dir", root, *args], catch_exceptions=False).output

    assert "Nothing" in run()
    project(SHARED + 'base_url: "x\\e[2K\\u202e"')
    assert run().splitlines()[1:] == [
        '  New: .norma/config.yaml: permissions.allow = ["Bash"]',
        '  New: .norma/config.yaml: base_url = "x\\u001b[2K\\u202e"',
    ]
    remember_rule(root, "Write")
    assert load_config(root).permissions.allow == ("Bash", "Write")
    assert "No longer always allowed: Write" in run("--revoke")
    assert load_config(root).permissions.allow == ()


def test_lapsed_trust_shows_only_what_changed_and_no_value_of_a_variable(root, project):
    project("model: a\nwindow: 9000\npermissions: {allow: [Bash], deny: [Read(a), Read(b)]}")
    (root / ".env").write_text("KEPT=1\nTOKEN=first-secret\n")
    trust_folder(root)
    project("model: b\nbase_url: x\npermissions: {allow: [Bash], deny: [Read(b), Read(c)]}")
    (root / ".env").write_text("KEPT=1\nTOKEN=second-secret\n")
    changes = [
        'Changed: .norma/config.yaml: model = "b"',
        'New: .norma/config.yaml: base_url = "x"',
        "Changed: .env: TOKEN",
        "Removed: .norma/config.yaml: window",
        "Removed: .norma/config.yaml: permissions.deny: Read(a)",
    ]
    assert untrusted_settings(root) == changes == trust_folder(root)
    assert untrusted_settings(root) == []
