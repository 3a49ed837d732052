import pytest

from norma.permissions import Action, Permissions, Touches


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """A small project, beside a folder that is not part of it. Tests leave both as they are."""
    top = tmp_path_factory.mktemp("judged").resolve()
    names = (
        "project/.env project/README.md project/app/main.py project/app/util.py "
        "project/secrets/key.pem project/vendor/lib.py project/.git/config "
        "project/.git/hooks/pre-commit project/.norma/config.yaml project/bare/HEAD "
        "project/odd/--output=x outside/notes.txt"
    )
    for name in names.split():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("text\n")
    (top / "project/innocent.txt").symlink_to(".env")
    (top / "project/out").symlink_to("../outside")
    return top / "project"


@pytest.fixture(scope="session")
def judge(root):
    """Decide on a line of shell. Nothing runs, and the machine's sandbox plays no part."""

    def judge(line, mode="default", **rules):
        action = Action(tool="Bash", read_only=False, touches=Touches(command=line))
        return Permissions(mode, sandbox=False, **rules).judge(action, root)

    return judge
