"""What a file tool is about to do to one path. The journal keeps it, so that it can be undone."""

from typing import Literal

from .messages import Value


class Content(Value, frozen=True):
    """What stood at a path."""

    kind: Literal["file", "folder", "link"]
    mode: int
    data: bytes = b""
    """A file's bytes, or a link's target."""


class Change(Value, frozen=True):
    path: str
    """Absolute, with the links among its folders resolved."""
    before: Content | None
    after: str | None
    """A digest of what will stand there, by which a later edit is noticed. None if nothing will."""
