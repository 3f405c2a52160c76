"""Rows of many layers that arrive batch by batch, kept in memory or in .npy files."""

import dataclasses
import errno
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from layersim._atomic import replacing
from layersim._inputs import Layer, as_layer
from layersim._system import format_size
from layersim.torch._transfer import BFLOAT16, widened

_CHUNK_BYTES = 2**24


@dataclasses.dataclass(frozen=True)
class Part:
    """Some rows of a layer. Leaving out the others costs no copy of its own."""

    values: NDArray[Any]
    kept: NDArray[np.intp] | None = None  # None for all

    def __len__(self) -> int:
        return len(self.values if self.kept is None else self.kept)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def layer(self, title: str) -> Layer:
        """The rows where they are, as the core reads them."""
        if self.values.dtype == BFLOAT16:
            layer = Layer(self.values.view(np.int16), title, bfloat16=True)
        else:
            layer = as_layer(self.values, title)
        return layer if self.kept is None else layer.take(self.kept)

    def array(self, dtype: np.dtype[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
        """The rows in a type that holds them exactly."""
        values = self.values if dtype == BFLOAT16 else widened(self.values)
        values = values.astype(dtype, casting="safe", copy=False)
        if self.kept is None and out is None:
            return np.ascontiguousarray(values)
        # In any other mode than "clip", NumPy would fill a buffer of its own first.
        return values.take(np.arange(len(values)) if self.kept is None else self.kept, 0, out, "clip")


def size_of(layers: Mapping[Any, Part]) -> int:
    return sum(part.values.nbytes for part in layers.values())


def _type_for(dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
    """One that holds the values of them all."""
    return np.result_type(*(np.float32 if each == BFLOAT16 and len(dtypes) > 1 else each for each in dtypes))


def joined(parts: Sequence[Part]) -> Part:
    if len(parts) == 1 and parts[0].kept is None:
        return parts[0]
    whole = np.empty((sum(map(len, parts)), parts[0].width), _type_for({part.values.dtype for part in parts}))
    start = 0
    for part in parts:
        start += len(part.array(whole.dtype, out=whole[start : start + len(part)]))
    return Part(whole)


class MemoryStore[Key]:
    def __init__(self) -> None:
        self._parts: dict[Key, list[Part]] = {}
        self.nbytes = 0

    def append(self, layers: Mapping[Key, Part]) -> None:
        for key, rows in layers.items():
            self._parts.setdefault(key, []).append(rows)
        self.nbytes += size_of(layers)

    def finish(self) -> dict[Key, Part]:
        """Hand over whole layers. Each layer's parts are freed before the next is joined."""
        self.nbytes = 0
        return {key: joined(self._parts.pop(key)) for key in list(self._parts)}


class FileStore[Key]:
    """One growing .npy file a layer. The files take their names only when complete."""

    def __init__(self, paths: Mapping[Key, Path], remedy: str) -> None:
        self._paths, self._remedy = dict(paths), remedy
        self._drafts = {key: path.with_name(path.name + ".partial") for key, path in paths.items()}
        self._headers: dict[Key, dict[str, Any]] = {}

    def append(self, layers: Mapping[Key, Part], expected: int) -> None:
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
            if key in self._headers:
                self._widen(key, rows.values.dtype)
            with self._drafts[key].open("ab" if key in self._headers else "xb") as file:
                descr = np.lib.format.dtype_to_descr(rows.values.dtype)
                empty = {"descr": descr, "fortran_order": False, "shape": (0, rows.width)}
                header = self._headers.setdefault(key, empty)
                if header is empty:
                    _write_header(file, header)
                file.write(rows.array(np.dtype(header["descr"])).data)
                header["shape"] = (header["shape"][0] + len(rows), rows.width)

    def _widen(self, key: Key, other: np.dtype[Any]) -> None:
        """Write a layer's file again, if its type cannot hold the other."""
        header, draft = self._headers[key], self._drafts[key]
        old = np.dtype(header["descr"])
        if (wide := _type_for({old, other})) == old:
            return
        header["descr"] = np.lib.format.dtype_to_descr(wide)
        with replacing(draft) as target, draft.open("rb") as source:
            np.lib.format.read_magic(source)
            np.lib.format.read_array_header_1_0(source)
            _write_header(target, header)
            while chunk := source.read(_CHUNK_BYTES):
                target.write(widened(np.frombuffer(chunk, old)).astype(wide).data)

    def finish(self) -> dict[Key, Part]:
        """Hand over whole layers, as read-only memory maps."""
        for key, header in self._headers.items():
            with self._drafts[key].open("r+b") as file:
                _write_header(file, header)
        for key, path in self._paths.items():
            self._drafts[key].rename(path)
        return {key: Part(np.load(path, mmap_mode="r")) for key, path in self._paths.items()}

    def discard(self) -> None:
        for key in self._headers:
            self._drafts[key].unlink(missing_ok=True)


def _write_header(file: IO[bytes], header: dict[str, Any]) -> None:
    # NumPy pads the header so that its length does not depend on the number of rows.
    np.lib.format.write_array_header_1_0(file, header)
