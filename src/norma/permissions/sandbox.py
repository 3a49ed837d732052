"""Running a command where the operating system holds it to the project.

- **Writable** are the root, further `roots`, the repository's git folder, and a scratch folder in
  `$TMPDIR`. The file tools work there unasked, and understand `$TMPDIR/name`.
- **Read-only** are `.norma`, git's hooks and config, what `Edit` rules deny, the rest of the
  repository, `/usr`, `/etc`, `/opt`, the toolchain, and what an allow rule names, as in
  `Read(~/notes)`.
- **Unreadable** are what `Read` rules deny, Norma's databases, and what only root may read in
  `/etc`. Where the home folder is the project, so are `~/.ssh`, `~/.aws` and the like.
- **Variables** are `PATH`, the locale, `CI` and toolchains' own, such as `PYTHON*`, `CARGO_*` and
  `*_ENV`, less secrets and the logins in URLs.

The toolchain is each folder on `PATH` with the installation that it belongs to, and the usual
folders of pyenv, uv, conda, nvm, cargo, Go and their kin. The user's settings for git, npm, pip,
uv, conda and cargo are there without their logins.

The caches of pip, uv, npm and Go, and uv's tools, start empty in the scratch folder, unless their
usual folders are `writable`. Once an outside host is allowed, cargo and Go download there too, and
no longer see earlier downloads. pnpm keeps its store in `node_modules`, so it wants a
`pnpm install` before it changes one that was installed outside.

Git cannot change its config, as `git remote add`, `git branch -m` and `git submodule update` do,
nor remove a worktree. It ignores the files that are guarded, but `git add -A` and `git diff` fail
on a denied file that it tracks. Leave that out: `git add -A -- . ':!payroll.csv'`.

macOS cannot show one file in another's place. There a file of secrets, or of settings with a login,
is unreadable, and the names of files outside the project can be tested for.
"""

# Paths stay the strings that `ProjectPaths` gives and the sandbox's program takes.
# ruff: noqa: PTH111, PTH113, SIM905

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..core.database_files import database_files
from ..core.failures import SetupError, ToolError
from ..system.paths import Paths
from .actions import Grants
from .masking import Secrets
from .paths import JOURNALS, PROTECTED, is_steady, reach, real, split_fixed, within
from .placeholders import Placeholders, for_git, for_settings
from .probe import SEATBELT, probe
from .project import ProjectPaths
from .repository import GitPlaces, find_repository, git_settings, small_file, worktree_pointers
from .spellings import path_readings
from .toolchain import SYSTEM, private_settings, secrets_among, toolchain
from .user_settings import GitSettings, cargo_settings, package_settings
from .walls import Walls, mounts, profile, too_many

CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .pypirc .pgpass .my.cnf
    .password-store .vault-token .cargo/credentials.toml .m2/settings.xml .terraform.d .claude
    .codex .config/gcloud .config/gh .config/git/credentials .config/norma .cache/huggingface/token
    .local/share/keyrings .mozilla .config/google-chrome .config/chromium Library/Keychains
    .bash_history .zsh_history
""".split()
"""Under the home folder. They stay hidden even where all of that is the project, or is granted."""

MAX_GUARDED = 1000
"""Of unreadable paths, and of read-only ones."""

_CACHES = {
    "UV_CACHE_DIR": "~/.cache/uv",
    "GOCACHE": "~/Library/Caches/go-build" if sys.platform == "darwin" else "~/.cache/go-build",
    "npm_config_cache": "~/.npm",
    "UV_TOOL_DIR": "~/.local/share/uv/tools",
    "PIP_CACHE_DIR": "~/.cache/pip",
    "YARN_GLOBAL_FOLDER": "~/.yarn/berry",
}
"""Those whose programs fail if they cannot write there. XDG_CACHE_HOME is not moved as a whole:
virtual environments, browsers and models are installed in it."""

_DOWNLOADS = {"CARGO_HOME": ("~/.cargo", "/registry"), "GOMODCACHE": ("~/go/pkg/mod", "")}
"""Stores that serve read-only as they are, and move only once more can be fetched. Each has its
usual place, and the part of that which is written."""


class NetworkEntry(NamedTuple):
    """How a command joins its session's network."""

    prefix: Sequence[str]
    """What goes before its arguments."""
    variables: Mapping[str, str]
    shown: Sequence[str]
    """Files that the variables name."""
    fetches: bool
    """Whether it may reach a package registry."""


