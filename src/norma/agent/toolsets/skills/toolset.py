"""`Skills`: a library, as an agent sees it."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from ....core.failures import SetupError, ToolError
from ....core.messages import Text, ToolCall
from ....core.text import one_line
from ....gateway.gateway import current
from ....gateway.hooks import Hooks, Note
from ....system.threads import in_thread
from ....tools.context import Context
from ....tools.definition import Tool
from ....tools.functions import tool
from ....tools.registry import Toolset
from ...documents import leads_out
from ...run.mounting import let_read, listing_room
from ..memory import Memory
from .library import Library, Skill, pick

T = TypeVar("T")

_LISTING_ROOM = 8000
_DESCRIPTION = 500
_MAX_TEXT = 200_000
_LOADED = re.compile(r"(?:<kept Skill .*\n)?Skill: (.*)\n")

_log = logging.getLogger("norma")


@dataclass
class _Seen:
    """What one session has to do with skills."""

    offered: list[Skill] = field(default_factory=list)
    loaded: set[str] = field(default_factory=set)
    pointed_out: set[str] = field(default_factory=set)


class Skills(Library, Toolset):
    """Skills that a model loads when it needs them. Pass it in `tools=`, or use it from code.

    A skill is `<folder>/<name>/SKILL.md`, in the Agent Skills format, or `<folder>/<name>.md`. The
    model sees names and descriptions, and loads one with the Skill tool. It may then read that
    skill's folder unasked, unless a rule says otherwise, and the text outlives compaction.
    `$ARGUMENTS` and `${SKILL_DIR}` in the text are filled in. The header has these fields:

    - `name`, `description`, `when_to_use`: what the model chooses by. The defaults are the folder's
      name and the first line.
    - `globs` or `paths`: up to 256 patterns as in `.gitignore`, with `{a,b}` and at most four `**`
      each. The first call that touches a match is told of the skill, if any skill had patterns when
      the agent was made.
    - `mcps`, `allowed-tools`: the servers and tools that it unlocks. They grant no permission.
    - `enabled: false`: it counts as absent, so it is not shown and locks nothing.
    - `disable-model-invocation: true`: only a person loads it, with `/name` in the chat or
      `Skill.text` in a prompt.

    Files have the limits of `Memory`'s, except that a skill's file may be a link to another `.md`
    file.

    Args:
        folders: Where the skills are. Of two with one name, that of the later folder counts.
        tools: Tools or toolsets. One that a skill names is deferred, and can be neither found nor
            called in a session until that skill is loaded. The rest are unchanged.
        memory: The lessons that it has on a skill come with that skill.
    """

    def __init__(
        self,
        *folders: str | os.PathLike[str],
        tools: Iterable[Tool | Toolset | Callable[..., Any]] = (),
        memory: Memory | None = None,
    ) -> None:
        super().__init__(*folders)
        given = list(tools)
        self._toolsets = [each for each in given if isinstance(each, Toolset)]
        self._tools = [
            each if isinstance(each, Tool) else tool(each)
            for each in given
            if not isinstance(each, Toolset)
        ]
        self._memory = memory
        self._tool = tool(
            self._load,
            name="Skill",
            read_only=True,
            exclusive=True,
            keep=True,
            max_output=_MAX_TEXT,
        )

    def __repr__(self) -> str:
        return f"Skills({', '.join(repr(str(folder)) for folder in self.folders)})"

    @property
    def hooks(self) -> Mapping[str, Any]:  # type: ignore[override]
        """Calls are watched only if a skill has globs, as no watched call can start early."""
        own = {"PreToolUse": self._point_out} if any(each.globs for each in self.all()) else {}
        return Hooks(own, *(each.hooks for each in self._toolsets)).at

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        """The Skill tool, if any skill is on offer, and the given tools with their locks."""
        seen = context.kit.get(_Seen)
        usable = await in_thread(self._usable, context.root)
        skills = seen.offered = _automatic(usable)
        seen.loaded |= _loaded_before()
        others = [*self._tools, *[t for each in self._toolsets for t in await each.tools(context)]]
        others = [_locked(each, usable) for each in others]
        if not skills:
            return others
        description = f"{self._tool.description}\n{_listing(skills)}"
        return [replace(self._tool, description=description), *others]

    async def instructions(self, context: Context[Any]) -> str:
        """Those of the toolsets that it holds. The Skill tool lists the skills itself."""
        return "\n\n".join([await each.instructions(context) for each in self._toolsets])

    def absent(self) -> list[str]:
        """The absent tools of the toolsets that it holds."""
        return [name for each in self._toolsets for name in each.absent()]

    def within(self, kind: type[T]) -> list[T]:
        """The toolsets of this kind, among itself and those that it holds."""
        held = [one for each in self._toolsets for one in each.within(kind)]
        return [*super().within(kind), *held]

    def _usable(self, root: Path) -> list[Skill]:
        usable = []
        for skill in self.all():
            if leads_out(skill.path, root):
                _log.warning("left out %s, a link out of the project: name its folder", skill.path)
            elif skill.enabled:
                usable.append(skill)
        return usable

    async def _load(self, context: Context[Any], name: str, args: str = "") -> str:
        """Load a skill's instructions, before you start on work that it covers. The skills:"""
        seen = context.kit.get(_Seen)
        offered = seen.offered or _automatic(await in_thread(self._usable, context.root))
        try:
            skill = pick(name, offered)
            # The call shows the arguments, and without them a second load is not kept twice.
            text = skill.text(args if "$ARGUMENTS" in skill.body else "")
        except SetupError as error:
            raise ToolError(str(error)) from None
        seen.loaded.add(skill.name)
        if not skill.folder.is_relative_to(context.root):
            await let_read(skill.folder)
        parts = [text, await self._lessons(skill)]
        if unlocked := _unlocked_by(skill):
            parts.append(f"SearchExtraTools now finds these tools: {', '.join(unlocked)}")
        return "\n\n".join(filter(None, parts))

    async def _lessons(self, skill: Skill) -> str:
        if self._memory is None:
            return ""
        lines = await in_thread(self._memory.lessons, [skill.name], general=False)
        return f"Lessons on {skill.name}:\n{lines}" if lines else ""

    async def _point_out(self, context: Context[Any], call: ToolCall) -> Note | None:
        seen = context.kit.get(_Seen)
        paths = _touched(call, context.root)
        parts = []
        for skill in seen.offered:
            known = skill.name in seen.loaded or skill.name in seen.pointed_out
            if not known and any(map(skill.covers, paths)):
                seen.pointed_out.add(skill.name)
                parts.append(f"The skill {skill.name} covers this path: Skill loads it.")
                parts.append(await self._lessons(skill))
        return Note("\n".join(filter(None, parts))) if parts else None


