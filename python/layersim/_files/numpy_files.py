"""NumPy's .npy and .npz. `numpy.load` cannot map the arrays of an archive, so both go through its header reader."""

import io
import struct
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from layersim._files.contents import Contents
from layersim._files.maps import Bytes, array_over, map_file, map_pieces

_HEADER_ROOM = 1 << 14  # NumPy refuses a header of over 10,000 bytes
_PIECE = 1 << 22
# A zip member's local header ends in the lengths of the name and the extra field that lie before its data.
_LOCAL_HEADER = struct.Struct("<26xHH")


def npy_contents(path: Path) -> Contents:
    return {"": lambda: _array(map_file(path))}


def npz_contents(path: Path) -> Contents:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is cut short, or is not the zip archive that numpy.savez writes")
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if {"format.npy", "shape.npy", "data.npy"} <= {member.filename for member in members}:
        raise ValueError("it holds the parts of a SciPy sparse matrix: save the dense array")
    whole = map_file(path)
    return {member.filename.removesuffix(".npy"): partial(_member, path, whole, member) for member in members}


def _member(path: Path, whole: Bytes, member: zipfile.ZipInfo) -> NDArray[Any]:
    if member.compress_type != zipfile.ZIP_STORED:
        with zipfile.ZipFile(path) as archive, archive.open(member) as packed:
            return _array(map_pieces(iter(partial(packed.read, _PIECE), b""), member.file_size))
    start = member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(whole.data, member.header_offset))
    data = whole[start : start + member.file_size]
    if zlib.crc32(data.data) != member.CRC:
        raise ValueError("it is damaged: its checksum does not match")
    return _array(data)


def _array(data: Bytes) -> NDArray[Any]:
    start = data[:_HEADER_ROOM].tobytes()
    if not start.startswith(npy.MAGIC_PREFIX):
        raise ValueError("it is not in NumPy's .npy format; a pickle is never loaded, since that can run code")
    header = io.BytesIO(start)
    read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(header)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which can run code: save arrays of numbers, as with numpy.savez")
    return array_over(data[header.tell() :], dtype, shape, fortran_order)
