"""`AlignmentMetrics` and `remove_outliers` of github.com/minyoungg/platonic-rep (Huh et al. 2024). Samples are in rows.

Neighbours are those of the largest inner products, as in the original. Rows of one length, as its own scripts make
them, get the core's search and need no n × n matrix.
"""

import math
import sys
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from layersim._compare import pair_layers
from layersim._comparison import Comparison
from layersim._config import threads
from layersim._descriptors import gram
from layersim._functions import svcca
from layersim._inputs import Layer, check_same_rows
from layersim._measures import options
from layersim._measures.scorer import scorer_for
from layersim._native import core
from layersim._passes.choice import ask_core, each_part
from layersim._types import Floats

__all__ = ["AlignmentMetrics", "remove_outliers"]

type _Lists = NDArray[np.int32]

_ADDED_TO_DIVISOR, _ADDED_TO_DEVIATION = 1e-6, 1e-8
# Squared lengths that differ by no more than this share are equal but for float32's rounding.
_SAME_LENGTH = 2e-6
_ROWS_TO_SORT = 256  # at a time


class AlignmentMetrics:
    """Each metric takes two tensors or arrays of the same samples."""

    SUPPORTED_METRICS: ClassVar[list[str]] = [
        "cycle_knn",
        "mutual_knn",
        "lcs_knn",
        "cka",
        "unbiased_cka",
        "cknna",
        "svcca",
        "edit_distance_knn",
    ]

    @staticmethod
    def measure(metric: str, *args: Any, **kwargs: Any) -> Any:
        """Call the metric of this name."""
        options.choice("metric", metric, AlignmentMetrics.SUPPORTED_METRICS)
        return getattr(AlignmentMetrics, metric)(*args, **kwargs)

    @staticmethod
    def cycle_knn(feats_A: Any, feats_B: Any, topk: int) -> float:
        """The share of samples that are, in A, a neighbour of one of their own neighbours in B."""
        in_a, in_b = _both_lists(feats_A, feats_B, topk)
        samples = np.arange(len(in_a))[:, None]
        return float(np.any([(in_a[column] == samples).any(axis=1) for column in in_b.T], axis=0).mean())

    @staticmethod
    def mutual_knn(feats_A: Any, feats_B: Any, topk: int) -> float:
        """The mean share of a sample's neighbours that it has in both layers."""
        both = np.sort(np.hstack(_both_lists(feats_A, feats_B, topk)))
        return float((both[:, 1:] == both[:, :-1]).sum() / len(both) / topk)

    @staticmethod
    def lcs_knn(feats_A: Any, feats_B: Any, topk: int) -> Any:
        """The mean length of the longest common subsequence of a sample's two lists, from 0 to `topk`."""
        # Where a substitution costs as much as a deletion and an insertion, the edits are what is not in common.
        edits = _mean_edits(*_both_lists(feats_A, feats_B, topk), substitution=2)
        return _scalar_like(feats_A, np.float32(topk - edits / 2))

    @staticmethod
    def edit_distance_knn(feats_A: Any, feats_B: Any, topk: int) -> Any:
        """1 less the mean edit distance between a sample's two lists, over `topk`."""
        edits = _mean_edits(*_both_lists(feats_A, feats_B, topk), substitution=1)
        return _scalar_like(feats_A, np.float64(1 - edits / topk))

    @staticmethod
    def cka(
        feats_A: Any, feats_B: Any, kernel_metric: str = "ip", rbf_sigma: float = 1.0, unbiased: bool = False
    ) -> float:
        """CKA with the inner product ("ip") or an "rbf" kernel, and 1e-6 added to its divisor."""
        is_rbf = options.choice("kernel_metric", kernel_metric, ("ip", "rbf")) == "rbf"
        kernel = {"kernel": "rbf", "sigma": options.real("rbf_sigma", rbf_sigma)} if is_rbf else {}
        scorer, layers = scorer_for("hsic", debiased=bool(unbiased), **kernel), _layers(feats_A, feats_B)
        scorer.check_rows(layers)
        (summary,) = Comparison(layers, [(0, 1), (0, 0), (1, 1)], [scorer]).summaries(scorer)
        for i, cause, first_figure, second_figure in summary.undefined:
            raise layers[i].undefined(cause, first_figure, second_figure)
        scale = 1 if unbiased else (layers[0].n - 1) ** 2  # the original leaves the biased trace undivided
        return _normalised(*(scale * scorer.measure.formula(cell) for cell in summary.cells))

    @staticmethod
    def unbiased_cka(*args: Any, **kwargs: Any) -> float:
        """`cka` with the unbiased estimator of HSIC."""
        kwargs["unbiased"] = True
        return AlignmentMetrics.cka(*args, **kwargs)

    @staticmethod
    def svcca(feats_A: Any, feats_B: Any, cca_dim: int = 10) -> np.float64:
        """The mean canonical correlation of the leading `cca_dim` components of the standardised features."""
        components = options.integer("cca_dim", cca_dim, 1)
        return np.float64(svcca(*map(_standardised, _layers(feats_A, feats_B)), components=components).mean)

    @staticmethod
    def cknna(
        feats_A: Any, feats_B: Any, topk: int | None = None, distance_agnostic: bool = False, unbiased: bool = True
    ) -> float:
        """CKA of the inner products with the neighbours that both layers share, and 1e-6 added to its divisor.

        Without `topk`, all the other samples are neighbours. Unless it is `unbiased`, a sample may be its own.
        """
        if distance_agnostic:
            raise ValueError("distance_agnostic=True gives no score in the original either: use mutual_knn")
        layers = _layers(feats_A, feats_B)
        layers[0].require_rows(4 if unbiased else 2, "cknna")
        n = layers[0].n
        k = options.integer("topk", n - 1 if topk is None else topk, 2)
        sides = [_nearest(layer, k, with_itself=not unbiased) for layer in layers]
        scale = 1 / (n * (n - 3)) if unbiased else 1
        return _normalised(*(scale * product for product in core.link_products(sides, bool(unbiased), threads())))


