"""Whether this machine can sandbox a command, and what to do where it cannot."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from ..core.text import one_line
from ..system.paths import system_program
from .repository import small_file
from .toolchain import SYSTEM
from .walls import Walls, mounts, profile

SEATBELT = "/usr/bin/sandbox-exec"

_APPARMOR = (
    "AppArmor forbids it user namespaces, as on Ubuntu 24.04. Allow them for it alone: "
    "echo 'abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}' "
    "| sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"
)
_CONTAINER = (
    "This container forbids it namespaces or mounts. Start the container with --security-opt "
    "seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined; "
    "or, if the container is boundary enough, set permissions.sandbox to false"
)
_CONTAINERS_HOST = ". Its host needs: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
_SWITCHES = {"kernel/unprivileged_userns_clone": 1, "user/max_user_namespaces": 15000}


@cache
def probe(search_path: str | None) -> tuple[str, str | None]:
    """The sandbox program, and what is wrong with it. It is tried once."""
    walls = Walls(shown=SYSTEM, writable=[], read_only=[], hidden=[], copies={}, network=False)
    if sys.platform == "darwin":
        argv = [SEATBELT, "-p", profile(walls)]
    elif program := system_program("bwrap", search_path):
        argv = [program, *mounts(walls)]
    else:
        return "", "install bubblewrap (Linux or WSL) to get one"
    try:
        trial = subprocess.run(
            [*argv, "/bin/sh", "-c", ":"],
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=5,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return "", f"{argv[0]} cannot start ({error})"
    if trial.returncode:
        cause = f"{argv[0]} cannot start ({one_line(trial.stderr, 200)})"
        return "", cause if sys.platform == "darwin" else f"{cause}. {remedy(argv[0])}"
    return argv[0], None


def remedy(program: str, top: Path = Path("/")) -> str:
    """How to unblock bubblewrap on the Linux system whose files are under `top`."""

    def setting(name: str) -> bytes:
        return small_file(top / "proc/sys" / name).strip()

    for name, wanted in _SWITCHES.items():
        if setting(name) == b"0":
            return f"User namespaces are off: sudo sysctl {name.replace('/', '.')}={wanted}"
    is_restricted = setting("kernel/apparmor_restrict_unprivileged_userns") == b"1"
    marks = (".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io")
    if any((top / mark).exists() for mark in marks):
        return _CONTAINER + (_CONTAINERS_HOST if is_restricted else "")
    if is_restricted:
        return _APPARMOR.format(program=os.path.realpath(program))
    return "It needs user namespaces, which WSL 1, a chroot and some hardened kernels lack"
