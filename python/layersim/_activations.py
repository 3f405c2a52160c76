"""A model's captured layers, with what is known about their rows, in memory and in a folder."""

import os
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._errors import unknown
from layersim._names import matching, natural_key

FORMAT_VERSION = 1
# Subfolders of a saved capture, whose files are named like the layers'.
GRADIENTS_FOLDER, ORIGINS_FOLDER = "gradients", "rows"
_UNNAMED = "(output)"  # which no quoted name can be


class Origin(NamedTuple):
    """Where one layer's rows come from."""

    groups: NDArray[np.intp]  # each row's sample
    outliers: NDArray[np.bool_] | None = None  # None if the rows were not judged
    pooled_outliers: int = 0  # the tokens that were left out of rows which stand for whole samples
    rounded_as: str | None = None  # the 16-bit or narrower float that the model gave, if the rows were widened
    shuffle: int | None = None  # a checksum of the samples in their order, if a loader drew that at random

    @property
    def is_plain(self) -> bool:
        """Whether it says no more than that each row is a sample."""
        is_numbered = np.array_equal(self.groups, np.arange(len(self.groups)))
        return is_numbered and self.outliers is None and self.rounded_as is None and self.shuffle is None

    @property
    def is_grouped(self) -> bool:
        """Whether some sample has several rows."""
        return bool((np.diff(self.groups) == 0).any())

    def save(self, path: Path) -> None:
        known: dict[str, Any] = {name: value for name, value in self._asdict().items() if value is not None}
        np.savez(path, format=FORMAT_VERSION, **known)

    @classmethod
    def load(cls, path: Path, n: int) -> Origin:
        try:
            with path.open("rb") as file, np.load(file) as saved:
                if saved["format"] != FORMAT_VERSION:
                    raise ValueError(f"it has format {saved['format']}, and this release reads {FORMAT_VERSION}")
                rounded_as, shuffle = (
                    saved[name].item() if name in saved else None for name in ("rounded_as", "shuffle")
                )
                origin = cls(saved["groups"], saved.get("outliers"), int(saved["pooled_outliers"]), rounded_as, shuffle)
        except Exception as error:  # zipfile and NumPy's header parser raise many kinds
            raise ValueError(f"cannot read {path}: {error}") from error
        if origin.groups.shape != (n,) or (origin.outliers is not None and origin.outliers.shape != (n,)):
            raise ValueError(f"{path} describes {origin.groups.size:,} rows, but its layer now has {n:,}: delete it")
        return origin


def file_name(layer: str) -> str:
    """A module's name may hold any character, or none."""
    return f"{urllib.parse.quote(layer, safe='# ') or _UNNAMED}.npy"


def origin_file(layer_file: Path) -> Path:
    return layer_file.parent / ORIGINS_FOLDER / f"{layer_file.stem}.npz"


class Activations(dict[str, NDArray[Any]]):
    """A dict of layer names to arrays of samples × features, as `layersim.torch.capture` returns it.

    Given this object, `compare`, `permutation_test` and `bootstrap` leave out its outliers, and the last two keep its
    groups whole. An array taken out of it is a plain array, so choose layers with `select`.

    Attributes
    ----------
    gradients : dict
        For each layer, the gradients of each sample's loss, in the layer's shape. Empty unless `loss` was given.
    model : str
        The model's name, for the axes of pictures.
    """

    gradients: dict[str, NDArray[Any]]
    model = ""
    origins: Mapping[str, Origin] = MappingProxyType({})

    def __init__(self, *layers: Any, **named: NDArray[Any]) -> None:
        super().__init__(*layers, **named)
        self.gradients, self.origins = {}, {}

    @property
    def groups(self) -> NDArray[np.intp]:
        """For each row, the number of its sample. Where layers differ in their rows, this is of the first."""
        return self._first_origin().groups

    @property
    def outliers(self) -> NDArray[np.bool_]:
        """For each row, whether it is an outlier. Where layers differ in their rows, this is of the first."""
        origin = self._first_origin()
        return np.zeros(len(origin.groups), bool) if origin.outliers is None else origin.outliers

    def _first_origin(self) -> Origin:
        name = next(iter(self))
        return self.origin_of(name) or Origin(np.arange(len(self[name])))

    def origin_of(self, name: str) -> Origin | None:
        """None for a layer that was added, or replaced by one with other rows."""
        origin = self.origins.get(name)
        return origin if origin and np.shape(self[name])[:1] == origin.groups.shape else None

    def select(self, *patterns: str) -> Activations:
        """The layers with these names, or that match these wildcard patterns, as a capture of their own."""
        names: list[str] = []
        for pattern in patterns:
            matches = matching(pattern, self)
            if not matches:
                raise unknown("layer", pattern, self)
            names += matches
        chosen = Activations({name: self[name] for name in names})
        chosen.gradients = {name: self.gradients[name] for name in names if name in self.gradients}
        chosen.origins = {name: self.origins[name] for name in names if name in self.origins}
        chosen.model = self.model
        return chosen

    def copy(self) -> Activations:
        return self.select(*self)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], /) -> Activations:
        """Open a folder that `capture` saved, as memory maps, with the layers in natural order."""
        path = Path(folder)
        files = [file for file in path.iterdir() if file.suffix == ".npy" and not file.name.startswith(".")]
        if not files:
            raise ValueError(f"the folder {path} holds no .npy file, so it is no saved capture")
        loaded = cls()
        loaded.model = path.resolve().name
        files.sort(key=lambda file: natural_key(file.stem))
        named = {"" if file.stem == _UNNAMED else urllib.parse.unquote(file.stem): file for file in files}
        for name, file in named.items():
            loaded[name] = np.load(file, mmap_mode="r")
            if (gradients := path / GRADIENTS_FOLDER / file.name).exists():
                loaded.gradients[name] = np.load(gradients, mmap_mode="r")
        loaded.origins = saved_origins(named, loaded)
        return loaded


def saved_origins(files: Mapping[str, Path], layers: Mapping[str, Any]) -> dict[str, Origin]:
    """Those that lie beside these layers' files."""
    found = {name: origin_file(file) for name, file in files.items() if name in layers}
    return {name: Origin.load(path, layers[name].shape[0]) for name, path in found.items() if path.exists()}


def opened(side: Any) -> Any:
    """The side of a comparison as it was given, or the capture in the folder that it names."""
    return Activations.load(side) if isinstance(side, str | os.PathLike) else side


def origin_in(side: Any, name: str) -> Origin | None:
    """That of one of a side's layers, which only a capture has."""
    return side.origin_of(name) if isinstance(side, Activations) and name in side else None


def model_of(side: Any) -> str:
    return side.model if isinstance(side, Activations) else ""
