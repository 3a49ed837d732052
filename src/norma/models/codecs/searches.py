"""Each provider's own web search: how it is declared, and how its calls and citations are read."""

from collections.abc import Iterable

from ...core.messages import Citation, Json, SearchCall, SearchResult
from ..draft import Draft
from ..request import SearchSettings
from .base import present

CLAUDE_RESULT = "web_search_tool_result"
OPENAI_CALL = "web_search_call"


def _location(search: SearchSettings) -> Json | None:
    return {"type": "approximate", **search.location} if search.location else None


def _domains(search: SearchSettings) -> Json:
    return present(
        allowed_domains=list(search.allowed_domains), blocked_domains=list(search.blocked_domains)
    )


def _urls(found: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, found)))


def claude_tool(search: SearchSettings) -> Json:
    """The first version of the tool. Later ones also run code, which no `max_uses` limits."""
    tool = {"type": "web_search_20250305", "name": "web_search", "max_uses": search.max_uses}
    return tool | _domains(search) | present(user_location=_location(search))


def claude_call(block: Json) -> SearchCall:
    """From a whole `server_tool_use` block."""
    return SearchCall(block["id"], block["input"].get("query", ""), {"block": block})


def claude_result(block: Json) -> SearchResult:
    """From a `web_search_tool_result` block, whose encrypted pages go back as they came."""
    id, content, replay = block["tool_use_id"], block["content"], {"block": block}
    if isinstance(content, dict):
        return SearchResult(id, error=content.get("error_code") or "failed", replay=replay)
    return SearchResult(id, _urls(page.get("url") for page in content), replay=replay)


def claude_citation(cited: Json, text: str) -> Citation:
    """From one of the `citations` of a block with this text."""
    return Citation(cited["url"], cited.get("title") or "", text, cited.get("cited_text") or "")


def openai_tool(search: SearchSettings) -> Json:
    """The entry in `tools`. The limit on its uses is a field of the request."""
    filters = _domains(search) or None
    return present(type="web_search", filters=filters, user_location=_location(search))


def openai_call(item: Json) -> SearchCall:
    """From a finished `web_search_call` item, which is a search or a look at one page."""
    action = {key: value for key, value in (item.get("action") or {}).items() if key != "sources"}
    query = "; ".join(action.get("queries") or ()) or action.get("query") or action.get("url")
    kept = present(
        type=OPENAI_CALL, id=item["id"], status=item.get("status"), action=action or None
    )
    return SearchCall(item["id"], query or "", {"item": kept})


def openai_result(item: Json) -> SearchResult:
    """From the same item."""
    action = item.get("action") or {}
    found = [action.get("url"), *(each.get("url") for each in action.get("sources") or ())]
    status = item.get("status", "completed")
    return SearchResult(item["id"], _urls(found), None if status == "completed" else status)


def openai_citations(content: list[Json]) -> list[Citation]:
    """From the parts of a message. Their offsets count code points."""
    citations = []
    for part in content:
        for note in part.get("annotations") or ():
            if note.get("type") == "url_citation":
                text = part["text"][note.get("start_index", 0) : note.get("end_index", 0)]
                citations.append(Citation(note["url"], note.get("title") or "", text))
    return citations


def gemini_tool(search: SearchSettings) -> Json:
    """The entry in `tools`. Only Vertex can leave domains out."""
    return {"googleSearch": present(excludeDomains=list(search.blocked_domains))}


class Grounding:
    """What Gemini says of its searches, gathered over the chunks of one reply."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.queries: dict[str, None] = {}
        """Each is billed once, however often it is run or named."""
        self._pages: list[Json] = []
        self._supports: list[Json] = []
        self._suggestions = ""

    def add_call(self, call: Json) -> None:
        """Take a `toolCall` part, which comes only if our own tools are offered too."""
        queries = (call.get("args") or {}).get("queries") or ()
        self.queries |= dict.fromkeys(filter(None, queries))
        replay = {"part": {"toolCall": call}}
        search = SearchCall(call.get("id") or "", "; ".join(queries), replay)
        self._draft.add_search(search, self._draft.begin_search())

    def add_response(self, response: Json) -> None:
        """Take the `toolResponse` part that answers one."""
        suggestions = (response.get("response") or {}).get("search_suggestions") or ""
        replay = {"part": {"toolResponse": response}}
        id = response.get("id") or ""
        self._draft.add_search(SearchResult(id, suggestions=suggestions, replay=replay))

    def add_metadata(self, metadata: Json) -> None:
        """Take a chunk's `groundingMetadata`. Its pages are numbered on from the earlier ones."""
        self.queries |= dict.fromkeys(filter(None, metadata.get("webSearchQueries") or ()))
        self._pages += [chunk.get("web") or {} for chunk in metadata.get("groundingChunks") or ()]
        self._supports += metadata.get("groundingSupports") or ()
        entry_point = metadata.get("searchEntryPoint") or {}
        self._suggestions = entry_point.get("renderedContent") or self._suggestions

    def close(self) -> None:
        """Write what has been gathered into the draft, once the reply has stopped."""
        draft = self._draft
        texts = [part for part in draft.parts if part.kind == "text"]
        if self.queries and not draft.searches:
            id = f"search_{draft.number:05}"
            urls = _urls(page.get("uri") for page in self._pages)
            draft.add_search(SearchCall(id, "; ".join(self.queries)))
            draft.add_search(SearchResult(id, urls, suggestions=self._suggestions))
        supports, self._supports = self._supports, []
        for support in supports if texts else ():
            text = (support.get("segment") or {}).get("text") or ""
            for index in support.get("groundingChunkIndices") or ():
                page = self._pages[index] if 0 <= index < len(self._pages) else {}
                if page.get("uri"):
                    draft.cite(texts[-1], Citation(page["uri"], page.get("title") or "", text))
