"""The large jobs that a tolerance is for: their inputs, their exact scores, and the parts that stand for exact work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import layersim as ls
from bench import baselines, cache, inputs, models
from bench.activations import load_layers, without_first_tokens
from bench.baselines import graphs, kernels, moments
from bench.baselines.arrays import centred, inner
from bench.inputs import Sides
from bench.worker import Call

DISTINCT = 20_000  # real rows, which the larger inputs repeat or mix
WINDOWS, WINDOW, BATCH = 33, 4096, 500
MIXED, ASKED, NEIGHBORS = 3, 4000, 30
#: The chosen rows of an input that has so many in all.
type Rows = Callable[[int, np.ndarray], Sides]


@dataclass(frozen=True)
class Way:
    """An exact method whose time grows as rows ** power. It is timed on at most `rows` of them."""

    #: Functions of (a, b) that do the untimed set-up and return a call, each with how often the whole job needs it.
    steps: tuple[tuple[Callable[[list, list], Call], float], ...]
    rows: int | None
    power: int


@dataclass(frozen=True)
class Job:
    title: str
    n: int
    tolerance: float
    rows: Rows
    #: Of n and the tolerance, a call that returns a grid.
    ours: Callable[[int, float], Callable[[], ls.Grid]]
    #: Of n, the score of all the rows and its standard error.
    reference: Callable[[int], tuple[np.ndarray, float]]
    #: Of n and some rows, their exact score by any quick means.
    subsample: Callable[[int, np.ndarray], np.ndarray]
    draws: int  # of subsamples
    numpy: tuple[Way, ...]
    baseline_name: str
    baseline: tuple[Way, ...]
    speedup: float
    megabytes: float | None = None

    def scaled(self, scale: float) -> int:
        """The rows at that scale. Every real row must be repeated equally often, or the reference would be wrong."""
        n = round(self.n * scale)
        return n if n <= DISTINCT else DISTINCT * round(n / DISTINCT)


def _cached(name: str, n: int, compute: Callable[[], np.ndarray]) -> np.ndarray:
    return cache.array(f"references/tolerance/{name}-{n}", compute)


def _repeating(n: int, rows: np.ndarray) -> np.ndarray:
    return rows % min(n, DISTINCT)


def _compare(rows: Rows, options: dict, n: int, tolerance: float) -> Callable[[], ls.Grid]:
    return partial(ls.compare, *rows(n, np.arange(n)), tolerance=tolerance, **options)


def _exact(rows: Rows, options: dict, n: int, chosen: np.ndarray) -> np.ndarray:
    return ls.compare(*rows(n, chosen), **options).values


def _whole(call: Callable[..., object], rows: int | None, power: int, **options: object) -> tuple[Way]:
    return (Way(((lambda a, b: partial(call, a[0], b[0], **options), 1),), rows, power),)


# A grid of wide layers


def _side_by_side(rows: np.ndarray) -> Iterator[np.ndarray]:
    for name, depth in zip(inputs.MODELS, inputs.DEPTHS, strict=True):
        yield np.hstack([without_first_tokens(layer)[rows] for layer in load_layers(name, range(depth))])


def windows(columns: np.ndarray, width: int = WINDOW, count: int = WINDOWS) -> list[np.ndarray]:
    """Evenly spaced views of the last axis."""
    starts = np.linspace(0, columns.shape[-1] - width, count).round().astype(int)
    return [columns[..., start : start + width] for start in starts]


def window_ckas(a: np.ndarray, b: np.ndarray, dtype: type, width: int = WINDOW, count: int = WINDOWS) -> np.ndarray:
    """The biased CKA of each window of `a` with each of `b`, from one product of all their columns."""

    def squared_norms(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        squares = x.T @ y
        squares *= squares
        by_window = np.array([each.sum(1, np.float64) for each in windows(squares, width, count)])
        return np.array([each.sum(1) for each in windows(by_window, width, count)])

    a, b = centred(a, dtype), centred(b, dtype)
    return squared_norms(a, b) / np.sqrt(np.outer(squared_norms(a, a).diagonal(), squared_norms(b, b).diagonal()))


def _wide_rows(n: int, rows: np.ndarray) -> Sides:
    a, b = map(windows, _side_by_side(_repeating(n, rows)))
    return a, b


def _wide_reference(n: int) -> tuple[np.ndarray, float]:
    distinct = min(n, DISTINCT)
    return _cached("28", distinct, lambda: window_ckas(*_side_by_side(np.arange(distinct)), np.float64)), 0.0


def _streamed(n: int, tolerance: float) -> Callable[[], ls.Grid]:
    distinct = min(n, DISTINCT)
    sides = _wide_rows(n, np.arange(distinct))

    def call() -> ls.Grid:
        stream = ls.Stream("cka", tolerance=tolerance)
        for start in [*range(0, distinct, BATCH)] * (n // distinct):
            stream.update(*([layer[start : start + BATCH] for layer in side] for side in sides))
        return stream.compare()

    return call


def _through_models(n: int, tolerance: float) -> Callable[[], ls.Grid]:
    import torch

    from layersim.torch import compare_models

    first, second, _ = models.replaying(*_wide_rows(n, np.arange(min(n, DISTINCT))))
    batches = torch.from_numpy(_repeating(n, np.arange(n)))[:, None].split(BATCH)
    options = {"measure": "cka", "layers": type(first[0]), "features": "flatten", "tolerance": tolerance}
    return partial(compare_models, first, second, batches, **options)


def _one_cell(a: list, b: list) -> Call:
    x, y = centred(a[0]), centred(b[0])

    def call() -> float:
        cross = x.T @ y
        return inner(cross, cross)

    return call


def _one_layer(a: list, _b: list) -> Call:
    return lambda: moments.Layer(len(a[0]), centred(a[0])).scatter_squared


_NUMPY_GRID = (
    Way(((_one_cell, WINDOWS**2), (_one_layer, 2 * WINDOWS)), 8192, 1),
    # Over pairs of samples nearly all the time goes into each layer's own kernel, and one cell has two of those.
    Way(((lambda a, b: partial(kernels.linear, a[:1], b[:1], "cka"), WINDOWS),), 8192, 2),
)


# One pair of layers on a million rows


def _pair() -> list[np.ndarray]:
    return [np.load(path, mmap_mode="r") for (path,) in inputs.Layers().paths("real")]


def _repeated_rows(n: int, rows: np.ndarray) -> Sides:
    x, y = (np.asarray(layer)[_repeating(n, rows)] for layer in _pair())
    return [x], [y]


def _rbf_reference(n: int) -> tuple[np.ndarray, float]:
    distinct = min(n, DISTINCT)
    return _cached("29", distinct, lambda: baselines.float64_grid(*_repeated_rows(n, np.arange(distinct)), **_RBF)), 0.0


def mixtures(layer: np.ndarray, n: int, rows: np.ndarray) -> np.ndarray:
    """Some of n weighted means of a few of the layer's rows. Every layer of this length gets the same weights."""
    from scipy import sparse

    rng = np.random.default_rng(0)
    sources, weights = rng.integers(len(layer), size=(n, MIXED)), rng.dirichlet(np.ones(MIXED), n).astype(layer.dtype)
    entries = weights[rows].ravel(), sources[rows].ravel(), MIXED * np.arange(len(rows) + 1)
    return sparse.csr_array(entries, (len(rows), len(layer))) @ layer


