import io
import runpy
from pathlib import Path

import pytest

from norma.testing import Scripted, call, say

EXAMPLES = Path(__file__).parent.parent / "examples"
WRITE = call("Write", file_path="a.py", content="x = 1\n")


@pytest.fixture
def example(tmp_path, monkeypatch):
    def load(name, typed=""):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        return runpy.run_path(str(EXAMPLES / f"{name}.py"))

    return load


def test_the_travel_desk(example):
    desk = example("custom_tool")
    fares = [call("fare", origin="Oslo", destination=to) for to in ("Flam", "Bergen")]
    model = Scripted(fares, say({"stops": ["Oslo", "Bergen"], "euros": 64}))
    result = desk["build"](model).run_sync("Go.", output=desk["Trip"])
    assert result.output.euros == 64 and [each.is_error for each in result.calls] == [True, False]


async def test_the_coding_agent(example, capsys):
    model = Scripted([call("Write", file_path="uv.lock", content=""), WRITE], "Fixed.")
    await example("coding_agent", "y\n")["main"](model, "Fix it.")
    assert [path.name for path in Path().iterdir()] == ["a.py"]
    assert "Fixed.\n2 turns" in capsys.readouterr().out


def test_the_auditor(example):
    audit = example("auditor")
    finding = {"path": "a.py", "line": 1, "risk": "none"}
    model = Scripted(
        call("Agent", agent_type="tracer", prompt="Look."), WRITE, "No.", say([finding])
    )
    kind = audit["Finding"]
    result = audit["build"](model).run_sync("Go.", output=list[kind])
    assert result.output[0].path == "a.py" and not Path("a.py").exists()


def test_the_planner(example):
    plan, save = call("ExitPlanMode", plan="Write a."), call("RecordMemory", name="a", content="x")
    model = Scripted(plan, plan, WRITE, save, "Done.")
    result = example("planner", "shorter\ny\n")["build"](model).run_sync("Go.")
    assert "shorter" in result.calls[0].text
    assert Path("a.py").exists() and Path(".norma/memory/a.md").exists()


def test_the_coordinator(example):
    model = Scripted(call("Agent", agent_type="worker", prompt="Write."), WRITE, "Wrote.", "Done.")
    assert example("coordinator")["build"](model).run_sync("Go.").calls[0].text == "Wrote."
    assert Path("a.py").exists()


async def test_the_host(example, capsys, monkeypatch):
    monkeypatch.setenv("NORMA_MCP_ADDR", "off")
    await example("host")["main"](".", Scripted(WRITE, "Wrote it."), "Go.")
    assert capsys.readouterr().out == "Wrote it.\n" and Path("a.py").exists()
