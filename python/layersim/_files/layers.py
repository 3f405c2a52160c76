"""From a path to named layers: which reader, which layers, in which order."""

import errno
import fnmatch
import importlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from layersim._errors import unknown, warn
from layersim._files.contents import NUMBER, Contents, CsvHints, Loader, natural_key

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
}
SUFFIXES = (*_FORMATS, ".csv", ".tsv")


def read_layers(path: Path, patterns: Sequence[str] = (), hints: CsvHints | None = None) -> dict[str, Any]:
    """The layers of a file or folder, by name. With `patterns`, only those that match one are opened."""
    found = _find(path, hints or CsvHints())
    layers, skipped = {}, []
    for name in _select(_numbered_in_order(found), patterns, path):
        file, load = found[name]
        with _reading(file if name == file.stem else f"{name!r} in {file}"):
            layer = load()
        if _is_layer(layer):
            layers[name] = layer
        else:
            skipped.append(repr(name))
    listed = ", ".join(skipped[:5]) + (", …" if len(skipped) > 5 else "")
    if not layers:
        others = f", only text or single values: {listed}" if skipped else ""
        raise ValueError(f"{path} holds no arrays of numbers{others}")
    if skipped:
        warn(f"{path}: left out as text or single values: {listed}", UserWarning)
    return layers


def read_array(path: Path, hints: CsvHints | None = None) -> Any:
    """The only array of a file."""
    first, *others = read_layers(path, hints=hints).values()
    if others:
        raise ValueError(f"{path} must hold one array, but holds {len(others) + 1}")
    return first


def files_of(path: Path) -> list[Path]:
    """The file itself, or a folder's files of a known format in natural order, without hidden ones."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    known = ", ".join(SUFFIXES)
    if not path.is_dir():
        if path.suffix.lower() not in SUFFIXES:
            raise ValueError(f"cannot tell the format of {path}: its suffix is none of {known}")
        return [path]
    files = [each for each in path.iterdir() if each.suffix.lower() in SUFFIXES and not each.name.startswith(".")]
    if not files:
        raise ValueError(f"the folder {path} holds no file that ends in {known}")
    return sorted(files, key=lambda file: (natural_key(file.stem), file.name))


def _find(path: Path, hints: CsvHints) -> dict[str, tuple[Path, Loader]]:
    found: dict[str, tuple[Path, Loader]] = {}
    for file in files_of(path):
        for key, load in _contents(file, hints).items():
            name = key if key and file == path else "/".join(filter(None, [file.stem, key]))
            if name in found:
                raise ValueError(f"{found[name][0]} and {file} both give a layer named {name!r}: rename one")
            found[name] = file, load
    return found


def _contents(file: Path, hints: CsvHints) -> Contents:
    kind = _FORMATS.get(file.suffix.lower(), "csv")
    reader = importlib.import_module(f"layersim._files.{kind}_files").contents
    with _reading(file):
        if file.stat().st_size == 0:
            raise ValueError("the file is empty")
        found: Contents = reader(file, hints) if kind == "csv" else reader(file)
    return found


@contextmanager
def _reading(what: object) -> Iterator[None]:
    """Say what was being read. The libraries report a damaged file with exceptions of almost any type."""
    try:
        yield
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
        matches = [pattern] if pattern in names else [name for name in names if fnmatch.fnmatchcase(name, pattern)]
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
