"""The protocols' own packages are optional and slow to import, so they load on first use."""

from importlib.util import find_spec

from ..core.failures import SetupError
from ..system.extras import install_command


def require(extra: str) -> None:
    """Raise `SetupError` unless an extra is installed. Each has the name of its package."""
    if find_spec(extra) is None:
        raise SetupError(f"{extra.upper()} support needs: {install_command(extra)}")
