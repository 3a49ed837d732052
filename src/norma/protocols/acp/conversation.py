"""One of an editor's sessions: its prompts, what it is shown, and what it is asked."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from acp import RequestError
from acp.connection import Connection

from ...agent.agent import Agent
from ...agent.run.stream import Run
from ...core.events import Event
from ...core.failures import Cancelled, OutOfTurns, Refused, SetupError, ToolError
from ...core.messages import Json, ToolCall, ToolResult
from ...gateway.gateway import Gateway, running
from ...gateway.screening import Approval
from ...journal.facts import Changed, Fact
from ...journal.pieces import Joiner
from ...journal.writer import Writer, watchers
from ...permissions import Allow, Deny
from ...system.threads import in_thread
from ...tools.context import Context
from ...tools.definition import Tool
from ...tools.registry import Toolset
from ..mcp.config import ServerEntry
from ..mcp.content import parts_of
from ..mcp.servers import Servers
from .requests import read_text
from .updates import diffs, replayed, shown_call, updates_of

MakeAgent = Callable[[Path, Callable[..., Any], Sequence[Toolset]], Agent]
"""From a project's root, an `approve` callback and more toolsets to a session's agent."""

_MODES = {
    "default": ("Ask", "Ask before each change or command"),
    "acceptEdits": ("Accept edits", "Edit the project's files unasked"),
    "plan": ("Plan", "Read only"),
    "auto": ("Auto", "Edit, and run commands in the sandbox; ask to leave it"),
    "dontAsk": ("Don't ask", "Deny whatever would need approval"),
    "bypassPermissions": ("Allow all", "Allow all that no deny rule forbids"),
}
_STOPS = {Cancelled: "cancelled", OutOfTurns: "max_turn_requests", Refused: "refusal"}


class Conversation(Toolset):
    """One of an editor's sessions, with the agent that was made for it.

    It is among its agent's toolsets, which is how it meets each run before the first call.
    """

    def __init__(self, editor: Connection, make: MakeAgent, params: Json, id: str | None) -> None:
        if not (root := Path(params["cwd"])).is_absolute():
            raise SetupError(f"cwd must be an absolute path, not {params['cwd']!r}")
        servers = {each["name"]: _entry(each) for each in params.get("mcpServers") or ()}
        self.agent = make(root, self._approve, [self])
        own = [one for each in self.agent.equipment.toolsets for one in each.within(Servers)]
        for name in [name for each in own for name in each.names]:
            servers.pop(name, None)  # An editor may have read the same file as we did.
        self._editors = Servers(servers, root=root)
        self._all_servers = [*own, self._editors]
        self.session = self.agent.session(id)
        self.mode = self.agent.permissions.mode
        self.run: Run[Any] | None = None
        self._editor = editor
        self._gateway: Gateway | None = None
        self._calls: dict[str, ToolCall] = {}
        self._joiner = Joiner()
        self._replaced: dict[str, bytes] = {}
        """What was in the file that a call has changed, until its result is shown."""
        self._caught_up = asyncio.Event()
        """Set while the editor has been shown all that the run has to tell."""

    @property
    def modes(self) -> Json:
        """The permission modes and the current one, in ACP's form."""
        modes = [
            {"id": id, "name": name, "description": what} for id, (name, what) in _MODES.items()
        ]
        return {"currentModeId": self.mode, "availableModes": modes}

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        """Put the run in the editor's mode, and give the tools of the editor's MCP servers."""
        if (gateway := running()).parent is None:
            self._gateway = gateway
            await self.set_mode(self.mode)
        return await self._editors.tools(context)

    async def instructions(self, context: Context[Any]) -> str:
        """What the editor's MCP servers say of their own tools."""
        return await self._editors.instructions(context)

    async def set_mode(self, mode: str) -> None:
        """Change the permission mode, for a run that is under way too."""
        self.mode = self.agent.permissions.replace(mode=mode).mode
        gateway = self._gateway
        if gateway and gateway.state.run.reason is None and gateway.permissions.mode != mode:
            await gateway.switch(mode)

    async def load(self) -> None:
        """Show the editor a stored session's history, and take on its mode.

        Raises:
            RequestError: The journal has no such session.
            SetupError: It belongs to another project.
        """
        journal, id = self.agent.journal, self.session.id
        about = await journal.about(id)
        if about is None:
            raise RequestError.session_not_found(id)
        if about.root not in (None, str(self.agent.root)):
            raise SetupError(f"session {id!r} belongs to the project at {about.root}: open that")
        state = await journal.state(id)
        self.mode = state.mode or self.mode
        for update in replayed(state.messages, self.agent.root):
            await self._send(update)

    async def prompt(self, blocks: list[Json]) -> Json:
        """Work a prompt as a run, show the editor its events, and give ACP's stop reason.

        Raises:
            Failure: A run is under way already, or this one failed in a way that ACP has no reason
                for.
        """
        if self.run is not None:
            raise SetupError("this session is at work: wait for its turn to end, or cancel it")
        self.run = self.session.stream(parts_of(blocks))
        self._caught_up.set()
        watchers.append(self._recorded)
        try:
            async with self.run:
                async for event in self.run:
                    self._caught_up.clear()
                    await self._show(event)
                    self._caught_up.set()
        except (Cancelled, OutOfTurns, Refused) as failure:
            return {"stopReason": _STOPS[type(failure)]}
        finally:
            self.run = self._gateway = None
            watchers.remove(self._recorded)
            self._calls.clear()
            self._replaced.clear()
        return {"stopReason": "end_turn"}

    async def close(self) -> None:
        """End the session's processes and its MCP servers."""
        await self.session.close()
        await asyncio.gather(*[each.close() for each in self._all_servers])

    async def _show(self, event: Event) -> None:
        before = None
        if isinstance(event, ToolResult):
            replaced = self._replaced.pop(event.call_id, None)
            before = None if replaced is None else replaced.decode(errors="replace")
            if self._gateway and (mode := self._gateway.permissions.mode) != self.mode:
                self.mode = mode
                await self._send({"sessionUpdate": "current_mode_update", "currentModeId": mode})
        for update in updates_of(event, self.agent.root, self._calls, before):
            await self._send(update)

    def _recorded(self, writer: Writer, fact: Fact | None) -> None:
        if (
            isinstance(fact, Changed)
            and writer.session == self.session.id
            and (change := self._joiner.add(fact))
            and change.before is not None
            and not change.before.sealed
        ):
            self._replaced[fact.call_id] = change.before.data

    async def _send(self, update: Json) -> None:
        params = {"sessionId": self.session.id, "update": update}
        await self._editor.send_notification("session/update", params)

    async def _approve(self, asked: Approval) -> Allow | Deny:
        call, root, before = ToolCall(asked.id, asked.name, asked.input), self.agent.root, None
        await asyncio.sleep(0)  # The text that led to the call is shown first.
        while not self._caught_up.is_set():
            await self._caught_up.wait()
        await self._show(call)
        if call.name == "Write":
            with contextlib.suppress(FileNotFoundError, ToolError):
                before = await in_thread(read_text, root, call.input["file_path"])
        names = {"allow_once": "Allow", "reject_once": "Deny"}
        if len(asked.rules) == 1:
            names["allow_always"] = f"Allow {asked.rules[0]} in this session"
        params = {
            "sessionId": self.session.id,
            "toolCall": shown_call(call, root) | {"content": diffs(call, root, before)},
            "options": [{"optionId": k, "kind": k, "name": name} for k, name in names.items()],
        }
        match await self._editor.send_request("session/request_permission", params):
            case {"outcome": {"outcome": "selected", "optionId": "allow_once"}}:
                return Allow()
            case {"outcome": {"outcome": "selected", "optionId": "allow_always"}} if len(names) > 2:
                return Allow(remember=asked.rules[0])
        return Deny()


def _entry(server: Json) -> ServerEntry:
    def table(key: str) -> dict[str, Any]:
        return {each["name"]: each["value"] for each in server.get(key, ())}

    return ServerEntry(
        server.get("type", "stdio"),
        server.get("command", ""),
        server.get("args", []),
        table("env"),
        url=server.get("url", ""),
        headers=table("headers"),
        literal=True,
    )
