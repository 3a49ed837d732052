"""Learning from a registry which hosts serve its files.

Norma chooses the pages that it reads, never a command, so no package can bring in a host of its
author's. It reads only from a registry that the session's commands may reach.
"""

import asyncio
import html
import json
import re
from contextlib import suppress
from urllib.parse import urljoin

from ...permissions.registries import RegistryIndex
from ...system.addresses import HostPort
from ...system.host_proxy import ReadPage
from ...system.threads import in_thread
from ..hosts import HostAccess

_LINK = re.compile(r"""<a\s[^>]*?\bhref=["']([^"']+)""", re.IGNORECASE)


class FileHosts:
    """Finds out what a session's rules need to know before they judge a host."""

    def __init__(self, access: HostAccess) -> None:
        self._access = access
        self._hosts: dict[RegistryIndex, set[HostPort]] = {}
        self._lock = asyncio.Lock()

    async def learn(self, target: HostPort, read: ReadPage) -> None:
        """Find out whether `target` is a registry's."""
        known = [each.permissions.registries(each.root) for each in self._access.deciders]
        if all(target in each.configured for each in known):
            return
        for registries in known:
            await in_thread(registries.defaults)
        async with self._lock:
            for index in known[0].indexes():
                if self._allows(target):
                    return
                server = HostPort.of(index.url)
                if index not in self._hosts and server and self._allows(server):
                    urls = await _file_urls(index, read)
                    self._hosts[index] = set(filter(None, map(HostPort.of, urls)))
                for registries in known:
                    registries.file_hosts.update(self._hosts.get(index, ()))

    def _allows(self, target: HostPort) -> bool:
        return self._access.decide(target).verdict == "allow"


async def _file_urls(index: RegistryIndex, read: ReadPage) -> list[str]:
    base = index.url.rstrip("/") + "/"
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if index.tool == "cargo":
            return [str(json.loads(await read(base + "config.json"))["dl"])]
        # A public index and its mirrors have pip. Another lists what it has.
        links = await _links(base + "pip/", read)
        return links or await _links((await _links(base, read))[0], read)
    return []


async def _links(url: str, read: ReadPage) -> list[str]:
    """Those to files, or from a list of packages to their pages, but none to a web site."""
    links = [urljoin(url, html.unescape(each)) for each in _LINK.findall(await read(url))]
    files = [each for each in links if re.search(r"\.(whl|tar\.gz|zip)($|[#?])", each)]
    return files or [each for each in links if each.startswith(url) and each != url]
