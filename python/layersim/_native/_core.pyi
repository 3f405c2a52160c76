"""The C++ core. cpp/bindings describes its calls, and cpp/summaries/queries.hpp the cells.

A layer is a `layersim._inputs.Layer` or a plain array. `passes` is None for layers in memory.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type _Floats = NDArray[np.float64]
type _Pair = tuple[int, int]
type _Settings = tuple[Any, ...]

level: str
compiler: str
has_openmp: bool
tile_side: int
panel_rows: int
coarse_floats: list[str]
outlier_ratio: float
high_chance: float
moment_resolution: float
long_work: float
usual_tolerance: float
most_stream_rounding: float
sketched_part_rows: int
sketch_length_columns: int

class Undefined(ValueError):
    """Its arguments are a layer's number, the name of a cause, and two figures."""

def default_threads() -> int: ...
def offered_threads() -> int: ...
def set_offered_threads(threads: int, /) -> None: ...
def set_cpu_quota(cores: int, /) -> None: ...
def limit_kept_memory(size: int, /) -> None: ...
def set_host(host: Any, /) -> None: ...
def peak_rate(arithmetic: str, threads: int, /) -> float: ...
def tolerance(in_double: bool, /) -> float: ...

# Queries

class Query:
    @property
    def needs(self) -> str: ...
    @property
    def serves_sketches(self) -> bool: ...
    def within(self, tolerance: float, seed: int, /) -> Query: ...
    def with_caveats(self, own_chance: bool, inflates: bool, weighs_by_length: bool) -> Query: ...

def moments() -> Query: ...
def unit_correlations(*, whole: bool) -> Query: ...
def predictions(alphas: Sequence[float], folds: int, fold_of_row: Sequence[int]) -> Query: ...
def alignments(
    kernel: str,
    *,
    debiased: bool = ...,
    bandwidths: Sequence[float] = ...,
    relative: bool = ...,
    metrics: Sequence[str] = ...,
    ranked: bool = ...,
    normalised: bool = ...,
    rooted: bool = ...,
) -> Query: ...
def subspaces(
    figure: str,
    *,
    whitened: str = ...,
    rtol: float = ...,
    ridge: float = ...,
    variance: float | None = ...,
    components: int | None = ...,
    centred: bool = ...,
) -> Query: ...
def concordances(metrics: Sequence[str], /) -> Query: ...
def row_angles() -> Query: ...
def neighbors(*, k: int, metric: str = ..., per_sample: bool = ..., degree: int = ..., seed: int = ...) -> Query: ...
def links(figure: str, *, k: int, metric: str = ...) -> Query: ...

# Their cells

class CrossMoments(NamedTuple):
    n: int
    cross: _Floats
    first_squares: _Floats
    second_squares: _Floats

class UnitCorrelations(NamedTuple):
    indices: NDArray[np.intp]
    best: _Floats
    all: _Floats | None

class Predictions(NamedTuple):
    correlations: _Floats
    r2: _Floats
    alphas: _Floats
    at_floor: bool

class Alignment:
    n: int
    cross: float
    first: float
    second: float
    log_scale: float
    debiased: bool
    chance: float
    def __init__(self, fields: tuple[Any, ...], /) -> None: ...

class BasisProduct(NamedTuple):
    n: int
    rank: int
    first_trace: float
    second_trace: float
    squared_norm: float
    nuclear_norm: float
    values: _Floats
    weights: _Floats
    chance: float
    widest: int
    squared_distance: float

class RowAngles(NamedTuple):
    n: int
    cosines: float
    angles: float

class SharedNeighbors(NamedTuple):
    n: int
    k: int
    shared: float
    counts: _Floats
    chance: float

class SharedLinks(NamedTuple):
    n: int
    k: int
    samples: _Floats
    agreement: _Floats

class LinkRanks(NamedTuple):
    n: int
    mean: float

class GraphSpectra(NamedTuple):
    first: _Floats
    second: _Floats

class Summary(NamedTuple):
    cells: list[Any]
    undefined: list[tuple[int, str, int, int]]
    ranks: list[list[int]]
    conditions: list[float]
    misleads: bool
    linear_chance: list[tuple[_Pair, float]]
    effective_rows: list[tuple[int, float]]
    outliers: list[tuple[int, list[int]]]
    errors: list[float]

# Asking them

def summarise_arrays(query: Query, arrays: tuple[Any, ...], settings: _Settings, /) -> Any: ...
def forecast(
    query: Query, n: int, widths: Sequence[int], pairs: Sequence[_Pair], in_double: bool, threads: int, /
) -> tuple[float, float, float, float]: ...
def admit(query: Query, n: int, widths: _Pair, at_least: bool, settings: _Settings, /) -> None: ...

class Comparison:
    @property
    def in_double(self) -> bool: ...
    @staticmethod
    def of_layers(
        layers: Sequence[Any],
        gradients: Sequence[Any],
        pairs: Sequence[_Pair],
        queries: Sequence[Query],
        passes: Any,
        settings: _Settings,
        /,
    ) -> Comparison: ...
    @staticmethod
    def of_totals(
        totals: Any,
        noise: Sequence[_Floats],
        sketches: Sequence[Any],
        pairs: Sequence[_Pair],
        queries: Sequence[Query],
        in_double: bool,
        /,
    ) -> Comparison: ...
    def summarise(self, query: Query, settings: _Settings, /) -> list[Summary]: ...
    def jittered(self, pairs: Sequence[_Pair], size: float, seed: int, settings: _Settings, /) -> Comparison: ...
    def canonical_weights(self, query: Query, settings: _Settings, /) -> Callable[[_Settings], Any]: ...
    def shuffles(self, query: Query, count: int, settings: _Settings, /) -> tuple[Callable[..., list[Any]], int]: ...
    def resamples(self, query: Query, blocks: Any, count: int, settings: _Settings, /) -> Callable[..., list[Any]]: ...

