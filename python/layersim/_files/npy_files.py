"""NumPy's .npy."""

import io
from pathlib import Path
from typing import Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from layersim._files.contents import Contents
from layersim._files.maps import Bytes, array_over, map_file

_HEADER_ROOM = 1 << 14  # NumPy refuses a header of over 10,000 bytes


def contents(path: Path) -> Contents:
    return {"": lambda: array_in(map_file(path))}


def array_in(data: Bytes) -> NDArray[Any]:
    start = data[:_HEADER_ROOM].tobytes()
    if not start.startswith(npy.MAGIC_PREFIX):
        raise ValueError("it is not in NumPy's .npy format; a pickle is never loaded, since that can run code")
    header = io.BytesIO(start)
    read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(header)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which can run code: save arrays of numbers, as with numpy.savez")
    return array_over(data[header.tell() :], dtype, shape, fortran_order)
