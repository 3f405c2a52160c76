"""Random pairs of layers, with a measure and a way to call it."""

import warnings
from dataclasses import dataclass

import numpy as np
from support import SAME_WIDTHS, Measure

import layersim as ls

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
    "integer": ((580, 800), (230, 420)),
}

FLOATS = ["float64", "float32", "float16"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"]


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
    if size == "integer":  # about the least on which each of these starts in int16
        rbf = {"kernel": "rbf", "bandwidth": source.choice([0.5, 0.5, 0.3, 1.0]), **kernel_options()}
        near = {"k": source.randint(1, 12), "metric": source.choice(["euclidean", "cosine"])}
        return source.choice(
            [Measure("cka", rbf), Measure("distance_correlation")] * 2
            + [Measure("cka", kernel_options()), Measure("match_units"), Measure("information_imbalance")]
            + [Measure("neighborhood_overlap", near), Measure("cknna", {"k": near["k"]})]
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
        if size == "integer":
            return source.choice(["float32"] * 6 + ["float16", "int8", "uint16"])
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
