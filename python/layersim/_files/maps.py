"""Arrays over a file's bytes, so that the system pages them in and out and their size does not matter."""

import errno
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Bytes = NDArray[np.uint8]


def map_file(path: Path) -> Bytes:
    return np.memmap(path, np.uint8, "r")


def map_pieces(pieces: Iterable[bytes], size: int = 0) -> Bytes:
    """Map data that had to be unpacked or parsed, of `size` bytes if that is known, through a temporary file.

    The file has no name, so it is gone with the map, however the process ends.
    """
    import shutil
    import tempfile

    folder = tempfile.gettempdir()
    free = shutil.disk_usage(folder).free
    remedy = "set TMPDIR to a folder with more room"
    if size > free:
        raise OSError(errno.ENOSPC, f"it unpacks to {size:,} bytes, but {folder} has {free:,} free: {remedy}")
    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(pieces)
            file.flush()
            return np.memmap(file, np.uint8, "r") if file.tell() else np.empty(0, np.uint8)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise OSError(errno.ENOSPC, f"unpacking it filled {folder}: {remedy}") from error
        raise


def array_over(data: Bytes, dtype: np.dtype[Any], shape: tuple[int, ...], fortran_order: bool = False) -> NDArray[Any]:
    """The array that a header describes, over the bytes that follow it."""
    if min(shape, default=0) < 0:
        raise ValueError(f"its header gives the impossible shape {shape}")
    size = math.prod(shape) * dtype.itemsize
    if size > len(data):
        raise ValueError(f"it is cut short: shape {shape} of {dtype} takes {size:,} bytes, but it holds {len(data):,}")
    return data[:size].view(dtype).reshape(shape, order="F" if fortran_order else "C")
