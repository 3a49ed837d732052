"""What a foreign prompt holds besides text: attachments, links, tools and cache marks.

An item of an unknown type is input, and counts by its bytes. What may bring a fee of its own, such
as sound or a tool that the provider runs, is noted as a doubt, which only the user can settle.
"""

import base64
import re
from typing import Any

import msgspec

from ...core.messages import Json, Media
from .refusals import misshapen

_OWN_TOOLS = ("function", "custom", "namespace")
_CLIENT_TOOLS = re.compile(
    r"(bash|text_editor|computer|memory)_\d+|local_shell|apply_patch|computer(_use_preview)?"
)
SEARCH_TOOLS = re.compile(r"web_search(_preview)?(_[\d_]+)?")
_TOOL_GUIDE = 4096
"""Room for the description that a provider adds for a tool that it defines and the client runs."""
_CALLS = ("function", "custom_tool", "local_shell", "shell", "apply_patch", "computer")
_TEXT = {
    "message",
    "text",
    "input_text",
    "output_text",
    "refusal",
    "summary_text",
    "reasoning_text",
    "thinking",
    "redacted_thinking",
    "tool_use",
    "tool_result",
    "content",
    "search_result",
    "additional_tools",
    "tool_search_call",
    "tool_search_output",
    "web_search_call",
    "web_search_result",
    *(f"{call}_call{end}" for call in _CALLS for end in ("", "_output")),
}
_SOUND = re.compile(r"audio|video|speech|voice")
_LINKING_TYPES = re.compile(r"image|file|document|screenshot|media|reference|container")
_LINKING_FIELDS = re.compile(r"(.*_)?ur[li]s?|file_ids?|source")
_PLAIN_FIELDS = frozenset({"role", "content", "name", "tool_call_id"})
"""Most messages have only these."""
_GEMINI_TEXT = ("text", "thought", "thoughtSignature", "functionCall", "partMetadata")
_DATA_URL = re.compile(r"data:([^;,]*)[^,]{0,200};base64,")
_SNAKE = re.compile(r"_([a-z])")


def fields(value: Any, what: str) -> Json:
    """The fields of an object that are set."""
    if not isinstance(value, dict | None):
        raise misshapen(f"{what} is not an object")
    return {key: each for key, each in (value or {}).items() if each is not None}


def camel(name: str) -> str:
    """A field's name in camelCase, if it was given in snake_case."""
    return _SNAKE.sub(lambda match: match[1].upper(), name) if "_" in name else name


def gemini_fields(value: Any, what: str) -> Json:
    """Gemini takes each name in two spellings."""
    given = fields(value, what)
    named = {camel(key): each for key, each in given.items()}
    if len(named) < len(given):
        raise misshapen(f"{what} has one field in two spellings")
    return named


