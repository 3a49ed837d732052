"""`Compress`: the tool that the model calls, and the keeper that puts its blocks in place.

The tool only checks the ranges. Before the next ask the archives are written and the conversation
changes, both from the recorded call, so a crash or a full disk in between loses nothing.
"""

import contextlib
import logging
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from ....core.failures import JournalError, Overflow, SetupError, ToolError
from ....core.messages import ContentBlock, Message, ToolCall
from ....core.shapes import Misfit
from ....core.text import keep_ends, one_line
from ....gateway.gateway import Gateway, current
from ....journal.facts import Compacted, Said
from ....journal.state import unsigned
from ....journal.store import Journal
from ....models.request import Setup
from ....system.threads import in_thread
from ....tools.context import Context
from ....tools.definition import Tool
from ....tools.functions import tool
from ....tools.registry import Toolset
from ...documents import folder_path, leads_out
from ...run.mounting import let_read
from ..shrinking import shortened
from ..summaries import outline
from ..window import TAIL, TARGET, USUAL_WINDOW, Keeper, Room, Trigger, is_prompt
from . import archive, arguments
from .folding import Fold, Folding
from .nudges import nudge
from .parts import ContextPart, is_marker, joined, marker, split

NAME = "Compress"
_RECENT = 20_000
_REVIEWS = 0.01
_NOTES = 0.1, 2000
"""For a block that no model summed up: a share of the free room, and the most tokens."""

_INSTRUCTIONS = (
    "A <ref/> tag ends each turn and gives its id. The runtime writes these: never write one. "
    "When one asks you to, call Compress to replace finished turns with your summary. Write it as "
    "history, not as orders, and keep goals, the user's instructions, decisions with reasons, "
    "exact paths, values and errors, and open questions. A range that ends in a block id merges "
    "blocks into the next tier: tier 2 keeps decisions and outcomes, tier 3 bare facts."
)
_ARCHIVED = " The originals are in the archive file that each <block/> names."


class Compress:
    """Compaction in which the model sums up its own turns. Give it as `Agent(compaction=...)`.

    It adds the Compress tool, which works in every permission mode, and a paragraph to the system
    prompt. It makes no asks of its own. Shares here are of the free room in the window.

    - A *ref* is a turn's id, in a note after it: `<ref id="m00012"/>`. `m12` names it too.
    - A *nudge* is a line in that note which offers ranges. One comes for each 55% or 50,000 tokens
      that could go, and three urgent ones from 75% on.
    - A *block* is a summary in place of a range: `b1`, `b2` and so on.
    - Two refs make a block of *tier* 1. A range that ends in a block merges its lowest tier into
      the next. Tier 3 is the last.
    - An *archive* has a block's originals: `<folder>/<session>/tier<N>/<block>_<first>-<last>.md`.

    The tool takes `content`, a list of `{startId, endId, summary, topic}`, and optionally `topic`
    and `summaryMaxChars`. A summary has 50 to 20,000 characters, and must be shorter than its
    range. JSON in a string or a fence, trailing commas and a list that was cut off are repaired.

    A range leaves out the most recent turns (about 5,000 tokens, fewer in a small window), the
    first, current and latest prompts, and turns that call a `protected` or `keep` tool. If the
    model lets the window reach 90%, Norma archives the older turns without a summary, then merges
    the blocks, and only then takes protected turns too.

    A session may read its own archives unasked, so give the agent Read or Grep. They are private to
    the user, and written before the conversation changes: if that fails, the run stops and can be
    resumed. `Session.delete` removes them once no fork shares them. `norma sessions delete` does
    not know the folder, and leaves it.

    Args:
        archive_folder: Where the replaced turns are written, for the model to read. None for
            nowhere, so that no file is touched and the model has only its summaries.
        protected: Names of tools, in which `*` stands for any text. Turns that call one stay whole.
    """

    def __init__(
        self, archive_folder: str | os.PathLike[str] | None, *, protected: Iterable[str] = ()
    ) -> None:
        self.folder = None if archive_folder is None else folder_path(archive_folder)
        self.protected = (protected,) if isinstance(protected, str) else tuple(protected)
        self.toolset: Toolset = _Tools(self)

    def __repr__(self) -> str:
        folder = None if self.folder is None else str(self.folder)
        return f"Compress({folder!r})"

    def keeper(self, gateway: Gateway, setup: Setup) -> Keeper:
        """What gives one run's turns their refs, and puts the model's blocks in place."""
        return _Compressor(gateway, setup, self)

    @contextlib.asynccontextmanager
    async def erasing(self, journal: Journal) -> AsyncIterator[None]:
        """Around a deletion. It removes the archives that no session has a block for any more."""
        if self.folder is None:
            yield
            return
        try:
            before = await archive.named_in(journal, self.folder)
        except JournalError as damage:
            logging.getLogger("norma").warning("archives in %s stay: %s", self.folder, damage)
            before = set()
        yield
        if before:
            gone = before - await archive.named_in(journal, self.folder)
            try:
                await in_thread(archive.remove, gone, self.folder)
            except OSError as error:
                raise SetupError(f"it is deleted, but not all its archives: {error}") from None


