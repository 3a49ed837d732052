"""What the user has decided about a project. It is kept where no repository can write it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ..core.failures import SetupError
from ..system.atomic import write_atomic
from ..system.paths import Paths, private_dir
from .files import project_root


class Seal(msgspec.Struct):
    """Digests of a project's settings."""

    grants: str
    guards: frozenset[str]
    """One for each deny or ask rule."""
    parts: dict[str, str] | None = None
    """One for each setting, by its name, to tell what has changed. Release 0.1.0 kept none."""


class TrustRecord(msgspec.Struct):
    """The settings that the user trusted in one project, and the rules always allowed there."""

    root: str
    """For someone who looks through these files."""
    trusted: Seal | None = None
    allow: list[str] = []


def remember_rule(root: str | os.PathLike[str], rule: str) -> None:
    """Save an "always allow" for this project. `load_config` adds it to `permissions.allow`."""
    with changing_record(project_root(root)) as record:
        if rule not in record.allow:
            record.allow.append(rule)


def forget_rule(root: str | os.PathLike[str], rule: str) -> bool:
    """Drop one rule that was remembered for this project. Returns whether there was such a one."""
    with changing_record(project_root(root)) as record:
        had = rule in record.allow
        record.allow = [each for each in record.allow if each != rule]
    return had


def forget_rules(root: str | os.PathLike[str]) -> list[str]:
    """Drop every rule that was remembered for this project, and return them."""
    with changing_record(project_root(root)) as record:
        rules, record.allow = record.allow, []
    return rules


def read_record(root: Path) -> TrustRecord:
    """Read the record of the project at this real path, or give a blank one if it has none.

    Raises:
        SetupError: The record is unreadable or damaged.
    """
    path = _path_of(root)
    try:
        return msgspec.json.decode(path.read_bytes(), type=TrustRecord)
    except (FileNotFoundError, NotADirectoryError):
        return TrustRecord(os.fsencode(root).decode(errors="replace"))
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read {path} ({error}): mend it or delete it") from None


@contextmanager
def changing_record(root: Path) -> Iterator[TrustRecord]:
    """Yield a project's record under a lock, and save it if the block ends without an error.

    Raises:
        SetupError: The record cannot be locked, read or saved.
    """
    from filelock import FileLock

    path = _path_of(root)
    try:
        with FileLock(private_dir(path.parent) / "lock", timeout=10):
            yield (record := read_record(root))
            write_atomic(path, msgspec.json.format(msgspec.json.encode(record)), mode=0o600)
    except OSError as error:
        raise SetupError(f"cannot save {path} ({error}): make its folder writable") from None


def _path_of(root: Path) -> Path:
    name = hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
    return Paths("norma").data / "projects" / f"{name}.json"
