"""WebSearch, and the services that can answer it."""

import html
import os
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qs, urlencode, urlsplit

import msgspec
from msgspec import Meta

from ...core.failures import SetupError, ToolError
from ...core.text import choices, one_line
from ...system.fetch import Page
from ...system.threads import in_thread
from ..definition import Tool
from ..functions import tool
from .client import Client, is_web_url
from .markup import decoded, parse, words


class _Hit(msgspec.Struct):
    title: str
    url: str
    description: str | None = None
    content: str | None = None


class _Hits(msgspec.Struct):
    results: list[_Hit]


class _BraveReply(msgspec.Struct):
    type: str
    web: _Hits | None = None


class _Request(NamedTuple):
    query: dict[str, Any]
    headers: dict[str, str]
    json: object = None


class _Service(NamedTuple):
    url: str
    variable: str | None
    """The one that holds its key, if it needs a key."""
    request: Callable[[str, int, str], _Request]
    """From the query, the limit and the key."""
    read: Callable[[Page], list[_Hit]]


def _read_duckduckgo(page: Page) -> list[_Hit]:
    tree, hits = parse(page), []
    for result in tree.css(".result:not(.result--ad)"):
        if link := result.css_first("a.result__a"):
            url = link.attrs.get("href") or ""
            if "duckduckgo.com/l/?" in url:
                url = parse_qs(urlsplit(url).query).get("uddg", [url])[0]
            hits.append(_Hit(words(link), url, words(result.css_first(".result__snippet"))))
    if not hits and not tree.css_first('[class*="no-results"]'):
        raise ValueError("it is not a page of results")
    return hits


def _read_brave(page: Page) -> list[_Hit]:
    def plain(text: str) -> str:
        return html.unescape(re.sub("</?strong>", "", text))

    web = msgspec.json.decode(page.body, type=_BraveReply).web
    hits = web.results if web else []
    return [_Hit(plain(hit.title), hit.url, plain(hit.description or "")) for hit in hits]


_SERVICES = {
    "duckduckgo": _Service(
        "https://html.duckduckgo.com/html/",
        None,
        lambda query, limit, key: _Request({"q": query}, {}),
        _read_duckduckgo,
    ),
    "brave": _Service(
        "https://api.search.brave.com/res/v1/web/search",
        "BRAVE_API_KEY",
        lambda query, limit, key: _Request(
            {"q": query, "count": limit},
            {"Accept": "application/json", "X-Subscription-Token": key},
        ),
        _read_brave,
    ),
    "tavily": _Service(
        "https://api.tavily.com/search",
        "TAVILY_API_KEY",
        lambda query, limit, key: _Request(
            {}, {"Authorization": f"Bearer {key}"}, {"query": query, "max_results": limit}
        ),
        lambda page: msgspec.json.decode(page.body, type=_Hits).results,
    ),
}
_ALIASES = {"ddgs": "duckduckgo", "brave-free": "brave"}


def search_tool(client: Client, name: str, api_key: str | None, url: str | None) -> Tool:
    """The WebSearch tool for one service.

    Args:
        client: Makes its requests.
        name: The service, such as "duckduckgo".
        api_key: Its key. Left out, that is read from the service's variable.
        url: An address in place of the service's own.

    Raises:
        SetupError: The service is unknown or lacks its key, or the URL is not a web address.
    """
    if (name := _ALIASES.get(name, name)) not in _SERVICES:
        raise SetupError(f"search={name!r} is not known: {choices(str(name), _SERVICES)}")
    service = _SERVICES[name]
    key = (api_key or os.environ.get(service.variable or "", "")).strip()
    if service.variable and not key:
        raise SetupError(f"searching with {name} needs a key: set {service.variable} or api_key=")
    if not is_web_url(endpoint := url or service.url):
        raise SetupError(f"search_url={url!r} is not an http or https URL")

    def check_hop(hop: str) -> None:
        if urlsplit(hop).hostname != urlsplit(endpoint).hostname:  # The key would go along.
            raise ToolError(f"{name} redirected the search to another host")

    @tool(name="WebSearch", read_only=True, approval=True)
    async def web_search(
        query: Annotated[str, Meta(min_length=1, max_length=2000)],
        limit: Annotated[int, Meta(ge=1, le=20)] = 5,
    ) -> str:
        """Search the web. Gives titles, URLs and descriptions; WebFetch gets a whole page."""
        fields, headers, json = service.request(query, limit, key)
        target = f"{endpoint}?{urlencode(fields)}" if fields else endpoint
        page = await client.request(target, check_hop, headers, json)
        if page.status in (202, 429):  # DuckDuckGo sends its challenge as a 202.
            raise ToolError(f"{name} is limiting searches: wait a little, then try again")
        if page.status != 200:
            said = decoded(page).replace(key, "[key]") if key else decoded(page)
            raise ToolError(f"{name} answered {page.status}: {one_line(said)}")
        try:
            hits = await in_thread(service.read, page)
        except ValueError as error:
            raise ToolError(f"{name}'s answer could not be read: {error}") from None
        results = [
            {
                "title": one_line(hit.title),
                "url": hit.url,
                "description": one_line(hit.description or hit.content or "", 800),
                "position": position,
            }
            for position, hit in enumerate(hits[:limit], 1)
        ]
        return msgspec.json.encode({"backend": name, "query": query, "results": results}).decode()

    return web_search
