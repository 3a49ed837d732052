"""Which stored answers still hold: those to the same question, from the same agent.

An item's session is named by a digest of all that its answer rests on. So a change leads to another
session, and undoing the change leads back to the first. The digests are part of the stored format:
whatever alters one makes users pay for their finished items again.
"""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from typing import Any, Self

import msgspec

from ...core.answers import Answer
from ...core.messages import Message
from ...models.model import Model
from ...models.routes import address
from ...models.settings import SAMPLING, ModelSettings
from ...tools.context import Context, Kit
from ...tools.registry import Registry
from ..harness import Harness
from ..run.request import name_of

_DEPTH = 6
_SHAPE_ANSWERS = (*SAMPLING, "effort", "thinking", "extra", "guardrail", "safety")
"""Of a model's settings. The others are what users change to get a batch that stopped going."""
_SECRETS_OF_A_URL = re.compile(r"(?<=://)[^/]*@|\?.*")


@dataclass(frozen=True)
class Identity:
    """What all the answers of a batch rest on."""

    task: bytes
    """A digest of the model's name, the system prompt, the context's data and the answer's type."""
    means: bytes
    """A digest of the model's address and settings, the tools and the hooks."""
    system: str
    tools: Registry

    @classmethod
    async def of(cls, agent: Harness, answer: Answer | None, value: Any = None) -> Self:
        """Ask an agent for its system prompt and tools, as a run with this context would."""
        context = Context(value, "", "", agent.root, agent.permissions, Kit())
        try:
            system = await agent.equipment.system_text(context)
            tools = await agent.equipment.registry(context)
        finally:
            await context.kit.close()
        schema = answer.schema if answer else None
        task = _digest([agent.name, system, _print_of(value), schema])
        return cls(task, _digest(_means(agent, tools)), system, tools)

    @property
    def digest(self) -> str:
        """The whole of it, as a short text."""
        return hashlib.sha256(self.task + self.means).hexdigest()[:12]

    def item_session(self, key: object, prompt: Message | None) -> str:
        """The id of the session that answers this input."""
        return session_id("item", self.task + self.means, key, prompt)


def session_id(kind: str, digest: bytes, key: object, prompt: Message | None = None) -> str:
    """An id that is the same at each start for the same arguments."""
    what = digest + msgspec.json.encode([str(key), prompt])
    return f"{kind}-{hashlib.sha256(what).hexdigest()[:32]}"


def _digest(value: Any) -> bytes:
    return hashlib.sha256(msgspec.json.encode(value)).digest()


def _means(agent: Harness, registry: Registry) -> list[Any]:
    tools = [registry.tools[name] for name in sorted(registry.given)]
    described = [[each.name, each.description, each.schema] for each in tools]
    hooks = {
        point: [getattr(hook, "__qualname__", type(hook).__qualname__) for hook in hooks]
        for point, hooks in sorted(agent.equipment.hooks.at.items())
    }
    if agent.check is not None:
        hooks["check"] = [name_of(agent.check)]
    works_in_root = any(each.touches is not None for each in tools)
    return [
        _settings(agent.model) if agent.model else None,
        msgspec.json.encode(described, order="deterministic"),
        hooks,
        ascii(str(agent.root)) if works_in_root else None,
    ]


def _settings(model: Model) -> dict[str, Any]:
    """Only those that are set, so that a setting which a later release adds changes nothing."""
    usual = ModelSettings()
    url = address(model.provider, model.settings.base_url)
    settings = {"address": _SECRETS_OF_A_URL.sub("", url)}
    for name in sorted(_SHAPE_ANSWERS):
        value = getattr(model.settings, name)
        if value != getattr(usual, name):
            settings[name] = _print_of(value)
    return settings


def _print_of(value: Any, depth: int = _DEPTH) -> Any:
    """The plain data in a context, which is the same after a restart. Of the rest, the type.

    Private attributes count only on the context itself: below it, they are a client's workings.
    """
    if isinstance(value, str | int | float | None):
        return repr(value)
    if depth and isinstance(value, Mapping):
        return sorted([str(key), _print_of(item, depth - 1)] for key, item in value.items())
    if depth and isinstance(value, list | tuple):
        return [_print_of(item, depth - 1) for item in value]
    top = depth == _DEPTH
    if not top or not is_dataclass(value):
        with suppress(TypeError, ValueError, RecursionError):
            return msgspec.json.encode(value, order="deterministic").decode()
    names = getattr(value, "__dict__", None) or getattr(value, "__slots__", ())
    data = {name: getattr(value, name, None) for name in names if top or name[:1] != "_"}
    return [type(value).__name__, _print_of(data, depth - 1) if depth else None]
