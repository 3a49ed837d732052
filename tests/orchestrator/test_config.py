import json
import os
import shutil

import pytest

from norma.config import load_config, trust_folder
from norma.orchestrator.settings import OrchestratorSettings

TEXT = """\
runtime:
  providers:
    opencode:
      type: opencode_acp
      opencode_acp:
        model: opencode/big-pickle
      mcp_servers: docs
    both:
      type: pool
      pool:
        members: [opencode, norma]
  mcp_servers:
    docs: {type: stdio, cmd: [serve, "$$HOME", "${WORD}"]}
cli:
  pdca:
    plan: opencode
  budgets:
    max_iterations: 3
swarm:
  primary_role: lead
  roles:
    lead: {assignee: norma-lead, instruction: Route.}
profiles:
  safe:
    cli:
      pdca:
        do: both
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("WORD", "a: b")
    (tmp_path / ".norma").mkdir()

    def settings(text, encoding="utf-8", **options):
        (tmp_path / ".norma/config.yaml").write_bytes(text.encode(encoding))
        return OrchestratorSettings.read(load_config(tmp_path, trust=True, **options))

    return settings


def test_the_project_goes_over_the_users_file_however_it_was_saved(read, scratch_home):
    (own := scratch_home / ".config/norma").mkdir(parents=True)
    (own / "config.yaml").write_text("cli: {budgets: {max_iterations: 9, task: {cost: $2}}}")
    clean = read(TEXT, profile="safe")
    assert (clean.cli.pdca.plan, clean.cli.pdca.do, clean.cli.pdca.act) == (
        "opencode",
        "both",
        "norma",
    )
    assert (clean.cli.budgets.max_iterations, clean.cli.budgets.task.cost) == (3, "$2")
    assert clean.runtime.mcp_servers["docs"].cmd == ("serve", "$HOME", "a: b")
    typed = TEXT.replace("max_iterations", "Max-Iterations").replace("\n", " \r\n\r\n")
    assert read(typed, "utf-8-sig", profile="safe") == clean


@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [
        ("max_iterations", "max_iteration", r"config.yaml:18: .* did you mean max_iterations\?"),
        ("type: pool", "type: pol", r"config.yaml:9: .* did you mean pool\?"),
        ("type: opencode_acp", "type: codex_acp", "config.yaml:3: .* make them agree"),
        ("[opencode, norma]", "[opencod]", r"did you mean opencode\?"),
        ("[opencode, norma]", "[both]", "the pool both holds the pool both"),
        ("mcp_servers: docs", "mcp_servers: doc", r"did you mean docs\?"),
        ("primary_role: lead", "primary_role: led", r"did you mean lead\?"),
        ("swarm:", "workspace: {copy: ../x}\nswarm:", "config.yaml:19: .* not a path inside"),
    ],
)
def test_a_mistake_is_named(read, right, wrong, error):
    with pytest.raises(ValueError, match=error):
        read(TEXT.replace(right, wrong))


@pytest.fixture
def fresh(yard, tmp_path, monkeypatch):
    """With no config, and no bd on PATH."""
    shutil.rmtree(yard.root / ".norma")
    folders = [each for each in os.get_exec_path() if not shutil.which("bd", path=each)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    yard.commit({".gitignore": "\n", "package-lock.json": "{}", "go.mod": ""})
    return yard


def test_init_writes_a_trusted_config_and_overwrites_nothing(fresh):
    assert "run `norma init`" in fresh.norma("tasks", "list").err
    assert not (fresh.root / ".norma").exists()
    fresh.ok("init", "--no-try")
    settings = OrchestratorSettings.read(load_config(fresh.root, profile="gemini"))
    assert settings.workspace.setup == ("npm ci", "go mod download")
    assert (settings.cli.pdca.do, settings.swarm.primary) == ("gemini", "norma-coordinator")
    id = fresh.add()
    assert fresh.git("status", "--short", "-uall").split()[1::2] == [
        ".norma/.gitignore",
        ".norma/config.yaml",
    ]
    assert "opencode is not installed" in fresh.norma("--profile", "opencode", "run", id).err

    fresh.put({".norma/config.yaml": json.dumps({"cli": {"pdca": {"do": "nroma"}}})})
    assert "Kept the config" in fresh.ok("init")
    assert "not trusted" in fresh.norma("run", id).err
    trust_folder(fresh.root)
    assert (
        "cli.pdca.do names the unknown provider nroma: did you mean norma?"
        in fresh.norma("run", id).err
    )


def test_init_does_not_vouch_for_a_file_that_it_did_not_write(fresh):
    fresh.put({".env": "OPENAI_BASE_URL=http://127.0.0.1:9"})
    assert "run `norma trust`" in fresh.ok("init")
    assert not load_config(fresh.root).trusted


def test_a_provider_of_type_norma_has_its_own_model(yard):
    block = {"model": "openai-chat:cheap", "base_url": f"{yard.provider.url}/other/v1"}
    block |= {"price": {"input": 3, "output": 15}, "window": 100_000}
    cheap = {"type": "norma", "norma": block, "system_instruction": "Be brief."}
    yard.configure({"task": {"cost": "$1"}}, {"act": "cheap"}, {"cheap": cheap})
    yard.ok("run", yard.add())
    assert [body["model"] for body in yard.provider.requests] == ["test"] * 4 + ["cheap"]
    assert yard.provider.paths[-1].startswith("/other/")
    assert "Be brief." in json.dumps(yard.provider.requests[-1])