def _automatic(skills: Iterable[Skill]) -> list[Skill]:
    return [each for each in skills if each.automatic]


def _listing(skills: Sequence[Skill]) -> str:
    """Past the room, names alone. None is left out."""
    lines = []
    room = listing_room(_LISTING_ROOM)
    for skill in skills:
        line = f"- {skill.name}: {one_line(skill.description, _DESCRIPTION)}"
        room -= len(line)
        lines.append(line if room >= 0 else f"- {skill.name}")
    return "\n".join(lines)


def _names(skill: Skill, tool: Tool) -> bool:
    return any(fnmatchcase(tool.name.lower(), pattern.lower()) for pattern in skill.unlocks)


@dataclass(frozen=True)
class _Lock:
    keys: frozenset[str]
    """The skills that open it."""
    before: Callable[[Context[Any]], bool] | None

    def __call__(self, context: Context[Any]) -> bool:
        opened = bool(self.keys & context.kit.get(_Seen).loaded)
        return opened and (self.before is None or self.before(context))


def _locked(tool: Tool, skills: Sequence[Skill]) -> Tool:
    """It is deferred too, so that unlocking it does not change the start of the prompt."""
    keys = frozenset(skill.name for skill in skills if _names(skill, tool))
    return replace(tool, deferred=True, available=_Lock(keys, tool.available)) if keys else tool


def _unlocked_by(skill: Skill) -> list[str]:
    gateway = current.get()
    tools = gateway.tools.tools.values() if gateway else ()
    return [
        each.name for each in tools if isinstance(each.available, _Lock) and _names(skill, each)
    ]


def _loaded_before() -> set[str]:
    """The skills whose text is in the conversation, which another process may have begun."""
    gateway = current.get()
    if gateway is None:
        return set()
    messages = gateway.state.messages
    results = [
        *(r for each in messages for r in each.results),
        *gateway.state.turn.results.values(),
    ]
    texts = [each.text for each in results if each.name == "Skill"]
    # A person loads one by giving its text in a prompt. A subagent's prompts are a model's.
    said = [m for m in messages if m.synthetic or (m.role == "user" and gateway.parent is None)]
    texts += [block.text for each in said for block in each.blocks if isinstance(block, Text)]
    return {found[1] for found in map(_LOADED.match, texts) if found}


def _touched(call: ToolCall, root: Path) -> list[str]:
    gateway = current.get()
    tool = gateway.tools.tools.get(call.name) if gateway else None
    if tool is None or tool.touches is None:
        return []
    touches = tool.touches(tool.read(call.input))
    paths = [os.path.relpath(root / path, root) for path in (*touches.reads, *touches.writes)]
    return [path for path in paths if not path.startswith(f"..{os.sep}")]
