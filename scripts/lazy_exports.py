"""Shows the reference's generator the names that Norma's packages load on first use."""

import griffe


class LazyExports(griffe.Extension):
    """Counts a name imported under `TYPE_CHECKING` as there at run time, as `__getattr__` does."""

    def on_alias_instance(self, *, alias, **kwargs):
        alias.runtime = True
