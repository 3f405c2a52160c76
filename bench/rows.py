"""The benchmark table."""

import importlib
import json
import subprocess
import sys
from functools import partial

import numpy as np

import layersim as ls
from bench import baselines, clusters, grid_shuffles, models, peers, prediction
from bench.baselines import geometry, kernels, published
from bench.inputs import SAMPLES, WIDTH, Layers, SideBySide, resnet_stages
from bench.row import NUMPY, OURS, Contender, Row, calling

ALL_DEPTHS = (tuple(range(13)), tuple(range(7)))
LAST_DEPTHS = ((12,), (6,))
PAIR_OPERATIONS = SAMPLES * (2 * WIDTH) ** 2
WIDE_OPERATIONS = 2 * 1280**2 * 12_288
BATCH_ROWS = 256
SHUFFLES, TIMED_SHUFFLES = 999, 9
EPSILON = 1e-10


def _float64(measure: str = "cka", **options):
    return partial(baselines.float64_grid, measure=measure, **options)


def _ours(measure: str, **options) -> Contender:
    def score(x, y):
        result = getattr(ls, measure)(x, y, **options)
        return getattr(result, "mean", result)

    return calling(OURS, score)


def _pair(key: str, title: str, inputs: Layers, measure: str = "cka", options=None, others=(), **fields) -> Row:
    options = options or {}
    numpy = calling(NUMPY, partial(baselines.score, measure=measure, **options))
    return Row(key, title, inputs, [_ours(measure, **options), numpy, *others], _float64(measure, **options), **fields)


def _grid(key: str, title: str, inputs, others=(), measure: str = "cka", **fields) -> Row:
    ours = Contender(OURS, lambda a, b: lambda: ls.compare(a, b, measure=measure).values)
    numpy = Contender(NUMPY, lambda a, b: lambda: baselines.compare(a, b, measure))
    return Row(key, title, inputs, [ours, numpy, *others], _float64(measure), **fields)


def _stream(key: str, title: str, measure: str | None, dtype, **fields) -> Row:
    def batches(x, y):
        return ((x[i : i + BATCH_ROWS], y[i : i + BATCH_ROWS]) for i in range(0, len(x), BATCH_ROWS))

    def ours(x, y):
        stream = ls.Stream(measure)
        for batch in batches(x, y):
            stream.update(*batch)
        return stream.compare("cka").values

    contenders = [calling(OURS, ours), calling(NUMPY, lambda x, y: baselines.stream(batches(x, y), dtype=dtype))]
    return Row(key, title, Layers(), contenders, _float64(), PAIR_OPERATIONS, **fields)


def _memory(key: str, title: str, inputs: Layers, megabytes: float, measure: str, reference=None, **options) -> Row:
    return Row(key, title, inputs, [_ours(measure, **options)], reference, megabytes=megabytes)


def _of_first_repeat(measure: str):
    """Repeating every row equally often changes neither CKA nor CCA."""
    return lambda a, b: baselines.float64_grid([a[0][:SAMPLES]], [b[0][:SAMPLES]], measure)


def _wide_cka(a, b) -> float:
    first, second = (
        sum(kernels.linear_gram(part, np.float64) for part in np.array_split(x, 32, axis=1)) for x in (a[0], b[0])
    )
    return np.vdot(first, second) / np.linalg.norm(first) / np.linalg.norm(second)


def _numpy_shuffles(x, y) -> float:
    rng = np.random.default_rng(0)
    return max(baselines.score(x, y[rng.permutation(len(y))]) for _ in range(TIMED_SHUFFLES))


def _drop_in(module: str, call) -> Contender:
    """`call(module, x, y)` with a module of layersim.compat."""
    return Contender(OURS, lambda a, b: partial(call, importlib.import_module(f"layersim.compat.{module}"), *a, *b))


def _published_cca(x, y) -> float:
    return published.get_cca_similarity(x.T, y.T, EPSILON)["cca_coef1"].mean()


