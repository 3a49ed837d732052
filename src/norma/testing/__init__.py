"""For testing agents with no network and no key."""

from ..models.scripted import Ending, Scripted, call, say, think

__all__ = ["Ending", "Scripted", "call", "say", "think"]
