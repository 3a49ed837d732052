"""The names that `norma` exports."""

import importlib
from typing import TYPE_CHECKING

from .agent.agent import Agent
from .agent.embedding import embed
from .agent.handoffs import handoff
from .agent.loop.pacing import EffortFloor
from .agent.one_ask import ask, complete
from .agent.own_loop import compact, respond, stream_respond
from .agent.run.stream import Run
from .agent.session import Session
from .agent.spending import spend
from .agent.toolsets.planning import PlanMode
from .agent.toolsets.subagents import Coordinator, Subagent, Subagents, run_parallel
from .agent.toolsets.verify import Verify
from .budgets.alerts import BudgetState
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
    Waiting,
    WrongOwner,
)
from .core.messages import Media, Message, Usage
from .core.money import Money
from .core.openai_format import to_openai
from .core.openai_history import from_openai
from .core.result import Result
from .gateway.screening import Approval
from .models.custom import CustomModel, Ending
from .models.model import Model
from .models.pool import Pool
from .models.settings import Guardrail, Guards
from .permissions import Allow, Deny, Permissions, Sandbox, Touches
from .system.inheritance import unattached
from .tools import Context, Tool, tool
from .tools.definition import Displayed
from .tools.registry import Toolset

if TYPE_CHECKING:
    from .agent.context.compress import Compress
    from .agent.toolsets.memory import Memory
    from .agent.toolsets.skills import Skills
    from .agent.workflows.calls import CallFailed, OutcomeUnknown
    from .agent.workflows.driver import WorkflowChanged
    from .agent.workflows.flow import Flow
    from .agent.workflows.workflow import Workflow, workflow
else:
    _ON_FIRST_USE = {
        "Compress": "context.compress",
        "Memory": "toolsets.memory",
        "Skills": "toolsets.skills",
        "CallFailed": "workflows.calls",
        "Flow": "workflows.flow",
        "OutcomeUnknown": "workflows.calls",
        "Workflow": "workflows.workflow",
        "WorkflowChanged": "workflows.driver",
        "workflow": "workflows.workflow",
    }

    def __getattr__(name):
        if name not in _ON_FIRST_USE:
            raise AttributeError(name)
        return getattr(importlib.import_module(f"norma.agent.{_ON_FIRST_USE[name]}"), name)


__all__ = [
    "Agent",
    "Allow",
    "Approval",
    "Budget",
    "BudgetState",
    "CallFailed",
    "Cancelled",
    "Compress",
    "Context",
    "Coordinator",
    "CustomModel",
    "Deny",
    "Displayed",
    "EffortFloor",
    "Ending",
    "Failure",
    "Flow",
    "Guardrail",
    "Guards",
    "Invalid",
    "JournalError",
    "Media",
    "Memory",
    "Message",
    "Model",
    "ModelError",
    "Money",
    "NeedsApproval",
    "OutOfTurns",
    "OutcomeUnknown",
    "OverBudget",
    "Overflow",
    "PastDeadline",
    "Permissions",
    "PlanMode",
    "Pool",
    "Price",
    "Refused",
    "Result",
    "Run",
    "Sandbox",
    "Scope",
    "Session",
    "SessionBusy",
    "SetupError",
    "Skills",
    "Stopped",
    "Stuck",
    "Subagent",
    "Subagents",
    "Tool",
    "ToolError",
    "Toolset",
    "Touches",
    "Usage",
    "Verify",
    "Waiting",
    "Workflow",
    "WorkflowChanged",
    "WrongOwner",
    "ask",
    "compact",
    "complete",
    "embed",
    "from_openai",
    "handoff",
    "respond",
    "run_parallel",
    "spend",
    "stream_respond",
    "to_openai",
    "tool",
    "unattached",
    "workflow",
]
