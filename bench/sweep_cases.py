"""The seeded cases of the sweep. Case i depends only on the seed and i, so any slice can be run again alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

CORRELATIONS = ("cca", "svcca", "pwcca", "regression_r2")
STREAMED = ("cka", "hsic", "procrustes", *CORRELATIONS)
LINKS = ("cknna", "neighborhood_jaccard", "rank_similarity", "information_imbalance")
SAMPLE_PAIRS = ("gradient_cka", "neighborhood_overlap", *LINKS, "imd", "distance_correlation", "rsa")
PREDICTIONS = ("match_units", "predictivity")
ROW_ANGLES, SPANS = ("row_cosine", "angular_distance"), ("gulp", "eigenspace_overlap")
DIMENSIONS = ("participation_ratio", "effective_rank")
OF_ARRAYS = (*SAMPLE_PAIRS, *PREDICTIONS, *ROW_ANGLES, *SPANS, "shape_distance")
# Repeats make the commonest uses the likeliest draws.
MEASURES = {
    "pair": ("cka", "cka", "cka", "cosine", "covariance", "gram", *DIMENSIONS, *STREAMED, *OF_ARRAYS),
    "grid": ("cka", "cka", "cka", "cca", "neighborhood_overlap", "cosine", *STREAMED, *OF_ARRAYS),
    "stream": ("cka", "cka", *STREAMED),
    "drop-in": ("feature_space_linear_cka", "gram_rbf", "get_cca_similarity", "cov", "corrcoef", "msid_score"),
    "models": ("cka", "cka", "cka", "cca", "procrustes", "neighborhood_overlap"),
    "command": ("cka", "cka", "cca", "procrustes", "neighborhood_overlap"),
}
INTERFACES = {"pair": 0.42, "grid": 0.25, "stream": 0.15, "drop-in": 0.09, "models": 0.05, "command": 0.04}
DTYPES = {"float32": 8, "float64": 4, "float16": 2, "bfloat16": 2, "uint8": 1, "int8": 1, "int16": 0.5, "int32": 0.5,
          "int64": 0.5, "bool": 1}  # fmt: skip
LAYOUTS = {"C": 4, "Fortran": 2, "row slice": 1, "column slice": 1, "strided": 1, "memory map": 2}
# The ranges of n and p, drawn log-uniformly.
SHAPES = {
    "small": ((50, 1000), (1, 256)),
    "ordinary": ((500, 50_000), (32, 2048)),
    "tall": ((100_000, 5_000_000), (1, 128)),
    "wide": ((50, 2000), (8192, 200_000)),
    "language model": ((200, 20_000), (2048, 8192)),
}
SHAPE_WEIGHTS = {"small": 2, "ordinary": 4, "tall": 2, "wide": 2, "language model": 2}
# What each drop-in costs like.
_LIKE = {"feature_space_linear_cka": "cka", "gram_rbf": "gram", "get_cca_similarity": "cca", "cov": "covariance",
         "corrcoef": "covariance", "msid_score": "imd"}  # fmt: skip


@dataclass(frozen=True)
class Case:
    seed: int
    index: int
    interface: str
    measure: str
    n: int
    widths: tuple[tuple[int, ...], tuple[int, ...]]
    dtype: str
    layout: str
    batch: int | None = None
    options: dict = field(default_factory=dict)
    source: str = "synthetic"

    @property
    def like(self) -> str:
        """The measure of layersim that does this case's work."""
        return _LIKE.get(self.measure, self.measure)

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self.options.items())
        widths = " | ".join(",".join(map(str, side)) for side in self.widths)
        interface = self.interface + (f" by {self.batch}" if self.batch else "")
        data = f"{self.n} × {widths}, {self.source} {self.dtype}, {self.layout}"
        return f"{self.measure}{options and f'({options})'}, {interface}, {data}"


def _weighted(rng: np.random.Generator, weights: dict[str, float]) -> str:
    return str(rng.choice(list(weights), p=np.divide(list(weights.values()), sum(weights.values()))))


def _log_uniform(rng: np.random.Generator, low: int, high: int) -> int:
    return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))


def _options(rng: np.random.Generator, interface: str, measure: str, shape: str) -> dict:
    options: dict = {}
    if measure in ("cka", "hsic", "gram") and interface != "stream" and shape != "tall" and rng.random() < 0.4:
        options |= {"kernel": "rbf", "bandwidth": float(rng.choice([0.2, 0.5, 0.5, 1.0]))}
    if measure in ("cka", "hsic") and interface != "stream" and rng.random() < 0.3:
        options["debiased"] = True
    if measure == "svcca" and shape in ("wide", "language model"):
        options["components"] = 20
    if measure in ("neighborhood_overlap", "neighborhood_jaccard", "rank_similarity"):
        options |= {"k": int(rng.choice([5, 10, 30])), "metric": str(rng.choice(["euclidean", "euclidean", "cosine"]))}
    if measure == "rsa":
        options["method"] = str(rng.choice(["spearman", "pearson", "kendall"]))
        options["metric"] = str(rng.choice(["correlation", "cosine"]))
    if measure == "gulp":
        options["ridge"] = float(rng.choice([0, 1e-3]))
    return options


