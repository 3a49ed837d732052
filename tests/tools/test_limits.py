import os

import pytest

from norma.core.failures import ToolError
from norma.core.shapes import Misfit
from norma.tools import todo_tool

EDIT = {"file_path": "a", "old_string": "a", "new_string": "b", "replace_all": True}


@pytest.mark.parametrize(
    ("name", "input", "message"),
    [
        ("Read", {"file_path": "a" * 5000}, "4,096 characters"),
        ("Write", {"file_path": "d/" * 2000 + "x", "content": ""}, "256 levels"),
        ("Edit", EDIT, "over 100,000 times"),
        ("Edit", EDIT | {"old_string": "a" * 10, "new_string": "b" * 10**6}, "over 64 MB"),
        ("MultiEdit", {"file_path": "a", "edits": [EDIT] * 201}, "<= 200"),
        ("Glob", {"pattern": "*" * 1025}, "1,024 characters"),
        ("Glob", {"pattern": "{a,b}" * 40}, "256 choices"),
        ("Grep", {"pattern": "a" * 10_001}, "10,000 characters"),
        ("Grep", {"pattern": "(" * 51 + ")" * 51}, "50 levels"),
        ("Grep", {"pattern": "a{1000000000}"}, "100,000 items"),
        ("Grep", {"pattern": "((a{999}){999}){999}"}, "100,000 items"),
        ("Grep", {"pattern": "(?x)(a{9999}) # [\n{9999}", "multiline": True}, "100,000 items"),
        ("Bash", {"command": "echo " + "é" * 70_000}, "131,072 bytes"),
        ("shell_open", {"command": "cat", "prompt_regex": "(a{999}){999}"}, "100,000 items"),
        ("shell_open", {"command": "cat", "watch": ["a"] * 33}, "<= 32"),
        ("TodoWrite", {"todos": [{"content": "x", "status": "pending"}] * 201}, "<= 200"),
    ],
)
async def test_input_past_a_limit_is_refused_and_the_limit_named(use, root, name, input, message):
    use.add(todo_tool)
    use.make({"a": "a" * 200_000})
    with pytest.raises((ToolError, Misfit), match=message):
        await use(name, **input)
    assert list(root.iterdir()) == [root / "a"] and not use.changes


@pytest.mark.parametrize("glob", ["*a" * 40 + "b", "*?" * 40 + "b", "**/a/" * 30 + "b"])
async def test_many_wildcards_do_not_take_for_ever(use, glob):
    use.make({"a/" * 60 + "a" * 200: "", ".gitignore": glob})
    assert await use("Glob", pattern=glob) == "No files match."


async def test_an_endless_ignore_file_is_refused_by_name(use, root):
    use.make({".gitignore": ""})
    os.truncate(root / ".gitignore", 1 << 30)
    with pytest.raises(ToolError, match="gitignore is over 1 MB"):
        await use("Grep", pattern="x")


async def test_a_pattern_that_backtracks_without_end_is_given_up(use, monkeypatch):
    monkeypatch.setattr("norma.tools.search.scan._SECONDS", 0.05)
    use.make({"a": "a" * 60 + "!\n"})
    with pytest.raises(ToolError, match="takes too long"):
        await use("Grep", pattern="^(?=a)(a|aa)+$")
