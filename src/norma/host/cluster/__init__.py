"""A host's jobs on many machines: kept in PostgreSQL, and scheduled by Temporal.

The rule: a job is its worker's while that one's lease lasts, and only a job's latest start may
write to the journal.

`host.py` has `Cluster`. `shared_queue.py` and `rows.py` are the queue in PostgreSQL, and `terms.py`
its budget and rules. A worker adds `queue.py`, `ticket.py` and the workflow in `temporal.py`.
`status.py`, `health.py` and `metrics.py` are for operators, `moving.py` brings a SQLite journal
over, and `local.py` starts both servers for development.
"""

from typing import TYPE_CHECKING

from ...core.failures import SetupError
from ...system.extras import install_command

if TYPE_CHECKING:
    from .host import Cluster
else:

    def __getattr__(name):
        """On first use, as PostgreSQL's driver is optional and slow to import."""
        if name != "Cluster":
            raise AttributeError(name)
        try:
            from .host import Cluster
        except ImportError as error:
            raise SetupError(f"a cluster needs: {install_command('cluster')}") from error
        return Cluster


__all__ = ["Cluster"]
