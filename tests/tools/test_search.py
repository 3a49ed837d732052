import asyncio
import os
import random
import re
import shutil
import subprocess

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from norma.core.failures import ToolError
from norma.permissions import Permissions
from norma.tools.globs import compile_glob

needs_ripgrep = pytest.mark.skipif(not shutil.which("rg"), reason="rg is not installed")

TREE = {
    ".gitignore": "\ufeff*.log\r\n!keep.log\r\n/build/\r\n# note\r\ndocs/**/draft*\r\n",
    ".github/ci.yml": "needle: ci\n",
    ".git/config": "needle\n",
    ".git/info/exclude": "mine.txt\n",
    "mine.txt": "needle\n",
    "a.log": "needle\n",
    "keep.log": "needle\n",
    "build/out.py": "needle\n",
    "node_modules/x/i.js": "needle\n",
    "vendor/v.go": "needle\n",
    "docs/a/draft.md": "needle\n",
    "docs/é [1].md": "Needle é\n",
    "src/.gitignore": "gen\n!b.log\n",
    "src/gen/g.py": "needle\n",
    "src/b.log": "needle\n",
    "src/build/b.py": "needle",
    "src/main.py": "one\nneedle two\nthree\nfour\nfive\nsix\nneedle needle\n",
    "src/win.ts": "a\r\nneedle\r\n\r\nb\r\n",
    "src/wide.txt": "needle\r\n".encode("utf-16"),
    "src/latin.txt": b"caf\xe9 needle\n",
    "src/bom.txt": "\ufeffneedle\n",
    "src/blob.bin": b"needle\n\0",
    "src/-long.txt": "x" * 5000 + " needle\n",
}
FOUND = (
    ".github/ci.yml keep.log src/-long.txt src/b.log src/bom.txt src/build/b.py src/latin.txt "
    "src/main.py src/wide.txt src/win.ts vendor/v.go"
)


@pytest.fixture(params=[pytest.param("rg", marks=needs_ripgrep), "built-in"])
def engine(request, monkeypatch, use, root):
    if request.param == "built-in":
        monkeypatch.setenv("PATH", "")
    use.make(TREE)
    (root / "src/link.py").symlink_to("main.py")
    (root / "src/round").symlink_to("..")
    os.mkfifo(root / "src/pipe")


@pytest.mark.parametrize(
    ("input", "expected"),
    [
        ({}, FOUND.replace(" ", "\n")),
        ({"type": "py"}, "src/build/b.py\nsrc/main.py"),
        ({"glob": "*.{ts,go}"}, "src/win.ts\nvendor/v.go"),
        ({"glob": "*.log"}, "keep.log\nsrc/b.log"),
        ({"glob": "src/*.py"}, "src/main.py"),
        ({"glob": "!src"}, ".github/ci.yml\nkeep.log\nvendor/v.go"),
        ({"path": "docs", "-i": True}, "docs/é [1].md"),
        ({"path": "build"}, "build/out.py"),
        ({"path": "a.log"}, "a.log"),
        ({"path": "src", "type": "py", "output_mode": "count"}, "src/build/b.py:1\nsrc/main.py:2"),
        ({"head_limit": 1, "offset": 1}, "keep.log\n[9 more: go on with offset=2.]"),
        ({"pattern": "--absent"}, "No matches."),
        ({"pattern": "(?<=needle )two"}, "src/main.py"),
        ({"pattern": r"two\nthree", "multiline": True}, "src/main.py"),
        ({"pattern": "^needle$", "type": "ts", "output_mode": "content"}, "src/win.ts\n2:needle"),
        (
            {"path": "src", "type": "py", "output_mode": "content"},
            "src/build/b.py\n1:needle\n\nsrc/main.py\n2:needle two\n7:needle needle",
        ),
        (
            {"path": "src", "type": "py", "output_mode": "content", "offset": 2},
            "src/main.py\n7:needle needle",
        ),
        (
            {"path": "src/main.py", "output_mode": "content", "-C": 1},
            "src/main.py\n1-one\n2:needle two\n3-three\n--\n6-six\n7:needle needle",
        ),
    ],
)
async def test_grep(use, engine, input, expected):
    assert await use("Grep", **{"pattern": "needle"} | input) == expected


