"""What a hook may return."""

from .gateway.hooks import Block, End, Note, Replace

__all__ = ["Block", "End", "Note", "Replace"]