def _drop_in_cca(cca_core, x, y) -> float:
    return cca_core.get_cca_similarity(x.T, y.T, EPSILON, verbose=False)["cca_coef1"].mean()


def _command_line() -> Row:
    def python(*arguments):
        return json.loads(subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout)

    def mapped(paths):
        return [np.load(path, mmap_mode="r") for path in paths]

    script = "import sys, numpy, layersim; print(layersim.cka(*(numpy.load(f, mmap_mode='r') for f in sys.argv[1:])))"
    contenders = [
        calling(OURS, lambda x, y: python("-m", "layersim", "compare", x, y, "--json")[0]["values"]),
        calling("Python call", lambda x, y: ls.cka(*mapped([x, y]))),
        calling("Python script", lambda x, y: python("-c", script, x, y)),
    ]
    title = "command line, linear CKA, 20,480 × 768"
    reference = lambda a, b: baselines.float64_grid(mapped(a), mapped(b))  # noqa: E731
    return Row("cli", title, Layers().paths, contenders, reference, extra_seconds=0.3, rival="Python call")


def _alternating(library: str) -> Row:
    """Whether either side suffers from the other's idle threads: the ratio is 1 if neither does."""

    def product(a, _):
        x = importlib.import_module(library).asarray(a[0])
        return lambda: (x[:1024] @ x[:WIDTH].T)[0, 0]

    def both(a, b):
        multiply = product(a, b)
        return lambda: (multiply(), ls.cka(a[0], b[0]))[1]

    contenders = [
        Contender(OURS, both, requires=library),
        Contender("without the product", lambda a, b: lambda: ls.cka(a[0], b[0]), has_floor=False),
        Contender("the product", product, requires=library, reference=False),
    ]
    title = f"linear CKA, 4,096 × 768, alternating with a {library} product"
    return Row(f"after-{library}", title, Layers(4096), contenders, _float64(), floor="the product")


def _pytorch_cka(**fields) -> Contender:
    return Contender("pytorch-cka", peers.pytorch_cka, "cka", reference=_float64(debiased=True), **fields)