@pytest.mark.parametrize(
    ("input", "expected"),
    [
        ({"pattern": "*.py"}, {"src/main.py", "src/build/b.py"}),
        ({"pattern": "src/**/*.{py,log}"}, {"src/main.py", "src/build/b.py", "src/b.log"}),
        ({"pattern": "./src/*.py"}, {"src/main.py"}),
        ({"pattern": "**/*.md"}, {"docs/é [1].md"}),
        ({"pattern": "[a-c].py", "path": "src"}, {"src/build/b.py"}),
        ({"pattern": "*.go"}, {"No files match."}),
        ({"pattern": "vendor/*.go"}, {"vendor/v.go"}),
    ],
)
async def test_glob(use, engine, input, expected):
    assert set((await use("Glob", **input)).split("\n")) == expected


@pytest.mark.parametrize("mode", ["content", "count", "files_with_matches"])
async def test_a_nested_gitignore_may_start_with_a_bom(use, engine, mode):
    use.make({"src/.gitignore": "\ufeffgen\r\n"})
    found = await use("Grep", pattern="needle", output_mode=mode)
    assert "src/main.py" in found and "src/gen" not in found


async def test_no_rule_brings_back_the_git_folder(use, engine):
    use.make({".gitignore": "*\n!*/\n!config\n!*.js\n!*.go\n"})
    assert await use("Grep", pattern="needle", glob="!src") == "vendor/v.go"
    assert await use("Grep", pattern="needle", path="node_modules") == "node_modules/x/i.js"


async def test_glob_puts_the_newest_first(use, engine, root):
    for older, newer in ("src/main.py", "src/build/b.py"), ("src/build/b.py", "src/main.py"):
        os.utime(root / older, (1, 1))
        os.utime(root / newer, (2, 2))
        assert await use("Glob", pattern="*.py") == f"{newer}\n{older}"


async def test_denied_files_appear_in_no_result(use, engine):
    use.permissions = Permissions(deny=["Read(main.py)"])
    results = [await use("Glob", pattern="*.py"), await use("LS", path="src/build/..")]
    for mode in "content", "count", "files_with_matches":
        results.append(await use("Grep", pattern="needle", output_mode=mode))
    assert not any("main.py" in each.replace("link.py -> main.py", "") for each in results)
    assert all("build" in each for each in results)


async def test_bad_searches_are_explained(use, engine):
    for name, input, message in [
        ("Grep", {"pattern": "f("}, "not a valid regular expression"),
        ("Grep", {"pattern": r"a\nb"}, "multiline"),
        ("Grep", {"pattern": "a", "path": "srcc"}, "did you mean src"),
        ("Grep", {"pattern": "a", "path": "src/pipe"}, "not a regular file"),
        ("Glob", {"pattern": "*.{py"}, "not a valid glob"),
    ]:
        with pytest.raises(ToolError, match=message):
            await use(name, **input)


async def test_ls_lists_folders_then_files(use):
    use.make({"b.txt": "12", "a.txt": "", "z/x": ""})
    assert await use("LS") == "z/\na.txt\t0\nb.txt\t2"


NAMES = ["a", "b", "ab.py", "c.txt", ".d", "é f.py"]
RULES = ["a", "/a", "a/", "*.py", "!ab.py", "b/*", "**/c.txt", "a/**", "!b", "?.txt", "[ab]", "*"]
RULES += ["!*/", "a/**/b", "é f.py ", "!/c.txt"]
PATTERNS = ["foo", "^foo", "bar$", "^$", r"\bfoo\b", "o+ b", r"\s", "[^a-z]", r"\w{4}", "É|x", "."]
PATTERNS += [r"foo\s*$", "r.", r"\d+\W", "[[:upper:]]", "x*"]


def grow(folder, rng, depth=0):
    (folder / ".gitignore").write_text("\n".join(rng.sample(RULES, rng.randint(0, 2))))
    for name in rng.sample(NAMES, 5):
        if depth < 2 and "." not in name:
            (folder / name).mkdir()
            grow(folder / name, rng, depth + 1)
        else:
            words = ["foo", "bar", " ", "é", "Foo", "12", "\t", *[rng.choice(["\n", "\r\n"])] * 3]
            (folder / name).write_bytes("".join(rng.choices(words, k=rng.randint(0, 40))).encode())


