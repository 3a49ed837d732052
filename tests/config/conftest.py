from textwrap import dedent

import pytest

from norma.system.paths import Paths


def writer(path):
    def write(text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return path

    return write


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


@pytest.fixture
def project(root):
    return writer(root / ".norma" / "config.yaml")


@pytest.fixture
def dotenv(root):
    return writer(root / ".env")


@pytest.fixture
def user(scratch_home):
    return writer(Paths("norma").config / "config.yaml")
