import pytest

from norma.testing.clock import VirtualClock


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.real)])
def at(request, tmp_path):
    """Where a run is: its id and journal."""
    journal = tmp_path / "runs.db"
    if request.param == "postgres":
        journal = request.getfixturevalue("postgres")
    return {"id": "case", "journal": journal}


@pytest.fixture
def virtual_clock():
    with VirtualClock().running() as clock:
        yield clock
