"""Finds the array in a tensor, table or list without copying it, and refuses what is not real numbers."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._inputs.containers import comes_from, is_dask
from layersim._inputs.lost_gradients import detached
from layersim._inputs.tables import is_table, table_values

# A list of only these can hide no mask.
_PLAIN = frozenset({float, int, bool, str, type(None)})


class MaskedEntries(TypeError):
    """Some of an argument's values are hidden by a mask."""


def is_distributed(data: Any) -> bool:
    """Whether it is a Dask array and a cluster is active. Without one, it is read a block at a time like any other."""
    if not is_dask(data) or "distributed" not in sys.modules:
        return False
    scheduler = sys.modules["dask.base"].get_scheduler()
    return isinstance(getattr(scheduler, "__self__", None), sys.modules["distributed"].Client)


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def to_array(value: Any, title: str) -> tuple[Any, bool]:
    """A NumPy array, or an object to read a block of rows at a time, and whether its 16-bit integers are bfloat16."""
    if type(value) is not np.ndarray:
        if is_tensor(value):
            return _from_tensor(dense_tensor(value, title), title)
        value = numbers_in(value, title)
        if not isinstance(value, np.ndarray):
            return value, False
        value = np.asarray(value)
    if value.dtype.kind not in "fiub":
        _check_dtype(value.dtype, title)
        if value.dtype.type.__name__ == "bfloat16":
            return value.view(np.uint16), True
    return value, False


def numbers_in(value: Any, title: str) -> Any:
    """Of anything but a tensor: a NumPy array or memory map, or an object to read a block of rows at a time."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    if comes_from(value, "xarray"):
        value = _inside_xarray(value, title)
    if is_table(value):
        value = table_values(value, title)
    elif hasattr(value, "nnz"):
        raise TypeError(f"{title} is a sparse matrix: make it dense first, as with .toarray()")
    elif _is_stored_elsewhere(value):
        if any(size != size for size in value.shape):
            raise ValueError(f"{title} has an unknown shape: call compute_chunk_sizes() on it")
    elif not isinstance(value, np.memmap):
        value = loaded(value, title)
    _check_dtype(value.dtype, title)
    return value


def loaded(value: Any, title: str) -> NDArray[Any]:
    """As `numpy.asarray`, which would drop a mask and show the values that it hides."""
    if type(value) is np.ndarray:
        return value
    if is_tensor(value):
        tensor = dense_tensor(value, title).cpu()
        value = tensor.double() if tensor.is_floating_point() else tensor
    elif is_dask(value):
        value = value.compute()
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    elif isinstance(value, list | tuple) and not _PLAIN.issuperset(map(type, value)):
        value = [each if each is None or np.isscalar(each) else loaded(each, title) for each in value]
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{title} is ragged: its samples differ in shape") from error
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise _masked(title, "numpy.ma.filled or dask.array.ma.filled")
    return np.asarray(array)


def dense_tensor(tensor: Any, title: str) -> Any:
    """A plain tensor on the same device, with no gradient."""
    if tensor.layout != sys.modules["torch"].strided or tensor.is_nested:
        remedy = "to_padded_tensor(0)" if tensor.is_nested else "to_dense()"
        raise TypeError(f"{title} is a sparse or nested tensor: make it dense first, as with .{remedy}")
    if tensor.is_meta:
        raise TypeError(f"{title} is a tensor on the meta device, which holds no values")
    if hasattr(tensor, "get_mask"):
        if not tensor.get_mask().all():
            raise _masked(title, ".to_tensor(0)")
        tensor = tensor.get_data()
    tensor = detached(tensor, title)
    return tensor.dequantize() if tensor.is_quantized else tensor


def complex_error(title: str) -> TypeError:
    return TypeError(f"{title} is complex: pass its real and imaginary parts as separate features, or its magnitude")


def _masked(title: str, filling: str) -> MaskedEntries:
    return MaskedEntries(
        f"{title} has masked entries, whose hidden values would be used: fill them, as with {filling}, or drop their "
        "rows from every argument"
    )


def _check_dtype(dtype: np.dtype[Any], title: str) -> None:
    if dtype.kind == "c":
        raise complex_error(title)
    if dtype.names:
        raise TypeError(f"{title} is a structured array: make its fields columns, as with pandas.DataFrame")
    if dtype.kind not in "fiub" and dtype.type.__module__ != "ml_dtypes":
        found = {"O": "Python objects", "U": "strings", "S": "strings", "T": "strings"}.get(dtype.kind, "values")
        raise TypeError(f"{title} holds {found} of dtype {dtype}, not real numbers")


def _is_stored_elsewhere(value: Any) -> bool:
    """Whether it is like an h5py, zarr or Dask array, which NumPy would load whole."""
    return (
        isinstance(getattr(value, "dtype", None), np.dtype)
        and hasattr(value, "shape")
        and hasattr(value, "__getitem__")
        and not (hasattr(value, "__array_interface__") or hasattr(value, "__dlpack__"))
    )


def _inside_xarray(value: Any, title: str) -> Any:
    if not hasattr(value, "dtype"):
        raise TypeError(f"{title} is an xarray {type(value).__name__}, not one array: choose one of its variables")
    variable = getattr(value, "variable", value)
    # Asking for the data of a file that was opened without Dask would load it all, and slicing the variable does not.
    is_in_file = variable.chunks is None and not getattr(variable, "_in_memory", True)
    return variable if is_in_file else variable.data


def _from_tensor(tensor: Any, title: str) -> tuple[Any, bool]:
    torch, tensor = sys.modules["torch"], tensor.cpu()
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.to(torch.bfloat16)
    if tensor.dtype == torch.bfloat16:
        return tensor.resolve_neg().view(torch.int16).numpy(), True
    return to_array(tensor.numpy(force=True), title)
