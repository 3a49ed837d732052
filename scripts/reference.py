"""Fits the generator of the manual's reference to Norma's code."""

import griffe


class LazyExports(griffe.Extension):
    """Counts a name imported under `TYPE_CHECKING` as there at run time, as `__getattr__` does."""

    def on_alias_instance(self, *, alias, **kwargs):
        alias.runtime = True


class ForUsers(griffe.Extension):
    """Leaves out what only a maintainer needs."""

    def on_module(self, *, mod, **kwargs):
        """A package's docstring has a paragraph that leads through its files."""
        if mod.is_init_module and mod.docstring:
            paragraphs = mod.docstring.value.split("\n\n")
            mod.docstring.value = "\n\n".join(each for each in paragraphs if ".py`" not in each)

    def on_attribute(self, *, attr, **kwargs):
        """Where an attribute is stored says nothing of its use, nor does the code that sets it."""
        is_set_in_init = attr.labels == {"instance-attribute"}
        if is_set_in_init or "repr=False" in str(attr.value):
            attr.value = None
        attr.labels -= {"class-attribute", "instance-attribute", "module-attribute"}
