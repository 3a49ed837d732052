"""Telling the user of something that this machine or project keeps a tool from doing."""

import logging
from functools import cache


@cache
def warn_once(problem: str) -> None:
    """Log a problem, the first time that it is met."""
    logging.getLogger("norma").warning("%s", problem)
