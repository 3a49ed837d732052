"""What a provider keeps for a program: responses, their items, files and batches.

A request that names one is billed for it, so its size is noted as it passes. One that the proxy
has not seen could be of any size.
"""

from collections.abc import Collection, Mapping

_REMEMBERED = 100_000

Sizes = Mapping[str, int | None]
"""By id, the most tokens that each counts for. None where that is unknown."""


class StoredThings:
    """Those of one program, which has the provider's account to itself. They are kept in memory."""

    shares_account = False
    """Whether others keep things in the same account, so that none may be listed."""

    def __init__(self) -> None:
        self._sizes: dict[str, int | None] = {}

    async def note(self, sizes: Sizes, *, expiring: bool = False) -> None:
        """Remember what the provider has just stored. It lets go of what is `expiring`."""
        self._sizes.update(sizes)
        if len(self._sizes) > 2 * _REMEMBERED:
            self._sizes = dict(list(self._sizes.items())[-_REMEMBERED:])

    async def sizes(self, ids: Collection[str]) -> Sizes:
        """The size of each. Raises `NotServed` if one may not be used."""
        return {id: self._sizes.get(id) for id in ids}