class SandboxView(NamedTuple):
    """What a session and one of its commands add to a sandbox."""

    grants: Grants
    secrets: Secrets
    """They mask the copies of files of secrets, and learn what is in those files."""
    named: Sequence[str] = ()
    """Files of secrets that the command has leave to use."""
    shown: Sequence[str] = ()
    network: NetworkEntry | None = None
    """Without one, the command has a loopback address to itself, or else the whole network."""
    read_only: bool = False
    """Whether it may write only to the scratch folder."""


class SandboxLaunch(NamedTuple):
    """A command that is about to start."""

    argv: list[str]
    scratch: Path
    env: Mapping[str, str]
    placeholders: Placeholders
    view: SandboxView


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """What commands get beyond the project and a scratch folder.

    The agent could point a link in a writable folder anywhere. So a path that goes through one is
    refused, here and in `roots`: give the real path.
    """

    network: bool = False
    """Whether they get all of it, and not only the hosts that `Network` rules allow."""
    writable: Sequence[str | os.PathLike[str]] = ()
    """Further folders, such as a package cache."""
    readable: Sequence[str | os.PathLike[str]] = ()
    """Further files or folders to show as they are, such as `~/datasets` or `~/.npmrc`."""

    def __post_init__(self) -> None:
        if not isinstance(self.network, bool):
            raise SetupError(f"network={self.network!r} is not understood: give True or False")
        for name, paths in (("writable", self.writable), ("readable", self.readable)):
            if not isinstance(paths, list | tuple) or not all(
                isinstance(path, str | os.PathLike) for path in paths
            ):
                raise SetupError(f"{name}={paths!r} is not a list of paths: write {name}=[...]")

    @staticmethod
    def problem() -> str | None:
        """Why this machine cannot sandbox a command. It is tried once."""
        cause = probe(os.environ.get("PATH"))[1]
        return cause and f"Commands run without a sandbox, under rules and approvals alone: {cause}"

    def wrap(
        self,
        launch: SandboxLaunch,
        project: ProjectPaths,
        unreadable: list[str],
        unwritable: list[str],
    ) -> list[str]:
        """`unreadable` and `unwritable` are the path patterns of deny rules."""
        repository = find_repository(root := Path(project.root))
        walls = self._walls(launch, project, repository, unreadable, unwritable)
        variables = _variables(launch, walls)
        program = probe(os.environ.get("PATH"))[0]
        git_config = _add_settings(launch, project, repository, walls)
        home = real(os.path.expanduser("~"))
        is_moved = launch.env.get("GIT_CONFIG_GLOBAL", os.devnull) != os.devnull
        if program == SEATBELT or is_moved or not os.access(home, os.W_OK):
            variables["GIT_CONFIG_GLOBAL"] = git_config
            walls.shown.append(git_config)
        elif not _is_there(f"{home}/.gitconfig", walls):
            walls.copies[f"{home.rstrip('/')}/.gitconfig"] = git_config
        if program == SEATBELT:
            settings = [f"{name}={value}" for name, value in variables.items()]
            return [program, "-p", profile(walls), "/usr/bin/env", *settings, *launch.argv]
        for each in for_settings(root) + (for_git(repository.store) if repository else []):
            launch.placeholders.hold(each)
        settings = [word for pair in variables.items() for word in ("--setenv", *pair)]
        entry = launch.view.network
        entering = entry.prefix if entry else ()
        return [*entering, program, *mounts(walls), *settings, "--", *launch.argv]

    def _walls(
        self,
        launch: SandboxLaunch,
        project: ProjectPaths,
        repository: GitPlaces | None,
        unreadable: list[str],
        unwritable: list[str],
    ) -> Walls:
        def matches(globs: list[str]) -> list[str]:
            found = project.find_any(globs, MAX_GUARDED + 1)
            if len(found) > MAX_GUARDED:
                raise too_many(f"over {MAX_GUARDED:,} paths")
            return found

        writable = [*project.folders, real(str(launch.scratch))]
        writable += [str(repository.store)] if repository else []
        writable += project.granted(self.writable, writable)
        read_only = [real(f"{project.root}/{name}") for name in PROTECTED] + matches(unwritable)
        read_only += JOURNALS.get(project.root, ())
        if launch.view.read_only:
            read_only += [each for each in writable if each != real(str(launch.scratch))]
        entry = launch.view.network
        if os.path.isfile(pointer := f"{project.root}/.git"):
            read_only.append(real(pointer))
        readable = project.granted(self.readable, writable)
        walls = Walls(
            shown=[*SYSTEM, *launch.view.shown, *(entry.shown if entry else ())],
            writable=writable,
            read_only=read_only,
            copies=_masked_copies(launch, project, readable),
            hidden=[],
            network=self.network or entry is not None,
        )
        readable += _allowed(launch.view.grants, project.root, walls.opens)
        programs = toolchain(launch.env, project.root, launch.argv[0], walls.opens)
        spelled = [os.path.expanduser(each) for each in (*self.readable, *self.writable)]
        walls.shown.extend([*readable, *programs, *filter(os.path.isabs, spelled)])
        if repository:
            walls.read_only.extend(git_settings(repository.store))
            walls.shown.extend([str(repository.top), *worktree_pointers(repository.store)])
        walls.hidden.extend(_private(opened=[*writable, *readable]))
        walls.hidden.extend(p for p in secrets_among(programs) if not project.secret_files.holds(p))
        walls.hidden.extend(database_files(project.root))
        for path in matches(unreadable):
            if within(project.root, path):
                raise ToolError(
                    f"a deny rule covers {path}, or cannot list that folder, so a sandbox would "
                    "hide the whole project: the user must narrow the rule"
                )
            walls.hidden.append(path)
        return walls