@needs_ripgrep
@pytest.mark.parametrize("seed", range(12))
async def test_both_engines_agree_on_any_tree(use, root, monkeypatch, seed):
    rng = random.Random(seed)
    grow(root, rng)
    for _ in range(10):
        input = {
            "pattern": rng.choice(PATTERNS),
            "path": rng.choice([".", ".", "a" if (root / "a").exists() else "b"]),
            "output_mode": rng.choice(["content", "content", "count", "files_with_matches"]),
            "-i": rng.random() < 0.3,
            "-A": rng.choice([0, 0, 1]),
            "-B": rng.choice([0, 0, 2]),
            "head_limit": rng.choice([0, 3, 10]),
            "offset": rng.choice([0, 0, 2]),
        }
        with_ripgrep = await use("Grep", **input)
        with monkeypatch.context() as without:
            without.setenv("PATH", "")
            assert await use("Grep", **input) == with_ripgrep, input


@pytest.mark.parametrize("seed", range(12))
async def test_the_files_left_out_are_those_that_git_ignores(use, root, monkeypatch, seed):
    grow(root, random.Random(seed))
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    listed = subprocess.check_output(["git", "ls-files", "-oz", "--exclude-standard"], cwd=root)
    expected = set(listed.decode().split("\0")[:-1]) or {"No files match."}
    assert set((await use("Glob", pattern="**/*")).split("\n")) == expected
    monkeypatch.setenv("PATH", "")
    assert set((await use("Glob", pattern="**/*")).split("\n")) == expected


