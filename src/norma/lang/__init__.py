"""µNorman: a small language for agents, checked before it runs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import *  # noqa: F403
else:

    def __getattr__(name):
        """The live driver loads on first use, so that scripted tests start quickly."""
        if not (name[0].isupper() or name == "__all__"):
            raise AttributeError(f"module 'norma.lang' has no attribute {name!r}")
        from . import api

        return getattr(api, name)
