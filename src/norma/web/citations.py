"""A provider's own web searches, and the pages that a reply cites."""

from collections.abc import Sequence

from ..core.messages import Citation, SearchBlock, SearchCall, SearchResult, by_page
from ..core.text import one_line
from .markup import Html, Markup, h
from .parts import fold

_MOST_PAGES = 100


def searches(blocks: Sequence[SearchBlock]) -> list[Html]:
    """Each search by its query, with the pages that it found or why it failed."""
    results = {each.id: each for each in blocks if isinstance(each, SearchResult)}
    drawn = []
    for call in blocks:
        if isinstance(call, SearchCall):
            drawn.append(_search(one_line(call.text), results.pop(call.id, None)))
    return [*(_search("An earlier search ended", each) for each in results.values()), *drawn]


def _search(title: str, result: SearchResult | None) -> Html:
    if result is not None and result.error is not None:
        return h("p.event.search", f"{title} (failed: {result.error})", kind="bad")
    if result is None or not result.urls:
        return h("p.event.search", title)
    links = [h("li", _link(url, url)) for url in result.urls[:_MOST_PAGES]]
    return h("div.event.search", fold(title, h("div.prose", h("ul", links))))


def sources(citations: Sequence[Citation]) -> Markup:
    """Each page once, with the parts of the reply that rest on it."""
    pages = list(by_page(citations).items())[:_MOST_PAGES]
    items = [
        h("li", _link(url, cited[0].title or url), map(_passage, cited[:_MOST_PAGES]))
        for url, cited in pages
    ]
    return bool(items) and h("div.prose.sources", h("b", "Sources"), h("ol", items))


def _passage(citation: Citation) -> Markup:
    quote = citation.quote and h("blockquote", one_line(citation.quote))
    return [citation.text and h("div.dim", one_line(citation.text)), quote]


def _link(url: str, label: str) -> Markup:
    """Only the web is linked to, since the address is the provider's word."""
    if not url.lower().startswith(("http://", "https://")):
        return one_line(label)
    return h("a", one_line(label), href=url, title=url, rel="noreferrer")