def _private(opened: list[str]) -> list[str]:
    """Credentials that lie inside what is shown, unless the user opened just those."""
    home = os.path.expanduser("~")
    own = str(Paths("norma").data)  # Other projects' sessions, and tokens.
    usual = map(real, filter(reach, [*(f"{home}/{name}" for name in CREDENTIALS), own]))
    exposed = [path for path in usual if any(within(path, folder) for folder in opened)]
    private = [*exposed, *private_settings()]
    return [path for path in private if not any(within(each, path) for each in opened)]


def _allowed(grants: Grants, root: str, is_writable: Callable[[str], bool]) -> list[str]:
    """The files and whole folders outside the project that allow rules name."""
    found = []
    for glob in (each for whole in grants.globs for each in path_readings(whole, False)):
        if re.match(r"~|/|\.\./", glob):
            spelled = os.path.normpath(Path(root, os.path.expanduser(glob.removesuffix("/**"))))
            path, wild = split_fixed(spelled)
            if not wild and is_steady(path, is_writable):
                found.append(path)
    return found


def _masked_copies(
    launch: SandboxLaunch, project: ProjectPaths, readable: list[str]
) -> dict[str, str]:
    """A copy for each file of secrets that the command has no leave to read.

    A file that git tracks stays as it is: git's folder has it anyway, and git would take the masks
    for a change to commit.
    """
    grants, secrets, named, *_ = launch.view
    files, root = project.secret_files, Path(project.root)
    found = files.everywhere()
    secrets.learn_files(found, root)
    copies = {}
    for path in [] if grants.all_secrets else found:
        actual = real(path)
        if actual in named:
            files.look_again(path)
        elif actual in readable or project.opens_secret(grants.globs, path):
            continue
        # A link out of the project leads to nothing there, and must not bring its target in.
        elif files.holds(actual) and files.untracked([path]):
            data = small_file(Path(actual))
            is_binary = b"\0" in data and data[:2] not in (b"\xff\xfe", b"\xfe\xff")
            copies[actual] = launch.placeholders.copy(b"" if is_binary else secrets.mask_file(data))
    if len(copies) > MAX_GUARDED:
        raise ToolError(
            f"the project has over {MAX_GUARDED:,} files of secrets, which is more than a sandbox "
            "can guard: the user must deny their folders, or allow them by name"
        )
    return copies