def remove_outliers(feats: Any, q: float, exact: bool = False, max_threshold: float | None = None) -> Any:
    """A tensor with its values clamped to the `q` quantile of their magnitudes, on the same device.

    That is the mean of each sample's own quantile or, if `exact`, the quantile of all the values. As in the original,
    `max_threshold` has no effect.
    """
    if options.real("q", q, zero=True, most=1) == 1:
        return feats
    if not _is_tensor(feats):
        raise TypeError(f"feats must be a torch tensor, not {type(feats).__name__}: convert it with torch.as_tensor")
    if feats.isnan().any():
        raise ValueError("feats holds NaN, so it has no quantile: drop those samples, or mend the values")
    if exact:
        limit = feats.abs().flatten().kthvalue(int(q * feats.numel()) + 1).values
    else:
        limit = feats.abs().flatten(1).quantile(q, dim=1).mean()
    return feats.clamp(-limit, limit)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _scalar_like(feats: Any, value: np.floating[Any]) -> Any:
    return sys.modules["torch"].from_numpy(np.array(value)) if _is_tensor(feats) else value


def _layers(feats_a: Any, feats_b: Any) -> list[Layer]:
    layers = pair_layers(feats_a, feats_b, titles=("feats_A", "feats_B"))
    check_same_rows(layers)
    return layers


def _normalised(cross: float, first: float, second: float) -> float:
    if first * second < 0:
        raise ValueError("one layer's unbiased HSIC with itself is negative, so there is no score: use a larger topk")
    return cross / (math.sqrt(first * second) + _ADDED_TO_DIVISOR)


def _standardised(layer: Layer) -> Layer:
    layer.require_rows(2, "svcca")
    layer.require_finite()
    values = layer.values()
    values /= values.std(axis=0, ddof=1) + _ADDED_TO_DEVIATION
    return Layer(values, layer.title)


def _both_lists(feats_a: Any, feats_b: Any, topk: int) -> tuple[_Lists, _Lists]:
    k = options.integer("topk", topk, 1)
    first, second = _layers(feats_a, feats_b)
    return _nearest(first, k)[0], _nearest(second, k)[0]


def _nearest(layer: Layer, k: int, with_itself: bool = False) -> tuple[_Lists, Floats]:
    """The k samples with which each has the largest inner products, in order, and those products."""
    layer.require_neighbors(k - with_itself)
    lengths = np.concatenate(each_part(layer, _squared_lengths))
    if 0 < lengths.max() < lengths.min() * (1 + _SAME_LENGTH):
        lists, squares = ask_core(core.ordered_neighbors, [layer], k - with_itself, "cosine")
        if with_itself:
            lists, squares = np.c_[np.arange(layer.n, dtype=np.int32), lists], np.c_[np.zeros(layer.n), squares]
        return lists, (1 - squares / 2) * np.sqrt(lengths[:, None] * lengths[lists])

    if not lengths.any():
        raise layer.undefined("zeros", 0, 0)
    # Inner products are no distances, so the core's search cannot rank them.
    products = gram(layer, center=False)
    if not with_itself:
        np.fill_diagonal(products, -np.inf)
    blocks = (products[start : start + _ROWS_TO_SORT] for start in range(0, layer.n, _ROWS_TO_SORT))
    lists = np.vstack([np.argsort(-block, kind="stable")[:, :k].astype(np.int32) for block in blocks])
    return lists, np.take_along_axis(products, lists, axis=1)


def _squared_lengths(part: Layer) -> Floats:
    values = part.values()
    squares: Floats = np.einsum("ij,ij->i", values, values)
    return squares


def _mean_edits(first: _Lists, second: _Lists, substitution: int) -> float:
    """Levenshtein's table for all the samples at once, a row at a time."""
    steps = np.arange(second.shape[1] + 1, dtype=np.int32)
    costs = np.tile(steps, (len(first), 1))
    for column in first.T:
        costs[:, 1:] = np.minimum(costs[:, 1:] + 1, costs[:, :-1] + substitution * (second != column[:, None]))
        costs[:, 0] += 1
        costs = np.minimum.accumulate(costs - steps, axis=1) + steps  # any run of insertions
    return float(costs[:, -1].mean())
