"""A word of shell, once its quotes are gone."""

from typing import NamedTuple

UNKNOWN = "\x01"
"""Stands in a word for what only running the line would tell, such as a variable's value."""


class Word(NamedTuple):
    text: str
    glob: str | None = None
    """The pattern, if the shell would match the word against file names."""

    @property
    def known(self) -> bool:
        return self.glob is None and UNKNOWN not in self.text

    @property
    def program(self) -> str:
        """The name that it has as a command, wherever it is installed and on any disk."""
        return self.text.rpartition("/")[2].lower()