def _folding(gateway: Gateway, settings: Compress) -> Folding:
    state, tools = gateway.state, gateway.tools.tools

    def protects(name: str) -> bool:
        listed = any(fnmatchcase(name.lower(), each.lower()) for each in settings.protected)
        return listed or (name in tools and tools[name].keep)

    parts = split([state.originals.get(i, each) for i, each in enumerate(state.messages)])
    recent = min(_RECENT, (gateway.model.window or USUAL_WINDOW) // 4)
    folder = None
    if settings.folder is not None:
        folder = archive.session_folder(settings.folder, gateway.writer.session)
    return Folding(parts, state.run.prompts[:1], protects, recent, folder)


class _Tools(Toolset):
    def __init__(self, settings: Compress) -> None:
        self._settings = settings
        made = tool(self._compress, name=NAME, schema={}, read_only=True, exclusive=True)
        self._tool = replace(
            made,
            schema=arguments.SCHEMA,
            read=lambda input: {"wanted": arguments.read(input)},
            raw_input=True,
        )

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        folder = self._settings.folder
        gateway = current.get()
        if folder is None:
            return [self._tool]
        if leads_out(folder, context.root):
            raise SetupError(
                f"{folder} is a link out of the project: give Compress the real folder"
            )
        if gateway is not None and not folder.is_relative_to(context.root):
            await let_read(archive.session_folder(folder, context.session_id))
            for part in split(gateway.state.messages):  # A fork has blocks of its source.
                source = Path(part.archive).parent.parent
                if part.tier and source.parent == folder:
                    await let_read(source)
        return [self._tool]

    async def instructions(self, context: Context[Any]) -> str:
        if self._settings.folder is None:
            return _INSTRUCTIONS
        return _INSTRUCTIONS + _ARCHIVED

    async def _compress(self, wanted: arguments.WantedRange) -> str:
        """Replace ranges of the conversation, both ends included, with your summaries of them."""
        gateway = current.get()
        assert gateway is not None
        if any(r.name == NAME and not r.is_error for r in gateway.state.turn.results.values()):
            raise ToolError("Only one call of a turn counts: put all ranges in it.")
        folds, remarks = _folding(gateway, self._settings).plan(wanted)
        if wanted.repaired:
            remarks.append("The input was repaired: give content as a list of objects.")
        if not folds:
            raise ToolError("\n".join(remarks))
        made = [
            f"Made {f.block.id} of {'-'.join(f.block.span)}, saving about {f.gain // 4:,} tokens."
            for f in folds
        ]
        return "\n".join([*made, *remarks])


class _Compressor(Keeper):
    def __init__(self, gateway: Gateway, setup: Setup, settings: Compress) -> None:
        super().__init__(gateway, setup)
        self._settings = settings
        self._review_at = 0.0
        """Until this size a turn just gets its ref, so its cost does not grow with the window."""

    async def make_room(self, overflow: Overflow | None) -> bool:
        messages = self._state.messages
        if overflow is None and not is_marker(messages[-1]) and messages[-1].role != "assistant":
            marked = (i for i in range(len(messages) - 1, 0, -1) if is_marker(messages[i]))
            start = max(0, next(marked, 0) - 1)
            latest = split(messages[start:])[-1]
            size = self._size()
            if size < self._review_at and not _accepted(latest):
                await self._gateway.record(Said(marker(latest.id)))
            else:
                await self._review(size)
        return await super().make_room(overflow)

    async def _review(self, size: float) -> None:
        """Carry out the latest turn's Compress call, or see whether a nudge is due."""
        folding = _folding(self._gateway, self._settings)
        latest = folding.parts[-1]
        if call := _accepted(latest):
            await self._apply(folding, folding.plan(arguments.read(call.input))[0])
            folding.parts[-1] = latest._replace(messages=tuple(shortened(latest.messages, _brief)))
        if call or len(joined(folding.parts)) != len(self._state.messages) + 1:
            await self._replace(folding, "auto", size)  # Turns from elsewhere get refs here too.
        else:
            room = self._room(self._window or USUAL_WINDOW)
            text = nudge(folding, self._state.messages, size, room, self._per_byte)
            await self._gateway.record(Said(marker(latest.id, text)))
            self._review_at = size + _REVIEWS * room.free

    async def _shrink(self, trigger: Trigger, size: float, room: Room) -> bool:
        """The model has not compressed in time, so the older turns go with no summary."""
        folding = _folding(self._gateway, self._settings)
        folding.recent = int(TAIL * room.free / self._per_byte / 2)
        before = folding.parts
        notes = int(min(_NOTES[0] * room.free, _NOTES[1]) / self._per_byte)
        for step in ("turns", "blocks", "protected"):
            older = folding.older()
            if step != "turns" and self._tokens(joined(older)) <= room.at(TARGET):
                break
            going = [
                part
                for part in older
                if folding.may_go(part, spare_tools=step != "protected")
                and (step != "turns" or not part.tier)
            ]
            if not going:
                continue
            fold = folding.fold(going, _notes(going, notes), "")
            if fold.gain > 0:
                await self._apply(folding, [fold])
        folded = folding.parts is not before
        if folded:
            await self._replace(folding, trigger, size)
        messages = self._state.messages
        cut = self._tail_start(0)
        clipped = [*messages[:cut], *self._clipped(messages[cut:], room)]
        return await self._rewrite(clipped, self._tokens(messages)) or folded

    async def _apply(self, folding: Folding, folds: list[Fold]) -> None:
        try:
            if folding.folder:
                await in_thread(archive.write, folds, self._gateway.writer.session)
        except OSError as error:
            raise SetupError(
                f"an archive cannot be written ({error}): mend that, and resume"
            ) from None
        folding.apply(folds)

    async def _replace(self, folding: Folding, trigger: Trigger, size: float) -> None:
        state = self._state
        messages = joined(folding.parts)
        pairs = enumerate(zip(messages, state.messages, strict=False))
        same = next((index for index, (new, old) in pairs if new != old), len(messages))
        messages[same:] = map(unsigned, messages[same:])
        self._floor = self._review_at = 0
        await self._gateway.record(
            Compacted(tuple(messages), state.carried(), trigger, int(size), state.summary)
        )


def _accepted(turn: ContextPart) -> ToolCall | None:
    passed = {each.call_id for m in turn.messages for each in m.results if not each.is_error}
    calls = (each for message in turn.messages for each in message.calls)
    return next((each for each in calls if each.name == NAME and each.id in passed), None)


def _brief(message: Message, block: ContentBlock) -> ContentBlock:
    """The blocks have the summaries now, so the call need not."""
    if not (isinstance(block, ToolCall) and block.name == NAME):
        return block
    try:
        ranges = arguments.read(block.input).ranges
    except Misfit:
        return block
    content = [
        {"startId": each.start, "endId": each.end, "summary": one_line(each.summary, 200)}
        for each in ranges
    ]
    return msgspec.structs.replace(block, input={"content": content})


def _notes(parts: Sequence[ContextPart], room: int) -> str:
    messages = [message for part in parts if not part.tier for message in part.messages]
    said = [f"The user said: {each.text}" for each in messages if is_prompt(each)]
    known = "\n".join([*(part.summary for part in parts if part.tier), *said])
    calls = outline(messages, room // 2 if known else room)
    lines = [keep_ends(known, room)]
    if calls:
        lines.append(f"Archived with no summary. The last calls:\n{calls}")
    return "\n".join(filter(None, lines)) or "Archived with no summary."
