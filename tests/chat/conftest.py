from contextlib import ExitStack

import pytest
from chat.terminal import Terminal, flags_for


@pytest.fixture
def project(tmp_path):
    (tmp_path / "cart.py").write_text("def total(items):\n    return sum(items) - 1\n")
    return tmp_path


@pytest.fixture
def chat(provider, project):
    """Starts `norma` in the project, on a terminal."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            Terminal([*flags_for(provider), *flags], project, **options)
        )
