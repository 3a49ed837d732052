"""The type variables that several packages share."""

from typing import Any

from typing_extensions import TypeVar

ContextT = TypeVar("ContextT", default=Any)
"""The type of a run's `context=`."""
OutputT = TypeVar("OutputT", default=str)
"""The type of the answer of a run that names none."""