def _add_settings(
    launch: SandboxLaunch, project: ProjectPaths, repository: GitPlaces | None, walls: Walls
) -> str:
    """Show the user's settings without their logins, and give the file of those for git.

    Git is made to ignore what is guarded, so that `git add -A` neither fails nor stages a mask.
    """
    copy, git = launch.placeholders.copy, GitSettings.read(project.root)
    top = f"{repository.top if repository else project.root}/"
    guarded = [p.removeprefix(top) for p in (*walls.hidden, *walls.copies) if p.startswith(top)]
    ignore_file = copy(git.ignoring(sorted(guarded), launch.env, walls.opens))
    steady = [path for path in git.files if is_steady(path, walls.opens)]
    walls.shown.extend([ignore_file, *steady])
    walls.read_only.append(str(Path(ignore_file).parent))
    for path, content in package_settings(launch.env, proxied=launch.view.network is not None):
        if _is_there(path, walls) or not is_steady(path, walls.opens):
            continue
        # What the system's folders hold is there already, and may be a link.
        is_shown = sys.platform == "darwin" or any(within(path, each) for each in SYSTEM)
        if is_shown and content == small_file(Path(path)):
            walls.shown.append(path)
        else:
            walls.copies[path] = copy(content)
        if path == cargo_settings(launch.env) and "CARGO_HOME" in _moved(launch, walls):
            walls.copies["/.cargo/config.toml"] = copy(content)  # It looks in every folder above.
    # The key to sign with is not in the sandbox.
    changes = {"core.excludesfile": ignore_file, "commit.gpgsign": "false", "tag.gpgsign": "false"}
    if repository and any(within(f"{repository.store}/lfs", each) for each in walls.read_only):
        # Git LFS stores each changed file that git looks at, even for a diff.
        changes["lfs.storage"] = str(launch.scratch / "lfs")
    return copy(git.text(changes))


def _is_there(path: str, walls: Walls) -> bool:
    """Whether the user has opened this path as it is."""
    places = (each for each in walls.shown if each not in SYSTEM)
    return walls.opens(path) or any(within(path, each) for each in places)


def _variables(launch: SandboxLaunch, walls: Walls) -> dict[str, str]:
    """Send temporary files to the scratch folder, and connections to the proxy."""
    variables = dict.fromkeys(["TMPDIR", "XDG_RUNTIME_DIR"], str(launch.scratch))
    if "UV_LINK_MODE" not in launch.env:  # Its cache is on another mount, so it would warn.
        variables["UV_LINK_MODE"] = "copy"
    variables |= {name: str(launch.scratch / name.lower()) for name in _moved(launch, walls)}
    if launch.view.network:
        variables |= launch.view.network.variables
    return variables


def _moved(launch: SandboxLaunch, walls: Walls) -> list[str]:
    """The variables of the caches that move to the scratch folder, as they are not writable."""
    places = {name: (usual, "") for name, usual in _CACHES.items()}
    if launch.view.network and launch.view.network.fetches:
        places |= _DOWNLOADS
    moved = []
    for name, (usual, part) in places.items():
        place = os.path.expanduser(launch.env.get(name) or usual) + part
        if Path(place).is_absolute() and (launch.view.read_only or not walls.opens(real(place))):
            moved.append(name)
    return moved
