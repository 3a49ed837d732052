"""From an HTML page to text for a model."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from urllib.parse import urljoin

from html_to_markdown import ConversionOptions, PreprocessingOptions, convert
from selectolax.lexbor import LexborHTMLParser, LexborNode

from ...core.text import one_line
from ...system.fetch import Page

_UNSEEN = ["script", "style", "noscript", "svg", "template"]
_MAX_EACH = 100
_MAX_TAGS = 60_000
_OPENING = re.compile(rb"<(?!\0?/)")
_QUOTED_URL = re.compile(r"""["'`]((?:https?:/)?/[^\s"'`<>]{2,300})["'`]""")


def decoded(page: Page) -> str:
    with suppress(LookupError, UnicodeError):
        return page.body.decode(page.charset or "utf-8", "replace").removeprefix("\ufeff")
    return page.body.decode("utf-8-sig", "replace")


def bounded(page: Page) -> Page:
    """Cut off a page of too many tags, since parsing takes the square of their depth."""
    if excess := next(islice(_OPENING.finditer(page.body), _MAX_TAGS, None), None):
        return page._replace(body=page.body[: excess.start()], truncated=True)
    return page


def parse(page: Page) -> LexborHTMLParser:
    """The header's encoding comes before one that the page names."""
    return LexborHTMLParser(decoded(page) if page.charset else page.body, encoding=True)


def words(node: LexborNode | None) -> str:
    return " ".join(node.text().split()) if node else ""


def to_text(page: Page, extract: bool) -> str:
    tree = parse(page)
    details = "\n".join(_details(tree, page.url)) if extract else ""
    title = words(tree.css_first("head > title"))
    tree.strip_tags(_UNSEEN)
    for image in tree.css('img[src^="data:"]'):
        image.replace_with(image.attrs.get("alt") or "")
    options = ConversionOptions(
        base_url=page.url,
        compact_tables=True,
        extract_metadata=False,
        # Some sites put all that they have to say inside a form.
        preprocessing=PreprocessingOptions(remove_forms=False),
    )
    converted = convert(tree.html or "", options)
    # It warns of what it left out, such as text that is nested very deep.
    body = tree.text(separator=" ") if converted.warnings else converted.content or ""
    return "\n\n".join(filter(None, [title and f"Title: {title}", body.strip(), details]))


def _details(tree: LexborHTMLParser, url: str) -> Iterator[str]:
    """What the page holds besides its text."""

    def targets(selector: str, attribute: str) -> list[str]:
        return [_joined(url, each.attrs.get(attribute) or "") for each in tree.css(selector)]

    nodes = tree.root.traverse(include_text=True) if tree.root else ()
    scripts = [each.text() for each in tree.css("script")]
    sections = {
        "Comments": [each.comment_content or "" for each in nodes if each.is_comment_node],
        "Scripts": targets("script[src]", "src"),
        "URLs in scripts": [found for text in scripts for found in _QUOTED_URL.findall(text)],
        "Forms": [_form(each, url) for each in tree.css("form")],
        "Meta": [each.html or "" for each in tree.css("meta")],
        "Links": targets("a[href]", "href"),
    }
    for heading, items in sections.items():
        if items := list(dict.fromkeys(filter(None, items))):
            yield f"## {heading}"
            yield from (f"- {one_line(item, 1000)}" for item in items[:_MAX_EACH])
            if len(items) > _MAX_EACH:
                yield f"[{len(items) - _MAX_EACH:,} more]"


def _form(form: LexborNode, url: str) -> str:
    inputs = form.css("input[name], select[name], textarea[name], button[name]")
    fields = [
        f"{each.attrs['name']} ({each.attrs.get('type') or each.tag})"
        f"={each.attrs.get('value') or ''}"
        for each in inputs
    ]
    method = (form.attrs.get("method") or "get").upper()
    return f"{method} {_joined(url, form.attrs.get('action') or '')}: {', '.join(fields)}"


def _joined(base: str, link: str) -> str:
    with suppress(ValueError):
        return urljoin(base, link)
    return link
