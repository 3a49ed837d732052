"""What a tool is, and the tools that come with Norma.

A tool says what it touches and does its work. Whether it may run is decided by the gateway, which
is the only caller. The docstring of a tool, or of one of its parameters' types, is sent to models.

Start at `definition.py` and `context.py`. `functions.py` makes a tool of a function, `results.py`
shows what it returns, and `registry.py` holds one run's tools. `sets.py` lists the built-in ones,
which are in `files/`, `search/`, `shell/`, `web/` and `conversation.py`.
"""

from typing import TYPE_CHECKING, Any

from .context import Context
from .definition import Tool
from .functions import tool
from .provider_search import web_search
from .sets import coding_tools, terminal_tools, web_tools

if TYPE_CHECKING:
    from .conversation import Question, Todo, question_tool, todo_tool, todos_of

__all__ = [
    "Context",
    "Question",
    "Todo",
    "Tool",
    "coding_tools",
    "question_tool",
    "terminal_tools",
    "todo_tool",
    "todos_of",
    "tool",
    "web_search",
    "web_tools",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import conversation

    return getattr(conversation, name)
