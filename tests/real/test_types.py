"""mypy and Pyright both take the manual's examples, and both reject what is wrong."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from test_docs import BLOCK, PAGES, ROOT, name_of

pytestmark = pytest.mark.real

NOT_STRICT = """\
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-any-generics
# mypy: allow-redefinition, no-warn-return-any"""
USES = """
from dataclasses import dataclass
from typing import assert_type

from norma import Agent, Context, Flow, complete, tool, workflow
from norma.tools import coding_tools


@dataclass
class Shop:
    name: str


@tool(read_only=True)
def weather(city: str) -> str:
    return city


@tool
def refund(ctx: Context[Shop], amount: int) -> str:
    return ctx.value.name


def plain(word: str) -> str:
    return word


@workflow
async def count(flow: Flow, shop: Shop) -> int:
    return assert_type(await flow.step(len, shop.name), int)


async def main() -> None:
    mixed = Agent("m:m", tools=[weather, refund, plain, *coding_tools()])
    await mixed.run("", context="a shop")  # To Pyright, wrong.
    await Agent[Shop]("m:m", tools=[weather, refund, plain]).run("", context=1)  # wrong
    agent = Agent("m:m", tools=[refund])
    assert_type((await agent.run("", context=Shop(""))).output, str)
    await agent.run("", context="a shop")  # wrong
    await agent.session().resume(context=1)  # wrong
    agent.map([""], context=1)  # wrong
    await Agent[Shop]("m:m").run("", context=1)  # wrong
    await Agent("m:m", tools=[weather]).run("", context=1)
    assert_type((await Agent("m:m", output=Shop).session().run("")).output, Shop)
    assert_type((await complete("m:m", "", output=Shop)).output, Shop)
    assert_type(agent.session().stream_resume(output=Shop).result.output, Shop)
    async for item in agent.map([""], output=list[Shop]):
        assert_type(item.output, list[Shop])
    assert_type((await count.run(Shop(""), id="a")).output, int)
    await count.run("a shop")  # wrong
"""


def mypy(folder):
    """With the project's settings, so that its cache serves."""
    command = [sys.executable, "-m", "mypy", folder]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    return re.findall(r"/(\w+)\.py:(\d+): error: (.*)", said, re.MULTILINE)


def pyright(folder):
    program = Path(os.environ["REAL_NODE_MODULES"], "pyright/index.js")
    command = [os.environ["REAL_NODE"], program, "--outputjson", "--pythonpath", sys.executable]
    said = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    return [
        (Path(each["file"]).stem, str(each["range"]["start"]["line"] + 1), each["message"])
        for each in json.loads(said)["generalDiagnostics"]
        if each["severity"] == "error"
    ]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_only_what_is_wrong_is_rejected(checker, tmp_path):
    for page in PAGES:
        if code := "\n".join(BLOCK.findall(page.read_text())):
            name = re.sub(r"\W", "_", name_of(page).lower())
            body = textwrap.indent(code, "    ")
            (tmp_path / f"{name}.py").write_text(f"{NOT_STRICT}\nasync def page() -> None:\n{body}")
    (tmp_path / "uses.py").write_text(USES)
    mark = "wrong" if checker is pyright else "# wrong"
    wrong = {("uses", str(n)) for n, line in enumerate(USES.split("\n"), 1) if mark in line}
    errors = checker(tmp_path)
    assert [each for each in errors if each[:2] not in wrong] == []
    assert {each[:2] for each in errors} == wrong
