"""Permutation tests and confidence intervals."""

import dataclasses

import numpy as np
import pytest
import threadpoolctl
from support import ALL_MEASURES, CCA, CKA, DEBIASED_CKA, OVERLAP, RBF_CKA, Measure, each, gradient_of, related

import layersim as ls
from layersim import reference
from layersim._inputs import as_layer
from layersim._measures.scorer import scorers_for
from layersim._resampling import jackknife, scores
from layersim._resampling.groups import Shuffler

PAIRED = [measure for measure in ALL_MEASURES if measure.name != "imd"]
LINEAR = [CKA, DEBIASED_CKA, Measure("hsic"), Measure("hsic", {"debiased": True})]
FIXED_SIGMA = Measure("cka", {"kernel": "rbf", "sigma": 3.0})
PEARSON = Measure("rsa", {"method": "pearson", "metric": "euclidean"})


@pytest.fixture(autouse=True)
def one_thread():
    """Thousands of tiny calls crawl if their threads must share cores with other tests."""
    with ls.config(threads=1), threadpoolctl.threadpool_limits(1):
        yield


def options_of(measure, x, y):
    gradients = {"grad_x": gradient_of(x), "grad_y": gradient_of(y)} if measure.needs_gradients else {}
    return {"measure": measure.name, **measure.options, **gradients}


def check_shuffles(measure, x, y, count=4):
    """The null scores are those of the reference on the shuffled rows."""
    result = ls.permutation_test(x, y, permutations=count, **options_of(measure, x, y))
    _, *orders = Shuffler(len(x), None, None).orders(count, np.random.default_rng(0))
    for value, order in zip(result.null, orders, strict=True):
        if measure.needs_gradients:
            gradients = gradient_of(x), gradient_of(y)[order]
            assert value == pytest.approx(reference.gradient_cka(x, y[order], *gradients, **measure.options), abs=1e-10)
        else:
            measure.check(x, y[order], value)
    measure.check(x, y, result.score)


@each(PAIRED)
@pytest.mark.parametrize("scale", [1, 1e60])
def test_shuffles_match_the_reference(measure, scale):
    x, y = related(60, 7)
    check_shuffles(measure, x * scale, y / scale)


@each([*LINEAR, RBF_CKA, PEARSON, Measure("gradient_cka")])
def test_shuffles_without_square_matrices(measure):
    x, y = related(700, 7)
    with ls.config(memory="8MB", threads=1):  # three such matrices take 12 MB
        check_shuffles(measure, x * 1e30, y)


@each([CKA, Measure("cca", {"ridge": 0.1}), Measure("svcca", {"components": 3}), Measure("procrustes")])
@pytest.mark.parametrize("widths", [(300, 200), (300, 5), (5, 300)])
def test_shuffles_of_wide_layers(measure, widths):
    check_shuffles(measure, *related(40, *widths))


@each([DEBIASED_CKA, RBF_CKA, Measure("cka", {"kernel": "rbf", "debiased": True, "bandwidth": 0.02})])
def test_shuffles_with_an_outlying_row(measure):
    x, y = related(60, 30, dtype=np.float32)
    x[7] *= 3000
    check_shuffles(measure, x, y)


