"""What can be done to a session between its runs."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from ..core.failures import SetupError
from ..gateway.gateway import Gateway
from ..journal.writer import Writer
from .compaction import Compactor
from .scopes import open_scope

if TYPE_CHECKING:
    from .session import Session


@asynccontextmanager
async def _claimed(session: Session) -> AsyncIterator[Gateway]:
    agent = session.agent
    writer = await Writer.open(agent.journal, session.id)
    try:
        await writer.note_crash()
        scope = open_scope(None, agent.budget, None).scope
        yield Gateway(writer, scope, agent.model, agent.permissions, agent.root, kit=session.kit)
    finally:
        await writer.close()


async def switch(session: Session, mode: str) -> None:
    async with _claimed(session) as gateway:
        await gateway.switch(mode)


async def compact(session: Session) -> bool:
    async with _claimed(session) as gateway:
        if gateway.state.turn.calls:
            raise SetupError("calls are waiting in this session: answer them and resume it first")
        gateway.tools, setup = await session.agent.equipment.prepare(gateway, None)
        try:
            async with asyncio.timeout(gateway.scope.seconds_left(time.monotonic())):
                return await Compactor(gateway, setup, True).compact_now()
        except TimeoutError:
            raise gateway.scope.late() from None
