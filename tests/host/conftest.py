import pytest

from norma import Permissions
from norma.host import Host
from norma.models.model import Model
from norma.testing import Scripted


@pytest.fixture
def root(tmp_path):
    (project := tmp_path / "project").mkdir()
    return project


@pytest.fixture
def hosting(root):
    """A host that may edit files and queue jobs. Its guest is a model, or follows these steps."""

    def make(*steps, **options):
        guest = steps[0] if steps and isinstance(steps[0], Model) else steps and Scripted(*steps)
        rules = Permissions("acceptEdits", allow=["Enqueue*", "Actor*", "PauseJobs", "SteerJob"])
        return Host(**{"guest": guest or None, "root": root, "permissions": rules} | options)

    return make
