import pytest

from norma.core.failures import SetupError
from norma.permissions import MODES, Action, Permissions, Sandbox, Situation, Touches, check_rule
from norma.permissions.probe import remedy
from norma.permissions.walls import Walls, profile


def read(path, tool="Read"):
    return Action(tool=tool, read_only=True, touches=Touches(reads=(path,)))


def write(path, tool="Edit"):
    return Action(tool=tool, read_only=False, touches=Touches(writes=(path,)))


def run(line, tool="Bash", approval=None):
    return Action(tool=tool, read_only=False, approval=approval, touches=Touches(command=line))


def fetch(url):
    return Action(tool="WebFetch", read_only=False, touches=Touches(url=url))


@pytest.fixture
def verdict(root):
    def verdict(action, mode="default", **rules):
        return Permissions(mode, sandbox=False, **rules).judge(action, root).verdict

    return verdict


@pytest.mark.parametrize(
    ("action", "verdicts"),
    [  # default, acceptEdits, plan, auto, dontAsk, bypassPermissions
        (read("README.md"), "allow allow allow allow allow allow"),
        (read("../outside/notes.txt"), "ask ask ask ask deny allow"),
        (write("app/new.py", "MultiEdit"), "ask allow deny allow deny allow"),
        (write("out/notes.txt"), "ask ask deny ask deny allow"),
        (write("app/.git/config"), "ask ask deny ask deny allow"),
        (write(".GIT/hooks/post-commit"), "deny deny deny deny deny deny"),
        (write(".norma/config.yaml"), "deny deny deny deny deny deny"),
        (write(".git", "Delete"), "deny deny deny deny deny deny"),
        (run("git status"), "allow allow allow allow allow allow"),
        (run("echo x > new.txt"), "ask allow deny allow deny allow"),
        (run("make"), "ask ask deny ask deny allow"),
        (run("ls", "shell_send", approval=True), "ask ask deny ask deny allow"),
        (Action("WebSearch", read_only=True, approval=True), "ask ask ask ask deny allow"),
        (Action("refund", read_only=False, approval=False), "allow allow deny allow allow allow"),
    ],
)
def test_each_mode(verdict, action, verdicts):
    assert [verdict(action, mode) for mode in MODES] == verdicts.split()


@pytest.mark.parametrize("line", ["rm README.md", "ls > list", "ls $(touch x)", "sed -i 1d x", "'"])
def test_plan_mode_binds_the_shell_whatever_is_allowed(verdict, line):
    assert verdict(run(line), "plan", allow=["*"]) == "deny"


def test_the_mode_is_read_afresh_for_each_call(root):
    permissions, refund = Permissions(), Action("refund", read_only=False)
    assert permissions.judge(refund, root).verdict == "ask"
    permissions.mode = "plan"
    assert permissions.judge(refund, root).verdict == "deny"
    assert permissions.replace(mode="bypassPermissions").judge(refund, root).verdict == "allow"


@pytest.mark.parametrize("tool", ["Monitor", "shell_open", "remote"])
def test_a_bash_rule_covers_every_tool_that_runs_a_command(verdict, tool):
    assert verdict(run("git push", tool), allow=[tool], deny=["Bash(git push:*)"]) == "deny"
    assert verdict(run("make", tool), allow=["Bash(make)"]) == "allow"
    assert verdict(run("ls", tool), deny=["Bash"]) == "deny"


@pytest.mark.parametrize(
    "line", ["git status", "git log --oneline -5", "git diff HEAD~1 -- app", "git branch -a"]
)
def test_looking_at_a_repository_needs_no_rule(verdict, line):
    assert verdict(run(line)) == "allow"


@pytest.mark.parametrize(
    "line",
    [
        *("git branch -D main", "git stash", "git -c core.pager=x log", "git diff --outp=x"),
        *("git shortlog -n --output=x", "git grep -Ox a", "git diff ../outside/notes.txt x"),
        *("cd bare && git status", "git -C bare/refs log", "git -C .. status"),
    ],
)
def test_git_that_could_write_or_run_something_asks(verdict, line):
    assert verdict(run(line)) == "ask"


