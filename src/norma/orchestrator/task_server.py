"""The task tools, as an MCP server."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from ..core.messages import Json
from ..protocols.mcp import ToolServer
from ..system.threads import in_thread
from ..tools import Tool
from .task_tools import PREFIX

_DOTTED = "norma.tasks."


class TaskServer(ToolServer):
    def __init__(self, tools: Sequence[Tool], journal: str | None) -> None:
        super().__init__(tools, name="norma-tasks", journal=journal)

    async def _list(self, request: Any, params: Any) -> Any:
        listed = await super()._list(request, params)
        for each in listed.tools:
            each.name = _DOTTED + each.name.removeprefix(PREFIX)
        return listed

    async def _call(self, request: Any, params: Any) -> Any:
        params.name = PREFIX + params.name.removeprefix(_DOTTED)
        return await super()._call(request, params)

    @contextlib.asynccontextmanager
    async def listening(
        self, host: str = "127.0.0.1", port: int = 0, token: str | None = None
    ) -> AsyncIterator[Json]:
        """Serve over HTTP to whoever has the token. It gives the entry that a client needs."""
        bearer = f"Bearer {token or secrets.token_urlsafe(32)}"
        server = await in_thread(self._http_server, host, bearer)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as listener:
            async with self:
                serving = asyncio.create_task(server.serve([listener]))
                try:
                    name = f"[{host}]" if ":" in host else host
                    url = f"http://{name}:{listener.getsockname()[1]}/mcp"
                    yield {"type": "http", "url": url, "headers": {"Authorization": bearer}}
                finally:
                    while not (server.started or serving.done()):
                        await asyncio.sleep(0.01)
                    server.should_exit = True
                    await serving

    def _http_server(self, host: str, bearer: str) -> Any:
        """Its imports take a second."""
        import uvicorn
        from starlette.responses import PlainTextResponse

        app = self.server.streamable_http_app(stateless_http=True, json_response=True, host=host)

        async def guarded(scope: Any, receive: Any, send: Any) -> None:
            given = dict(scope.get("headers", ())).get(b"authorization", b"")
            if scope["type"] == "lifespan" or secrets.compare_digest(given, bearer.encode()):
                await app(scope, receive, send)
            else:
                await PlainTextResponse("The bearer token is missing or wrong.", 401)(
                    scope, receive, send
                )

        class Server(uvicorn.Server):
            @contextlib.contextmanager
            def capture_signals(self) -> Iterator[None]:
                """Ctrl-C is the command's to handle."""
                yield

        options: Json = {"log_config": None, "ws": "none", "timeout_graceful_shutdown": 1}
        return Server(uvicorn.Config(guarded, **options))
