import pytest
from proxy.biller import Biller


@pytest.fixture
def biller():
    with Biller() as started:
        yield started
