"""Random cases on which the core must agree with the reference, and a command that runs any number of them.

    python tests/differential.py --cases 5000 --seed 1
    LAYERSIM_ISA=avx2 python tests/differential.py --cases 100 --seed 2 --size tall

It prints each measure's worst error, and each failing case as an expression that `evaluate` takes. Rows that start
with ~ count the cases that miss the promise for a reason that docs/promises.md gives as a limit. Each such
excuse bounds the error, none covers a missing score, and a run fails if too many cases need one.
"""

import argparse
import dataclasses
import json
import math
import random
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support import SAME_WIDTHS, Measure

import layersim as ls
from layersim.reference._dissimilarities import _dissimilarities

# Each kind of values is a function of a generator and of Gaussian values that the two layers partly share.
KINDS = {
    "gaussian": lambda rng, z: z,
    "relu": lambda rng, z: np.maximum(z, 0),
    "layer norm": lambda rng, z: (z - z.mean(1, keepdims=True)) / (z.std(1, keepdims=True) + 1e-5),
    "graded columns": lambda rng, z: z * np.geomspace(1, 1e-4, z.shape[1]),
    "decaying spectrum": lambda rng, z: np.cumsum(z, axis=1),
    "low rank": lambda rng, z: z[:, :3] @ rng.standard_normal((z[:, :3].shape[1], z.shape[1])),
    "weak directions": lambda rng, z: z[:, :1] + z * 10 ** rng.uniform(-4, -1),
    "dead columns": lambda rng, z: np.where(rng.random(z.shape[1]) < 0.3, 0.1, z),
    "repeated columns": lambda rng, z: z[:, rng.integers(z.shape[1], size=z.shape[1])],
    "repeated rows": lambda rng, z: z[rng.integers(len(z) // 3 + 2, size=len(z)) % len(z)],
    # The rest are built against products in reduced precision.
    "one-hot": lambda rng, z: (z == z.max(1, keepdims=True)) * 1.0,
    "sparse": lambda rng, z: z * (z > 2),
    "two values": lambda rng, z: np.where(z > rng.uniform(-1, 1), 0.7, -0.3),
    "few values": lambda rng, z: np.round(z) / 3,
    "spikes on a plateau": lambda rng, z: np.where(z > 2.3, 2 ** rng.uniform(11, 13), 1) * np.sign(z[:, :1]),
    "one repeated factor": lambda rng, z: np.sign(z[:, :1]) * np.ones(z.shape[1]) + z * 1e-3,
    "heavy tails": lambda rng, z: z / (np.abs(rng.standard_normal(z.shape)) + 1e-4),
    "heavy rows": lambda rng, z: z * np.exp(2 * z[:, :1].clip(-4, 4)),
    "near-duplicate rows": lambda rng, z: z[np.arange(len(z)) % 7] + z * 10 ** rng.uniform(-6, -2),
    "far clusters": lambda rng, z: z + 10 ** rng.uniform(1, 4) * np.sign(z[:, :1]),
    "drift": lambda rng, z: z + np.linspace(0, 10 ** rng.uniform(0, 4), len(z))[:, None],
    "massive activations": lambda rng, z: (
        z
        + np.outer(
            rng.random(len(z)) < 10 ** rng.uniform(-3, 0), 10 ** rng.uniform(1, 4) * (rng.random(z.shape[1]) < 0.02)
        )
    ),
    "clusters": lambda rng, z: z / 3 + z[rng.integers(len(z) // 8 + 2, size=len(z)) % len(z)],
    "nearly orthogonal rows": lambda rng, z: np.eye(*z.shape) + z * 10 ** rng.uniform(-4, -1),
}

LAYOUTS = {
    "C": lambda x: x,
    "Fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "every other": lambda x: x.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "swapped bytes": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}

# The ranges of rows and of columns. All but the first reach the kernels of reduced precision.
SIZES = {
    "small": ((4, 300), (1, 100)),
    "tall": ((2_000, 30_000), (2, 200)),
    "wide": ((20, 300), (2_000, 12_000)),
    "broad": ((400, 1_200), (1_000, 6_000)),
    "square": ((700, 2_500), (30, 800)),
    "deep": ((4_096, 6_000), (128, 300)),
}

FLOATS = ["float64", "float32", "float16"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"]

STATUSES = ["scored", "undefined", "no promise", "failed"]
# Of a run that draws all the measures, beyond a few cases for chance.
MOST_EXCUSED_SHARE, EXCUSED_BY_CHANCE = 0.003, 3
NARROW_TOLERANCE = 5e-6


@dataclass(frozen=True)
class Layer:
    width: int
    kind: str
    dtype: str
    layout: str
    offset: float
    scale: float
    outlier: str | None

    def build(self, rng, factors, outlying_row):
        n = len(factors)
        shared = factors @ rng.standard_normal((factors.shape[1], self.width)) / 2
        x = np.array(KINDS[self.kind](rng, (shared + rng.standard_normal((n, self.width))) / 1.4), order="C")
        places = {"row": outlying_row, "first row": 0, "rows": np.s_[::128], "column": np.s_[:, 0], "entry": (-1, -1)}
        if self.outlier:
            x[places[self.outlier]] *= 3000
        return self.converted((x + self.offset) * self.scale)

    def converted(self, x):
        if self.dtype == "bool":
            return x > np.median(x)
        if self.dtype in FLOATS:
            largest = np.finfo(self.dtype).max
            return x.clip(-largest, largest).astype(self.dtype)
        limits = np.iinfo(self.dtype)
        return np.round(x * 20 / self.scale).clip(limits.min, min(limits.max, 2**53)).astype(self.dtype)


@dataclass(frozen=True)
class Case:
    measure: Measure
    n: int
    x: Layer
    y: Layer
    relation: str
    sort: bool
    interface: str
    batch: int
    threads: int
    precision: str | None
    seed: int
    memory: str | None = None  # a setting, under which even small work is planned

    def layers(self):
        rng = np.random.default_rng(self.seed)
        factors, row = rng.standard_normal((self.n, 4)), rng.integers(self.n)
        x = self.x.build(np.random.default_rng([self.seed, 0]), factors, row)
        if self.relation == "independent":
            factors, row = rng.standard_normal((self.n, 4)), rng.integers(self.n)
        y = self.y.build(np.random.default_rng([self.seed, self.relation != "same noise"]), factors, row)
        order = np.argsort(x[:, 0], kind="stable") if self.sort else slice(None)
        return LAYOUTS[self.x.layout](x[order]), LAYOUTS[self.y.layout](y[order])

    def score(self, x, y):
        with ls.config(threads=self.threads, precision=self.precision, memory=self.memory):
            if self.interface == "pair":
                return self.measure.pair(x, y)
            if self.interface == "grid":
                return self.measure.grid(x, y)
            if self.interface == "one side":
                return ls.compare({"x": x, "y": y}, measure=self.measure.name, **self.measure.options)["x", "y"]
            stream = ls.Stream("cka" if self.interface == "cka stream" else None)
            other = ls.Stream("cka" if self.interface == "cka stream" else None)
            for start in range(0, self.n, self.batch):
                receiver = other if self.interface == "merged streams" and 2 * start >= self.n else stream
                receiver.update({"x": x[start : start + self.batch]}, {"y": y[start : start + self.batch]})
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ls.UndefinedScoreWarning)
                grid = (other + stream if other.n else stream).compare(self.measure.name, **self.measure.options)
            if grid.undefined:
                raise ValueError(grid.undefined)
            return grid["x", "y"]


def draw_measure(source, n, size):
    def kernel_options():
        return {"debiased": True} if source.random() < 0.5 else {}

    from_moments = [
        lambda: Measure("cka"),
        lambda: Measure("cka", {"debiased": True}),
        lambda: Measure("hsic", kernel_options()),
        lambda: Measure(source.choice(["cca", "cca_r2"]), source.choice([{}, {}, {"ridge": 1e-3}, {"ridge": 1.0}])),
        lambda: Measure(
            source.choice(["svcca", "svcca_r2"]), source.choice([{}, {"variance": 0.8}, {"components": 3}])
        ),
        lambda: Measure("pwcca"),
        lambda: Measure("regression_r2"),
        lambda: Measure("procrustes"),
        lambda: Measure("cosine"),
        lambda: Measure("match_units", source.choice([{}, {}, {"one_to_one": True}] if size == "small" else [{}])),
        lambda: Measure("predictivity", source.choice([{}, {}, {"folds": 2}, {"folds": 7}])),
        lambda: Measure(source.choice(["row_cosine", "angular_distance"])),
        lambda: Measure("shape_distance"),
        lambda: Measure("gulp", source.choice([{}, {}, {"ridge": 1e-10}, {"ridge": 1e-4}, {"ridge": 1.0}])),
        lambda: Measure("eigenspace_overlap"),
    ]
    bandwidth = source.choice([0.5, 0.5, 0.02, 0.1, 0.2, 2.0, 1000.0])
    k = source.randint(1, min(n - 1, 40))
    from_pairs = [
        lambda: Measure("cka", {"kernel": "rbf", "bandwidth": bandwidth, **kernel_options()}),
        lambda: Measure(source.choice(["cka", "hsic"]), {"kernel": "rbf", "bandwidth": bandwidth, **kernel_options()}),
        lambda: Measure("gradient_cka", kernel_options()),
        lambda: Measure("neighborhood_overlap", {"k": k, "metric": source.choice(["euclidean", "cosine"])}),
        lambda: Measure(
            source.choice(["neighborhood_jaccard", "rank_similarity"]),
            {"k": k, "metric": source.choice(["euclidean", "cosine"])},
        ),
        lambda: Measure("cknna", {"k": k}),
        lambda: Measure("information_imbalance", {"k": source.choice([1, k])}),
        lambda: Measure("imd", {"k": min(n - 1, source.choice([5, 5, 2, 10]))}),
        lambda: Measure("distance_correlation"),
        lambda: Measure(
            "rsa",
            {
                "method": source.choice(["spearman", "pearson", "kendall"]),
                "metric": source.choice(["correlation", "cosine", "euclidean"]),
            },
        ),
    ]
    if size == "deep":  # where grids of correlations take int16, and short lists of neighbours int8
        options = source.choice([{}, {}, {"ridge": 1e-3}])
        near = {"k": source.randint(1, 4), "metric": source.choice(["euclidean", "cosine"])}
        return source.choice(
            [Measure("cca", options), Measure("cca_r2", options), Measure("svcca"), Measure("procrustes")] * 3
            + [Measure("hsic", kernel_options()), Measure("neighborhood_overlap", near)]
        )
    return source.choice(from_moments if size == "tall" else from_moments + from_pairs)()


def draw_layer(source, width, dtype):
    exponent = {"float64": 100, "float32": 20}.get(dtype, 0)
    return Layer(
        width=width,
        kind=source.choice(list(KINDS)),
        dtype=dtype,
        layout=source.choice(["C"] * 4 + list(LAYOUTS)),
        offset=source.choice([0.0, 0.0, 0.0, 1.0, 10.0, 100.0] + ([1e4] if exponent else [])),
        scale=10.0 ** source.choice([0, 0, -exponent, exponent]),
        outlier=source.choice([None] * 8 + ["row", "first row", "rows", "column", "entry"]),
    )


def draw_case(source, size):
    """A case of one of `SIZES`, from anything with the methods of `random.Random`."""

    def spread_over(low, high):
        return round(low * (high / low) ** source.random())

    def draw_dtype():
        common = ["float64", "float32"] if size == "small" else ["float32"] * 5 + ["float64"]
        return source.choice(common if source.random() < 0.8 else FLOATS + INTEGERS)

    rows, columns = SIZES[size]
    n = spread_over(*rows)
    measure = draw_measure(source, n, size)
    x = draw_layer(source, spread_over(*columns), draw_dtype())
    width = x.width if measure.name in SAME_WIDTHS or source.random() < 0.3 else spread_over(*columns)
    y = draw_layer(source, width, x.dtype if source.random() < 0.8 else draw_dtype())
    if source.random() < 0.4:  # Errors that the two layers share are the ones that add up.
        y = Layer(**{**vars(y), "kind": x.kind, "outlier": x.outlier})
    interfaces = ["pair", "grid"]
    if measure.streams and size != "wide":
        interfaces += ["stream", "merged streams"] + ["cka stream"] * 2 * (measure == Measure("cka"))
    if size == "deep" and measure.whitens:
        interfaces = ["one side"]
    return Case(
        measure=measure,
        n=n,
        x=x,
        y=y,
        relation=source.choice(["shared factors", "shared factors", "independent", "same noise"]),
        sort=source.random() < 0.2,
        interface=source.choice(interfaces),
        batch=spread_over(n // 100 + 1, n),
        threads=source.choice([1, 2, 2, 3, 8]),
        precision="double" if source.random() < 0.05 else None,
        seed=source.randrange(2**31),
        memory=None if source.random() < 0.5 else "4GB",
    )


def singular_values(x, *, unit_columns, centred=True):
    x = x.astype(np.float64)
    x = x[:, (x != x[0] * centred).any(axis=0)]
    for _ in range(2 * centred):
        x = x - x.mean(axis=0)
    if unit_columns:
        x /= np.linalg.norm(x, axis=0)
    values = np.linalg.svd(x, compute_uv=False)
    return values / values[0] if len(values) else np.ones(1)


@dataclass(frozen=True)
class Excuse:
    """A limit of accuracy that a case falls under, and the most error that it can account for."""

    reason: str
    most_error: float


def excuses(case, x, y):
    measure, options = case.measure, case.measure.options
    for layer in (x, y):
        if options.get("method") in ("spearman", "kendall") and gap_of_one_tie(layer, options["metric"]):
            yield Excuse("two dissimilarities lie at the edge of a tie", NARROW_TOLERANCE)
        if "debiased" in options and "bandwidth" in options and vanishing_kernel(layer, options):
            yield Excuse("debiasing cancels five digits of an RBF kernel", 1e-8)
    if options.get("metric") == "cosine" and "k" in options:
        # Each neighbour that could be another moves the score by one part in nk.
        swaps = sum(ties_among_parallel_rows(layer, options["k"]) for layer in (x, y))
        yield Excuse("cosines tie among nearly parallel rows", swaps / (len(x) * options["k"]) * (1 + 1e-9))
    if measure.name == "distance_correlation" and measure.expected(x, y) < 1e-6:
        yield Excuse("a distance correlation is the root of next to nothing", 1e-7)
    if measure.whitens:
        for layer in [y] if measure.name == "regression_r2" else [x, y]:
            yield from (Excuse(reason, NARROW_TOLERANCE) for reason in weak_directions(measure, layer))
    if measure.name == "pwcca" and undetermined_weights(x, y):
        yield Excuse("two correlations lie at the edge of a tie", NARROW_TOLERANCE)


def gap_of_one_tie(x, metric):
    """Rounding decides whether two dissimilarities tie, if their gap is the largest that does."""
    values = np.sort(_dissimilarities(x.astype(np.float64), "x", metric)[np.triu_indices(len(x), 1)])
    widest = np.maximum(1e-12 * values[1:], 1e-15 * (metric != "euclidean"))
    return (np.abs(np.diff(values) - widest) < 0.005 * widest).any()


def vanishing_kernel(x, options):
    """Rounding the kernel's entries to float64 already costs the promise, in the reference too."""
    entries = ls.reference.gram(x, kernel="rbf", bandwidth=options["bandwidth"], center=False)
    entries = entries[np.triu_indices(len(x), 1)]
    return ls.reference.hsic(x, x, **options) < 1e-10 * min(np.mean(entries**2), np.mean((1 - entries) ** 2))


def too_weak_for_a_stream(case, x, y, refusal):
    """Why a stream may decline to give a score, or None. It must say so, and its remedy must give the right one."""
    if "pass whole arrays to compare" not in refusal:
        return None
    if evaluate(dataclasses.replace(case, interface="grid")).status not in ("scored", "no promise"):
        return None
    for layer in (x, y):
        if case.measure.whitens:
            values = whitened_spectrum(case.measure, layer)
            if values[values > 1e-6 / 3][-1] < (1e-2 if case.measure.name == "pwcca" else 1e-4):
                return "a stream declines an ill-conditioned layer"
        elif "debiased" in case.measure.options and layer.any():
            scaled = layer.astype(np.float64) / np.abs(layer).max()
            if ls.reference.hsic(scaled, scaled) > 1e4 * ls.reference.hsic(scaled, scaled, debiased=True):
                return "a stream declines a debiased score that cancels"
    return None


def whitened_spectrum(measure, layer):
    principal = measure.name.startswith("svcca")
    return singular_values(layer, unit_columns=not principal, centred=measure.name != "eigenspace_overlap")


def weak_directions(measure, layer):
    principal = measure.name.startswith("svcca")
    values = whitened_spectrum(measure, layer)
    kept = np.count_nonzero(values > 1e-6)
    if principal:
        kept = ls.reference.svcca(layer, layer, **measure.options).ranks[0]
        if values[kept - 1] ** 2 - np.append(values, 0)[kept] ** 2 < min(1e-7, values[kept - 1] ** 2 / 100):
            yield "the last principal component kept nearly ties with the next"
        values = values[: kept + 1]
    if ((values > 1e-6 / 3) & (values < 3e-6)).any():
        yield "a singular value lies within a factor of three of the cut"
    if values[kept - 1] < 1e-4:
        yield "the condition number exceeds 1e4, in float64"


def ties_among_parallel_rows(x, k):
    """How many neighbours could be others. Scaling rows to unit length rounds them by 1e-16, which is more than 40
    bits of a small angle can absorb."""
    x = x.astype(np.float64)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    swaps = 0
    for row in x:
        _, *distances = np.sort(np.linalg.norm(x - row, axis=1))
        tied = np.abs(distances - distances[k - 1]) < 1e-15
        swaps += min(tied[:k].sum(), tied[k:].sum()) if 1e-15 < distances[k - 1] < 1e-2 else 0
    return swaps


def undetermined_weights(x, y):
    gaps = -np.diff(ls.reference.cca(x, y).correlations, append=0)
    return ((gaps > 1e-8 / 3) & (gaps < 3e-8)).any()


@dataclass(frozen=True)
class Outcome:
    """One of `STATUSES`, with the evidence. "undefined" means that the core and the reference both say so."""

    status: str
    tolerance: float
    error: float = 0.0
    detail: str = ""


def evaluate(case):
    x, y = case.layers()
    tolerance = case.measure.tolerance(*(layer.astype(np.float64) if case.precision else layer for layer in (x, y)))

    def attempt(score):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                warnings.simplefilter("ignore", ls.InterpretationWarning)
                return score(x, y), ""
        except ValueError as error:
            return math.nan, f" ({error})"

    (value, refusal), (expected, cause) = attempt(case.score), attempt(case.measure.expected)
    failure = f"got {value}{refusal}, expected {expected}{cause}"
    if math.isnan(value) or math.isnan(expected):
        # A grid says why in a warning, and any other call in its error.
        if math.isnan(value) and cause and (refusal or case.interface in ("grid", "one side")):
            return Outcome("undefined", tolerance)
        if not cause and (reason := too_weak_for_a_stream(case, x, y, refusal)):
            return Outcome("no promise", tolerance, detail=reason)
        return Outcome("failed", tolerance, math.nan, failure)
    error = case.measure.error(value, x, y, expected)
    if (
        case.measure.name in ("hsic", "imd", "cknna", "information_imbalance", "shape_distance", "gulp")
        or abs(value) <= 1
    ):
        if error <= tolerance:
            return Outcome("scored", tolerance, error)
        for excuse in excuses(case, x, y):
            if error <= excuse.most_error:
                return Outcome("no promise", tolerance, error, excuse.reason)
    return Outcome("failed", tolerance, error, failure)


def too_many_excuses(excused, cases):
    return excused > MOST_EXCUSED_SHARE * cases + EXCUSED_BY_CHANCE


def label(case, outcome):
    """The row of the report: the measure, its options that change the arithmetic, and the promise."""
    if outcome.status == "no promise":
        return f"~ {outcome.detail}"
    options = case.measure.options
    words = [case.measure.name.removesuffix("_r2") if "cca" in case.measure.name else case.measure.name]
    words += [options["kernel"]] if "kernel" in options else []
    words += [option for option in ("debiased", "ridge") if option in options]
    return f"{' '.join(words)}, promised {outcome.tolerance:.0e}"


def print_report(totals):
    width = max(map(len, totals))
    print("measure".ljust(width), *(f"{heading:>11}" for heading in [*STATUSES, "worst error"]))
    for name, row in sorted(totals.items()):
        print(name.ljust(width), *(f"{row[status]:>11}" for status in STATUSES), f"{row['worst error']:>11.1e}")
    print("all".ljust(width), *(f"{sum(row[status] for row in totals.values()):>11}" for status in STATUSES))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--measures", nargs="+", metavar="NAME", help="draw only these")
    parser.add_argument("--totals", type=Path, help="a JSON file that gathers the results of several runs")
    arguments = parser.parse_args()

    totals = json.loads(arguments.totals.read_text()) if arguments.totals and arguments.totals.exists() else {}
    source = random.Random(f"{arguments.size} {arguments.seed}")
    for _ in range(arguments.cases):
        case = draw_case(source, arguments.size)
        while arguments.measures and case.measure.name not in arguments.measures:
            case = draw_case(source, arguments.size)
        try:
            outcome = evaluate(case)
        except Exception as error:  # One crash should not hide the other cases.
            outcome = Outcome("failed", math.nan, math.nan, repr(error))
        row = totals.setdefault(label(case, outcome), dict.fromkeys([*STATUSES, "worst error"], 0))
        row[outcome.status] += 1
        if outcome.error > row["worst error"]:
            row["worst error"] = outcome.error
        if outcome.status == "failed":
            print(f"FAILED by {outcome.error:.1e}: {outcome.detail}\n  {case}", flush=True)
    if arguments.totals:
        arguments.totals.write_text(json.dumps(totals))

    print_report(totals)
    counts = {status: sum(row[status] for row in totals.values()) for status in STATUSES}
    if excessive := not arguments.measures and too_many_excuses(counts["no promise"], sum(counts.values())):
        print(f"FAILED: over {MOST_EXCUSED_SHARE:.1%} of the cases needed an excuse")
    return int(excessive or counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