def test_shuffles_of_precomputed_matrices_move_rows_and_columns():
    x, y = related(50, 6)
    kernel = ls.permutation_test(x @ x.T, y @ y.T, measure="hsic", kernel="precomputed")
    np.testing.assert_allclose(kernel.null, ls.permutation_test(x, y, measure="hsic").null, rtol=1e-9)
    model = ls.permutation_test(x, 1 - np.corrcoef(y), measure="rsa", metric=("correlation", "precomputed"))
    np.testing.assert_allclose(model.null, ls.permutation_test(x, y, measure="rsa").null, atol=1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("memory", [None, "2MB"])
def test_shuffles_break_ties_afresh(metric, memory, rng):
    x, y = rng.integers(1, 4, (2, 190, 2))
    with ls.config(memory=memory):
        check_shuffles(Measure("neighborhood_overlap", {"k": 12, "metric": metric}), x, y)


def test_tall_layers_need_no_square_matrix():
    x, y = related(30_000, 4)
    with ls.config(memory="20MB"):
        assert ls.permutation_test(x, y, permutations=9).pvalue == 0.1
        interval = ls.bootstrap(x, y, debiased=True)
    assert interval.low < interval.score < interval.high < interval.low + 0.05


def test_scores_that_tie_count_against_significance():
    x = np.array([0, 0, 0, 1, 1, 1]) * 0.1
    # Of the 20 arrangements, the given one and its mirror image score 1.
    assert ls.permutation_test(x, x, permutations=4999).pvalue == pytest.approx(0.1, abs=0.015)


def clustered(rng, groups, p=4):
    return rng.standard_normal((groups.max() + 1, p))[groups] * 2 + rng.standard_normal((len(groups), p))


def assert_uniform(pvalues):
    """Kolmogorov's bound at the 0.1% level, over the 20 values that 19 shuffles allow."""
    levels = np.arange(1, 21) / 20
    gaps = (np.array(pvalues)[:, None] <= levels + 1e-9).mean(axis=0) - levels
    assert np.abs(gaps).max() < 1.95 / np.sqrt(len(pvalues))


@each([CKA, DEBIASED_CKA, RBF_CKA, CCA, OVERLAP, Measure("rsa")])
@pytest.mark.parametrize("grouped", [False, True])
def test_pvalues_are_uniform_under_independence(measure, grouped, rng):
    groups = np.repeat(np.arange(12), [3, 4] * 6) if grouped else np.arange(40)
    options = {"measure": measure.name, "permutations": 19, "groups": groups, **measure.options}
    assert_uniform([
        ls.permutation_test(clustered(rng, groups), clustered(rng, groups), seed=seed, **options).pvalue
        for seed in range(200)
    ])  # fmt: skip


def test_pvalues_are_uniform_when_neighbours_tie(rng):
    options = {"measure": "neighborhood_overlap", "k": 5, "permutations": 19}
    pvalues = [ls.permutation_test(*rng.integers(3, size=(2, 60)), seed=seed, **options).pvalue for seed in range(100)]
    assert_uniform(pvalues)


def test_ignoring_groups_or_strata_finds_similarity_that_is_not_there(rng):
    labels = np.repeat(np.arange(6), 10)
    pairs = [(clustered(rng, labels), clustered(rng, labels)) for _ in range(200)]
    assert np.mean([ls.permutation_test(*pair, permutations=19).pvalue == 0.05 for pair in pairs[:30]]) > 0.9
    assert_uniform([ls.permutation_test(*pairs[i], permutations=19, strata=labels, seed=i).pvalue for i in range(200)])


@each([CKA, DEBIASED_CKA, RBF_CKA, Measure("cca_r2"), Measure("svcca_r2"), Measure("regression_r2"), OVERLAP])
def test_chance_levels_match_the_mean_of_the_shuffles(measure):
    x, y = related(50, 12, 8)
    null = ls.permutation_test(x, y, measure=measure.name, permutations=1500, **measure.options).null
    chance = ls.compare(x, y, measure=measure.name, **measure.options).chance[0, 0]
    assert null.mean() == pytest.approx(chance, abs=4 * null.std() / np.sqrt(len(null)))


def test_orders_keep_groups_whole_and_inside_their_strata(rng):
    groups = rng.permutation(np.repeat(np.arange(16), [2, 3] * 8))
    strata = np.where(groups < 8, "early", "late")
    first, *orders = Shuffler(len(groups), groups, strata).orders(200, rng)
    np.testing.assert_array_equal(first, np.arange(len(groups)))
    for order in orders:
        np.testing.assert_array_equal(np.sort(order), first)
        np.testing.assert_array_equal(strata[order], strata)
        for group in range(16):
            rows = order[groups == group]
            np.testing.assert_array_equal(rows, np.flatnonzero(groups == groups[rows[0]]))
    assert {groups[order[groups == 0][0]] for order in orders} == {0, 2, 4, 6}


def test_too_little_freedom_is_reported():
    x, y = related(12, 2)
    with pytest.raises(ValueError, match="nothing can be shuffled"):
        ls.permutation_test(x, y, groups=np.repeat([0, 1, 2], [3, 4, 5]))
    with pytest.warns(ls.InterpretationWarning, match="only 6 different shuffles"):
        ls.permutation_test(x, y, groups=np.repeat([0, 1, 2], 4))
    with pytest.warns(ls.InterpretationWarning, match="7 of 12 rows never move"):
        ls.permutation_test(x, y, groups=[0] * 7 + [1, 2, 3, 4, 5])
    with pytest.raises(ValueError, match="inside one stratum"):
        ls.permutation_test(x, y, groups=np.arange(12) // 2, strata=np.arange(12) % 2)


def resampled_and_expected(measure, x, y):
    (scorer,) = scorers_for(measure.name, measure.options)
    blocks = jackknife.Blocks(np.arange(len(x)), np.random.default_rng(0))
    kept = blocks.without(np.column_stack([np.arange(blocks.count), np.roll(np.arange(blocks.count), 1)]))
    found = scores.Resampler(scorer, [as_layer(x, "x"), as_layer(y, "y")], [(0, 1)], blocks).scores(kept, [(0, 1)])[
        :, 0
    ]
    return found, np.array([measure.expected(x[rows], y[rows]) for rows in kept[:, blocks.of_row]])


@each([*LINEAR, FIXED_SIGMA, PEARSON, Measure("distance_correlation"), Measure("cosine"), Measure("procrustes")])
@pytest.mark.parametrize("width", [6, 150])
def test_resamples_match_the_reference(measure, width):
    np.testing.assert_allclose(*resampled_and_expected(measure, *related(43, width)), rtol=1e-9)


def with_a_rare_feature(x):
    x[:, 0] = np.arange(len(x)) == 5
    return x


def with_an_outlier(x):
    x[5] *= 3000
    return x


@each([*LINEAR, CCA, Measure("cca_r2"), Measure("regression_r2"), Measure("procrustes")])
@pytest.mark.parametrize("change", [np.copy, with_a_rare_feature, with_an_outlier, lambda x: 1e90 + 1e85 * x])
def test_resamples_from_moments_match_the_reference(measure, change):
    x, y = related(113, 5)
    with ls.config(memory="290kB", threads=1):  # too little for three n × n matrices
        np.testing.assert_allclose(*resampled_and_expected(measure, change(x), y), rtol=1e-7)


def test_resamples_follow_the_median(rng):
    x, y = (layer * rng.uniform(0.5, 2, (200, 1)) for layer in related(200, 40))
    found, expected = resampled_and_expected(RBF_CKA, x, y)
    assert np.std(found - expected) < 0.2 * np.std(expected)


@each([CKA, DEBIASED_CKA, RBF_CKA, OVERLAP])
@pytest.mark.parametrize(("p", "grouped"), [(6, False), (60, True), (600, False)])
def test_intervals_cover(measure, p, grouped, rng):
    """A coarse check of what bench/coverage.py measures: 250 trials put 95% within four standard errors of these."""
    groups = np.repeat(np.arange(30), [1, 3] * 15) if grouped else np.arange(60)
    intervals = []
    for seed in range(250):
        shared, x, y = (clustered(rng, groups, p) * np.arange(1, p + 1) ** -0.5 for _ in range(3))
        options = {"measure": measure.name, "groups": groups, "seed": seed, **measure.options}
        intervals.append(ls.bootstrap(x + shared, y + shared, **options))
    expectation = np.mean([interval.score for interval in intervals])
    assert 0.89 < np.mean([interval.low <= expectation <= interval.high for interval in intervals]) < 0.995


def test_intervals_stay_in_range_and_widen_with_confidence(rng):
    x, y = rng.standard_normal((2, 100, 2))
    narrow, wide = (ls.bootstrap(x, y, confidence=level) for level in (0.5, 0.99))
    assert 0 == wide.low < narrow.low < narrow.score < narrow.high < wide.high
    assert ls.bootstrap(x, y, debiased=True).low < 0
    itself = ls.bootstrap(x, x)
    assert 1 - 1e-9 < itself.low <= itself.high <= 1


@each(
    [
        Measure("svcca"),
        Measure("svcca_r2"),
        Measure("pwcca"),
        Measure("procrustes"),
        Measure("cca", {"ridge": 1.0}),
        Measure("gradient_cka"),
    ]
)
def test_measures_whose_intervals_miss_are_refused(measure):
    x, y = related(60, 4)
    with pytest.raises(ValueError, match=f"refuses {measure.name}.*95% intervals cover"):
        ls.bootstrap(x, y, **options_of(measure, x, y))


def test_student_quantiles():
    stats = pytest.importorskip("scipy.stats")
    for probability in (0.75, 0.975, 0.9995):
        assert jackknife._student_quantile(probability, 6) == pytest.approx(stats.t.ppf(probability, 6), rel=1e-2)


def test_a_score_that_rests_on_one_row_has_no_interval(rng):
    with pytest.raises(ValueError, match="rests on too few rows"):
        ls.bootstrap(np.arange(40) == 0, rng.standard_normal(40))


@pytest.mark.parametrize("function", [ls.permutation_test, ls.bootstrap])
class TestBoth:
    def test_seeds_repeat_whatever_the_labels_are_called(self, function):
        x, y = related(120, 5)
        groups = np.arange(120) // 4
        names = [f"text {9 - label}" for label in groups]
        assert repr(function(x, y, groups=groups, seed=1)) == repr(function(x, y, groups=names, seed=1))
        assert repr(function(x, y, seed=1)) != repr(function(x, y, seed=2))

    def test_layers_on_disk_and_in_float32(self, function, tmp_path):
        h5py = pytest.importorskip("h5py")
        x, y = related(100, 5, dtype=np.float32)
        with h5py.File(tmp_path / "layers.h5", "w") as file:
            assert repr(function(file.create_dataset("x", data=x), y)) == repr(function(x, y))

    @pytest.mark.parametrize(
        ("options", "error", "message"),
        [
            ({"measure": "imd"}, ValueError, "does not pair the rows"),
            ({"measure": "ckka"}, ValueError, "did you mean 'cka'"),
            ({"measure": "gradient_cka", "debiased": True}, TypeError, "grad_x"),
            ({"debias": True}, TypeError, "debiased"),
            ({"kernel": "rbf", "bandwidth": [0.2, 0.5]}, TypeError, "one number"),
            ({"groups": np.arange(39)}, ValueError, "each of the 40 rows"),
            ({"groups": np.append(np.arange(39), np.nan)}, ValueError, "missing"),
            ({"groups": [*"a" * 39, None]}, TypeError, "missing or mixed"),
            ({"seed": -1}, ValueError, "seed"),
        ],
    )
    def test_bad_options(self, function, options, error, message):
        with pytest.raises(error, match=message):
            function(*related(40, 3), **options)

    def test_bad_layers(self, function):
        x, y = related(40, 3)
        with pytest.raises(ValueError, match="x is constant"):
            function(np.ones_like(x), y)
        y[3, 1] = np.inf
        with pytest.raises(ValueError, match="infinity at row 3, column 1"):
            function(x, y)

    def test_square_matrices_that_cannot_fit_are_refused(self, function):
        with ls.config(memory="18MB"), pytest.raises(MemoryError, match="resampling all pairs of 1,000 samples"):
            function(*related(1000, 5), measure="rsa")


def test_counts_and_levels_are_checked():
    x, y = related(40, 3)
    with pytest.raises(ValueError, match="permutations must be at least 1"):
        ls.permutation_test(x, y, permutations=0)
    with pytest.raises(ValueError, match="confidence must be from"):
        ls.bootstrap(x, y, confidence=95)
    with pytest.raises(ValueError, match="groups, but there are 4"):
        ls.bootstrap(x, y, groups=np.arange(40) % 4)


def test_reprs():
    test = dataclasses.replace(
        ls.permutation_test(*related(20, 2)), score=0.5, pvalue=0.001, null=np.array([0.1, 0.3]), calibrated=0.25
    )
    assert repr(test) == (
        "PermutationTest(cka, score=0.5, pvalue=0.001, calibrated=0.25, "
        "null=<2 shuffles, mean 0.2, standard deviation 0.1>)"
    )
    interval = ls.ConfidenceInterval("cka", 0.9990812, 0.9990123, 0.9991534, 0.95)
    assert repr(interval) == "ConfidenceInterval(cka, score=0.999081, low=0.999012, high=0.999153, confidence=0.95)"
