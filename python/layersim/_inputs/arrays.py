"""Finds the array in a tensor, DataFrame or list without copying it, and refuses what is not real numbers."""

import sys
from typing import Any

import numpy as np


def is_distributed(data: Any) -> bool:
    """Whether it is a Dask array and a cluster is active. Without one, it is read a block at a time like any other."""
    if not hasattr(data, "__dask_graph__") or "distributed" not in sys.modules:
        return False
    scheduler = sys.modules["dask.base"].get_scheduler()
    return isinstance(getattr(scheduler, "__self__", None), sys.modules["distributed"].Client)


def to_array(value: Any, title: str) -> tuple[Any, bool]:
    """A NumPy array, or an object to read a block of rows at a time, and whether its 16-bit integers are bfloat16."""
    if type(value) is np.memmap:
        value = np.asarray(value)
    elif type(value) is not np.ndarray:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(value, torch.Tensor):
            return _from_tensor(value, title, torch)
        if _is_stored_elsewhere(value):
            if any(size != size for size in value.shape):
                raise ValueError(f"{title} has an unknown shape: call compute_chunk_sizes() on it")
            _check_dtype(np.dtype(value.dtype), title)
            return value, False
        value = _from_object(value, title)
    if value.dtype.kind not in "fiub":
        _check_dtype(value.dtype, title)
        if value.dtype.type.__name__ == "bfloat16":
            return value.view(np.uint16), True
    return value, False


def _check_dtype(dtype: np.dtype[Any], title: str) -> None:
    if dtype.kind == "c":
        raise TypeError(f"{title} is complex: pass its real and imaginary parts as separate features, or its magnitude")
    if dtype.kind not in "fiub" and dtype.type.__module__ != "ml_dtypes":
        found = {"O": "Python objects", "U": "strings", "S": "strings", "T": "strings"}.get(dtype.kind, "values")
        raise TypeError(f"{title} holds {found} of dtype {dtype}, not real numbers")


def _is_stored_elsewhere(value: Any) -> bool:
    """Whether it is like an h5py, zarr or Dask array, which NumPy would load whole."""
    in_memory = ("__array_interface__", "__dlpack__", "iloc", "coords", "nnz")
    return (
        isinstance(getattr(value, "dtype", None), np.dtype)
        and hasattr(value, "shape")
        and hasattr(value, "__getitem__")
        and not any(hasattr(value, name) for name in in_memory)
    )


def _from_tensor(tensor: Any, title: str, torch: Any) -> tuple[Any, bool]:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{title} is a sparse or nested tensor: make it dense first")
    if tensor.is_meta:
        raise TypeError(f"{title} is a tensor on the meta device, which holds no values")
    tensor = tensor.detach().cpu()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.to(torch.bfloat16)
    if tensor.dtype == torch.bfloat16:
        return tensor.resolve_neg().view(torch.int16).numpy(), True
    return to_array(tensor.numpy(force=True), title)


def _from_object(value: Any, title: str) -> Any:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError(f"{title} is a masked array, and the mask would be lost: drop or fill the masked entries")
    if hasattr(value, "nnz"):
        raise TypeError(f"{title} is a sparse matrix: make it dense first, as with .toarray()")
    if hasattr(value, "iloc"):
        return _from_pandas(value, title)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    if isinstance(value, list | tuple) and any(np.ma.is_masked(row) for row in value):
        raise TypeError(f"{title} holds masked arrays, and the masks would be lost: drop or fill the masked entries")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{title} is ragged: its samples differ in shape") from error


def _from_pandas(table: Any, title: str) -> Any:
    dtypes = table.dtypes.items() if table.ndim == 2 else [(table.name, table.dtype)]
    for name, dtype in dtypes:
        if dtype.kind not in "fiub":
            raise TypeError(f"column {name!r} of {title} has dtype {dtype}, not real numbers")
    array = table.to_numpy()
    # Nullable columns, and booleans beside numbers, come out as objects.
    return table.to_numpy(np.float64, na_value=np.nan) if array.dtype.kind == "O" else array
