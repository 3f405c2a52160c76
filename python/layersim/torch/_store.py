"""Rows of many layers that arrive batch by batch, kept in memory or in .npy files."""

import errno
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from layersim._system import format_size

Key = TypeVar("Key")


def size_of(layers: Mapping[Any, NDArray[Any]]) -> int:
    return sum(rows.nbytes for rows in layers.values())


class MemoryStore[Key]:
    def __init__(self) -> None:
        self._parts: dict[Key, list[NDArray[Any]]] = {}
        self.nbytes = 0

    def append(self, layers: Mapping[Key, NDArray[Any]]) -> None:
        for key, rows in layers.items():
            self._parts.setdefault(key, []).append(rows)
        self.nbytes += size_of(layers)

    def finish(self) -> dict[Key, NDArray[Any]]:
        """Hand over whole layers. Each layer's parts are freed before the next is joined."""
        self.nbytes = 0
        return {key: np.concatenate(self._parts.pop(key)) for key in list(self._parts)}


class FileStore[Key]:
    """One growing .npy file a layer. The files take their names only when complete."""

    def __init__(self, paths: Mapping[Key, Path], remedy: str) -> None:
        self._paths, self._remedy = dict(paths), remedy
        self._drafts = {key: path.with_name(path.name + ".partial") for key, path in paths.items()}
        self._headers: dict[Key, dict[str, Any]] = {}

    def append(self, layers: Mapping[Key, NDArray[Any]], expected: int) -> None:
        """Write more rows, unless the disk lacks room for the `expected` bytes that begin with them."""
        folder = next(iter(self._paths.values())).parent
        if expected > (free := shutil.disk_usage(folder).free):
            raise OSError(
                errno.ENOSPC,
                f"the activations need about {format_size(expected)} more in {folder}, which has "
                f"{format_size(free)} free: {self._remedy}, or keep less with layers=, or with "
                "features='mean' and channel_axis=",
            )
        for key, rows in layers.items():
            with self._drafts[key].open("ab" if key in self._headers else "xb") as file:
                empty = {"descr": rows.dtype.str, "fortran_order": False, "shape": (0, rows.shape[1])}
                header = self._headers.setdefault(key, empty)
                if header is empty:
                    _write_header(file, header)
                file.write(np.ascontiguousarray(rows.astype(header["descr"], casting="safe", copy=False)).data)
                header["shape"] = (header["shape"][0] + len(rows), rows.shape[1])

    def finish(self) -> dict[Key, NDArray[Any]]:
        """Hand over whole layers, as read-only memory maps."""
        for key, header in self._headers.items():
            with self._drafts[key].open("r+b") as file:
                _write_header(file, header)
        for key, path in self._paths.items():
            self._drafts[key].rename(path)
        return {key: np.load(path, mmap_mode="r") for key, path in self._paths.items()}

    def discard(self) -> None:
        for key in self._headers:
            self._drafts[key].unlink(missing_ok=True)


def _write_header(file: BinaryIO, header: dict[str, Any]) -> None:
    # NumPy pads the header so that its length does not depend on the number of rows.
    np.lib.format.write_array_header_1_0(file, header)
