"""TodoWrite and AskUserQuestion. They change nothing outside the conversation."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ..core.failures import NeedsApproval, SetupError, ToolError
from ..core.messages import Json, Message, ToolCall
from ..core.text import one_line
from ..journal.facts import Finished, Replied, Settled, Started
from ..journal.store import Journal
from ..system.threads import invoke
from .context import Context
from .definition import Tool
from .functions import tool


class Todo(msgspec.Struct, frozen=True):
    content: Annotated[str, Meta(min_length=1, max_length=2000)]
    status: Literal["pending", "in_progress", "completed"]


TodoList = Annotated[list[Todo], Meta(max_length=200)]


@tool(name="TodoWrite", read_only=True, exclusive=True)
async def todo_tool(todos: TodoList) -> str:
    """Replace your list of steps, which the user can see. Keep it current in work of many steps."""
    done = sum(each.status == "completed" for each in todos)
    return f"Noted: {done} of {len(todos)} completed."


async def todos_of(journal: Journal, session_id: str) -> list[Todo]:
    """A session's list. It is read from the journal, so it follows a restart, fork or rewind.

    It has up to 200 of `Todo(content, status)`, of 2,000 characters each.
    """
    asked: dict[str, ToolCall] = {}
    latest: Json = {"todos": []}
    for _, fact in await journal.read(session_id, whole=True):
        match fact:
            case Settled(reply=Message(calls=calls)) | Replied(Message(calls=calls)):
                asked = {call.id: call for call in calls} | asked
            case Started(call=ToolCall() as call):  # As it ran, which a hook may have changed.
                asked[call.id] = call
            case Finished(result) if ran := asked.pop(result.call_id, None):
                if ran.name == todo_tool.name and not result.is_error:
                    latest = ran.input
    return list(todo_tool.read(latest)["todos"])


class Option(msgspec.Struct, frozen=True):
    label: str
    description: str = ""


class Question(msgspec.Struct, frozen=True, rename="camel"):
    question: str
    options: Annotated[list[Option], Meta(min_length=2, max_length=4)]
    header: Annotated[str, Meta(description="A label of about 12 characters")] = ""
    multi_select: bool = False


PersonsAnswer = str | Sequence[str] | None


def question_tool(
    handler: Callable[[Question], PersonsAnswer | Awaitable[PersonsAnswer]] | None = None,
) -> Tool:
    """AskUserQuestion. `handler` returns a label, labels, free text, or None for no answer.

    With no handler the run pauses, until `Session.answer` is called.

    The handler may be sync or async. Each `Question` has `question`, `options`, `header` and
    `multi_select`.
    """
    if handler is not None and not callable(handler):
        raise SetupError(f"question_tool() takes a function of the question, not {handler!r}")

    @tool(name="AskUserQuestion", read_only=True, exclusive=True, resumable=handler is None)
    async def ask_user(
        ctx: Context[Any],
        questions: Annotated[list[Question], Meta(min_length=1, max_length=4)],
    ) -> str:
        """Ask the user to choose, when the choice is theirs. They may answer in their own words."""
        if handler is None:
            if ctx.reply is None:
                raise NeedsApproval(f"the agent asks: {one_line(questions[0].question)}", [])
            return ctx.reply or "The user left it to you."
        pairs = [
            {"question": each.question, "answer": await invoke(handler, each) or None}
            for each in questions
        ]
        if not any(pair["answer"] for pair in pairs):
            raise ToolError("the user gave no answer: go on by your own judgement, or stop")
        return msgspec.json.encode(pairs).decode()

    return ask_user
