import pytest
from orchestrator.yard import Yard


@pytest.fixture
def yard(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-123")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return Yard(tmp_path / "my [project] (1)", provider)