# What lies behind the summaries

def covariance(layers: Sequence[Any], divisor: float, passes: Any, settings: _Settings, /) -> _Floats: ...
def joint_moments(
    layers: Sequence[Any], passes: Any, settings: _Settings, /
) -> tuple[_Floats, NDArray[np.intc], _Floats]: ...
def narrowed_rows(layers: Sequence[Any], passes: Any, settings: _Settings, /) -> _Floats | None: ...
def gram(
    layers: Sequence[Any],
    bandwidths: Sequence[float],
    relative: bool,
    centred: bool,
    passes: Any,
    settings: _Settings,
    /,
) -> _Floats: ...
def neighbor_lists(layers: Sequence[Any], query: Query, passes: Any, settings: _Settings, /) -> NDArray[np.int32]: ...
def ordered_neighbors(
    layers: Sequence[Any], k: int, metric: str, passes: Any, settings: _Settings, /
) -> tuple[NDArray[np.int32], _Floats]: ...
def link_products(sides: Sequence[tuple[Any, _Floats]], debiased: bool, threads: int, /) -> list[float]: ...
def graph_spectrum(layers: Sequence[Any], query: Query, passes: Any, settings: _Settings, /) -> _Floats: ...
def eigenpairs(matrices: Sequence[_Floats], threads: int, /) -> list[tuple[_Floats, _Floats]]: ...
def centre_matrix(matrix: _Floats, debiased: bool, threads: int, /) -> None: ...
def deciding_outliers(
    layers: Sequence[Any], effective_share: float, passes: Any, settings: _Settings, /
) -> list[int]: ...

# Sketches

def stream_plan(
    features: Sequence[int], blocks: Sequence[_Pair], tolerance: float, most_exact_bytes: float, /
) -> tuple[list[int], int] | None: ...
def stream_sketches(
    first_rows: Callable[[int], Any],
    features: Sequence[int],
    blocks: Sequence[_Pair],
    tolerance: float,
    seed: int,
    most_exact_bytes: float,
    settings: _Settings,
    /,
) -> list[tuple[Any, ...]]: ...
def projected(layer: Any, sketch: Any, threads: int, /) -> NDArray[Any]: ...

# One layer's spectrum, and one pair's rows

def linear_dimension(layers: Sequence[Any], passes: Any, settings: _Settings, /) -> float: ...
def singular_values(layers: Sequence[Any], passes: Any, settings: _Settings, /) -> _Floats: ...
def row_cosines(layers: Sequence[Any], passes: Any, settings: _Settings, /) -> tuple[_Floats, list[int]]: ...

# Passes over one part of the rows

def blocks_of(pairs: Sequence[_Pair], /) -> list[_Pair]: ...
def totals_of_part(
    job: tuple[Any, ...], layers: Sequence[Any], earlier: Any, settings: _Settings, /
) -> tuple[Any, ...]: ...
def merged_totals(later: Any, earlier: Any, threads: int, /) -> tuple[Any, ...]: ...
def sums_of_part(
    job: tuple[Any, ...],
    arrays: Sequence[_Floats],
    precomputed: Sequence[bool],
    arithmetic: str,
    effects: Sequence[_Floats | None],
    outs: Sequence[_Floats | None],
    split: int,
    settings: _Settings,
    /,
) -> tuple[_Floats, _Floats, _Floats, _Floats, list[tuple[Any, ...]]]: ...
def joined_counts(parts: Sequence[tuple[Any, ...]], capacity: int, /) -> tuple[Any, ...]: ...
def neighbors_of_part(
    layer: Any, k: int, transform: Any, split: int, settings: _Settings, /
) -> tuple[NDArray[np.int32], _Floats]: ...
def distances_in_part(layer: Any, transform: Any, rows: Any, others: Any, settings: _Settings, /) -> _Floats: ...
def nearer_in_part(
    layer: Any, transform: Any, samples: Any, split: int, targets: Any, squares: Any, settings: _Settings, /
) -> NDArray[np.int32]: ...
def joined_neighbors(
    indices: NDArray[np.int32], squares: _Floats, k: int, /
) -> tuple[NDArray[np.int32], _Floats, int]: ...

# The rows of a layer in memory

def copy_into(layer: Any, out: NDArray[Any], threads: int, /) -> None: ...
def transformed(layer: Any, transform: Any, threads: int, /) -> _Floats: ...
def row_lengths(layer: Any, threads: int, /) -> _Floats: ...
def require_finite(layer: Any, threads: int, /) -> None: ...
def outlier_limit(lengths: _Floats, /) -> float: ...

class Inbox:
    open: bool
    def __init__(self, batch: Sequence[Any], capacity: int, narrow: bool, rounded_alike: bool, /) -> None: ...
    @property
    def rows(self) -> int: ...
    @property
    def capacity(self) -> int: ...
    def layers(self) -> list[Any]: ...
    def emptied(self) -> Inbox: ...
    def offer(self, a: Any, b: Any, in_double: bool, /) -> bool: ...
    def append(self, batch: Sequence[Any], threads: int, /) -> bool: ...
    def append_plain(self, batch: tuple[Any, ...], threads: int, /) -> bool: ...
