"""A stream as named arrays, and those as a file. docs/streams.md gives the format."""

import contextlib
import json
import math
import numbers
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from layersim._atomic import replacing
from layersim._inputs import Cells, lay_out
from layersim._inputs.columns import UNKNOWN, Columns
from layersim._measures.options import check_tolerance
from layersim._passes.totals import AngleSums, ColumnStats, Sketch, Totals
from layersim._stream.compressor import Compressor
from layersim._stream.state import Kind, Schema, State
from layersim._system import format_size

# A file has the lowest format that describes it, so that earlier releases still read those without a tolerance.
EXACT_FORMAT, SKETCHED_FORMAT, FORMAT_VERSION = 1, 2, 3
_MOST_EXPONENT = 1023  # of a float64
type Arrays = Mapping[str, NDArray[Any]]


def to_arrays(kind: Kind, pairs: Cells, state: State | None) -> Arrays:
    plain_pairs = (
        pairs
        if isinstance(pairs, str)
        else [[int(key) if isinstance(key, numbers.Integral) else str(key) for key in pair] for pair in pairs]
    )
    header: dict[str, Any] = {"format": EXACT_FORMAT, "only_cka": kind.only_cka, "pairs": plain_pairs}
    if kind.tolerance:
        header |= {"format": SKETCHED_FORMAT, **kind.tolerance._asdict()}
    if kind.only_angles:
        header |= {"format": FORMAT_VERSION, "only_angles": True}
    arrays: dict[str, NDArray[Any]] = {}
    if state is not None:
        layout, totals = state.schema.layout, state.totals
        header |= {
            "rows": layout.rows,
            "columns": None if layout.one_sided else layout.columns,
            "widths": state.schema.widths,
            "features": state.columns,
            "narrow": state.narrow,
            "coarse": bool(state.noise),
            "dropped": state.dropped,
            "outliers": state.outliers,
            "summed": totals.summed if totals else 0,
            "held": totals.held_rows if totals else 0,
        }
        arrays |= {f"noise_{i}": squares for i, squares in enumerate(state.noise)}
        if kind.tolerance:
            header["sketched"] = state.schema.is_sketched
        if state.sketches:
            header["sketches"] = [[each.leading, each.coordinates, each.exponent] for each in state.sketches]
        for i, sketch in enumerate(state.sketches):
            arrays[f"centre_{i}"] = sketch.centre
            if sketch.directions is not None:
                arrays[f"directions_{i}"] = sketch.directions
        if totals and (angles := AngleSums(*totals.angles)).n:
            header["angled"] = angles.n
            arrays["angles"] = np.array([angles.cosines, angles.angles])
            arrays["zero_rows"] = np.array(angles.zero_rows, np.int64)
        if totals and not (kind.only_cka or kind.only_angles or state.sketches):
            held = totals.held or [np.empty((0, width)) for width in state.schema.used_widths]
            arrays |= {f"held_{i}": np.ascontiguousarray(rows, np.float64) for i, rows in enumerate(held)}
        if totals and totals.summed:
            for i, (exponent, exponents, *margin) in enumerate(totals.columns):
                arrays[f"exponents_{i}"] = np.concatenate([exponents, [exponent]], dtype=np.int32)
                arrays[f"margin_{i}"] = np.stack(margin)
            arrays |= {f"block_{i}_{j}": block for (i, j), block in zip(totals.blocks, totals.products, strict=True)}
            for (i, j), both in zip(totals.blocks, totals.cubics, strict=False):
                arrays[f"cubic_{j}_{i}"], arrays[f"cubic_{i}_{j}"] = both[::-1]
            arrays["quartics"] = np.array(totals.quartics)
    return {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}


