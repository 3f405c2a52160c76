"""From a path to named layers: which reader, which layers, in which order."""

import errno
import importlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from layersim._errors import unknown, warn
from layersim._files.contents import SHARD, Absent, Contents, Loader, TableHints
from layersim._names import NUMBER, matching, natural_key

# Each format's module is imported only when a file needs it.
_FORMATS = {
    ".npy": "npy",
    ".npz": "npz",
    ".safetensors": "safetensors",
    ".pt": "torch",
    ".pth": "torch",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".mat": "mat",
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xlsx", ".parquet"), "table"),
}
SUFFIXES = tuple(_FORMATS)
# A text table may be compressed in any way that pandas infers from its name.
_SUFFIX = re.compile(r"\.(csv|tsv|txt)(?=(\.tar)?(\.(gz|bz2|xz|zst|zip))?$)|\.\w+$", re.IGNORECASE)
_MOST_LISTED = 5
_SHARD_INDEX = ".safetensors.index.json"


def read_layers(path: Path, patterns: Sequence[str] = (), hints: TableHints | None = None) -> dict[str, Any]:
    """The layers of a file or folder, by name. With `patterns`, only those that match one are opened."""
    found = _find(path, hints or TableHints())
    layers = {}
    left_out: dict[str, list[str]] = defaultdict(list)  # by cause
    for name in _select(_numbered_in_order(found), patterns, path):
        file, load = found[name]
        with _reading(file if name == _split(file)[0] else f"{name!r} in {file}"):
            layer = load()
        if _is_layer(layer):
            layers[name] = layer
        else:
            left_out[layer.cause if isinstance(layer, Absent) else "text or single values"].append(name)
    causes = "; ".join(f"{cause}: {_listed(names)}" for cause, names in list(left_out.items())[:_MOST_LISTED])
    if not layers:
        raise ValueError(f"{path} holds no arrays of numbers{', only ' if causes else ''}{causes}")
    if causes:
        warn(f"{path}: left out as {causes}", UserWarning)
    return layers


def read_array(path: Path, hints: TableHints | None = None) -> Any:
    """The only array of a file."""
    first, *others = read_layers(path, hints=hints).values()
    if others:
        raise ValueError(f"{path} must hold one array, but holds {len(others) + 1}")
    return first


def files_of(path: Path) -> list[Path]:
    """The file itself, or a folder's files of a known format in natural order."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    known = ", ".join(SUFFIXES)
    if not path.is_dir():
        if _split(path)[1] not in SUFFIXES:
            raise ValueError(f"cannot tell the format of {path}: its suffix is none of {known}")
        return [path]
    files = [each for each in path.iterdir() if is_read_in_folder(each) and not each.is_dir()]
    if not files:
        raise ValueError(f"the folder {path} holds no file that ends in {known}")
    return sorted(files, key=lambda file: (natural_key(_split(file)[0]), file.name))


def is_read_in_folder(file: Path) -> bool:
    """Hidden files are not, nor the locks that Excel leaves, nor an index of shards, which lie beside it."""
    return _split(file)[1] in SUFFIXES and not file.name.startswith((".", "~$")) and file.suffix.lower() != ".json"


def holds_tables(path: Path) -> bool:
    return any(_FORMATS[_split(file)[1]] == "table" for file in files_of(path))


def _split(file: Path) -> tuple[str, str]:
    """The stem and the suffix, without the marks of a compression or a shard."""
    name = SHARD.sub("", file.name).replace(_SHARD_INDEX, ".safetensors")
    suffix = _SUFFIX.search(name)
    return (name[: suffix.start()], suffix[0].lower()) if suffix else (name, "")


def _find(path: Path, hints: TableHints) -> dict[str, tuple[Path, Loader]]:
    files = list({SHARD.sub("-of-\\g<count>", file.name): file for file in files_of(path)}.values())  # a shard of each
    notes = [file.name for file in files if _split(file)[1] == ".txt"]
    if 0 < len(notes) < len(files):
        files = [file for file in files if file.name not in notes]
        warn(f"{path}: left out as notes: {_listed(notes)}; to read one as a layer, end its name in .csv", UserWarning)
    found: dict[str, tuple[Path, Loader]] = {}
    for file in files:
        for key, load in _contents(file, hints).items():
            name = key if key and file == path else "/".join(filter(None, [_split(file)[0], key]))
            if name in found:
                raise ValueError(f"{found[name][0]} and {file} both give a layer named {name!r}: rename one")
            found[name] = file, load
    return found


def _contents(file: Path, hints: TableHints) -> Contents:
    kind = _FORMATS[_split(file)[1]]
    with _reading(file):
        if file.stat().st_size == 0:
            raise ValueError("the file is empty")
        reader = importlib.import_module(f"layersim._files.{kind}_files").contents
        found: Contents = reader(file, hints) if kind == "table" else reader(file)
    return found


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_MOST_LISTED])) + (", …" if len(names) > _MOST_LISTED else "")


@contextmanager
def _reading(what: object) -> Iterator[None]:
    """Say what was being read. The libraries report a damaged file with exceptions of almost any type."""
    try:
        yield
    except UnicodeDecodeError as error:
        remedy = "save it with that encoding (in Excel, as CSV UTF-8)"
        raise ValueError(f"cannot read {what}: it is not UTF-8 text: {remedy}") from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, ModuleNotFoundError):
            raise ModuleNotFoundError(f"cannot read {what}: {cause}", name=error.name) from error
        raise ValueError(f"cannot read {what}: {cause}") from error


def _is_layer(value: Any) -> bool:
    """Files keep names, epochs and the like beside their layers."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return bool(getattr(value, "shape", None)) and kind not in ("S", "U", "O")


def _select(names: list[str], patterns: Sequence[str], path: Path) -> list[str]:
    chosen: set[str] = set()
    for pattern in patterns:
        matches = matching(pattern, names)
        if not matches:
            raise ValueError(f"{path}: {unknown('layer', pattern, names)}")
        chosen.update(matches)
    return [name for name in names if name in chosen or not patterns]


def _numbered_in_order(names: Iterable[str]) -> list[str]:
    """Sort the names that differ only in their numbers, and leave the rest as saved: embed, layer2, layer10, head."""
    families = [(tuple(NUMBER.split(name)[::2]), name) for name in names]
    members = defaultdict(list)
    for family, name in sorted(families, key=lambda each: natural_key(each[1]), reverse=True):
        members[family].append(name)
    return [members[family].pop() for family, _ in families]
