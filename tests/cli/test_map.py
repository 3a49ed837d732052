"""`norma map`, against a loopback model that answers with its prompt."""

import json
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner
from provider import Reply, Status

from norma import OverBudget, SessionBusy, SetupError
from norma.cli.main import norma


def echo(body):
    return body["messages"][-1]["content"]


@pytest.fixture
def flags(provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    provider.answer = echo
    model = ["--model", "test", "--base-url", f"{provider.url}/v1", "--api-key", "dummy-key-123"]
    return [*model, "--price", "3,15", "-o", "out.jsonl"]


@pytest.fixture
def run(flags, tmp_path):
    def run(content, *more, name="rows.csv", prompt="{id}: {text}"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        words = ["map", name, "--prompt", prompt, *flags, *more]
        return CliRunner().invoke(norma, words, standalone_mode=False, catch_exceptions=False)

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


def outputs(path):
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    return [line["output"] for line in sorted(lines, key=lambda line: line["row"])]


@pytest.mark.parametrize(
    "content",
    [
        'id,text\n007,"é, {id};\nb"\n8,\n',
        '\ufeffID;Text \r\n007;"é, {id};\r\nb"\r\n;\r\n\r\n8\r\n',
        'sep=\t\nid\ttext\t\n007\t"é, {id};\nb"\t\n8\t\t',
        'Tickets, March\n\n,id,text\n0,007,"é, {id};\nb"\n1,8,\n',
        'id, text\n007, "é, {id};\nb"\n8, \n',
    ],
)
def test_a_sheet_gives_the_same_prompts_however_it_was_saved(run, out, content):
    assert run(content).return_value == 0
    assert outputs(out) == ["007: é, {id};\nb", "8: "]


def test_jsonl_with_a_schema(run, out, provider):
    provider.answer = lambda body: '{"urgent": true}'
    schema = '{"type": "object", "properties": {"urgent": {"type": "boolean"}}}'
    prompt = 'Like {"a": 1} or {{b}}.'
    run('{"n": [1]}\r\n\n', "--schema", schema, name="rows.JSONL", prompt=prompt)
    line = json.loads(out.read_text())
    assert (line["input"], line["output"]) == ({"n": [1]}, {"urgent": True})
    assert echo(provider.requests[0]) == 'Like {"a": 1} or {b}.\n\n{"n":[1]}'


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        ("id,txet\n1,a\n", [], "{text}, which is not a column"),
        ("id,text\n1,a\n2,b,c\n", [], "line 3 has a cell under no name"),
        ('id,text\n1,"a\n2,b\n', [], "line 2 has a quote"),
        ("id,text,text\n1,a,b\n", [], "two columns named 'text'"),
        ("id,text\n", [], "has no rows"),
        (b"id,text\n1,caf\xe9\n", [], "--encoding cp1252"),
        ("id,text\n1,a\n", ["--schema", '{"urgent": "boolean"}'], "not a JSON Schema"),
        ("id,text\n1,a\n", ["-o", "rows.csv"], "line 1 of rows.csv is not an answer"),
    ],
)
def test_bad_input_is_refused_before_anything_is_asked(run, provider, content, more, message):
    with pytest.raises(SetupError) as refusal:
        run(content, *more)
    assert message in str(refusal.value) and not provider.requests


def test_another_start_finishes_the_file_in_any_order(run, out, provider):
    provider.answer = lambda body: Status(400, "\x1b[2J") if "bad" in echo(body) else echo(body)
    failed = run("id,text\n1,a\n1,a\n2,bad\n3,c\n")
    assert failed.return_value == 1 and "row 3: " in failed.stderr and "\x1b" not in failed.stderr
    assert "3/4 rows, 1 failed" in failed.stderr
    out.write_bytes(out.read_bytes()[:-9])
    provider.answer = echo
    provider.requests.clear()
    done = run("text,id\nc,3\nbad,2\na,1\na,1\n")
    assert done.return_value == 0 and "4/4 rows" in done.stderr
    assert sorted(outputs(out)) == ["1: a", "1: a", "2: bad", "3: c"]
    assert len(provider.requests) == 1


def test_a_row_whose_answer_did_not_fit_is_asked_again(run, out, provider):
    schema = ["--schema", '{"type": "boolean"}']
    assert run("id,text\n1,a\n", *schema).return_value == 1
    provider.answer = lambda body: '{"answer": true}'
    assert run("id,text\n1,a\n", *schema).return_value == 0
    assert outputs(out) == [True]


def test_answers_to_another_prompt_are_not_mixed_in(run, out):
    run("id,text\n1,a\n")
    with pytest.raises(SetupError, match="another prompt"):
        run("id,text\n1,a\n2,b\n", prompt="{text}")
    assert outputs(out) == ["1: a"]


def test_the_cap_holds_over_all_starts(run, out, provider):
    provider.answer = lambda body: Reply("Yes.", tokens=1000)
    rows = "id,text\n" + "".join(f"{n},a\n" for n in range(10))
    estimate = run(rows, "--estimate", "--cost", "0.01").stdout
    assert "10 rows to do" in estimate and "may stop it early" in estimate and not out.exists()
    for _ in range(2):
        with pytest.raises(OverBudget):
            run(rows, "--cost", "0.06")
    assert 0 < len(outputs(out)) <= 4
    run(rows, "--cost", "1")
    assert len(outputs(out)) == len(provider.requests) == 10


def test_rows_that_the_cap_kept_back_are_not_called_failed(flags, tmp_path):
    (tmp_path / "rows.csv").write_text("text\na\nb\n")
    words = ["map", "rows.csv", "--prompt", "{text}", *flags, "--cost", "0.0001"]
    stopped = CliRunner().invoke(norma, words)
    assert isinstance(stopped.exception, OverBudget)
    assert "0/2 rows, $0.00 spent" in stopped.stderr


def test_a_killed_process_leaves_a_file_that_is_finished_with_each_row_once(
    run, flags, out, provider, tmp_path
):
    provider.answer = lambda body: Reply(echo(body), then="hang" if "9" in echo(body) else None)
    rows = "id,text\n" + "".join(f"{n},a\n" for n in range(20))
    (tmp_path / "rows.csv").write_text(rows)
    words = [sys.executable, "-m", "norma", "map", "rows.csv", "-p", "{id}: {text}", *flags]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not (out.exists() and out.stat().st_size):
                time.sleep(0.02)
            with pytest.raises(SessionBusy, match="another `norma map`"):
                run(rows)
        finally:
            process.kill()
    provider.answer = echo
    assert run(rows).return_value == 0
    assert outputs(out) == [f"{n}: a" for n in range(20)]
