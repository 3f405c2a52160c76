"""Arguments that sort the rows into classes: labels, groups and strata."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._inputs.arrays import loaded
from layersim._inputs.containers import comes_from


def class_numbers(classes: Any, title: str, n: int) -> NDArray[np.intp]:
    """Number each row's class from 0, in order of first appearance."""
    # Arrow converts a missing entry of a column of categories to one of the categories.
    values = loaded(classes.to_pylist() if comes_from(classes, "pyarrow") else classes, title)
    if values.shape != (n,):
        raise ValueError(f"{title} needs one label for each of the {n} rows, but has shape {values.shape}")
    try:
        if (missing := np.flatnonzero(values != values)).size:
            raise ValueError(f"{title} has missing labels, the first at row {missing[0]}: give every row one")
        _, first, numbers = np.unique(values, return_index=True, return_inverse=True)
    except TypeError as error:
        raise TypeError(
            f"{title} has missing or mixed labels: give every row a number, or every row a string"
        ) from error
    ranks: NDArray[np.intp] = np.argsort(np.argsort(first))
    return ranks[numbers]