async def test_a_cancelled_search_ends_its_ripgrep(use, tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "rg").write_text(f"#!/bin/sh\nexec sleep 600 3>{pipe}\n")
    (tmp_path / "rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    search = asyncio.create_task(use("Grep", pattern="x"))
    with await asyncio.to_thread(pipe.open) as held:
        search.cancel()
        assert await asyncio.to_thread(held.read) == ""
    assert search.cancelled()


@pytest.mark.parametrize("route", ["[id]", "[user-id]", "[[...slug]]"])
async def test_brackets_also_match_a_folder_of_that_name(engine, use, route):
    use.make({(page := f"app/{route}/page.tsx"): "needle\n", "app/x/page.tsx": "needle\n"})
    assert await use("Glob", pattern=page) == page
    assert await use("Grep", pattern="needle", glob=f"app/{route}/*") == page
    use.permissions = Permissions(deny=[f"Read(app/{route}/**)"])
    assert await use("Glob", pattern="*.tsx") == "app/x/page.tsx"


async def test_two_stars_in_a_name_cross_folders_in_a_glob_but_not_for_git(engine, use):
    use.make({"m/.gitignore": "/**.x\nb**", "m/1.x": "", "m/a/2.x": "", "m/a/b": ""})
    assert await use("Glob", pattern="m/**.x") == "m/a/2.x"
    assert await use("Glob", pattern="m/a/*") == "m/a/2.x"


@pytest.mark.parametrize("path", [".", "m"])
async def test_rules_hold_after_a_comment_that_is_not_utf8(engine, use, path):
    use.make({"m/.gitignore": b"# caf\xe9\n*.x\n", "m/a.x": "rare", "m/b": "rare"})
    assert await use("Grep", pattern="rare", path=path) == "m/b"


async def test_a_glob_may_be_a_folder_or_a_list(engine, use):
    assert await use("Grep", pattern="needle", glob="vendor/") == "vendor/v.go"
    assert await use("Grep", pattern="needle", glob="*.ts, *.go") == "src/win.ts\nvendor/v.go"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("glob", ["*.py", "a*", "**/{b,c.txt}", "? f.py", "*/a*b*"])
async def test_a_glob_brings_back_nothing_that_git_ignores(use, root, monkeypatch, seed, glob):
    grow(root, random.Random(seed))
    everything = set((await use("Glob", pattern="**/*")).split("\n"))
    found = await use("Glob", pattern=glob)
    assert set(found.split("\n")) <= everything | {"No files match."}
    monkeypatch.setenv("PATH", "")
    assert await use("Glob", pattern=glob) == found


@given(
    st.text("ab/", min_size=1, max_size=9),
    st.lists(st.sampled_from(["a", "b", "*", "?", "/", "/**/"])),
)
def test_a_glob_matches_what_its_plain_expression_does(path, tokens):
    glob = f"x/{''.join(tokens)}a"
    assume("**" not in glob.replace("/**/", "/") and "//" not in glob)
    plain = glob.replace("?", "[^/]").replace("**/", "@").replace("*", "[^/]*")
    expected = re.fullmatch(plain.replace("@", "(.*/)?"), path := f"x/{path}a")
    assert bool(compile_glob(glob).fullmatch(path)) == bool(expected)


async def test_glob_shows_the_newest_thousand_that_are_not_ignored(use, engine, root):
    use.make({f"m/{n}.x": "" for n in range(1100)} | {"m/.gitignore": "109?.x"})
    for n in range(1100):
        os.utime(root / f"m/{n}.x", (n, n))
    *names, last = (await use("Glob", pattern="*.x")).split("\n")
    assert names == [f"m/{n}.x" for n in range(1089, 89, -1)]
    assert last == "[There is more: narrow the search.]"


async def test_glob_turns_to_path_order_past_2500_files_unless_told_not_to(use, engine, root):
    names = [f"m/{n % 7}/{n}.x" for n in range(2501)]
    use.make(dict.fromkeys([*names, "m/0/0-ignored.x"], "") | {"m/.gitignore": "*-ignored.x"})
    for n, name in enumerate(names):
        os.utime(root / name, (n, n))
    *shown, _, last = (await use("Glob", pattern="*.x")).split("\n")
    assert shown == sorted(names)[:1000] and "path order. newest=true" in last
    assert (await use("Glob", pattern="*.x", newest=True)).split("\n")[:-1] == names[:-1001:-1]
    use.permissions = Permissions(deny=["Read(m/0/0.x)"])
    assert (await use("Glob", pattern="*.x")).split("\n")[:-1] == names[:-1001:-1]


@pytest.mark.parametrize("seed", range(4))
async def test_a_search_finds_all_that_its_glob_matches(use, engine, root, seed):
    rng = random.Random(seed)
    parts = ["a", "b", "é", "ab", "[ab]", "a b", "a.b"]
    names = ["/".join(rng.choices(parts, k=rng.randint(1, 3))) + "a" for _ in range(120)]
    use.make({f"m/{name}": "hit" for name in names})
    tokens = [*parts, "?", "*", "*", "/", "/", "/**/", "[!b]", "[a-z]", "{a,b/a}", "{é,?}", "[é]"]
    for _ in range(25):
        glob = "**/" + "".join(rng.choices(tokens, k=rng.randint(1, 3))) + rng.choice("a*")
        glob += rng.choice(["", "", "/**"])
        glob = re.sub(r"/\*\*(?=[^/*])", "/*", re.sub("//+", "/", glob))
        expected = set(filter(compile_glob(glob).fullmatch, names))
        found = await use("Glob", pattern=glob, path="m")
        assert set(re.findall("^m/(.*)", found, re.M)) >= expected, glob
        assert all(
            compile_glob(glob).fullmatch(name) for name in re.findall("^m/.*", found, re.M)
        ), glob
        if " " not in glob:
            searched = await use("Grep", pattern="hit", glob=glob, path="m")
            assert set(re.findall("^m/.*", searched, re.M)) == set(re.findall("^m/.*", found, re.M))


async def test_a_page_is_right_when_files_have_far_more_matches_than_it_shows(use, engine):
    use.make({f"m/{name}": f"{'hit' * 40}\r\n{'x' * 99}\r\n" * 2000 for name in "ab"})
    input = {"pattern": "hit", "path": "m", "output_mode": "content", "-A": 1, "head_limit": 2}
    lines = (await use("Grep", **input, offset=4001)).split("\n")
    assert lines[:3] == ["m/b", f"1:{'hit' * 40}", f"2-{'x' * 99}"]
