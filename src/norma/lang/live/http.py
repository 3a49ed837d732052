"""`http`: the guarded client."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from ...core.failures import ToolError
from ...core.text import one_line
from ...permissions import Action, Touches
from ...system.addresses import AddressGuard
from ...tools.context import Context
from ...tools.functions import tool
from .hosts import GrantHost


class Http(GrantHost):
    """Reaches the hosts named, or with none named any public one.

    A private address is reached only if it is named with its port, as in `127.0.0.1:8000`.

    `get url` and `post url value` give the whole body as `Text`. A status from 400 is a
    `ToolError`.
    """

    kind = "http"

    def __init__(self, *hosts: str) -> None:
        self._hosts = {host.strip().lower() for host in hosts}
        self.operations = {
            name: tool(
                function,
                name="WebFetch",
                read_only=name == "get",
                approval=False,
                interruptible=True,
                touches=lambda given: Touches(url=given["url"]),
            )
            for name, function in (("get", self._get), ("post", self._post))
        }

    async def _get(self, context: Context[Any], url: str) -> str:
        return await self._post(context, url, None)

    async def _post(self, context: Context[Any], url: str, body: Any) -> str:
        from ...tools.web.client import Client, is_web_url

        def admit(target: str) -> None:
            if not is_web_url(target):
                raise ToolError(f"{one_line(target, 200)} is not an http or https URL")
            parts = urlsplit(target)
            port = parts.port or (443 if parts.scheme == "https" else 80)
            host = parts.hostname or ""
            names = {host, f"[{host}]:{port}" if ":" in host else f"{host}:{port}"}
            if self._hosts and self._hosts.isdisjoint(names):
                raise ToolError(f"the grant covers {', '.join(sorted(self._hosts))}, not {host}")
            action = Action("WebFetch", body is None, False, Touches(url=target))
            if why := context.permissions.forbids(action, context.root):
                raise ToolError(f"Denied: {why}.")

        admit(url)
        client = Client(AddressGuard(exempt=self._hosts.__contains__), None, True, 30)
        page = await client.request(url, admit, json=body)
        try:
            text = page.body.decode(page.charset or "utf-8", "replace")
        except LookupError:
            text = page.body.decode("utf-8", "replace")
        if page.status >= 400:
            raise ToolError(f"HTTP {page.status}: {one_line(text)}")
        if page.truncated:
            raise ToolError(f"{one_line(url, 200)} is over {len(page.body):,} bytes")
        return text
