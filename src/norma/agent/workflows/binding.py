"""What a workflow's rules and hooks mean for the agents that run anywhere inside it."""

import copy

from ...gateway.gateway import Gateway
from ...gateway.hooks import PASSED_DOWN, Hooks
from ..harness import Harness

_GUARDS = ("UserPromptSubmit", *PASSED_DOWN)


def bound(workflow: Harness, gateway: Gateway, agent: Harness) -> Harness:
    """A copy that keeps its own rules, and gains the workflow's limits on them and its guards."""
    made = copy.copy(agent)
    above, own = gateway.permissions, agent.permissions
    if agent.inherits and not workflow.inherits:
        made.permissions = above
    elif above.deny or above.ask or above.mode == "plan":
        made.permissions = own.replace(
            deny=tuple(dict.fromkeys((*own.deny, *above.deny))),
            ask=tuple(dict.fromkeys((*own.ask, *above.ask))),
            mode="plan" if above.mode == "plan" else own.mode,
        )
    made.keeps_mode |= above.mode == "plan"
    hooks = agent.equipment.hooks.at
    # A toolset's prompt hooks speak of its tools, which the agent may not have.
    helpers = Hooks(*(each.hooks for each in workflow.equipment.toolsets)).at
    left_out = [*helpers.get("UserPromptSubmit", ())]
    guards = {
        point: [each for each in above_hooks if each not in [*hooks.get(point, ()), *left_out]]
        for point, above_hooks in gateway.hooks.at.items()
        if point in _GUARDS
    }
    if any(guards.values()):
        made.equipment = copy.copy(agent.equipment)
        made.equipment.hooks = Hooks(hooks, guards)
    return made