def from_arrays(arrays: Arrays) -> tuple[Kind, Cells, State | None]:
    header = json.loads(arrays["header"].tobytes())
    if header["format"] not in (EXACT_FORMAT, SKETCHED_FORMAT, FORMAT_VERSION):
        raise ValueError(
            f"it has format {header['format']!r}, and this release reads up to {FORMAT_VERSION}: upgrade layersim"
        )
    tolerance = check_tolerance(header.get("tolerance"), header.get("seed", 0))
    kind = Kind(bool(header["only_cka"]), tolerance, bool(header.get("only_angles")))
    pairs = header["pairs"]
    if "rows" not in header:
        return kind, pairs, None

    if not isinstance(pairs, str):
        # In a file, an integer that is a layer's name stands for that layer, even if it is another's position.
        sides = header["rows"], header["columns"] or header["rows"]
        pairs = [
            [str(key) if str(key) in names else key for key, names in zip(pair, sides, strict=True)] for pair in pairs
        ]
    is_sketched = bool(kind.tolerance and header["sketched"])
    schema = Schema(lay_out(header["rows"], header["columns"], pairs), tuple(header["widths"]), kind, is_sketched)
    summed, held, widths = header["summed"], header["held"], schema.used_widths
    dropped, outliers = header.get("dropped", 0), header.get("outliers")
    outliers = outliers and {title: list(map(int, rows)) for title, rows in outliers.items()}
    angled = header.get("angled", 0)
    counts = (summed, held, dropped, angled, *schema.widths)
    if any(type(count) is not int or not 0 <= count < 2**63 for count in counts) or 0 in schema.widths:
        raise ValueError("its header holds a count that is not one")
    schema.admit()
    columns = tuple(map(Columns.from_json, header["features"])) if "features" in header else (UNKNOWN,) * len(widths)
    if len(columns) != len(widths) or not all(map(Columns.fits, columns, widths, strict=True)):
        raise ValueError("its header describes features that its layers do not have")

    def get(name: str, *shape: int, dtype: type = np.float64) -> NDArray[Any]:
        array = arrays[name]
        if array.shape != shape or array.dtype.newbyteorder("=") != dtype or not np.isfinite(array).all():
            raise ValueError(f"its array {name!r} is not finite {np.dtype(dtype)} of shape {shape}")
        return np.ascontiguousarray(array, dtype)

    sketches = tuple(_sketch(i, widths[i], *each, get=get) for i, each in enumerate(header.get("sketches", ())))
    if len(sketches) != (len(widths) if is_sketched and (summed or sketches) else 0):
        raise ValueError("its sketches are not those of its layers")
    widths = [each.width for each in sketches] or widths
    has_cubics = not (kind.only_cka or sketches)
    blocks, totals = schema.blocks, None
    if summed or (held and has_cubics):
        rows = [get(f"held_{i}", held, width) for i, width in enumerate(widths) if has_cubics]
        totals = Totals(0, [], blocks, [], [], [], rows)
    if totals and summed:
        exponents = [get(f"exponents_{i}", width + 1, dtype=np.intc) for i, width in enumerate(widths)]
        totals = totals._replace(
            summed=summed,
            columns=[
                ColumnStats(int(e[-1]), e[:-1], *get(f"margin_{i}", 3, widths[i])) for i, e in enumerate(exponents)
            ],
            products=[get(f"block_{i}_{j}", widths[i], widths[j]) for i, j in blocks],
            quartics=get("quartics", len(blocks)).tolist(),
            cubics=[
                (get(f"cubic_{i}_{j}", widths[i]), get(f"cubic_{j}_{i}", widths[j])) for i, j in blocks if has_cubics
            ],
        )
    if angled:
        if not kind.only_angles and angled > summed + held:
            raise ValueError("its header counts more angles than rows")
        cosines, radians = get("angles", 2, len(blocks)).tolist()
        angles = AngleSums(angled, cosines, radians, get("zero_rows", len(widths), dtype=np.int64).tolist())
        totals = (totals or Totals(0, [], blocks, [], [], [], []))._replace(angles=angles)
    noise = tuple(get(f"noise_{i}", width) for i, width in enumerate(widths)) if header.get("coarse") else ()
    narrow = bool(header["narrow"])
    return (
        kind,
        pairs,
        State(
            schema,
            columns,
            totals,
            narrow,
            noise=noise,
            dropped=dropped,
            outliers=outliers,
            compressor=Compressor(sketches),
        ),
    )


def _sketch(i: int, features: int, leading: Any, coordinates: Any, exponent: Any, *, get: Callable[..., Any]) -> Sketch:
    is_whole = leading == coordinates == features
    if (
        {type(leading), type(coordinates), type(exponent)} != {int}
        or abs(exponent) > _MOST_EXPONENT
        or not (is_whole or 0 < leading < coordinates - 2 < features - 2)
    ):
        raise ValueError("its header describes a sketch that cannot be")
    directions = None if is_whole else get(f"directions_{i}", features, coordinates, dtype=np.float32)
    return Sketch(leading, exponent, get(f"centre_{i}", features), directions)


def write(path: str | os.PathLike[str], arrays: Arrays) -> None:
    with replacing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


class _Archive(Mapping[str, NDArray[Any]]):
    """The arrays of an .npz file. Unlike `numpy.load`, it trusts no size that the file states."""

    def __init__(self, file: IO[bytes]) -> None:
        self._size = os.fstat(file.fileno()).st_size
        self._zip = zipfile.ZipFile(file)

    def __getitem__(self, name: str) -> NDArray[Any]:
        with self._zip.open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            if (claimed := math.prod(shape) * dtype.itemsize) > self._size:
                raise ValueError(
                    f"its array {name!r} claims {format_size(claimed)}, in a file of {format_size(self._size)}"
                )
            member.seek(0)
            array = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is tested only at the end of the member.
            if member.read(1):
                raise ValueError(f"its array {name!r} is longer than it claims")
        return array

    def __iter__(self) -> Iterator[str]:
        return (name.removesuffix(".npy") for name in self._zip.namelist())

    def __len__(self) -> int:
        return len(self._zip.namelist())


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Arrays]:
    """The file's arrays. Whatever goes wrong with them within the block is reported as damage to the file."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            yield _Archive(file)
        except MemoryError:
            raise
        except ValueError as error:
            raise ValueError(f"cannot load a stream from {path}: {error}") from error
        except Exception as error:  # zipfile and NumPy's header parser raise many kinds
            cause = "it is truncated, corrupt or not a stream file"
            raise ValueError(f"cannot load a stream from {path}: {cause} ({error})") from error
