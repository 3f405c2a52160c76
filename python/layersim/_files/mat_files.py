"""MATLAB's .mat files, with arrays in the shape that MATLAB shows. A row or column vector is one feature."""

from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from layersim._errors import require
from layersim._files.contents import Contents, nested_contents
from layersim._names import natural_if_alphabetical

_HDF5_VERSION = 2  # what MATLAB calls -v7.3
_NUMERIC_CLASSES = {"double", "single", "logical", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}


def contents(path: Path) -> Contents:
    """Each reader gives structs as dicts and cell arrays as lists, with None for what is not an array of numbers."""
    matlab = require("scipy.io.matlab", "files")
    if matlab.matfile_version(str(path), appendmat=False)[0] == _HDF5_VERSION:
        return nested_contents(_from_hdf5(require("h5py", "files").File(path, "r")))
    variables = matlab.loadmat(str(path), appendmat=False, spmatrix=False)
    return nested_contents({name: _from_scipy(value) for name, value in variables.items() if not name.startswith("__")})


def _from_scipy(value: Any) -> Any:
    if hasattr(value, "nnz"):
        return partial(_refuse_sparse)
    if type(value) is not np.ndarray or not value.size:  # its subclasses hold the innards of MATLAB's objects
        return None
    if value.dtype.names:
        return _structs({field: list(map(_from_scipy, value[field].flat)) for field in value.dtype.names}, value.shape)
    if value.dtype == object:
        cells = list(map(_from_scipy, value.flat))
        return cells if len(cells) > 1 else cells[0]
    return value.squeeze() if _is_vector(value) else value


def _from_hdf5(node: Any) -> Any:
    kind = np.asarray(node.attrs.get("MATLAB_class", "struct"), dtype=str).item()
    if "MATLAB_sparse" in node.attrs:
        return partial(_refuse_sparse)
    if hasattr(node, "keys"):
        fields = {name: node[name] for name in natural_if_alphabetical(node) if not name.startswith("#")}
        trees = {name: _from_hdf5(member) for name, member in fields.items()}
        # In an array of structs each field is an array of references, which unlike a cell array has no class.
        for field in fields.values():
            if getattr(field, "dtype", None) == np.dtype(object) and "MATLAB_class" not in field.attrs:
                return _structs(trees, field.shape[::-1])
        return _structs({name: [tree] for name, tree in trees.items()}, (1, 1))
    if "MATLAB_empty" in node.attrs:
        return None
    if node.dtype == object:
        return [_from_hdf5(node.file[reference]) for reference in node[()].T.flat]
    if kind not in _NUMERIC_CLASSES:
        return None
    return node[()].squeeze() if _is_vector(node) else _Transposed(node)


def _structs(fields: dict[str, list[Any]], shape: tuple[int, ...]) -> Any:
    """Nested lists of dicts, with a level for each axis longer than 1."""
    if "RDM" in fields:  # the RSA toolbox keeps, beside each matrix, three numbers for the colour to draw it in
        fields.pop("color", None)
    structs = [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
    return np.array(structs, object).reshape(shape).squeeze().tolist() if structs else {}


def _is_vector(array: Any) -> bool:
    return array.ndim == 2 and 1 in array.shape


def _refuse_sparse() -> NoReturn:
    raise ValueError("it is sparse: save it with full()")


class _Transposed:
    """A dataset with its axes reversed, since MATLAB's arrays are column-major. It is read a block at a time."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.shape, self.dtype, self.ndim = dataset.shape[::-1], dataset.dtype, dataset.ndim

    def __getitem__(self, key: slice | tuple[slice, ...]) -> NDArray[Any]:
        leading = key if isinstance(key, tuple) else (key,)
        values: NDArray[Any] = self._dataset[(..., *reversed(leading))]
        return values.T
