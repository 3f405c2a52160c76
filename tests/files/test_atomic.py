"""A file is replaced whole or not at all."""

import os
import stat
import subprocess
import sys

import pytest

from layersim._atomic import replacing

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "saved"
    path.write_bytes(b"old")
    return path


def test_the_new_content_appears_only_at_the_end(old):
    with replacing(old) as file:
        file.write(b"new")
        file.flush()
        assert old.read_bytes() == b"old"
    assert old.read_bytes() == b"new"
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_no_draft(old, failure):
    def write():
        with replacing(old) as file:
            file.write(b"half")
            raise failure

    with pytest.raises(failure):
        write()
    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


@posix_only
@pytest.mark.parametrize(
    ("step", "status"),
    [("os.kill(os.getpid(), 9)", -9), ("resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))", 1)],
    ids=["killed", "no room"],
)
def test_the_old_file_survives_a_writer_that_cannot_finish(old, step, status):
    script = f"""
import os, resource, sys
from layersim._atomic import replacing
with replacing(sys.argv[1]) as file:
    file.write(b"new"); file.flush()
    {step}
    file.write(bytes(100))
"""
    assert subprocess.run([sys.executable, "-B", "-c", script, old], capture_output=True).returncode == status
    assert old.read_bytes() == b"old"


@posix_only
def test_a_link_is_followed_and_permissions_are_kept(old):
    old.chmod(0o600)
    link = old.with_name("link")
    link.symlink_to(old)
    with replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert old.read_bytes() == b"new"
    assert stat.S_IMODE(old.stat().st_mode) == 0o600


@posix_only
def test_a_pipe_is_not_destroyed(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="regular file"), replacing(tmp_path / "pipe"):
        pass
    assert (tmp_path / "pipe").is_fifo()


def test_errors_name_the_callers_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"does not exist.*wanted"), replacing(tmp_path / "absent" / "wanted"):
        pass
    with pytest.raises(IsADirectoryError), replacing(tmp_path):
        pass
