"""Where each agent's asks go, by its config. The real agents are tried in tests/real."""

import json
import re
from pathlib import Path

import pytest
from proxy.biller import KEYS

from norma import SetupError
from norma.protocols.proxy.agents import point
from norma.protocols.proxy.agents.base import AgentSetup
from norma.protocols.proxy.upstreams import Upstreams, stand_in

THEIRS = "https://gateway.invalid"
CLAUDES = json.dumps({"env": {"ANTHROPIC_BASE_URL": THEIRS}}, indent=1)
CODEXS = f'model_provider="own"\n[model_providers.own]\nname="Own"\nbase_url="{THEIRS}"\n'
OPENCODES = f'// Ours\n{{"provider": {{"own": {{"options": {{"baseURL": "{THEIRS}",}}}}}}}}'
CONFIGS = [
    ("claude", "home/.claude/settings.json", CLAUDES),
    ("npx -y @anthropic-ai/claude-code@2", "project/.claude/settings.local.json", CLAUDES),
    ("claude --settings ../own.json -p hi", "own.json", CLAUDES),
    ("claude-agent-acp", "project/.claude/settings.json", CLAUDES),
    ("codex exec hi", "home/.codex/config.toml", CODEXS),
    ("codex --profile=work", "home/.codex/work.config.toml", f'openai_base_url="{THEIRS}"'),
    (f"codex exec -c openai_base_url={THEIRS} hi", "unused", ""),
    ("npx -y @agentclientprotocol/codex-acp@2.14.1", "home/.codex/config.toml", CODEXS),
    ("opencode run hi", "project/opencode.jsonc", OPENCODES),
    ("gemini", "home/.gemini/.env", f"# Ours\nGOOGLE_GEMINI_BASE_URL={THEIRS}\n"),
    ("aider", "project/.aider.conf.yml", f"openai-api-base: {THEIRS}\n"),
    ("python -m aider", "project/.env", f"export ANTHROPIC_API_BASE='{THEIRS}'\n"),
]


def pointed(tmp_path, command, files, **env):
    """The command, and the servers that the addresses which it is given lead to."""
    for name, text in (files | {"project/.git": "", "given/.keep": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    env = KEYS | {"HOME": str(tmp_path / "home"), "PATH": str(tmp_path / "bin")} | env
    upstreams = Upstreams(env)
    upstreams.address = "http://proxy"
    setup = AgentSetup(upstreams, env, tmp_path / "project", tmp_path / "given")
    made = point(command.split(), setup)
    ours = [Path(word).read_text() for word in made.argv if word.startswith(str(setup.folder))]
    given = str([made.argv, made.variables, made.meta, ours])
    names = re.findall(r"http://proxy/([\w-]+)", given)
    return made, {upstreams.by_name[name].endpoint.base for name in names}, upstreams


@pytest.mark.parametrize(("command", "name", "text"), CONFIGS)
def test_the_address_in_a_config_is_reached_through_the_proxy(tmp_path, command, name, text):
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        made, servers, _ = pointed(tmp_path, command, {name: saved})
        assert made.agent is not None and THEIRS in servers
    assert THEIRS not in pointed(tmp_path, command.partition(" -c")[0], {name: "{\0["})[1]


def test_gemini_gets_a_projects_address_only_if_it_trusts_the_folder(tmp_path):
    def with_rules(rules, command="gemini", **env):
        files = {"project/.env": f"GOOGLE_GEMINI_BASE_URL={THEIRS}"}
        rules = {str(tmp_path / path): level for path, level in rules.items()}
        files["home/.gemini/trustedFolders.json"] = json.dumps(rules)
        return pointed(tmp_path, command, files, **env)[1]

    assert THEIRS in with_rules({"project": "TRUST_FOLDER", "": "DO_NOT_TRUST"})
    assert THEIRS in with_rules({"beside": "TRUST_PARENT"})
    assert THEIRS in with_rules({}, GEMINI_CLI_TRUST_WORKSPACE="true")
    assert THEIRS not in with_rules({"project": "TRUST_FOLDER"}, "gemini --ignore-env")
    for rules in ({}, {"pro": "TRUST_FOLDER"}, {"project": "DO_NOT_TRUST", "": "TRUST_FOLDER"}):
        with pytest.raises(SetupError, match="does not trust this folder"):
            with_rules(rules)


def test_the_users_own_arguments_stay_and_do_not_outrank_ours(tmp_path):
    made, _, _ = pointed(tmp_path, 'claude -p hi --settings={"model":"opus"}', {})
    assert made.argv[:2] + made.argv[3:] == ["claude", "--settings", "-p", "hi"]
    assert json.loads(Path(made.argv[2]).read_text())["model"] == "opus"
    made, _, _ = pointed(tmp_path, "codex --no-daemon exec -c a=1 hi", {})
    ours = ["-c", 'openai_base_url="http://proxy/openai/v1"']
    assert made.argv == ["codex", "--no-daemon", "exec", "-c", "a=1", *ours, "hi"]
    for command in ("python claude.py", "echo codex", "./aider.sh"):
        made, _, _ = pointed(tmp_path, command, {})
        assert (made.agent, made.argv) == (None, command.split())


def test_a_key_that_a_config_names_goes_only_to_that_configs_server(tmp_path):
    config = {"home/.codex/config.toml": f'{CODEXS}env_key="OPENROUTER_API_KEY"'}
    _, _, upstreams = pointed(tmp_path, "codex", config, OPENROUTER_API_KEY="dummy-router-key")
    given = upstreams.variables()["OPENROUTER_API_KEY"]
    assert given == stand_in("dummy-router-key") and not upstreams.withheld
    for each in upstreams.by_name.values():
        is_unlocked = each.unlocked({"api-key": given}) == {"api-key": "dummy-router-key"}
        assert is_unlocked == (each.endpoint.base == THEIRS)


def test_an_agent_that_a_script_starts_is_pointed_too(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/codex").touch(0o755)
    made, _, _ = pointed(tmp_path, "make", {})
    starter = Path(made.variables["PATH"].split(":")[0], "codex").read_text()
    assert f"{tmp_path}/bin/codex -c 'openai_base_url=" in starter