_ELSEWHERE = {"speedup_avx2": 2, "speedup_unfolded": 2.5}
# A language model's few huge values strain the guards of reduced precision.
_WIDE = Layers(1280, 12_288)
_TARGETS = [
    _pair("1", "linear CKA, 20,480 × 768", Layers(), others=[Contender("torch", peers.torch_cka, "torch")],
          operations=PAIR_OPERATIONS, speedup=3.5, **_ELSEWHERE),
    _pair("2", "linear CKA, 327,680 × 48", Layers(327_680, 48), operations=327_680 * 96**2, speedup=6),
    _pair("3", "linear CKA, 20,480 × 768, float64", Layers(dtype="float64"),
          operations=PAIR_OPERATIONS, arithmetic="float64", speedup=1.5),
    _pair("4", "linear CKA, 200 × 64", Layers(200, 64), operations=200 * 128**2, arithmetic="float32", speedup=2),
    _grid("5", "CKA grid, 13 × 7 layers of 20,480 × 768", Layers(depths=ALL_DEPTHS),
          operations=SAMPLES * (2 * 91 + 20) * WIDTH**2, speedup=3.5, **_ELSEWHERE),
    _stream("6", 'Stream("cka"), 20,480 × 768 in batches of 256', "cka", None, speedup=3),
    _stream("6b", "Stream(), the same against float64 NumPy", None, np.float64, arithmetic="float64", speedup=1.8),
    _pair("7", "mean CCA, 20,480 × 768", Layers(), "cca", others=[Contender("cca-zoo", peers.cca_zoo, "cca_zoo", True)],
          operations=PAIR_OPERATIONS, arithmetic="float64", speedup=3),
    _pair("7b", "mean CCA, the same on the last layers", Layers(depths=LAST_DEPTHS), "cca",
          operations=PAIR_OPERATIONS, arithmetic="float64", speedup=2),
    _pair("8", "SVCCA, 20,480 × 768", Layers(), "svcca", operations=PAIR_OPERATIONS, arithmetic="float64", speedup=2),
    Row("9", "covariance, 20,480 × 768", Layers(),
        [calling(OURS, lambda x, _: ls.covariance(x)), calling(NUMPY, lambda x, _: np.cov(x, rowvar=False))],
        lambda a, _: baselines.covariance(a[0]), SAMPLES * WIDTH**2, "float64", speedup=1.8,
        error_unit=lambda c: np.sqrt(np.outer(np.diag(c), np.diag(c)))),
    _pair("10", "linear CKA, 1,280 × 12,288", _WIDE, others=[_pytorch_cka()], operations=WIDE_OPERATIONS, speedup=2.5),
    _pair("10b", "debiased CKA of the same", _WIDE, "cka", {"debiased": True}, operations=WIDE_OPERATIONS),
    _grid("11", "CKA grid, 13 × 7 layers of 4,096 × 768", Layers(4096, depths=ALL_DEPTHS), [_pytorch_cka(slow=True)],
          operations=4096**2 * (20 * WIDTH + 91 + 20), speedup=3),
    _pair("12", "RBF CKA with the median, 10,000 × 768", Layers(10_000), "cka", {"kernel": "rbf"},
          [Contender("ckatorch", peers.ckatorch_rbf, "ckatorch", True)],
          operations=2 * 10_000**2 * WIDTH, speedup=4, **_ELSEWHERE),
    _pair("13", "neighbourhood overlap, k = 30, 20,480 × 768", Layers(), "neighborhood_overlap",
          others=[Contender("scikit-learn", peers.scikit_learn_overlap, "sklearn", True),
                  Contender("faiss", peers.faiss_overlap, "faiss", True)],
          operations=2 * SAMPLES**2 * WIDTH, speedup=9),
    _pair("14", "IMD, 10,000 × 768", Layers(10_000), "imd", others=[Contender("xgfs/imd", peers.xgfs_imd, "msid.slq")],
          operations=2 * 10_000**2 * WIDTH, speedup=12, rival="xgfs/imd"),
    _grid("15", "Procrustes grid, 13 × 7 layers of 20,480 × 768", Layers(depths=ALL_DEPTHS), measure="procrustes",
          operations=SAMPLES * 2 * 91 * WIDTH**2, speedup=2.5),
    _grid("16", "CCA grid of the same", Layers(depths=ALL_DEPTHS), measure="cca", speedup=3.5),
    _pair("17a", "RBF CKA, 1,280 × 12,288", _WIDE, "cka", {"kernel": "rbf"},
          operations=WIDE_OPERATIONS, speedup=2.5),
    _pair("17b", "distance correlation, 1,280 × 12,288", _WIDE, "distance_correlation",
          operations=WIDE_OPERATIONS, speedup=2.5),
    _pair("17c", "neighbourhood overlap, 1,280 × 12,288", _WIDE, "neighborhood_overlap",
          operations=WIDE_OPERATIONS, speedup=2.5),
    _pair("18", "debiased HSIC, 20,480 × 768", Layers(), "hsic", {"debiased": True},
          operations=PAIR_OPERATIONS / 2, speedup=2.5, error_unit=np.abs),
    _pair("20", "linear CKA, 20,480 × 4,096", SideBySide(4096), operations=SAMPLES * (2 * 4096) ** 2, speedup=4),
    _pair("21", "SVCCA, 20,480 × 2,048", SideBySide(2048), "svcca",
          operations=SAMPLES * (2 * 2048) ** 2, arithmetic="float64", speedup=2.5),
    grid_shuffles.ROW,
    _grid("23", "CKNNA grid, 13 × 7 layers of 4,096 × 768", Layers(4096, depths=ALL_DEPTHS), measure="cknna",
          operations=20 * 4096**2 * WIDTH, arithmetic="int8", speedup=5),
    _pair("24", "information imbalance, 20,480 × 768", Layers(), "information_imbalance",
          operations=2 * SAMPLES**2 * WIDTH, speedup=4),
]  # fmt: skip


