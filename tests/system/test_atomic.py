import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from norma.system.atomic import write_atomic


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_gets_the_usual_mode_or_the_one_given(tmp_path):
    (tmp_path / "usual").touch()
    write_atomic(tmp_path / "new", b"a")
    write_atomic(tmp_path / ("n" * 255), b"a", mode=0o600)
    assert mode_of(tmp_path / "new") == mode_of(tmp_path / "usual")
    assert mode_of(tmp_path / ("n" * 255)) == 0o600


def test_a_link_stays_a_link_and_its_target_keeps_its_mode(tmp_path):
    (script := tmp_path / "script").write_text("old")
    script.chmod(0o751)
    (link := tmp_path / "link").symlink_to("script")
    write_atomic(link, b"new")
    assert link.is_symlink() and (script.read_text(), mode_of(script)) == ("new", 0o751)
    assert set(tmp_path.iterdir()) == {link, script}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_keeps_its_owner(tmp_path):
    (path := tmp_path / "theirs").touch()
    os.chown(path, 1234, 5678)
    write_atomic(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_a_failed_write_keeps_the_old_content_and_leaves_no_draft(tmp_path):
    (path := tmp_path / "file").write_text("old")
    (folder := tmp_path / "folder").mkdir()
    with pytest.raises(TypeError):
        write_atomic(path, "not bytes")
    with pytest.raises(IsADirectoryError):
        write_atomic(folder, b"new")
    assert path.read_text() == "old" and set(tmp_path.iterdir()) == {path, folder}


def test_a_reader_never_sees_part_of_a_write(tmp_path):
    versions = [bytes([n]) * 100_000 for n in range(20)]
    write_atomic(path := tmp_path / "file", versions[0])

    def write_then_read(data):
        write_atomic(path, data)
        return {path.read_bytes() for _ in range(10)}

    with ThreadPoolExecutor(4) as pool:
        assert set().union(*pool.map(write_then_read, versions)) <= set(versions)