def _mixed_rows(n: int, rows: np.ndarray) -> Sides:
    x, y = (mixtures(without_first_tokens(layer), n, rows) for layer in _pair())
    return [x], [y]


def overlaps_of(asked: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The overlap of each of these rows, with neighbours from all the rows."""
    lists = (graphs.neighbors(layer, NEIGHBORS, asked=asked)[:, None] for layer in (x, y))
    return np.array(list(map(graphs.overlap, *lists, strict=True)))


def _overlap_reference(n: int) -> tuple[np.ndarray, float]:
    def compute() -> np.ndarray:
        (x,), (y,) = _mixed_rows(n, np.arange(n))
        return overlaps_of(np.random.default_rng(1).choice(n, min(n, ASKED), replace=False), x, y)

    shares = _cached("30", n, compute)
    return shares.mean(), np.sqrt(shares.var(ddof=1) * (1 / len(shares) - 1 / n))


_RBF, _OVERLAP = {"measure": "cka", "kernel": "rbf"}, {"measure": "neighborhood_overlap", "k": NEIGHBORS}
_GRID = Job(
    title="CKA grid, 33 × 33 layers of width 4,096, in a stream",
    n=200_000,
    tolerance=1e-3,
    rows=_wide_rows,
    ours=_streamed,
    reference=_wide_reference,
    subsample=lambda n, rows: window_ckas(*_side_by_side(_repeating(n, rows)), np.float32),
    draws=1,
    numpy=_NUMPY_GRID,
    baseline_name="NumPy",
    baseline=_NUMPY_GRID,
    speedup=30,
    megabytes=4000,
)
JOBS = {
    "28": _GRID,
    "28m": replace(_GRID, title="the same grid through compare_models, with the replay", ours=_through_models),
    "29": Job(
        title="RBF CKA, width 768",
        n=1_000_000,
        tolerance=1e-3,
        rows=_repeated_rows,
        ours=partial(_compare, _repeated_rows, _RBF),
        reference=_rbf_reference,
        subsample=partial(_exact, _repeated_rows, _RBF),
        draws=5,
        numpy=_whole(baselines.score, 5000, 2, **_RBF),
        baseline_name="our exact linear CKA",
        baseline=_whole(ls.cka, None, 1),
        speedup=1,
    ),
    "30": Job(
        title="neighbourhood overlap, width 768",
        n=1_000_000,
        tolerance=5e-3,
        rows=_mixed_rows,
        ours=partial(_compare, _mixed_rows, _OVERLAP),
        reference=_overlap_reference,
        subsample=partial(_exact, _mixed_rows, _OVERLAP),
        draws=1,
        numpy=_whole(baselines.score, DISTINCT, 2, **_OVERLAP),
        baseline_name="our exact overlap",
        baseline=_whole(ls.neighborhood_overlap, 50_000, 2, k=NEIGHBORS),
        speedup=40,
    ),
}