@pytest.mark.parametrize(
    ("rule", "line", "expected"),
    [
        ("Bash(git *)", "git fetch", "allow"),
        ("Bash(git * main)", "git checkout -q main", "allow"),
        ("Bash(timeout:*)", "timeout 5 make", "ask"),
        ("Bash(sudo:*)", "sudo make", "ask"),
        ("Bash(sudo sh:*)", "sudo sh -c make", "ask"),
        ("Bash(watch git status:*)", "watch git status -s", "allow"),
        ("Bash(watch git status:*)", "watch git status ';' git gc", "ask"),
        ("Bash(sh -c 'make a; make b')", "sh -c 'make a; make b'", "allow"),
        ("Bash(cat:*)", "cat ../outside/notes.txt", "ask"),
        ("Bash(cat ../outside/notes.txt)", "cat ../outside/notes.txt", "allow"),
        ("Bash", "$tool > ../outside/x", "allow"),
    ],
)
def test_how_far_an_allow_rule_reaches(verdict, rule, line, expected):
    assert verdict(run(line), allow=[rule]) == expected


def test_what_cannot_be_known_asks_wherever_a_deny_rule_could_apply(verdict):
    unknown = run('f=.env; cat "$f"')
    assert verdict(unknown, "bypassPermissions") == "allow"
    assert verdict(unknown, "bypassPermissions", deny=["Read(.env)"]) == "ask"
    assert verdict(unknown, "dontAsk", allow=["Bash"], deny=["Read(.env)"]) == "deny"
    for line in "$tool", "echo >&'$(curl x)'", "let 'a[$(curl x)]'", "test -v 'a[`curl x`]'":
        assert verdict(run(line), allow=["Bash"], deny=["Bash(curl:*)"]) == "ask"


@pytest.mark.parametrize(
    ("action", "rules"),
    [
        (run("git status && npm test"), ["Bash(npm test)"]),
        (run("make a | make 'b c'"), ["Bash(make a)", "Bash(make 'b c')"]),
        (run("timeout 5 make > log"), ["Bash(make)", "Edit(./log)"]),
        (run("sudo make"), ["Bash(sudo make)"]),
        (run("A=1 make"), ["Bash(A=1 make)"]),
        (run("rm *.o"), ["Bash(rm '*.o')"]),
        (run("make $target"), ["Bash(exactly:make $target)"]),
        (write("a[1]*.py"), [r"Edit(./a\[1\]\*.py)"]),
        (fetch("https://Docs.example.com/a"), ["WebFetch(domain:docs.example.com)"]),
    ],
)
def test_always_allow_is_the_narrowest_rule_that_fits(root, action, rules):
    permissions = Permissions(sandbox=False)
    assert list(permissions.judge(action, root).rules) == rules
    assert permissions.judge(action, root, rules).verdict == "allow"
    others = [run("npm test x"), run("make $other"), run("rm a.o"), write("a1x.py")]
    assert {permissions.judge(other, root, rules).verdict for other in others} == {"ask"}


@pytest.mark.parametrize(
    "path", [".env", "./app/../.env", "app/.env", ".ENV", "innocent.txt", "secrets/key.pem"]
)
def test_a_denied_file_is_denied_in_every_spelling_and_tool(root, path):
    permissions = Permissions("bypassPermissions", deny=["Read(.env)", "Read(secrets/**)"])
    for action in read(path), read(str(root / path), "Grep"), write(path):
        assert "deny rule Read(" in permissions.forbids(action, root)
    assert permissions.forbids(read(".env.example"), root) is None


def test_search_results_hide_denied_files(root):
    assert Permissions().hidden(root) is None
    hidden = Permissions(deny=["Read(*.pem)", f"Read({root.parent}/outside)"]).hidden(root)
    assert hidden(f"{root}/secrets/key.pem") and hidden(f"{root}/out/notes.txt")
    assert not hidden(f"{root}/README.md")


