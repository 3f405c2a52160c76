"""Writing a file so that a crash, a kill or a full disk leaves the old one intact."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path`, atomically and durably, if the block succeeds.

    As with ``open(path, "wb")``, a symbolic link is followed and an existing file keeps its permissions.
    """
    check_replaceable(path)
    target = Path(path).resolve()
    # A rename is atomic only within one file system, so the draft lies beside its target.
    draft = target.with_name(f".layersim-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(target.parent)


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise the `OSError` that writing `path` would end in, under the caller's name for it."""
    target, name = Path(path).resolve(), os.fspath(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "the folder to write in does not exist", name)
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    # A rename would destroy a device or a pipe, and would ignore a file's write protection.
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "only a regular file can be replaced", name)
    if not all(os.access(each, os.W_OK) for each in (target.parent, target) if each.exists()):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, where the system has a way."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # how network and FUSE file systems say that they cannot sync a folder
            raise
    finally:
        os.close(descriptor)
