"""The numbers in the tables and columns of pandas, polars and pyarrow.

Each package has a conversion that turns dates, categories or missing entries into numbers, so types are checked first.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._inputs.containers import comes_from, is_dask, is_pandas


def is_table(value: object) -> bool:
    """Whether it is a table, or one column of a table."""
    return is_pandas(value) or comes_from(value, "pandas", "polars", "pyarrow")


def with_index_restored(table: Any) -> Any:
    """An Arrow table that pandas wrote holds its row labels among its columns, where they would pass for features."""
    if not (comes_from(table, "pyarrow") and hasattr(table, "schema")):
        return table
    # A range of labels is stored as its bounds, and any other index as the name of a column.
    stored = (table.schema.pandas_metadata or {}).get("index_columns", ())
    if any(isinstance(index, str) or (index["start"], index["step"]) != (0, 1) for index in stored):
        return table.to_pandas()
    return table


def table_values(table: Any, title: str) -> NDArray[Any]:
    if is_dask(table):
        raise TypeError(f"{title} is a Dask table, not an array: compute() it, or call to_dask_array(lengths=True)")
    table = with_index_restored(table)
    if comes_from(table, "polars"):
        return _from_polars(table, title)
    return _from_arrow(table, title) if comes_from(table, "pyarrow") else _from_pandas(table, title)


def with_rows(table: Any, kept: NDArray[np.bool_]) -> Any:
    """A table of the same kind with only these rows."""
    if kept.all():
        return table
    return table.loc[kept] if is_pandas(table) else table.filter(kept)


def _not_numbers(name: object, title: str, dtype: object) -> TypeError:
    if name is None:
        return TypeError(f"{title} has dtype {dtype}, not real numbers")
    return TypeError(f"column {name!r} of {title} has dtype {dtype}, not real numbers: drop that column")


def _check_complete(null_counts: Iterable[tuple[object, int]], title: str, method: str) -> None:
    for name, count in null_counts:
        if count:
            place = title if name is None else f"column {name!r} of {title}"
            raise ValueError(
                f"{place} is null in {count:,} of its rows: fill them, as with {method}, or drop those rows from every "
                "argument"
            )


def _from_pandas(table: Any, title: str) -> NDArray[Any]:
    for name, dtype in table.dtypes.items() if table.ndim == 2 else [(None, table.dtype)]:
        if dtype.kind not in "fiub":
            raise _not_numbers(name, title, dtype)
    values: NDArray[Any] = table.to_numpy()
    # Nullable columns, and booleans beside numbers, come out as objects.
    return table.to_numpy(np.float64, na_value=np.nan) if values.dtype.kind == "O" else values


def _from_polars(table: Any, title: str) -> NDArray[Any]:
    polars = sys.modules["polars"]
    if isinstance(table, polars.LazyFrame):
        raise TypeError(f"{title} is a LazyFrame: collect() it")
    is_column = isinstance(table, polars.Series)
    columns = {None: table} if is_column else {column.name: column for column in table.get_columns()}
    for name, column in columns.items():
        dtype = column.dtype
        # A lone column of vectors of one length is a matrix.
        while is_column and isinstance(dtype, polars.Array):
            dtype = dtype.inner
        if not (dtype.is_numeric() or dtype == polars.Boolean):
            raise _not_numbers(name, title, column.dtype)
    _check_complete(((name, column.null_count()) for name, column in columns.items()), title, "fill_null")
    if any(column.dtype.is_decimal() for column in columns.values()):
        table = table.cast(polars.Float64)
    values: NDArray[Any] = table.to_numpy()
    return values


def _from_arrow(table: Any, title: str) -> NDArray[Any]:
    pyarrow = sys.modules["pyarrow"]
    if isinstance(table, pyarrow.Tensor):
        return np.asarray(table)
    is_column = not hasattr(table, "column_names")
    columns = [(None, table)] if is_column else list(zip(table.column_names, table.columns, strict=True))
    types = pyarrow.types
    for name, column in columns:
        if not any(
            is_(column.type) for is_ in (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal)
        ):
            raise _not_numbers(name, title, column.type)
    _check_complete(((name, column.null_count) for name, column in columns), title, "pyarrow.compute.fill_null")
    arrays = [np.asarray(column, np.float64 if types.is_decimal(column.type) else None) for _, column in columns]
    return arrays[0] if is_column else np.array(arrays).reshape(len(arrays), len(table)).T
