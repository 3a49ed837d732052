import pytest

from norma import Agent
from norma.journal.store import open_journal
from norma.testing import Scripted

STORAGES = {"memory": lambda folder: None, "sqlite": lambda folder: folder / "journal.db"}
"""Every test that takes `journal` or `make` is part of the contract that each of these keeps."""


@pytest.fixture(params=STORAGES)
def journal(request, tmp_path):
    return open_journal(STORAGES[request.param](tmp_path))


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder.resolve()


@pytest.fixture
def make(journal, root):
    """Makes an agent with a scripted model, in the one journal."""

    def agent(*steps, price=None, window=None, **options):
        made = Agent(Scripted(*steps, price=price, window=window), **{"root": root} | options)
        made.journal = journal
        return made

    return agent
