"""Grants that the config allows."""

import json
from pathlib import Path

import pytest

READER = '(grant notes (filesystem)) (define main () (call notes read "a.txt"))'


@pytest.fixture
def configure(tmp_path):
    for folder in ("near", "far"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.txt").write_text(folder)
    (tmp_path / ".norma").mkdir()
    return (tmp_path / ".norma/config.yaml").write_text


def test_a_projects_grants_wait_for_trust_and_yield_to_a_flag(norma, configure):
    configure("lang: {filesystem: {notes: near, unused: far}}")
    ran = norma("run", "p.nrm", source=READER)
    assert ran.code == 2 and "Ignored lang.filesystem" in ran.err and "not allowed" in ran.err
    assert norma("run", "p.nrm", "--trust").out == '"near"\n'
    assert norma("run", "p.nrm", "--trust", "--grant", "notes").out == '"near"\n'
    assert norma("run", "p.nrm", "--trust", "--grant", "notes=far").out == '"far"\n'


def test_a_configured_folder_starts_at_the_root(norma, configure, tmp_path, monkeypatch):
    configure('lang: {filesystem: {notes: "near:rw"}}')
    monkeypatch.chdir("far")
    source = '(grant notes (filesystem)) (define main () (call notes write "b.txt" "new"))'
    ran = norma("run", tmp_path / "p.nrm", "--dir", tmp_path, "--trust", source=source)
    assert ran.code == 0, ran.err
    assert Path("../near/b.txt").read_text() == "new"


def test_a_name_is_allowed_for_one_kind_only(norma, configure):
    configure('lang: {filesystem: {notes: ""}}')
    ran = norma("run", "p.nrm", "--trust", source=READER.replace("filesystem", "kernel"))
    assert ran.code == 2 and "not allowed: notes (kernel)" in ran.err


def test_models_kernels_and_people_are_bound_too(norma, configure, provider):
    configure("""lang:
  model: {m: "llamacpp:chosen"}
  kernel: {py: ""}
  human: {boss: tty}""")
    source = """(grant m (model)) (grant py (kernel [run Num])) (grant boss (human))
    (define main () (list (ask m Num (list (Message [role User] [content "?"])))
                          (call py run "print(2)") (consult boss Num "?")))"""
    provider.script('{"value": 1}', '{"value": 1}')
    run = ("run", "p.nrm", "--trust", "--no-sandbox", "--base-url", f"{provider.url}/v1")
    ran = norma(*run, source=source, stdin="3\n")
    assert json.loads(ran.out) == [1, 2, 3], ran.err
    norma(*run, "-m", "llamacpp:flagged", stdin="3\n")
    assert [request["model"] for request in provider.requests] == ["chosen", "flagged"]


def test_a_wrong_setting_is_named_with_its_line(norma, configure):
    configure("lang:\n  human: {boss: maybe}")
    ran = norma("run", "p.nrm", "--trust", source=READER)
    assert ran.code == 2 and "config.yaml:2" in ran.err and "unattended" in ran.err
