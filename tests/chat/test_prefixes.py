import pytest

from norma.cli.chat.prefixes import widened


@pytest.mark.parametrize(
    ("command", "prefix"),
    [
        ("pytest -q tests/a.py", "pytest"),
        (".venv/bin/python -m pytest -x", ".venv/bin/python -m pytest"),
        ("python manage.py test", "python manage.py"),
        ("git commit -m 'a b'", "git commit"),
        ("npm run build -- --watch", "npm run build"),
        ("uv run pytest -q", "uv run pytest"),
        ("uv pip install six", "uv pip install"),
        ("gh pr view 3", "gh pr view"),
        ("python -c 'print(1)'", None),
        ("uv run python -c 1", None),
        ("git -C sub push", None),
        ("rm -r build", None),
        ("sudo make install", None),
        ("cp a ../b", None),
        ("exactly:make $X", None),
    ],
)
def test_always_offers_a_prefix_only_where_that_says_what_is_run(command, prefix):
    assert widened(f"Bash({command})") == (f"Bash({prefix}:*)" if prefix else f"Bash({command})")
