import json
import subprocess
import sys

import pytest

from norma.core.failures import ToolError
from norma.core.shapes import Misfit
from norma.permissions import Permissions
from norma.permissions.actions import Action
from norma.tools import Todo, Todos, question_tool, todo_tool

OPTIONS = [{"label": "Red"}, {"label": "Blue", "description": "Calmer"}]


async def test_the_todo_list_is_replaced_and_a_host_can_read_it(use):
    use.add(todo_tool)
    await use("TodoWrite", todos=[{"content": "Plan", "status": "pending"}] * 2)
    said = await use("TodoWrite", todos=[{"content": "Test", "status": "completed"}])
    assert said == "Noted: 1 of 1 completed."
    with pytest.raises(Misfit, match=r"todos\[0\].status"):
        await use("TodoWrite", todos=[{"content": "Ship", "status": "soon"}])
    assert use.kit.get(Todos) == [Todo("Test", "completed")]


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
