"""Values on which careless arithmetic loses digits, each through the pair call, the grid and the stream."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from support import (
    ALL_MEASURES,
    CKA,
    DEBIASED_CKA,
    RBF_CKA,
    SECOND_MOMENT_MEASURES,
    Measure,
    check_everywhere,
    each,
    interfaces,
    related,
    rotation,
    streamed,
)

import layersim as ls
from layersim import reference

LINEAR = [measure for measure in SECOND_MOMENT_MEASURES if not measure.whitens]

# Small layers take float64 products whatever their type, so each input also comes tall and wide.
SHAPED = pytest.mark.parametrize(
    ("measure", "shape"),
    [(measure, (120, 10)) for measure in ALL_MEASURES]
    + [(measure, (6000, 40)) for measure in SECOND_MOMENT_MEASURES]
    + [(measure, (70, 5000)) for measure in (CKA, DEBIASED_CKA, RBF_CKA, Measure("procrustes"))],
    ids=str,
)


def check(measure, x, y):
    if x.shape[1] > len(x):  # A stream would need p × p moments.
        measure.check(x, y, measure.pair(x, y), measure.grid(x, y))
    else:
        check_everywhere(measure, x, y)


@SHAPED
@pytest.mark.parametrize(("mean", "spread"), [(1e4, 1), (0.5, 1e-4)])
def test_a_mean_far_above_the_spread(measure, shape, mean, spread):
    check(measure, *((mean + spread * layer).astype(np.float32) for layer in related(*shape)))


@SHAPED
@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 1e20), (np.float64, 1e100)])
def test_opposite_extreme_scales(measure, shape, dtype, scale):
    x, y = related(*shape)
    check(measure, (x * scale).astype(dtype), (y / scale).astype(dtype))


@each([measure for measure in LINEAR if measure.name == "hsic"])
def test_an_hsic_beyond_float64_is_refused(measure):
    x, y = related(60, 5)
    for score in [*interfaces(measure), measure.expected]:
        with pytest.raises(ValueError, match="too large"):
            score(x * 1e100, y * 1e100)


@each([measure for measure in ALL_MEASURES if measure.name != "hsic"])
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e37), ("f4", 1e-41), ("f8", 1e307), ("f8", 1e-310)])
def test_the_ends_of_the_floating_point_range(measure, dtype, scale):
    x, y = related(60, 5)
    check(measure, (x * scale).astype(dtype), y.astype(dtype))


NARROW_TYPES = {
    "float16 near 60,000": lambda x: (60_000 + 300 * x).astype(np.float16),
    "bfloat16": lambda x: x.astype(pytest.importorskip("ml_dtypes").bfloat16),
    "uint8": lambda x: (100 + 30 * x).clip(0, 255).astype(np.uint8),
    "int64": lambda x: (1e15 + 1e3 * x).astype(np.int64),
    "bool": lambda x: x > 1,
}


@each(ALL_MEASURES)
@pytest.mark.parametrize("kind", NARROW_TYPES)
def test_other_types(measure, kind):
    check(measure, *map(NARROW_TYPES[kind], related(3000 if measure.streams else 100, 24)))


@SHAPED
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("place", [np.s_[:, 3], np.s_[0], np.s_[-9]], ids=["feature", "first sample", "late sample"])
def test_one_feature_or_sample_3000_times_the_rest(measure, shape, dtype, place):
    x, y = related(*shape, dtype=dtype)
    x[place] *= 3000
    y[place] *= 3000
    check(measure, x, y)


@pytest.mark.parametrize("name", ["cka", "hsic"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("bandwidth", [0.02, 0.1, 1000])
def test_extreme_bandwidths(name, dtype, debiased, bandwidth, rng):
    x, noise = rng.standard_normal((2, 300, 256)).astype(dtype)
    measure = Measure(name, {"kernel": "rbf", "bandwidth": bandwidth, "debiased": debiased})
    check_everywhere(measure, x, x + noise / 4)


@each(SECOND_MOMENT_MEASURES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stream_sorted_by_class(measure, dtype, rng):
    classes = np.arange(6000) // 1000
    x, y = ((layer + 300 * rng.standard_normal((6, 12))[classes]).astype(dtype) for layer in related(6000, 12))
    measure.check(x, y, measure.stream(x, y, batch=250), measure.pair(x, y))


@each(SECOND_MOMENT_MEASURES)
@pytest.mark.parametrize("first", [0, 1e-30, 1e3])
def test_a_stream_whose_first_batch_has_another_scale(measure, first):
    x, y = related(5000, 8, dtype=np.float32)
    x[:2500] *= first
    if first == 0 and measure.name in ("row_cosine", "angular_distance"):
        x[:2500, 0] = 1e-30  # a row of zeros has no angle
    measure.check(x, y, measure.stream(x, y, batch=2500), measure.pair(x, y))


@pytest.mark.parametrize("kind", ["plain", "offset", "outlier", "two values"])
def test_a_stream_for_cka_alone(kind):
    x, y = related(9000, 48, dtype=np.float32)
    x = {"plain": x, "offset": x + 1e4, "outlier": np.r_[x[:1] * 3000, x[1:]], "two values": np.sign(x) / 3}[kind]
    CKA.check(x, y, streamed(x, y, 256, measure="cka").compare("cka")[0, 0])


NOT_AT_MOST_ONE = ("hsic", "imd", "cknna", "information_imbalance")


@each([measure for measure in ALL_MEASURES if measure.name not in NOT_AT_MOST_ONE and "ridge" not in measure.options])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_layer_against_itself_or_its_rotation(measure, dtype):
    x = related(4000 if measure.streams else 100, 20)[0]
    turns = not measure.pairs_columns and measure.name not in ("gradient_cka", "rsa", "match_units")
    for other in [x, x @ rotation(20)] if turns else [x]:
        pair = x.astype(dtype), other.astype(dtype)
        for score in interfaces(measure):
            if measure.name in ("angular_distance", "shape_distance", "gulp"):
                assert 0 <= score(*pair) <= measure.tolerance(*pair)
            else:
                assert 1 - measure.tolerance(*pair) <= score(*pair) <= 1


@each(LINEAR)
def test_double_precision_on_request(measure):
    x, y = related(6000, 40, dtype=np.float32)
    with ls.config(precision="double"):
        values = [score(x, y) for score in interfaces(measure)]
    measure.check(x.astype(np.float64), y.astype(np.float64), *values)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(5000, 30), (40, 4000)])
def test_matrices_are_exact_for_any_type(dtype, shape):
    x = (related(*shape)[0] * np.geomspace(1e-2, 10, shape[1]) + 100).astype(dtype)
    x[5] *= 100
    name = "covariance" if shape[0] > shape[1] else "gram"
    expected = getattr(reference, name)(x)
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert (np.abs(getattr(ls, name)(x) - expected) <= 1e-10 * scale).all()


def test_a_debiased_stream_of_tiny_values_of_which_half_are_equal():
    x, y = np.array([2.0, -1, 1, -1]) * 1e-100, np.array([1.0, -1, 0, 0]) * 1e-100
    DEBIASED_CKA.check(x, y, *(DEBIASED_CKA.stream(x, y, batch) for batch in (1, 2, 4)))


@pytest.mark.parametrize("n", [4, 40])
@pytest.mark.parametrize("debiased", [False, True])
def test_a_wide_kernel_on_rows_that_are_nearly_all_equal(n, debiased):
    x, y = related(n, 3)
    y = 1 + 1e-5 * y
    y[2] = -1
    check_everywhere(Measure("cka", {"kernel": "rbf", "bandwidth": 1000, "debiased": debiased}), x, y)


def test_procrustes_of_wide_layers_of_deficient_rank(rng):
    for _ in range(20):
        x, y = (np.eye(60)[rng.integers(12, size=15)] + 1e4 for _ in range(2))
        check_everywhere(Measure("procrustes"), x, y)


@pytest.mark.parametrize("method", ["spearman", "pearson"])
@pytest.mark.parametrize("width", [2, 9])
def test_correlations_between_rows_whose_mean_is_far_above_their_spread(method, width):
    x, y = related(150, width, 6)
    check_everywhere(Measure("rsa", {"method": method}), 1e4 + 1e-6 * x, y)


def test_rounding_does_not_part_tied_distances_of_close_rows(rng):
    x = rng.integers(0, 30, 300) + 4321 * rng.integers(0, 7, 300) ** 2
    check_everywhere(Measure("rsa", {"metric": "euclidean"}), x, x + rng.integers(0, 9, 300))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [1000, 1_000_000])
def test_cosines_of_nearly_parallel_rows_tie_as_fractions_do(rng, offset, dtype):
    whole = offset + rng.integers(0, 2, (40, 6))
    products = (whole @ whole.T).tolist()

    def nearest(i):
        others = [j for j in range(40) if j != i]
        return sorted(sorted(others, key=lambda j: -Fraction(products[i][j] ** 2, products[j][j]))[:7])

    for library in (ls, ls.reference):
        found = library.neighbors(whole.astype(dtype), k=7, metric="cosine")
        assert found.tolist() == [nearest(i) for i in range(40)]


def test_the_cosines_of_nearly_parallel_rows_keep_their_digits(rng):
    x, y = 10**8 + rng.integers(0, 50, (2, 5, 2))

    def gaps(layer):
        """1 − cos θ is sin² θ / 2 to 12 digits here, and the sine has a numerator of integers."""
        pairs = itertools.combinations(layer.tolist(), 2)
        return [(a * d - b * c) ** 2 / ((a * a + b * b) * (c * c + d * d)) for (a, b), (c, d) in pairs]

    for library in (ls, ls.reference):
        found = library.rsa(x, y, method="pearson", metric="cosine")
        assert found == pytest.approx(np.corrcoef(gaps(x), gaps(y))[0, 1], abs=1e-10)


@pytest.mark.parametrize("bandwidth", [0.1, 0.5])
def test_a_debiased_rbf_score_of_nearly_equidistant_rows_and_an_outlier(bandwidth):
    measure = Measure("cka", {"kernel": "rbf", "bandwidth": bandwidth, "debiased": True})
    for seed in range(10):
        noise, y = related(25, 60, 2, seed=seed)
        x = np.eye(25, 60) + 1e-4 * noise
        x[11] *= 3000
        measure.check(x, y, measure.pair(x, y))


@pytest.mark.parametrize("n", [64, 126])
def test_one_huge_row_followed_by_many_equal_ones(n, rng):
    """Each of the equal rows is rounded the same way when it is added to the huge one, so the errors do not cancel."""
    for sizes in rng.uniform(3000, 9000, (100, 2)):
        x, y = np.zeros((2, n, 5), np.float32)
        x[0, 3], y[0, 1] = sizes
        x[-1, 0] = y[-2, 0] = 2
        CKA.check(x, y, ls.cka(x, y))


def spikes(length, period, half_units, tail):
    """Each period has a 1, then 63 values whose squares are `half_units` of float32's rounding at 1, then faint noise.

    Those values are equal, or differ by whole units, so that they all round the same way when added to the 1.
    """
    rng = np.random.default_rng(0)
    squares = rng.uniform(0, 300, (length // period, period))
    squares[:, :64] = half_units + 2 * rng.integers(1 if tail == "equal" else 50, size=(len(squares), 64))
    squares[:, 0] = 2**24
    return np.sqrt(squares.ravel()) / 2**12


@pytest.mark.parametrize("tail", ["equal", "varied"])
@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("name", ["cka", "hsic"])
@pytest.mark.parametrize("along", ["samples", "features"])
def test_terms_that_all_round_the_same_way(along, name, debiased, tail):
    u, v = (spikes(1024, 512, half_units, tail) for half_units in (0.99, 50.9 if name == "cka" else 0.99))
    if along == "samples":
        x, y = (np.outer(np.r_[each, -each], np.ones(20)) for each in (u, v))
        y[:, :4] = np.roll(y[:, :4], 640, axis=0)
    else:
        x, y = (np.outer(np.resize([1, -1], 400), each) for each in (u, v))
    measure = Measure(name, {"debiased": debiased})
    x, y = x.astype(np.float32), y.astype(np.float32)
    measure.check(x, y, measure.pair(x, y))


def test_a_tie_on_a_rounding_boundary_goes_to_the_lower_index(rng):
    # Every order of the same terms, whose exact sum lies within one rounding of the middle of two 40-bit numbers.
    terms = rng.uniform(0.1, 0.2, 40)
    terms[0] = np.sqrt(1 + 2.0**-40 - np.square(terms[1:]).sum())
    x = np.r_[np.zeros((1, 40)), rng.permuted(np.tile(terms, (60, 1)), axis=1)]
    for module in (ls, ls.reference):
        assert module.neighbors(x, k=10)[0].tolist() == list(range(1, 11))


@pytest.mark.parametrize("seed", range(8))
def test_a_wide_debiased_rbf_kernel_beside_a_row_out_of_its_reach(seed):
    x, y = np.random.default_rng(seed).standard_normal((2, 4, 300)) * np.c_[[1e5, 1, 1, 1]]
    measure = Measure("hsic", {"kernel": "rbf", "bandwidth": 1000.0, "debiased": True})
    measure.check(x, y, measure.pair(x, y))


@pytest.mark.parametrize("name", ["cka", "hsic"])
@pytest.mark.parametrize(
    ("dtype", "precision", "mean", "noise"),
    [(np.float64, None, 15, 5e-4), (np.float32, "double", 9000, 1e-3), (np.float32, None, 150, 1e-5)],
)
def test_a_debiased_score_that_cancels_far_from_the_origin(name, dtype, precision, mean, noise, rng):
    measure = Measure(name, {"debiased": True})
    for _ in range(10):
        x, y = (np.eye(49, 2) + noise * rng.standard_normal((2, 49, 2)) + mean).astype(dtype)
        with ls.config(precision=precision):
            values = measure.pair(x, y), measure.grid(x, y)
        measure.check(*(layer.astype(np.float64) if precision else layer for layer in (x, y)), *values)


@pytest.mark.parametrize("name", ["cka", "hsic"])
@pytest.mark.parametrize("shape", [(4, 300), (7, 300), (40, 300)])
@pytest.mark.parametrize("origin", [0, 1e6])
def test_a_debiased_score_of_few_rows_whose_mean_an_outlier_drags(name, shape, origin):
    x, y = related(*shape)
    x[0] *= 1e9
    check_everywhere(Measure(name, {"debiased": True}), x * 1e30, y + origin)
    check_everywhere(Measure(name, {"debiased": True}), y, x + origin)
