"""The matrices and descriptors behind the measures, for those who want them."""

import math
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layersim._config import threads
from layersim._inputs import as_layer, check_same_rows
from layersim._inputs.classes import class_numbers
from layersim._measures import alignment, direct, graphs, options
from layersim._memory import reserve, within_budget
from layersim._native import core
from layersim._routes import gaussian, median, moments, pairwise
from layersim._routes import neighbors as nearest
from layersim._routes.grams import Grams, Kernel, framed, shuffled
from layersim._routes.linalg import compacted
from layersim._types import Floats


def _rescaled(matrix: Floats, exponents: Any, what: str) -> Floats:
    if np.count_nonzero(exponents):
        with np.errstate(over="ignore"):
            np.ldexp(matrix, exponents, out=matrix)
        if not (math.isfinite(matrix.max()) and math.isfinite(matrix.min())):
            raise ValueError(f"{what} is too large for float64: scale the data down")
    return matrix


def covariance(x: Any, y: Any = None, /, *, ddof: int = 1) -> Floats:
    """The covariance of the features of `x` with those of `y`, or with themselves.

    Parameters
    ----------
    x, y : array-like
        Samples in rows, which is the transpose of what ``numpy.cov`` takes.
    ddof : int
        The divisor is n − ddof.

    Returns
    -------
    ndarray of shape (p, q)
        In float64, whatever the input.
    """
    ddof = options.integer("ddof", ddof, 0)
    layers = [as_layer(x, "x")] if y is None else [as_layer(x, "x"), as_layer(y, "y")]
    check_same_rows(layers)
    layers[0].require_rows(max(2, ddof + 1), f"covariance with ddof={ddof}")
    if (matrix := direct.covariance(tuple([layer.readable() for layer in layers]), ddof)) is not None:
        return matrix
    found = moments.collect(layers, [(0, len(layers) - 1)])
    block, share = found.blocks[0, len(layers) - 1], 1 / (found.n - ddof)
    rows, columns = found.margins[0].exponents, found.margins[-1].exponents
    exponent = int(rows[0] + columns[0])
    if rows.min() == rows.max() and columns.min() == columns.max() and abs(exponent) < 500:  # far from overflow
        return compacted(block, lambda _, part: part * math.ldexp(share, exponent))
    return compacted(block, lambda some, part: _rescaled(part * share, rows[some, None] + columns, "the covariance"))


def gram(
    x: Any,
    /,
    *,
    kernel: str = "linear",
    center: bool = True,
    bandwidth: float | None = None,
    sigma: float | None = None,
) -> Floats:
    """The n × n kernel matrix of a layer, in float64. No measure needs it.

    Parameters
    ----------
    x : array-like
    kernel : {"linear", "rbf"}
    center : bool
        Give HKH, whose rows and columns sum to zero.
    bandwidth, sigma : float, optional
        As in `cka`.
    """
    width = options.check_kernel(options.choice("kernel", kernel, ("linear", "rbf")), bandwidth, sigma)
    del width["kernel"]
    if list in map(type, width.values()):
        raise TypeError("gram takes one bandwidth or sigma, not a sequence")
    options.flag("center", center)
    layer = as_layer(x, "x")
    layer.require_rows(2, "gram")
    if sigma is None and (small := direct.gram(layer.readable(), width.get("bandwidth", 0), bool(center))) is not None:
        return small
    reserve(8 * layer.n**2, f"the Gram matrix of {layer.n:,} samples", "call the measure, which needs none")
    layer = layer if layer.distributed else layer.resident()

    if kernel == "linear":
        grams = Grams([framed(layer, "euclidean" if center else "uncentred")], "float64")
        return _rescaled(pairwise.matrix(grams, Kernel("linear", 0)), 2 * grams.exponents[0], "the Gram matrix")

    # Holding the products beside the result saves making them again once the median is known.
    room = 16 * layer.n**2 if sigma is None and layer.width > 256 and within_budget(64 * layer.n**2) else 0
    grams = Grams([framed(layer, "euclidean")], "float64", revisited=sigma is None, room=room)
    if sigma is None:
        # Passes that multiply again had better be few, which takes rows in random order.
        searched = (
            Grams([framed(shuffled(layer, 0)[0], "euclidean")], "float64") if grams.cycles_per_pass > 1 else grams
        )
        squares = median.finish(searched, median.start(searched))
        (rate,) = gaussian.rates(searched, [layer], alignment.widths_of(**width), squares)
    else:
        rate = alignment.widths_of(**width)[0].rate(1.0, grams.exponents[0])
    # K − 1 centres to the same matrix, and keeps its digits at large widths.
    matrix = pairwise.matrix(grams, Kernel("gaussian", 0, rate=rate, offsets=(float(center),)), 1 / rate)
    matrix.flat[:: layer.n + 1] = 0.0 if center else 1.0
    if center:
        core.double_centre(matrix, threads())
    return matrix


def neighbors(x: Any, /, *, k: int = 30, metric: str = "euclidean") -> NDArray[np.intp]:
    """The indices of each sample's k nearest neighbours, in increasing order of index: an n × k array.

    They are exactly those of float64 distances. The options are those of `neighborhood_overlap`.
    """
    return nearest.find(as_layer(x, "x"), **options.check_overlap(k, metric)).indices.astype(np.intp)


@overload
def label_overlap(
    x: Any, labels: ArrayLike, /, *, k: int = ..., metric: str = ..., per_sample: Literal[False] = ...
) -> float: ...
@overload
def label_overlap(
    x: Any, labels: ArrayLike, /, *, k: int = ..., metric: str = ..., per_sample: Literal[True]
) -> Floats: ...
def label_overlap(
    x: Any, labels: ArrayLike, /, *, k: int = 30, metric: str = "euclidean", per_sample: bool = False
) -> Any:
    """The mean share of a sample's k nearest neighbours that have its label.

    `labels` has one entry for each sample, of any type. The options are those of `neighborhood_overlap`.
    """
    layer = as_layer(x, "x")
    codes = class_numbers(labels, "labels", layer.n)
    check_same_rows([layer], labels=labels)
    shares = (codes[nearest.find(layer, **options.check_overlap(k, metric)).indices] == codes[:, None]).mean(axis=1)
    return shares if per_sample else float(shares.mean())


def heat_trace(x: Any, /, *, k: int = 5, seed: int = 0, times: ArrayLike | None = None) -> Floats:
    """The descriptor that `imd` compares: tr(exp(−tL)) / n for the normalised Laplacian of the neighbour graph.

    Parameters
    ----------
    x : array-like
    k, seed : int
        As in `imd`.
    times : 1-D array-like, optional
        From 0 to 10,000. By default, ``numpy.logspace(-1, 1, 256)``.
    """
    chosen = None if times is None else np.asarray(times, dtype=np.float64)
    if chosen is not None and not (
        chosen.ndim == 1 and chosen.size and 0 <= chosen.min() <= chosen.max() <= graphs.LONGEST_TIME
    ):
        raise ValueError(f"times must be a 1-D array of values from 0 to {graphs.LONGEST_TIME:,.0f}")
    return graphs.heat_trace(as_layer(x, "x"), **options.check_imd(k, seed), times=chosen)