def _several(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


class Contents:
    """A tally of what a request holds that may cost more than its text.

    Each method reads one part of a request, and raises `SetupError` if that is misshapen.
    """

    def __init__(self) -> None:
        self.attached: list[tuple[str, str]] = []
        """The type and the base64 of each image and PDF."""
        self.points_elsewhere = False
        """Whether the provider adds input of a size that the request does not show."""
        self.stored: list[str] = []
        """The ids of the responses, items and files at the provider that it draws on."""
        self.doubts: dict[str, str] = {}
        """What has no known bound: the name by which a user can vouch for it, and what it is."""
        self.searches: list[Json] = []
        """The tools with which the provider would search the web."""
        self.compacts = False
        self.lifetimes: set[str] = set()
        """Those that it asks of the cache."""
        self.added = 0
        """The most tokens that the provider adds for its tools."""
        self._tools: list[Any] = []

    @property
    def is_plain(self) -> bool:
        """Whether all that it has read costs no more than text."""
        return not any(vars(self).values())

    def mark(self, mark: Any) -> None:
        """Note the lifetime that a cache mark asks for, if any."""
        if ttl := fields(mark, "a cache mark").get("ttl"):
            self.lifetimes.add(str(ttl))

    def tools(self, tools: Any) -> None:
        """Read tools in OpenAI's and Anthropic's formats."""
        for each in _several(tools):
            tool = fields(each, "a tool")
            kind = str(tool.get("type", "custom"))
            place = fields(tool.get("environment"), "an environment") if kind == "shell" else {}
            if (
                _CLIENT_TOOLS.fullmatch(kind)
                or (kind == "shell" and place.get("type", "local") == "local")
                or tool.get("execution") == "client"
            ):
                self.added += _TOOL_GUIDE
            elif SEARCH_TOOLS.fullmatch(kind):
                self.searches.append(tool)
            elif kind not in _OWN_TOOLS:
                self.added += _TOOL_GUIDE
                self.doubts[kind] = f"the provider's tool {kind}"
            self._tools.append(tool)
            self.mark(tool.get("cache_control"))
            self.tools(tool.get("tools"))

    def blocks(self, blocks: Any) -> None:
        """Messages, items and their parts, in OpenAI's and Anthropic's formats."""
        for block in _several(blocks):
            if type(block) is not dict:
                if type(block) is list:
                    self.blocks(block)
            elif not (
                type(block.get("content")) is str
                and "role" in block
                and _PLAIN_FIELDS.issuperset(block)
            ):
                self._block(block)

    def _block(self, block: Json) -> None:
        kind = block.get("type") or ("message" if "role" in block else "item_reference")
        if not isinstance(kind, str):
            raise misshapen("the type of an item is not a name")
        if "cache_control" in block:
            self.mark(block["cache_control"])
        if block.get("audio"):
            self.doubts["audio"] = "audio"
        if isinstance(cites := block.get("citations"), dict) and cites.get("enabled"):
            self.points_elsewhere = True  # Each sentence gets markup of the provider's own.
        if "tools" in block:
            self.tools(block["tools"])
        if kind not in _TEXT:
            self._other(kind, block)
        for inner in (block.get("content"), block.get("output"), block.get("tool")):
            if inner and not isinstance(inner, str) and kind != "shell_call_output":
                self.blocks(inner)

    def _other(self, kind: str, block: Json) -> None:
        match kind:
            case "image_url" | "input_image" | "computer_screenshot":
                link = block.get("image_url")
                self._link(link.get("url") if isinstance(link, dict) else link, block)
            case "file" | "input_file":
                file = fields(block.get("file", block), "a file")
                self._link(file.get("file_data"), file)
            case "image" | "document":
                source = fields(block.get("source"), "a source")
                if source.get("type") == "base64":
                    self._attach(source.get("media_type"), source.get("data"))
                elif source.get("type") in ("text", "content"):
                    self.blocks(source)
                else:
                    self._link(None, source)
            case "reasoning" | "compaction":
                if block.get("id") and not block.get("encrypted_content"):
                    self.draw_on(block["id"])
            case "item_reference":
                self.draw_on(block.get("id"))
            case "compaction_trigger":
                self.compacts = True
            case "tool_reference":
                name = block.get("tool_name") or block.get("name")
                named = [tool for tool in self._tools if tool.get("name") == name]
                self.added += len(msgspec.json.encode(named))
            case _:
                self._unknown(kind, block)

    def _unknown(self, kind: str, block: Json) -> None:
        if _SOUND.search(kind):
            self.doubts[kind] = f"input of the type {kind}"
        if _LINKING_TYPES.search(kind) or any(map(_LINKING_FIELDS.fullmatch, block)):
            self._link(None, block)

    def draw_on(self, id: Any) -> None:
        """Note that the provider adds what it keeps under an id."""
        if not isinstance(id, str):
            raise misshapen("an item has neither content nor an id")
        self.stored.append(id)

    def gemini_tools(self, tools: Any) -> None:
        """Read tools in Gemini's format."""
        for tool in _several(tools):
            for kind in gemini_fields(tool, "a tool").keys() - {"functionDeclarations"}:
                if kind == "googleSearch":
                    self.searches.append(tool)
                else:
                    self.doubts[kind] = f"the provider's tool {kind}"

    def gemini_turns(self, turns: Any) -> None:
        """Read the parts of turns in Gemini's format."""
        for turn in _several(turns):
            if not isinstance(turn, str | msgspec.Raw):
                for part in _several(fields(turn, "a turn").get("parts")):
                    self._gemini_part(part)

    def _gemini_part(self, part: Any) -> None:
        for kind, value in gemini_fields(part, "a part").items():
            if kind == "functionResponse":
                self.gemini_turns(value)
            elif kind == "inlineData":
                inline = gemini_fields(value, kind)
                self._attach(inline.get("mimeType"), inline.get("data"))
            elif kind == "fileData":
                self._check_rate(str(gemini_fields(value, kind).get("mimeType", "unknown")))
                self.points_elsewhere = True
            elif kind not in _GEMINI_TEXT:
                self._unknown(kind.lower(), value if isinstance(value, dict) else {})

    def _link(self, url: Any, holder: Json) -> None:
        inline = _DATA_URL.match(url) if isinstance(url, str) else None
        if inline:
            self._attach(inline[1], url[inline.end() :])
        if file := holder.get("file_id"):
            self.draw_on(file)
        if holder.get("file_url") or not (inline or (file and not url)):
            self.points_elsewhere = True

    def _attach(self, mime: Any, data: Any) -> None:
        mime = str(mime).lower()
        self._check_rate(mime)
        if mime == "application/pdf" or mime.startswith("image/"):
            self.attached.append((mime, str(data)))
        elif not mime.startswith("text/"):
            self.points_elsewhere = True  # An office file unpacks to any size.

    def _check_rate(self, mime: str) -> None:
        """Sound, which video has too, is billed at rates of its own."""
        if not mime.lower().startswith(("image/", "text/", "application/")):
            self.doubts[mime] = f"an attachment of the type {mime}"


def as_media(mime: str, encoded: str) -> Media:
    """Decode an attachment. A PDF is known by its bytes, whatever type it was given."""
    try:
        data = base64.urlsafe_b64decode(f"{encoded}==")
    except ValueError:
        raise misshapen("an attachment is not in base64") from None
    return Media("application/pdf" if data.startswith(b"%PDF") else mime, data)
