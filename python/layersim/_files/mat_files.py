"""MATLAB's .mat files, with arrays in the shape that MATLAB shows. A row or column vector is one feature."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._errors import require
from layersim._files.contents import Contents, nested_contents
from layersim._files.hdf5_files import names_in

_HDF5_VERSION = 2  # what MATLAB calls -v7.3
_NUMERIC_CLASSES = {"double", "single", "logical", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}


def contents(path: Path) -> Contents:
    matlab = require("scipy.io.matlab", "files")
    if matlab.matfile_version(str(path), appendmat=False)[0] == _HDF5_VERSION:
        return nested_contents(_tree(require("h5py", "files").File(path, "r")))
    variables = matlab.loadmat(str(path), appendmat=False, simplify_cells=True)
    return nested_contents({name: value for name, value in variables.items() if not name.startswith("__")})


def _tree(node: Any) -> Any:
    """Structs as dicts and cell arrays as lists, with None for what is not an array of numbers."""
    kind = np.asarray(node.attrs.get("MATLAB_class", "struct"), dtype=str).item()
    if "MATLAB_sparse" in node.attrs:
        raise ValueError(f"{node.name[1:]!r} is sparse: save it with full()")
    if hasattr(node, "keys"):
        return {name: _tree(node[name]) for name in names_in(node) if not name.startswith("#")}
    if "MATLAB_empty" in node.attrs:
        return None
    if node.dtype == object:
        return [_tree(node.file[reference]) for reference in node[()].T.flat]
    if kind not in _NUMERIC_CLASSES:
        return None
    return node[()].squeeze() if node.size == max(node.shape) else _Transposed(node)


class _Transposed:
    """A dataset with its axes reversed, since MATLAB's arrays are column-major. It is read a block at a time."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.shape, self.dtype, self.ndim = dataset.shape[::-1], dataset.dtype, dataset.ndim

    def __getitem__(self, key: slice | tuple[slice, ...]) -> NDArray[Any]:
        leading = key if isinstance(key, tuple) else (key,)
        return np.transpose(self._dataset[(..., *reversed(leading))])
