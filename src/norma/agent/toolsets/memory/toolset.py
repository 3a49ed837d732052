"""`Memory`: a store, as an agent sees it."""

import os
from collections.abc import Sequence
from typing import Any

from ....core.failures import SetupError, ToolError
from ....core.text import keep_ends
from ....gateway.hooks import Note
from ....system.threads import in_thread
from ....tools.context import Context
from ....tools.definition import Tool
from ....tools.functions import tool
from ....tools.registry import Toolset
from ...documents import leads_out
from ...run.mounting import listing_room
from .entries import MemoryKind
from .store import Store, Where, fitted

_INDEX_ROOM = 8000
_RECALLED = 5800
"""Characters of each memory, so that five fit in a result."""


class _Shown(dict["Memory", str]):
    """The index that a session began with. A newer one would cost it the provider's cache."""


class Memory(Store, Toolset):
    """Notes that outlast a session. Pass it in `tools=`, or use it from plain code.

    The model gets RecordMemory, and RecallMemory, which gives the five best matches. Its system
    prompt gets an index and the lessons, as they stood when the session was opened. A memory
    belongs to the project, to a skill, or to the `personal` folder, where a model needs approval to
    save one.

    Each is a Markdown file, whose optional header has these fields:

    - `name`: by default the file's. Saving the same name replaces it. Case, spaces, `-` and `_` do
      not tell names apart.
    - `description`: its line in the index. By default, its first line.
    - `type`: `project`, which is the default, `user`, `feedback`, `reference` or `lesson`.
    - `skill`: the skill that a lesson is about.
    - `status`, `expires`: `superseded`, `expired` or a past date keeps it from the model.
    - `updated`: by default the file's time. From two days old, it is recalled with a warning.
    - `acknowledged`: false for what a model saved. Such a lesson is marked "unconfirmed".

    Lessons are shown whole, in 900 characters that the scopes share by turns. A skill's come when
    it is loaded, or when a path that it covers is touched.

    `MEMORY.md` lists the folder, newest first and up to 200,000 characters. Its list, whose lines
    are a link, a `—` and a description, is rewritten at each change. All other lines stay.

    A file has up to 1 MiB, with a header of up to 64,000 characters, and cannot be a link. Up to
    10,000 files are read, of 64 MiB in all. A BOM, CRLF, keys in any case and unquoted values such
    as `Use when: ...` are all fine.

    Every method blocks, and is safe beside other threads and processes.

    Args:
        folder: Where the project's memories are.
        personal: A folder that all projects share.
        suggest: How many of the best matches are added to each prompt.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        personal: str | os.PathLike[str] | None = None,
        suggest: int = 0,
    ) -> None:
        super().__init__(folder, personal)
        self._suggested = suggest
        self.hooks = {"UserPromptSubmit": self._suggest} if suggest else {}
        self._tools = (
            tool(self._recall, name="RecallMemory", read_only=True),
            # What is personal reaches every project's prompts, so a person has to agree to it.
            tool(self._record, name="RecordMemory", approval=lambda _, scope: scope == "personal"),
        )

    def __repr__(self) -> str:
        return f"Memory({str(self.folder)!r})"

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        """RecallMemory and RecordMemory. Raises `SetupError` if the folder links outside."""
        self._check(context)
        return self._tools

    async def instructions(self, context: Context[Any]) -> str:
        """The index of memories and the lessons, as they were when the session began."""
        shown = context.kit.get(_Shown)
        if self not in shown:
            shown[self] = await in_thread(self._overview, listing_room(_INDEX_ROOM))
        return shown[self]

    def _check(self, context: Context[Any]) -> None:
        if leads_out(self.folder, context.root):
            raise SetupError(
                f"{self.folder} is a link out of the project: remove it, or give Memory the "
                "real folder"
            )

    def _overview(self, room: int) -> str:
        others = [each for each in self.entries() if each.type != "lesson"]
        index = fitted([f"- {each.name}: {each.description}" for each in others], room)
        parts = {"Saved memories, which RecallMemory reads": index, "Lessons": self.lessons()}
        return "\n\n".join(f"{title}:\n{text}" for title, text in parts.items() if text)

    def _matches(self, query: str, limit: int, room: int) -> str:
        return "\n\n".join(keep_ends(each.text, room) for each in self.recall(query, limit))

    async def _suggest(self, context: Context[Any], prompt: str) -> Note | None:
        self._check(context)
        found = await in_thread(self._matches, prompt, self._suggested, listing_room(2000))
        return Note(f"Saved memories that may bear on this:\n\n{found}") if found else None

    def _recall(self, query: str) -> str:
        """Search what was saved in earlier sessions, by a few words or a memory's name."""
        return self._matches(query, 5, _RECALLED) or "No memory matches."

    def _record(
        self,
        name: str,
        content: str,
        description: str = "",
        type: MemoryKind = "project",
        scope: Where = "project",
        skill: str = "",
        supersedes: str = "",
    ) -> str:
        """Save what a later session should know and could not look up. The same name replaces.

        Args:
            description: One line for the index.
            type: A lesson is one short rule, which later sessions are always shown.
            scope: Personal is for all of the user's projects, and needs their approval.
            skill: The skill that a lesson is about, if any.
            supersedes: The name of a memory that this one makes obsolete.
        """
        try:
            entry = self.record(
                name,
                content,
                description=description,
                type=type,
                scope=scope,
                skill=skill,
                supersedes=supersedes,
                acknowledged=False,
            )
        except SetupError as error:
            raise ToolError(str(error)) from None
        return f"Saved {entry.name}."
