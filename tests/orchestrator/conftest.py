import pytest
from orchestrator.yard import Yard


@pytest.fixture
def yard(tmp_path, provider, monkeypatch, request):
    """Its path is awkward, though pytest itself cannot run in one with brackets."""
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-123")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    real = request.node.get_closest_marker("real")
    return Yard(tmp_path / ("my project" if real else "my [project] (1)"), provider)
