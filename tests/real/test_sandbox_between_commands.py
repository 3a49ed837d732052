"""Nothing that happens between two sandboxed commands uncovers a guarded file for the second."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from real.conftest import settle

from norma import Agent, SetupError
from norma.core.failures import ToolError
from norma.permissions import Action, Permissions, Sandbox, Touches
from norma.testing import Scripted, call
from norma.tools import coding_tools

pytestmark = pytest.mark.real

SEARCH = "grep -rs dummy .; echo done"
ordinary_user = pytest.mark.skipif(os.geteuid() == 0, reason="no folder is shut to root")


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "project"
    (root / "app").mkdir(parents=True)
    (root / "app/.env").write_text("KEY=dummy\n")
    subprocess.run(["git", "init", "-q", root], check=True)
    yield root
    subprocess.run(["chmod", "-R", "u+rwx", root], check=True)


def shell(root, **settings):
    permissions = Permissions(**settings)
    (scratch := root.parent / "scratch").mkdir(exist_ok=True)

    def run(line):
        argv = permissions.confine(["bash", "-c", line], root, scratch)
        assert argv, Sandbox.problem()
        return subprocess.run(argv, cwd=root, input="", capture_output=True, text=True).stdout

    return run


@pytest.fixture
def large(root):
    """A shell in a project whose folders have been listed once."""
    for number in range(10):
        (root / f"lib/{number}").mkdir(parents=True)
    settle(root)
    run = shell(root, deny=["Read(.env)"])
    assert run(SEARCH) == "done\n"
    return run


@pytest.mark.parametrize("seed", range(3))
def test_a_denied_file_stays_hidden_however_the_folders_change(large, root, tmp_path, seed):
    chance = random.Random(seed)
    (tmp_path / "outside").mkdir()

    def place():
        top = chance.choice([root / "lib/0"] * 4 + [tmp_path / "outside"])
        return top.joinpath(*chance.choices("01", k=chance.randint(1, 3)))

    def replace(folder):
        held.callback(os.close, os.open(folder, os.O_RDONLY))
        shutil.rmtree(folder)
        folder.mkdir()

    changes = [
        lambda folder: folder.mkdir(parents=True),
        lambda folder: (folder / ".env").write_text("KEY=dummy\n"),
        lambda folder: (folder / ".env").unlink(),
        lambda folder: folder.rename(place()),
        replace,
    ]
    with ExitStack() as held:
        for _ in range(40):
            for change in chance.choices(changes, [3, 4, 1, 3, 1], k=chance.randint(1, 8)):
                with suppress(OSError):
                    change(place())
            covered = large("find . -name .env -exec test -c {} ';' -print").split()
            assert sorted(root / name for name in covered) == sorted(root.rglob(".env"))


def test_a_denied_file_stays_hidden_when_it_is_moved_in(large, root):
    (root / "app/.env").rename(root / "lib/7/.env")
    assert large(SEARCH) == "done\n"


def test_a_denied_file_stays_hidden_when_the_whole_project_is_replaced(large, root, tmp_path):
    shutil.copytree(root.rename(tmp_path / "old"), root)
    (root / "lib/7/.env").write_text("KEY=dummy\n")
    assert large(SEARCH) == "done\n"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_denied_file_stays_hidden_from_a_fork_and_from_its_parent(large, root):
    (root / "lib/7/.env").write_text("KEY=dummy\n")
    if not (child := os.fork()):
        try:
            os._exit(large(SEARCH) != "done\n")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert large(SEARCH) == "done\n"


@pytest.mark.skipif("NORMA_TEST_MOUNTS" not in os.environ, reason="needs mounts of its own")
def test_a_denied_file_stays_hidden_when_it_is_mounted(large, root):
    subprocess.run(["mount", "--bind", root / "app", root / "lib/7"], check=True)
    assert large(SEARCH) == "done\n"
    subprocess.run(["mount", "--bind", root / "lib/8", root / "lib/9"], check=True)
    large("true")
    (root / "lib/8/.env").write_text("KEY=dummy\n")
    assert large(SEARCH) == "done\n"


@ordinary_user
@pytest.mark.parametrize("mode", ["000", "100", "600"])
@pytest.mark.parametrize("rule", ["Read(.env)", "Read(app/.env)", "Read(app/*)"])
def test_shutting_a_folder_uncovers_no_denied_file(root, rule, mode):
    run = shell(root, deny=[rule])
    assert run(f"chmod {mode} app && echo shut") == "shut\n"
    assert run("chmod 700 app; cat app/.env; echo done") == "done\n"


@ordinary_user
def test_shutting_a_folder_uncovers_no_credentials(scratch_home):
    (scratch_home / ".config/gh").mkdir(parents=True)
    (scratch_home / ".config/gh/hosts.yml").write_text("dummy")
    run = shell(scratch_home)
    assert run("chmod 000 .config && echo shut") == "shut\n"
    found = run("chmod 700 .config; cat .config/gh/*; echo done")
    (scratch_home / ".config").chmod(0o700)
    assert found == "done\n"


@ordinary_user
def test_a_shut_folder_is_not_taken_to_be_free_of_denied_files(root):
    permissions = Permissions(allow=["Bash"], deny=["Read(.env)"], sandbox=False)
    action = Action("Bash", False, touches=Touches(command="grep -r KEY app"))
    (root / "app").chmod(0)
    decision = permissions.judge(action, root)
    assert decision.verdict == "ask" and "cannot be searched" in decision.why


@ordinary_user
@pytest.mark.parametrize("mode", ["000", "100", "600"])
@pytest.mark.parametrize(
    ("folder", "setting"),
    [
        *((".git", name) for name in ("config", "hooks/pre-commit", "modules/a/b/config")),
        (".git/modules", "a/b/config"),
        (".git/modules/a", "b/config"),
        (".git/modules/a/b", "config"),
        (".git/worktrees", "w/commondir"),
    ],
)
def test_shutting_a_folder_opens_no_setting_of_git(root, folder, setting, mode):
    (path := root / folder / setting).parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    run = shell(root)
    assert run(f"chmod {mode} {folder} && echo shut") == "shut\n"
    assert run(f"chmod 700 {folder}; echo >>{path} && echo wrote; echo done") == "done\n"


def test_a_submodule_stays_guarded_without_its_head_and_among_links(root):
    subprocess.run(["git", "init", "-q", "--bare", root / ".git/modules/m"], check=True)
    run = shell(root)
    assert run("cd .git/modules; rm m/HEAD && ln -s . x && ln -s . y && echo made") == "made\n"
    assert run("echo >>.git/modules/m/config && echo wrote; echo done") == "done\n"


@pytest.mark.parametrize(
    "settings",
    [
        {"roots": ["out"]},
        {"sandbox": Sandbox(writable=["out/x"])},
        {"sandbox": Sandbox(readable=["out"])},
    ],
)
def test_a_link_in_the_project_carries_no_grant_out_of_it(root, settings):
    assert shell(root, **settings)("ln -s .. out && echo made") == "made\n"
    with pytest.raises(SetupError, match="which the agent could point anywhere"):
        shell(root, **settings)("true")


def test_a_link_in_one_granted_folder_does_not_redirect_another(root, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    run = shell(root, sandbox=Sandbox(writable=[cache, cache / "pip"]))
    assert run(f"ln -s ~ {cache}/pip && echo made") == "made\n"
    with pytest.raises(SetupError, match="which the agent could point anywhere"):
        run("true")


@pytest.mark.parametrize("name", ["libs/foo", "libs/hooks"])
def test_a_decoy_does_not_end_the_search_for_submodules(root, name):
    subprocess.run(["git", "init", "-q", "--bare", root / ".git/modules" / name], check=True)
    run = shell(root)
    assert run("touch .git/modules/libs/gitdir && echo made") == "made\n"
    assert run(f"echo >>.git/modules/{name}/config && echo wrote; echo done") == "done\n"


@pytest.mark.parametrize("pointer", ["echo gitdir: store >.git", "ln -s store .git"])
def test_gits_folder_is_guarded_under_another_name(root, pointer):
    subprocess.run(f"mv .git store && {pointer}", shell=True, cwd=root, check=True)
    line = "for f in config commondir hooks/x; do echo >>store/$f && echo $f; done; echo done"
    assert shell(root)(line) == "done\n"


@ordinary_user
@pytest.mark.parametrize(("folder", "name"), [(".", ".norma"), (".git", "commondir")])
def test_a_folder_that_takes_no_placeholder_stays_read_only(root, folder, name):
    (root / folder).chmod(0o555)
    assert (
        shell(root)(f"cd {folder}; chmod u+w .; touch {name} && echo wrote; echo done") == "done\n"
    )


def test_a_denied_link_to_a_folder_above_it_hides_that_folder(root):
    (root / "app/secrets").symlink_to(".")
    assert shell(root, deny=["Read(secrets)"])("cat app/secrets/.env; echo done") == "done\n"


@pytest.mark.parametrize(("store", "linked"), [("m", "m"), (".git/kept/m", ".git/kept")])
def test_a_submodule_behind_a_link_is_guarded(root, store, linked):
    subprocess.run(["git", "init", "-q", "--bare", root / store], check=True)
    (root / ".git/modules").mkdir()
    (root / ".git/modules/m").symlink_to(root / linked)
    assert shell(root)(f"echo >>{store}/config && echo wrote; echo done") == "done\n"


def test_what_a_denied_link_led_to_stays_hidden_without_it(root):
    (root / "app/.env").rename(root / "shared")
    (root / "app/.env").symlink_to("../shared")
    run = shell(root, deny=["Read(.env)"])
    assert run("mv app/.env app/other && echo moved") == "moved\n"
    assert run(SEARCH) == "done\n"


@pytest.mark.parametrize(
    "line",
    [
        *(
            "mkdir a; ln -s .. a/.env",
            "ln -s /dev/null .env",
            "ln -s .env .env",
            "ln -s .norma .norma",
        ),
        *("mkfifo .git", "mkdir .git; mkfifo .git/config", "ln -s l l; echo gitdir: l >.git"),
        "touch {1..501}.pem",
    ],
)
def test_odd_files_stop_no_command(root, line):
    shutil.rmtree(root / ".git")
    subprocess.run(["bash", "-ec", line], cwd=root, check=True)
    run = shell(root, deny=["Read(.env)", "Read(*.pem)"])
    assert run("echo >/dev/null && pwd") == f"{root}\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root sees into another user's folder")
def test_a_denied_file_in_another_users_folder_stops_no_command(root):
    os.chown(root / "app", 65534, 65534)
    (root / "app").chmod(0o700)
    assert shell(root, deny=["Read(.env)"])(SEARCH) == "done\n"


def test_what_cannot_be_guarded_is_refused_by_name(root):
    with pytest.raises(ToolError, match="would hide the whole project"):
        shell(root, deny=[f"Read({root.parent})"])("true")
    for number in range(800):
        (folder := root / f"{number}/a/b").mkdir(parents=True)
        (folder / "pay").touch()
    with pytest.raises(ToolError, match="more than a sandbox can guard"):
        shell(root, deny=["Read(pay)"])("true")


async def test_the_scratch_folder_goes_with_its_read_only_folders(root, tmp_path):
    (kept := tmp_path / "kept").mkdir(0o555)
    line = f'cd "$TMPDIR"; pwd; mkdir -p a/b; ln -s {kept} a/link; chmod 555 a'
    agent = Agent(
        Scripted(call("Bash", command=line), "Done."),
        tools=coding_tools(),
        root=root,
        permissions=Permissions("bypassPermissions"),
    )
    scratch = Path((await agent.run("Go.")).calls[0].text.strip())
    assert scratch.name == "scratch" and not scratch.parent.exists()
    assert kept.stat().st_mode & 0o777 == 0o555


def again(how, *arguments):
    argv = ["unshare", *how, sys.executable, "-m", "pytest", "-q", "-m", "", "-pno:cacheprovider"]
    with tempfile.TemporaryDirectory() as folder:  # Or it would tidy up after other runs.
        # Rewriting the asserts of Norma, which is a plugin, takes seconds at each start.
        argv += [f"--basetemp={folder}/t", "--assert=plain", "--showlocals", *arguments]
        done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="they have just run as one")
def test_the_sandbox_and_the_file_tools_hold_for_an_ordinary_user():
    tests = Path(__file__).parents[1]
    names = "real/test_sandbox.py", "real/test_sandbox_view.py", "tools/test_ordinary_user.py"
    others = [tests / name for name in names]
    how = ["--map-user=1000", "--map-group=1000"]
    again(how, __file__, *others, "-k", "not file_stays_hidden and not with_mounts")


def test_with_mounts(monkeypatch):
    monkeypatch.setenv("NORMA_TEST_MOUNTS", "1")
    again(["--map-root-user", "--mount"], __file__, "-k", "it_is_mounted")
