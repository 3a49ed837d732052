"""Running a tool so that the session knows every secret that its result could hold."""

import dataclasses
import os
import weakref
from collections.abc import Iterator
from typing import Any

from ..core.failures import ToolError
from ..core.secret_names import looks_secret
from ..permissions.masking import MASK, Secrets
from ..permissions.paths import real
from ..permissions.secret_files import is_secret_file, near_the_top
from ..system.threads import in_thread
from ..tools.context import Context
from ..tools.secrets import LatestGrants, known_secrets
from .gateway import Gateway
from .hosts import update_access
from .screening import Cleared, is_planning


class _Learnt:
    """What need be looked up only once in a run."""

    run: weakref.ref[Gateway] | None = None
    has_searched = False


def mask(gateway: Gateway, text: str) -> str:
    """The text without any secret that the session knows."""
    return _secrets(gateway).mask(text)


async def run_tool(gateway: Gateway, ready: Cleared, context: Context[Any]) -> Any:
    """What the tool returns. Raises `ToolError`, and runs nothing, if it could store a mask."""
    _refuse_masks(ready)
    _secrets(gateway)
    if ready.tool.touches is None:
        return await ready.tool.run(context, ready.arguments)
    await _before_files(gateway, ready, context)
    if ready.in_plan_mode or is_planning(gateway):
        context = dataclasses.replace(context, in_plan_mode=True)
    try:
        return await ready.tool.run(context, ready.arguments)
    finally:
        known_secrets(context)  # The call may have changed a file of secrets.


def _secrets(gateway: Gateway) -> Secrets:
    secrets = gateway.kit.get(Secrets)
    learnt = gateway.kit.get(_Learnt)
    if gateway.permissions.mask and (learnt.run is None or learnt.run() is not gateway):
        learnt.run = weakref.ref(gateway)
        learnt.has_searched = False
        known_secrets(gateway.context(), near_the_top(real(str(gateway.root))))
        secrets.learn_variables(os.environ)
        secrets.learn_keys(_keys(gateway))
    return secrets


def _keys(gateway: Gateway) -> Iterator[str]:
    """Those given in code, to this run's models and to those of the runs around it."""
    model = gateway.own_model
    while model is not None:
        yield model.settings.api_key or ""
        yield from (value for name, value in model.settings.headers.items() if looks_secret(name))
        model = model.fallback
    if around := gateway.parent or gateway.outer:
        yield from _keys(around)


async def _before_files(gateway: Gateway, ready: Cleared, context: Context[Any]) -> None:
    """A subagent's own rules open nothing that the agent above it keeps shut."""
    top = gateway
    remembered = list(gateway.state.rules)
    while top.parent is not None:
        top = top.parent
        remembered += top.state.rules
    gateway.kit.get(LatestGrants).grants = top.permissions.grants(remembered)
    assert ready.tool.touches is not None
    touches = ready.tool.touches(ready.arguments)
    if touches.command is not None:
        update_access(gateway)
    learnt = gateway.kit.get(_Learnt)
    named = [os.path.expanduser(path) for path in (*touches.reads, *touches.writes)]  # noqa: PTH111
    paths = [real(str(context.root / path)) for path in named]
    if paths and not learnt.has_searched and gateway.permissions.mask:
        files = gateway.permissions.secret_files(context.root)
        await in_thread(lambda: known_secrets(context, files.everywhere()))
        learnt.has_searched = True
    known_secrets(context, filter(is_secret_file, paths))


def _refuse_masks(ready: Cleared) -> None:
    """Only the file tools can put a value back, so any other would write over it."""
    tool = ready.tool
    if tool.read_only or tool.resumable:
        return
    found = MASK.search(str(ready.call.input))
    if found is None:
        return
    from ..tools.files.write import edit, multi_edit, write

    if tool.function not in (edit.function, multi_edit.function, write.function):
        raise ToolError(
            f"{found[0]} is a mask, not the secret itself, so {tool.name} did not run: leave it "
            "out. Edit and Write keep the secrets of the file that they change"
        )
