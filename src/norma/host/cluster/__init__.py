"""A host's jobs on many machines: kept in PostgreSQL, and scheduled by Temporal."""

from typing import TYPE_CHECKING

from ...core.failures import SetupError

if TYPE_CHECKING:
    from .host import Cluster
else:

    def __getattr__(name):
        """On first use, as Temporal's package is optional and slow to import."""
        if name != "Cluster":
            raise AttributeError(name)
        try:
            from .host import Cluster
        except ImportError as error:
            raise SetupError("a cluster needs: pip install 'norma-agent[cluster]'") from error
        return Cluster


__all__ = ["Cluster"]
