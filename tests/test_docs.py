"""Each page's Python examples run, in order, in an empty folder and against a loopback model."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import norma

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
RUNNER = """
import ast, asyncio, sys
names = {"__name__": "__main__"}
with asyncio.Runner() as runner:
    for block in sys.argv[1:]:
        code = compile(block, "<example>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if (awaitable := eval(code, names)) is not None:
            runner.run(awaitable)
"""


def sample(schema):
    """The simplest value that fits."""
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return sample(schema["anyOf"][0])
    if schema["type"] == "object":
        return {name: sample(each) for name, each in schema.get("properties", {}).items()}
    return {"string": "a", "boolean": True, "array": [], "null": None}.get(schema["type"], 1)


def answer(body):
    system = "".join(block["text"] for block in body.get("system", ()))
    _, _, schema = system.partition("fits this schema: ")
    return json.dumps(sample(json.loads(schema))) if schema else "Done."


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def pages_with(pattern):
    found = [page for page in PAGES if pattern.search(page.read_text())]
    return pytest.mark.parametrize("page", found, ids=name_of)


@pytest.mark.slow
@pages_with(BLOCK)
def test_the_examples_run(page, provider, tmp_path, monkeypatch):
    provider.answer = answer
    for name, url in (("ANTHROPIC", provider.url), ("OPENAI", f"{provider.url}/v1")):
        monkeypatch.setenv(f"{name}_API_KEY", "dummy")
        monkeypatch.setenv(f"{name}_BASE_URL", url)
    command = [sys.executable, "-c", RUNNER, *BLOCK.findall(page.read_text())]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr


LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)")


@pages_with(LINK)
def test_the_links_lead_somewhere(page):
    for path, anchor in LINK.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor and target.parent.name != "reference":  # scripts/docs checks those.
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_reference_has_each_public_name():
    """The page lists them itself, so as to sort them by topic and to leave out inner workings."""
    shown = re.findall(r"^::: norma\.(\w+)$", (ROOT / "docs/reference/norma.md").read_text(), re.M)
    assert sorted(shown) == sorted(norma.__all__)
