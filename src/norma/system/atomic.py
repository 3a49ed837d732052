"""Replace a file so that a reader, or a crash, sees all of the old content or all of the new."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def write_atomic(path: str | os.PathLike[str], data: bytes, *, mode: int | None = None) -> None:
    """Write `data` beside `path`, flush it to disk and rename it into place.

    A link is followed and stays a link. An existing file keeps its owner, where the system allows,
    and its mode unless `mode` is given. The folder must exist.
    """
    target = Path(os.path.realpath(path))
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    if mode is None and old is not None:
        mode = stat.S_IMODE(old.st_mode)
    draft = target.with_name(f".norma-{os.urandom(8).hex()}.tmp")
    # A draft of a private file is private from its first byte.
    first_mode = 0o666 if mode is None else 0o600
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old is not None and hasattr(os, "chown"):
            with suppress(PermissionError):
                os.chown(draft, old.st_uid, old.st_gid)
        if mode is not None:
            draft.chmod(mode)
        draft.replace(target)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
