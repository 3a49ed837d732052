"""The names that `norma` exports."""

from .agent.agent import Agent
from .agent.asking import ask, complete
from .agent.session import Session
from .agent.stream import Run
from .budgets.budget import Budget
from .budgets.ledger import Scope
from .budgets.prices import Price
from .core.failures import (
    Cancelled,
    Failure,
    Invalid,
    JournalError,
    ModelError,
    NeedsApproval,
    OutOfTurns,
    OverBudget,
    Overflow,
    PastDeadline,
    Refused,
    SessionBusy,
    SetupError,
    Stopped,
    Stuck,
    ToolError,
)
from .core.messages import Media, Message, Usage
from .core.money import Money
from .core.openai_format import from_openai, to_openai
from .core.result import Result
from .models.model import Model
from .models.pool import Pool
from .models.settings import Guards
from .permissions import Allow, Deny, Permissions, Sandbox, Touches
from .tools import Context, Tool, tool
from .tools.registry import Toolset

__all__ = [
    "Agent", "Allow", "Budget", "Cancelled", "Context", "Deny", "Failure", "Guards", "Invalid",
    "JournalError", "Media", "Message", "Model", "ModelError", "Money", "NeedsApproval",
    "OutOfTurns", "OverBudget", "Overflow", "PastDeadline", "Permissions", "Pool", "Price",
    "Refused", "Result", "Run", "Sandbox", "Scope", "Session", "SessionBusy", "SetupError",
    "Stopped", "Stuck", "Tool", "ToolError", "Toolset", "Touches", "Usage", "ask", "complete",
    "from_openai", "to_openai", "tool",
]  # fmt: skip
