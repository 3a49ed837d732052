import subprocess

import pytest
from chat.terminal import NORMA
from models.searching import QUERY, URL, SearchServer, cited, claude, found, use

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "task", [[], ["-p", "-", "--cost", "1", "--search-at-most", "0.20"]], ids=["chat", "task"]
)
def test_searches_and_sources_are_shown(project, task):
    with SearchServer() as server:
        server.script(claude(use(), found(), cited(title="Fjords\x1b[2J"), cited()))
        model = [
            "-m",
            "anthropic:claude-sonnet-5-6",
            "--base-url",
            server.url,
            "--api-key",
            "dummy",
        ]
        command = [*NORMA, *model, "--provider-search", *task]
        done = subprocess.run(
            command, input="How deep?\n", cwd=project, capture_output=True, text=True
        )
    shown = done.stdout + done.stderr
    assert done.returncode == 0, shown
    assert f"WebSearch({QUERY})" in shown and f"[1] Fjords\\x1b[2J {URL}" in shown
    assert "[2]" not in shown
    names = [tool["name"] for tool in server.requests[0]["tools"]]
    assert "web_search" in names and "WebSearch" not in names
