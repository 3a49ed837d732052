"""The models that Norma names are current, by the vendors' SDKs and by the price table."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from anthropic.types import Model as ClaudeModel
from genai_prices.data_snapshot import get_snapshot
from google.genai import interactions
from openai.types.shared import chat_model

from norma.catalog import CURRENT, rules_for
from norma.models.routes import PRESETS

ROOT = Path(__file__).parent.parent
NAME = re.compile(
    r"\b(?:claude-(?!code|agent|cli)|gpt-(?=\d)|gemini-(?=\d)|deepseek-)"
    r"[\w.-]*\w(?![\w.-]*\*)"  # Not a pattern.
)
TABLE_NAMES = {"claude": "anthropic", "gpt": "openai", "gemini": "google", "deepseek": "deepseek"}
DEPRECATED = {
    *DEPRECATED_MODELS,
    *re.findall(r'"([\w.-]+)"', inspect.getsource(chat_model).partition("Deprecated values")[2]),
}
LISTED = {
    "claude": get_args(get_args(ClaudeModel)[0]),
    "gpt": get_args(chat_model.ChatModel),
    "gemini": get_args(get_args(interactions.Model)[0]),
}


def is_priced(name, provider):
    try:
        return not get_snapshot().find_provider_model(name, None, provider, None)[1].deprecated
    except LookupError:
        return False


def is_current(name):
    rules = rules_for(name)
    name = name.replace(".", "-") if rules.family == "claude" else name
    if name in DEPRECATED or name not in LISTED.get(rules.family, [name]) or rules.answered_by:
        return False
    is_old_deepseek = rules.family == "deepseek" and not rules.provider  # It has no SDK to ask.
    return is_priced(name, TABLE_NAMES[rules.family]) and not is_old_deepseek


def test_every_name_in_the_source_docs_and_examples_is_current():
    files = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), *(ROOT / "examples").rglob("*.*")]
    files += [each for each in (ROOT / "src").rglob("*.*") if each.name != "families.py"]
    texts = {each: each.read_text() for each in files if each.suffix in (".md", ".py", ".nrm")}
    named = {(name, path.name) for path, text in texts.items() for name in NAME.findall(text)}
    assert len(named) > 20
    assert [each for each in sorted(named) if not is_current(each[0])] == []


def test_each_providers_current_models_have_a_price_there():
    named = [
        (name, PRESETS[provider].listed_as) for provider in CURRENT for name in CURRENT[provider]
    ]
    assert [each for each in named if not is_priced(*each)] == []


@pytest.mark.parametrize(
    "name", ["claude-sonnet-4-5", "claude-opus-4-5", "gpt-5", "gemini-2.5-pro", "deepseek-chat"]
)
def test_a_retired_name_is_caught(name):
    assert not is_current(name)
