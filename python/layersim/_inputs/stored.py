"""Reads blocks of rows from HDF5, zarr, Dask and the like, so that each of their chunks is unpacked once a pass."""

import itertools
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from layersim._inputs.arrays import loaded
from layersim._inputs.containers import comes_from
from layersim._memory import workspace

BLOCK_BYTES = 64 * 2**20
# A block may grow to this size, where that lets it hold whole chunks.
LARGEST_BLOCK_BYTES = 2 * BLOCK_BYTES
# A read of this size costs far more than asking for it, and its transpose still runs mostly in the cache.
_TILE_BYTES = 2**20
# Rows of a tile that are shorter than this would be scattered over the band, so it is stored by columns.
_SHORT_ROW_BYTES = 1024
# What is kept of the first rows, to advise on a score after the pass.
_HEAD_BYTES, _FEWEST_HEAD_ROWS = 2**21, 128


def temporary_space() -> tuple[str, int]:
    """The folder of temporary files, and the bytes that are free in it."""
    # Few calls need these two, which are slow to import.
    import shutil
    import tempfile

    return tempfile.gettempdir(), shutil.disk_usage(tempfile.gettempdir()).free


def temporary_file() -> IO[bytes]:
    import tempfile

    return tempfile.TemporaryFile()


def chunk_shape(data: Any) -> tuple[int, ...] | None:
    """Of the largest piece that the array is stored in."""
    if hasattr(data, "chunking"):  # netCDF4
        chunks = data.chunking()
    elif (chunks := getattr(data, "chunks", None)) is None and comes_from(data, "xarray"):
        preferred = data.encoding.get("preferred_chunks", {})
        chunks = [preferred.get(name, size) for name, size in data.sizes.items()] if preferred else None
    if not isinstance(chunks, list | tuple) or len(chunks) != len(data.shape):
        return None
    # Dask lists the length of every chunk.
    return tuple(max(1, min(int(np.max(chunk)), size)) for chunk, size in zip(chunks, data.shape, strict=True))


class RowReader:
    """Where chunks are much taller than a block, it unpacks a band of them to a temporary file and reads from that."""

    def __init__(self, data: Any, title: str) -> None:
        self._data, self._title, self._chunk = data, title, chunk_shape(data)
        self._band: tuple[int, NDArray[Any]] | None = None  # its first row, and its values
        self._head: NDArray[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RowReader, (self._data, self._title)

    def first_rows(self, count: int) -> NDArray[Any]:
        """Up to so many. Those that the last pass left will do, since reading them again could unpack every chunk."""
        return self.rows(0, count) if self._head is None else self._head[:count]

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        values = self._read(start, stop)
        if start == 0 and len(values):
            count = workspace(_HEAD_BYTES) // max(1, values[:1].nbytes)
            self._head = values[:count].copy() if min(count, len(values)) >= _FEWEST_HEAD_ROWS else None
        return values

    def _read(self, start: int, stop: int) -> NDArray[Any]:
        stop = min(stop, self._data.shape[0])
        if start == 0:  # the data may have changed since the last pass
            self._band = None
        if start >= stop and comes_from(self._data, "xarray"):  # it fails on an empty slice of reversed rows
            return np.empty((0, *self._data.shape[1:]), self._data.dtype)
        if start >= stop or not self._takes_bands(start, stop):
            return loaded(self._data[start:stop], self._title)
        pieces = []
        while start < stop:
            first, band = self._band_of(start)
            pieces.append(band[start - first : stop - first])
            start += len(pieces[-1])
        if stop == self._data.shape[0]:
            self._band = None
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _takes_bands(self, start: int, stop: int) -> bool:
        if self._chunk is None or (self._chunk[0] <= 2 * (stop - start) and self._band is None):
            return False
        item_size = self._data.dtype.itemsize
        if math.prod(self._chunk) * item_size > workspace(LARGEST_BLOCK_BYTES):
            return False
        # Packed integers may unpack to float64. Without room for that, reading the chunks again is only slower.
        band_bytes = self._chunk[0] * math.prod(self._data.shape[1:]) * max(item_size, 8)
        return self._band is not None or band_bytes < temporary_space()[1]

    def _band_of(self, row: int) -> tuple[int, NDArray[Any]]:
        assert self._chunk is not None
        first, held = row - row % self._chunk[0], self._band
        if held is None or held[0] != first:
            self._band = held = first, self._unpacked(first, min(first + self._chunk[0], self._data.shape[0]))
        return held

    def _unpacked(self, start: int, stop: int) -> NDArray[Any]:
        band = None
        for tile in self._tiles():
            values = loaded(self._data[(slice(start, stop), *tile)], self._title)
            if band is None:
                by_columns = values[0].nbytes < _SHORT_ROW_BYTES and values.shape[1:] != self._data.shape[1:]
                band = _temporary_array(stop - start, self._data.shape[1:], values.dtype, by_columns)
            band[(slice(None), *tile)] = values
        assert band is not None
        return band

    def _tiles(self) -> Iterator[tuple[slice, ...]]:
        """Runs of whole chunks, along all axes but the first."""
        assert self._chunk is not None
        sizes, shape = list(self._chunk), self._data.shape
        for axis in range(len(sizes) - 1, 0, -1):
            count = workspace(_TILE_BYTES) // (math.prod(sizes) * self._data.dtype.itemsize)
            sizes[axis] = min(shape[axis], sizes[axis] * max(1, count))
        return itertools.product(
            *(
                [slice(first, first + size) for first in range(0, length, size)]
                for size, length in zip(sizes[1:], shape[1:], strict=True)
            )
        )


def _temporary_array(rows: int, sample: tuple[int, ...], dtype: np.dtype[Any], by_columns: bool) -> NDArray[Any]:
    with temporary_file() as file:
        mapped = np.asarray(np.memmap(file, dtype, "w+", shape=(*sample, rows) if by_columns else (rows, *sample)))
    return np.moveaxis(mapped, -1, 0) if by_columns else mapped
