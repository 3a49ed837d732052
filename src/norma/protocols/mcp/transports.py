"""The ways to reach a server: a child process, streamable HTTP, and the older SSE."""

import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx2
from mcp.client import oauth
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client

from ...core.failures import SetupError
from ...system.paths import Paths, private_dir
from ...system.threads import invoke
from ..child import Child, spawn
from ..messages import MAX_MESSAGE_BYTES
from .config import Entry, OAuth
from .streams import Stream

Login = Callable[[str], Any] | bool


class Transport:
    """One connection's worth. It remembers what the protocol's package does not report."""

    def __init__(self, entry: Entry, root: Path, login: Login) -> None:
        self.entry, self._root, self._login = entry, root, login
        self.child: Child | None = None
        self._stream: Stream | None = None
        self.status = 200

    def open(self) -> Any:
        return self._stdio() if self.entry.type == "stdio" else self._http()

    @property
    def ended(self) -> bool:
        return self._stream is not None and self._stream.ended

    @property
    def refusal(self) -> str:
        """The HTTP status of the latest request, if that was an error."""
        if self.status < HTTPStatus.BAD_REQUEST:
            return ""
        advice = ": give it a key in headers, or log in" if self.status in (401, 403) else ""
        return f" (HTTP {self.status}{advice})"

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[tuple[Any, Any]]:
        entry = self.entry
        env = get_default_environment() | entry.variables
        async with spawn(entry.argv, self._root / entry.cwd, env) as self.child:
            self._stream = Stream(self.child)
            yield self._stream, self._stream

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        entry = self.entry
        if not entry.url.lower().startswith(("http://", "https://")):
            raise SetupError("its url must start with http:// or https://")
        auth = _auth(entry, self._login)
        # A key that was pasted, or read from a file, often brings a space or a newline along.
        headers = {name.strip(): value.strip() for name, value in entry.headers.items()}
        if entry.type == "sse":
            async with sse_client(
                entry.url, headers, auth=auth, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as streams:
                yield streams
            return

        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self.status = response.status_code

        http = httpx2.AsyncClient(
            headers=headers, auth=auth, timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [note]},
        )  # fmt: skip
        transport = streamable_http_client(
            entry.url,
            http_client=http,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        )
        async with http, transport as streams:
            yield streams


def _auth(entry: Entry, login: Login) -> httpx2.Auth | None:
    if entry.oauth is False or "authorization" in map(str.lower, entry.headers):
        return None
    given = entry.oauth if isinstance(entry.oauth, OAuth) else OAuth()
    client: dict[str, Any] = {}
    if given.client_id or given.grant == "client_credentials":
        if not (given.issuer and given.client_id):
            raise SetupError("its oauth needs both a clientId and the issuer that knows it")
        client = {
            "issuer": given.issuer, "client_id": given.client_id,
            "client_secret": given.client_secret,
            "assertion_provider": _signer(given) if given.private_key else None,
        }  # fmt: skip
    if given.grant == "client_credentials":
        return oauth.ClientCredentialsAuth(entry.url, scopes=given.scopes or [], **client)
    if login is False:
        return None

    async def show(url: str) -> None:
        assert callable(login)
        await invoke(login, url)

    settings = oauth.ServerSettings(
        client=oauth.RegisteredClient(**client) if client else None,
        scopes=given.scopes,
        redirect_uri=given.redirect_uri,
        allow_fixed_redirect_uri=given.redirect_uri is not None,
    )
    return oauth.BrowserAuth(
        "Norma",
        store=oauth.FileOAuthStore(private_dir(Paths("norma").data / "mcp"), encryption_key=None),
        client_metadata_url=given.client_metadata_url,
        server_settings={entry.url: settings},
        open_url=show if callable(login) else None,
    )


def _signer(given: OAuth) -> Callable[[str], Any]:
    import jwt

    async def sign(audience: str) -> str:
        now = int(time.time())
        claims = {"iss": given.client_id, "sub": given.client_id, "aud": audience}
        times = {"iat": now, "exp": now + 300, "jti": str(uuid.uuid4())}
        return jwt.encode(claims | times, given.private_key or "", given.algorithm)

    return sign
