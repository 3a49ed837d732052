"""The manual's recipe for pydantic-evals, run as it is written."""

import ast
import re
from pathlib import Path

import pytest
from provider import Reply

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/testing.md").read_text()
(RECIPE,) = [each for each in re.findall(r"```python\n(.*?)```", PAGE, re.S) if "Dataset" in each]


@pytest.fixture
def evaluate(provider, monkeypatch):
    """Runs the recipe with replies of so many tokens, and gives its reports and its scope."""
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)

    async def run(tokens):
        def answer(body):
            city = "Oslo" if "Norway" in str(body["messages"]) else "Lima"
            return Reply(city if "one word" in str(body["system"]) else f"{city}.", tokens=tokens)

        provider.answer = answer
        names = {"reports": []}
        source = RECIPE.replace("report.print()", "reports.append(report)")
        await eval(compile(source, "<recipe>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        return names["reports"], names["scope"]

    return run


async def test_two_prompts_on_two_models_are_scored_with_their_cost(evaluate):
    reports, scope = await evaluate(tokens=5)
    assert [report.averages().assertions for report in reports] == [0, 1, 0, 1]
    costs = [sum(case.metrics["cost"] for case in report.cases) for report in reports]
    assert 0 < costs[0] < costs[2] and sum(costs) == pytest.approx(float(scope.spent))


async def test_one_cap_holds_for_all_of_them(evaluate):
    reports, scope = await evaluate(tokens=20_000)
    assert 0.25 < scope.spent <= 0.50 and not reports[0].failures
    assert "OverBudget" in reports[-1].failures[0].error_message