def _uses_sample_pairs(case: Case) -> bool:
    return case.like in (*SAMPLE_PAIRS, "gram") or "kernel" in case.options


def _is_defined(case: Case) -> bool:
    widths = [width for side in case.widths for width in side]
    if case.like in (*CORRELATIONS, *SPANS) and "components" not in case.options:
        return case.n >= 4 * max(widths)
    if case.like == "predictivity":  # NumPy takes no target that is constant in a fold
        return case.dtype != "bool" or case.n >= 200
    # Their rows must differ in more than length.
    if case.like in ("rsa", "cknna", *ROW_ANGLES) or case.options.get("metric") == "cosine":
        return min(widths) >= (64 if case.dtype == "bool" else 8)
    return not (_uses_sample_pairs(case) and case.dtype == "bool") or min(widths) >= 64


def numpy_seconds(case: Case) -> float:
    """A rough time for NumPy on two fast cores. It only bounds the draws, so it is the same on every machine."""
    (p, q), n = case.widths, case.n
    widths, cells = p + q, len(p) * len(q)
    in_double = (*CORRELATIONS, *SPANS, "covariance", "gram", "effective_rank")
    is_double = case.dtype in ("float64", "int32", "int64") or case.like in in_double
    rate = 1.6e11 if is_double else 3.2e11
    seconds = n * sum(width + 4 for width in widths) * (6e-9 if case.like == "gradient_cka" else 3e-9)
    over_samples = n * n * (sum(widths) / rate + (len(widths) + cells) * 5e-10)
    over_features = n * (2 * sum(p) * sum(q) + sum(width**2 for width in widths)) / rate
    over_features += (sum(p) * sum(q) + sum(width**2 for width in widths)) * (6e-9 if case.batch else 2e-9)
    if _uses_sample_pairs(case):
        seconds += 2 * over_samples + n * n * len(widths) * (3e-8 if case.like == "rsa" else 6e-9)
        seconds += n * n * cells * 2e-7 if case.options.get("method") == "kendall" else 0
    elif case.like in (*CORRELATIONS, *SPANS, "procrustes", "shape_distance"):
        seconds += min(over_features, over_samples) if case.like in ("svcca", "procrustes") else over_features
        sizes = widths if case.batch else [min(width, n) for width in widths]
        seconds += max(sizes) ** 3 * (len(widths) + cells) * (4e-10 if case.interface == "drop-in" else 1.2e-10)
    elif case.like in DIMENSIONS:
        seconds += n * p[0] * min(n, p[0]) / rate + min(n, p[0]) ** 3 * (1e-10 if is_double else 0)
    elif case.like == "match_units":
        seconds += sum(p) * sum(q) * (2 * n / rate + 3e-9) + n * cells * max(widths) * 3e-9
    elif case.like == "predictivity":  # 5 folds and 12 alphas, in float64
        ranks = [min(width, n) for width in q]
        seconds += sum(
            n * r * (2 * width + 120 * sum(p)) / 1.6e11 + r**3 * 1e-9 for r, width in zip(ranks, q, strict=True)
        )
        seconds += n * (len(q) * (sum(p) + 4 * len(p)) + len(p) * sum(ranks) / 4) * 2e-7
    elif case.like not in ("cosine", *ROW_ANGLES):
        seconds += over_features if case.batch or case.like == "covariance" else min(over_features, over_samples)
    return seconds + (n / case.batch * 1e-5 if case.batch else 0)


def _candidates(rng: np.random.Generator, seed: int, index: int) -> Iterator[Case]:
    """Cases of one interface and measure, trying many sizes of a shape before giving that shape up."""
    interface = _weighted(rng, INTERFACES)
    measure = str(rng.choice(MEASURES[interface]))
    layout = {"command": "memory map", "models": "C"}.get(interface) or _weighted(rng, LAYOUTS)
    while (dtype := _weighted(rng, DTYPES)) == "bfloat16" and interface in ("drop-in", "command"):
        pass  # neither .npy nor the published scripts know it
    if interface == "models":
        dtype = str(rng.choice(["float32", "float32", "float16"]))
    while True:
        shape = _weighted(rng, SHAPE_WEIGHTS)
        options = _options(rng, interface, measure, shape)
        n_range, p_range = SHAPES[shape]
        for _ in range(100):
            depths = rng.integers(2, 7, 2) if interface in ("grid", "models") else (1, 1)
            shared = _log_uniform(rng, *p_range) if measure in ("cosine", *ROW_ANGLES) or rng.random() < 0.4 else None
            widths = tuple(tuple(shared or _log_uniform(rng, *p_range) for _ in range(depth)) for depth in depths)
            batch = _log_uniform(rng, 1, 10_000) if interface == "stream" else None
            yield Case(
                seed, index, interface, measure, _log_uniform(rng, *n_range), widths, dtype, layout, batch, options
            )


def draw(seed: int, index: int, limit: float, sources: Sequence[str] = ("synthetic",)) -> Case:
    """Case `index` of a sweep whose cases each take NumPy at most about `limit` seconds. The sources take turns."""
    candidates = _candidates(np.random.default_rng([seed, index]), seed, index)
    case = next(case for case in candidates if _is_defined(case) and numpy_seconds(case) <= limit)
    return replace(case, source=sources[index % len(sources)])
