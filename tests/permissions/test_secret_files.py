"""Files of secrets need approval, and git's history prints no guarded file unasked."""

import subprocess

import pytest

from norma.permissions import MODES, Action, Permissions, Touches

GIT = "git -c user.name=Test -c user.email=test@example.com"


def decide(root, what, mode="default", **rules):
    action = Action("Bash", False, touches=Touches(command=what))
    if " " not in what:
        action = Action("Read", True, touches=Touches(reads=(what,)))
    return Permissions(mode, sandbox=False, **rules).judge(action, root)


@pytest.mark.parametrize(
    ("name", "content", "verdict"),
    [
        *((name, "A=1", "ask") for name in (".env", ".ENV.local", "prod.env", "id_ed25519")),
        *((name, "A=1", "allow") for name in (".env.example", ".env.local.sample", "env.py")),
        ("id_rsa.pub", "ssh-rsa", "allow"),
        ("a.pem", "-----BEGIN EC PRIVATE KEY-----", "ask"),
        ("a.pem", "-----BEGIN CERTIFICATE-----", "allow"),
        (".npmrc", "//host/:_authToken=dummy", "ask"),
        (".npmrc", "//host/:_authToken=${TOKEN}", "allow"),
        (".env/pyvenv.cfg", "home = /usr", "allow"),
    ],
)
def test_which_files_hold_secrets(tmp_path, name, content, verdict):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    assert decide(tmp_path, name).verdict == verdict


@pytest.mark.parametrize(
    "what",
    [
        *(".env", "innocent.txt", "cat .e*", "base64 .env", "sort <.env", "source .env"),
        *("cp .env x", "mv .env x", "cd app && head ../.env", "grep -r KEY ."),
    ],
)
def test_only_a_rule_that_names_the_file_stands_in_for_approval(root, what):
    wide = ["Bash", "Read", "Edit", "Read(**)"]
    verdicts = [decide(root, what, mode, allow=wide).verdict for mode in MODES if mode != "plan"]
    assert verdicts == ["ask", "ask", "ask", "deny", "allow"]
    assert decide(root, what, allow=wide).rules == ("Read(./.env)",)
    assert decide(root, what, allow=[*wide, "Read(.env*)"]).verdict == "allow"


@pytest.mark.parametrize("line", ["ls -l .env", "test -f .env", "echo A=1 > app/.env"])
def test_to_list_or_make_one_needs_no_approval(root, line):
    assert decide(root, line, "acceptEdits").verdict == "allow"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("history")
    steps = f"""
        git init -q; mkdir app; echo 1 >app/a.py; echo 1 >pay.csv; echo 1 >kept.csv; echo A=1 >.env
        git add .; {GIT} commit -qm one; git rm -q pay.csv .env; {GIT} commit -qm two
        echo 2 >app/a.py; {GIT} commit -qam three; echo 3 >app/a.py; git config alias.lp 'log -p'
        git tag blob HEAD~2:pay.csv
    """
    subprocess.run(["sh", "-ec", steps], cwd=root, check=True)
    return root


@pytest.mark.parametrize(
    "line",
    [
        *("git log -p", "git show HEAD~1", "git diff HEAD~2", "git diff HEAD~2..HEAD", "git lp"),
        *("git show blob", "git cat-file -p blob", "git grep 1 HEAD~2", "git log --stat -U1"),
        *("git -C app log -p", "git format-patch --stdout -3", "git archive HEAD~2"),
        *("git checkout HEAD~1 && git show", "git log -p --full-diff app", "git show $c"),
    ],
)
def test_git_prints_no_denied_file_unasked(repository, line):
    decision = decide(repository, line, allow=["Bash", "Read(.env)"], deny=["Read(*.csv)"])
    assert decision.verdict == "ask" and "Read(*.csv) may apply" in decision.why


@pytest.mark.parametrize(
    "line",
    [
        *("git log", "git log --stat", "git show", "git diff", "git log -p -1", "git log -p app"),
        *("git show --stat HEAD~1", "git diff HEAD~1", "git show HEAD:app/a.py"),
        "git log -p -- ':!*.c[s]v' ':!.en[v]'",
    ],
)
def test_git_that_prints_other_files_runs(repository, line):
    assert decide(repository, line, deny=["Read(*.csv)"]).verdict == "allow"


def test_changes_to_a_denied_file_and_old_files_of_secrets_count(repository):
    assert decide(repository, "git diff", deny=["Read(a.py)"]).verdict == "ask"
    for line in "git log -p", "git show HEAD~2:.env":
        assert "a file of secrets" in decide(repository, line).why