def test_further_roots_count_as_the_project(verdict):
    assert verdict(write("out/notes.txt"), "acceptEdits", roots=["../outside"]) == "allow"
    assert verdict(write("out/notes.txt"), allow=["Edit(out/**)"]) == "ask"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://EXAMPLE.com./a", "allow"),
        ("https://a.docs.test/", "allow"),
        ("https://www.example.com/", "ask"),
        ("https://example.com.other.test/", "ask"),
        ("https://example.com@bad.test/", "deny"),
        ("https://deep.bad.test:8443/", "deny"),
        ("https://bad.test\\@example.com/", "ask"),
    ],
)
def test_host_rules(verdict, url, expected):
    allow = ["WebFetch(domain:example.com)", "WebFetch(domain:*.docs.test)"]
    assert verdict(fetch(url), allow=allow, deny=["WebFetch(domain:bad.test)"]) == expected


@pytest.mark.parametrize(
    "rule", ["", "Bash(", "Bash()", "Bash(a && b)", "Read(!x)", "WebFetch(https://a.test/x)", 3]
)
def test_a_malformed_rule_is_an_error(rule):
    with pytest.raises(SetupError, match="is not a (valid )?rule"):
        check_rule(rule)


def test_a_rule_that_would_do_nothing_is_an_error():
    with pytest.raises(SetupError, match="did you mean Bash"):
        Permissions(deny=["bash(rm:*)"]).check({"Bash": True})
    with pytest.raises(SetupError, match="cannot be enforced"):
        Permissions(deny=["refund(100)"]).check({"refund": False})


@pytest.mark.parametrize(
    "line",
    ["echo " + "a" * 140_000, "$(" * 5000, "(" * 99 + "ls" + ")" * 99, "env " * 999, "eval " * 99],
    ids=["long", "substitutions", "subshells", "wrappers", "evals"],
)
def test_a_line_past_the_limits_is_refused(judge, line):
    assert "put it in a file" in judge(line, "bypassPermissions").why


@pytest.mark.parametrize(
    "line", ["npx " + "-a x " * 9000, "find " + "-exec a \\; " * 9000], ids=len
)
def test_a_wrapper_with_very_many_commands_is_refused(judge, line):
    assert "put it in a file" in judge(line).why


def test_a_long_list_and_odd_characters_are_judged(judge):
    assert judge(" && ".join(["ls"] * 2000)).verdict == "allow"
    assert judge("cat a\0b \ud800 'é'").verdict == "ask"
    assert "\x1b" not in judge("make \x1b[2J").why


def test_without_a_sandbox_the_user_is_told_and_auto_mode_runs_nothing(root, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    permissions = Permissions("auto", sandbox=Sandbox(network=True))
    assert "install bubblewrap" in permissions.sandbox_problem()
    assert permissions.confine(["true"], root, tmp_path) is None
    assert permissions.judge(run("make"), root).verdict == "ask"
    assert permissions.replace(mode="plan").judge(run("make"), root).verdict == "deny"
    assert permissions.situation() == Situation("auto", sandboxed=False, network="all")
    assert Permissions(sandbox=False).sandbox_problem() is None


def test_a_sandbox_that_cannot_start_says_why(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "cannot start (no namespaces)" in Permissions().sandbox_problem()


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}, "apparmor_parser -r"),
        ({".dockerenv": ""}, "--security-opt seccomp=unconfined"),
        ({"proc/sys/user/max_user_namespaces": "0\n"}, "sysctl user.max_user_namespaces="),
    ],
)
def test_a_blocked_sandbox_names_its_remedy(tmp_path, files, said):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert said in remedy("/usr/bin/bwrap", tmp_path)


def test_the_macos_profile_reads_only_what_is_listed():
    walls = Walls(["/usr"], ["/p"], ["/p/.norma"], {"/p/.env": "/copy"}, ["/p/a"], network=False)
    rules = [
        "(deny file-read-data)",
        '(allow file-read-data (subpath "/usr"))',
        '(allow file-read-data file-write* (subpath "/p"))',
        '(deny file-read-data file-write* (subpath "/p/.env") (subpath "/p/a"))',
    ]
    assert sorted(rules, key=profile(walls).index) == rules