def _dimension(measure: str) -> Row:
    ours, numpy = getattr(ls, measure), getattr(geometry, measure)
    contenders = [calling(OURS, lambda x, _: ours(x)), calling(NUMPY, lambda x, _: numpy(x))]
    reference = lambda a, _: numpy(a[0].astype(np.float64))  # noqa: E731
    return Row(measure, f"{measure}, 20,480 × 768", Layers(), contenders, reference, speedup=2, error_unit=np.abs)


_GEOMETRY = [
    *(_pair(measure, f"{measure}, 20,480 × 768", Layers(), measure, speedup=2)
      for measure in ("row_cosine", "angular_distance", "shape_distance", "gulp", "eigenspace_overlap")),
    *map(_dimension, ("participation_ratio", "effective_rank")),
    _pair("kendall", "Kendall's RSA, 2,000 × 768", Layers(2000), "rsa", {"method": "kendall"}, speedup=2),
]  # fmt: skip

_MEMORY = [
    _memory("m1", "linear CKA, 163,840 × 768", Layers(8 * SAMPLES), 150, "cka", _of_first_repeat("cka")),
    _memory("m2", "mean CCA, 163,840 × 768", Layers(8 * SAMPLES), 150, "cca", _of_first_repeat("cca")),
    _memory("m3", "RBF CKA, 50,000 × 256", Layers(50_000, 256), 300, "cka", kernel="rbf"),
    _memory("m4", "neighbourhood overlap, 50,000 × 256", Layers(50_000, 256), 300, "neighborhood_overlap"),
    _memory("m5", "linear CKA, 512 × 800,000", Layers(512, 800_000), 300, "cka", _wide_cka),
]

_INTERFACES = [
    Row("shuffles", "999 permutations of linear CKA, 2,000 × 768", Layers(2000),
        [calling(OURS, lambda x, y: ls.permutation_test(x, y, permutations=SHUFFLES).score),
         calling(NUMPY, _numpy_shuffles, share=TIMED_SHUFFLES / SHUFFLES, reference=False)],
        _float64(), speedup=10),
    Row("kornblith", "drop-in feature_space_linear_cka, 20,480 × 768", Layers(),
        [_drop_in("kornblith", lambda module, x, y: module.feature_space_linear_cka(x, y)),
         calling(NUMPY, published.feature_space_linear_cka)],
        _float64(), PAIR_OPERATIONS, speedup=2),
    Row("cca_core", "drop-in get_cca_similarity, 20,480 × 768", Layers(),
        [_drop_in("cca_core", _drop_in_cca), calling(NUMPY, _published_cca)],
        lambda a, b: _published_cca(a[0], b[0]), PAIR_OPERATIONS, "float64", speedup=1.5),
    _command_line(),
    _alternating("numpy"),
    _alternating("torch"),
]  # fmt: skip

_MODELS = [
    _grid("stages", "CKA grid, 2 × 3 flattened ResNet-50 stages of 128 images", resnet_stages, needs_models=True),
    *models.ROWS,
]

_LISTS = {"targets": _TARGETS, "memory": _MEMORY, "interfaces": _INTERFACES, "models": _MODELS}
_TARGETS += prediction.ROWS
_LISTS["geometry"] = _GEOMETRY
_LISTS["dask"] = [clusters.on_cluster(f"31-{row.key}", row) for row in _TARGETS if row.key in ("1", "7", "12", "13")]
GROUPS = {name: [row.key for row in rows] for name, rows in _LISTS.items()}
ROWS = {row.key: row for rows in _LISTS.values() for row in rows}
