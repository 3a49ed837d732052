"""Building HTML. Every string is escaped, unless it was made here."""

from collections.abc import Iterable, Sequence
from functools import cache
from html import escape
from typing import Any
from urllib.parse import urlencode

from markdown_it import MarkdownIt
from markdown_it.token import Token

from ..core.text import printable

_VOID = ("input", "link", "meta")
_MOST_MARKDOWN = 50_000
_MOST_BRACKETS = 1000
_MOST_COLUMNS = 50
"""Past any of these, parsing can take seconds."""


class Html(str):
    """Finished markup. Whatever is done to one gives a plain string, which is escaped again."""


Child = str | int | Iterable["Child"] | None


def h(name: str, /, *children: Child, **attributes: object) -> Html:
    """An element, such as `h("a.button", "Open", href=link)`. None and False are left out."""
    tag, *classes = name.split(".")
    if kind := attributes.pop("kind", None):
        classes.append(str(kind))
    listed = f' class="{escape(" ".join(classes))}"' if classes else ""
    for key, value in attributes.items():
        if value is not None and value is not False:
            shown = "" if value is True else escape(printable(str(value)))
            listed += f' {key.replace("_", "-")}="{shown}"'
    if tag in _VOID:
        return Html(f"<{tag}{listed}>")
    swallowed = "\n" * (tag in ("pre", "textarea"))  # Parsers drop a first newline in these.
    return Html(f"<{tag}{listed}>{swallowed}{join(children)}</{tag}>")


def join(child: Child) -> Html:
    if isinstance(child, Html):
        return child
    if child is None or child is False:
        return Html()
    if isinstance(child, str | int):
        return Html(escape(printable(str(child)), quote=False))
    return Html("".join(map(join, child)))


def url(page: str, **query: object) -> str:
    """Relative, so that it stays under the token."""
    given = urlencode({key: value for key, value in query.items() if value not in (None, "")})
    return f"{page or './'}{'?' * bool(given)}{given}"


def markdown(text: str) -> Html:
    """No HTML, no image, and links only to the web, which show where they lead."""
    if (
        len(text) > _MOST_MARKDOWN
        or text.count("[") > _MOST_BRACKETS
        or any(line.count("|") > _MOST_COLUMNS for line in text.splitlines())
    ):
        return h("div.plain", text)
    parser = _parser()
    tokens = parser.parse(text)
    _restrain(tokens)
    return h("div.prose", Html(printable(parser.renderer.render(tokens, parser.options, {}))))


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://"))


@cache
def _parser() -> Any:
    """A link's definition would not be shown, and each use would repeat its address."""
    return _Parser("js-default", {"html": False, "breaks": True}).disable(["image", "reference"])


def _restrain(tokens: Sequence[Token]) -> None:
    for token in tokens:
        if token.type == "link_open":
            address = token.attrs["href"]
            token.attrs = {"href": address, "title": address, "rel": "noreferrer"}
        elif style := token.attrs.pop("style", None):  # The page's policy allows no inline style.
            token.attrs["class"] = str(style).removeprefix("text-align:")
        _restrain(token.children or ())
