"""NumPy's .npz. `numpy.load` cannot map the arrays of an archive, so each is read as a .npy where it lies."""

import struct
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from layersim._files.contents import Contents
from layersim._files.maps import Bytes, map_file, map_pieces
from layersim._files.npy_files import array_in

_PIECE = 1 << 22
# A zip member's local header ends in the lengths of the name and the extra field that lie before its data.
_LOCAL_HEADER = struct.Struct("<26xHH")


def contents(path: Path) -> Contents:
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
            return array_in(map_pieces(iter(partial(packed.read, _PIECE), b""), member.file_size))
    start = member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(whole.data, member.header_offset))
    data = whole[start : start + member.file_size]
    if zlib.crc32(data.data) != member.CRC:
        raise ValueError("it is damaged: its checksum does not match")
    return array_in(data)
