import json
import subprocess
import sys

import pytest

from norma import Agent
from norma.core.failures import ToolError
from norma.core.shapes import Misfit
from norma.permissions import Permissions
from norma.permissions.actions import Action
from norma.testing import Scripted, call
from norma.tools import Todo, question_tool, todo_tool, todos_of

OPTIONS = [{"label": "Red"}, {"label": "Blue", "description": "Calmer"}]


async def test_the_todo_list_follows_a_restart_a_fork_and_a_rewind(root, tmp_path):
    def write(content, status):
        return call("TodoWrite", todos=[{"content": content, "status": status}])

    def agent(*replies):
        return Agent(Scripted(*replies), tools=[todo_tool], root=root, journal=tmp_path / "j.db")

    replies = write("Plan", "pending"), write("Test", "completed"), write("Ship", "soon"), "Done."
    result = await agent(*replies).session("s").run("Go.")
    assert result.calls[1].text == "Noted: 1 of 1 completed."
    assert "todos[0].status" in result.calls[2].text
    later = agent()
    session, journal = later.session("s"), later.journal
    assert await todos_of(journal, "s") == [Todo("Test", "completed")]
    assert await todos_of(journal, (await session.fork(1)).id) == [Todo("Plan", "pending")]
    await session.rewind(0)
    assert await todos_of(journal, "s") == []


async def test_each_question_is_put_to_the_handler(use):
    def answer(question):
        return [each.label for each in question.options] if question.multi_select else "Green"

    use.add(question_tool(answer))
    questions = [
        {"question": "Walls?", "options": OPTIONS},
        {"question": "Doors?", "options": OPTIONS, "multiSelect": True},
    ]
    assert json.loads(await use("AskUserQuestion", questions=questions)) == [
        {"question": "Walls?", "answer": "Green"},
        {"question": "Doors?", "answer": ["Red", "Blue"]},
    ]
    for wrong in [], questions * 3, [{"question": "One way?", "options": OPTIONS[:1]}]:
        with pytest.raises(Misfit):
            await use("AskUserQuestion", questions=wrong)


async def test_silence_is_not_an_answer(use):
    async def away(question):
        return None

    use.add(question_tool(away))
    with pytest.raises(ToolError, match="no answer"):
        await use("AskUserQuestion", questions=[{"question": "Walls?", "options": OPTIONS}])


def test_both_work_in_plan_mode(root):
    for each in todo_tool, question_tool(print):
        action = Action(each.name, each.read_only, each.approval)
        assert Permissions("plan").judge(action, root).verdict == "allow"


def test_importing_the_package_loads_no_built_in_tool():
    code = "import sys, norma.tools; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {f"norma.tools.{name}" for name in ("files", "search", "shell", "web", "conversation")}
    assert not loaded & {*heavy, "aiohttp", "regex"}
