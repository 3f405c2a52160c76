"""Tests and intervals of whole grids: each cell is what its pair alone gives, and the best of many is allowed for."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import CCA, CKA, DEBIASED_CKA, OVERLAP, RBF_CKA, TESTS, Measure, each, gradient_of

import layersim as ls
from layersim._activations import Origin
from layersim._measures.table import MEASURES

PEER = {0: (0.0, 0.87562191), 0.5: (0.0, 0.12437811), 0.7: (0.02909493, 0.0199005), 1.5: (0.26091671, 0.00497512)}
PAIRED = [name for name, measure in MEASURES.items() if measure.paired]


@pytest.fixture(autouse=True)
def one_thread():
    with ls.config(threads=1):
        yield


def sides(n, rows=(5, 7, 4), columns=(6, 3), strength=0.5, seed=0):
    """Layers of these widths that share a few factors, more so the later they come."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, 3))
    return tuple(
        {
            f"{prefix}{i}": strength * i / len(widths) * factors @ rng.standard_normal((3, p))
            + rng.standard_normal((n, p))
            for i, p in enumerate(widths)
        }
        for prefix, widths in (("a", rows), ("b", columns))
    )


def gradients(a, b, order=slice(None)):
    return {
        "grad_x": {name: gradient_of(x) for name, x in a.items()},
        "grad_y": {name: gradient_of(y)[order] for name, y in b.items()},
    }


def check_test(a, b, count=6, **options):
    """Against `compare` of the shuffled rows, and the definitions written out."""
    measure = MEASURES[options.get("measure", "cka")]

    def options_in(order):
        return options | (gradients(a, b, order) if measure.needs_gradients else {})

    test = ls.permutation_test(a, b, permutations=count, **options_in(slice(None)))
    rng, n = np.random.default_rng(0), test.grid.n
    orders = [np.arange(n)] + [rng.permutation(n) for _ in range(count)]
    sign = -1 if measure.lower_is_alike else 1
    grids = [sign * ls.compare(a, {k: y[o] for k, y in b.items()}, **options_in(o)).values for o in orders]
    best, *null = np.nanmax(grids, axis=(1, 2))
    assert_allclose(test.grid.values, sign * grids[0], atol=1e-12)
    assert_allclose(test.null, sign * np.array(null), atol=1e-8)
    assert test.score == test.grid[test.best] == pytest.approx(sign * best)
    reached = np.sum(np.array(null)[:, None, None] >= grids[0] - 1e-11, axis=0)
    assert_array_equal(test.pvalues.values, np.where(np.isnan(grids[0]), np.nan, (1 + reached) / (count + 1)))
    assert test.pvalue == test.pvalues[test.best]
    return test


@pytest.mark.parametrize("name", PAIRED)
def test_every_measure_of_the_table(name):
    check_test(*sides(70, (5, 5, 5), (5, 5)), measure=name)


@each([DEBIASED_CKA, RBF_CKA, Measure("rsa", {"metric": ("correlation", "euclidean")}), CCA, OVERLAP])
@pytest.mark.parametrize("pairs", ["matched", "adjacent", [(3, 0), (0, 2), (3, 1), (1, 2)]], ids=str)
def test_chosen_pairs(measure, pairs):
    check_test(*sides(50, (5, 7, 4, 6), (6, 3, 8, 4)), measure=measure.name, pairs=pairs, **measure.options)


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (3, 4), (5, 9), (13, 7), (8, 17), (19, 10)], ids=str)
@pytest.mark.parametrize(("n", "threads"), [(7, 1), (270, 3)])
def test_every_tile_of_the_shared_kernels(shape, n, threads):
    with ls.config(threads=threads):
        check_test(*sides(n, *([4] * count for count in shape)), count=3, kernel="rbf")


@pytest.mark.parametrize("debiased", [False, True])
def test_tall_grids_need_no_square_matrix(debiased):
    a, b = sides(20_000)
    with ls.config(memory="20MB"):
        check_test(a, {name: 1e30 * y for name, y in b.items()}, count=3, debiased=debiased)


@each([RBF_CKA, Measure("rsa"), Measure("cca_r2")])
def test_a_grid_that_does_not_fit_is_done_in_parts(measure):
    a, b = sides(300, [60] * 6, [60] * 5)
    options = {"measure": measure.name, **measure.options}
    whole = (
        ls.permutation_test(a, b, permutations=5, **options),
        ls.bootstrap(a, b, groups=np.arange(300) // 30, **options),
    )
    with ls.config(memory="4.5MB"):
        assert_allclose(ls.permutation_test(a, b, permutations=5, **options).null, whole[0].null, atol=1e-9)
        assert_allclose(ls.bootstrap(a, b, groups=np.arange(300) // 30, **options).low, whole[1].low, atol=1e-7)


def test_the_calibrated_score_is_that_of_calibrated_similarity():
    """calibrated-similarity 0.1.1, given these orders through `perm_fn`. It rounds scores to float32."""
    for strength, (calibrated, pvalue) in PEER.items():
        test = ls.permutation_test(*sides(60, strength=strength), permutations=200)
        assert (test.calibrated, test.pvalue) == pytest.approx((calibrated, pvalue), abs=2e-7)


def test_an_unbounded_measure_is_calibrated_in_its_own_units():
    test = ls.permutation_test(*sides(60, strength=2), measure="hsic", permutations=99)
    assert test.calibrated == pytest.approx(test.score - np.sort(test.null)[94])
    assert test.calibrated > 1


def test_a_distance_is_tested_from_below(monkeypatch):
    cka = MEASURES["cka"]
    distance = cka._replace(name="far", formula=lambda cell: 1 - cka.formula(cell), own_score=0.0, lower_is_alike=True)
    monkeypatch.setitem(MEASURES, "far", distance)
    a, b = sides(60, strength=1.5)
    near, far = ls.permutation_test(a, b, permutations=99), check_test(a, b, 99, measure="far")
    assert (far.best, far.pvalue) == (near.best, 0.01)
    assert far.calibrated == pytest.approx(near.calibrated)
    assert_array_equal(far.pvalues, near.pvalues)


def test_a_measure_that_takes_groups_gets_the_tests(monkeypatch):
    entry = MEASURES["cosine"]._replace(name="grouped", options={"groups": None})
    monkeypatch.setitem(MEASURES, "grouped", entry._replace(ask=lambda groups: entry.ask()))
    test = ls.permutation_test(*sides(40, (3, 3), (3,)), measure="grouped", groups=np.arange(40) // 2, permutations=3)
    assert_array_equal(test.grid.options["groups"], np.arange(40) // 2)


def test_every_distance_says_that_lower_is_alike():
    assert [name for name, each in MEASURES.items() if each.own_score == 0 and not each.lower_is_alike] == []


def test_one_side_is_tested_against_itself_without_its_diagonal():
    a, _ = sides(60, strength=1.5)
    test = ls.permutation_test(a, permutations=99)
    apart = ls.permutation_test(a, a, pairs=[(0, 1), (0, 2), (1, 2)], permutations=99)
    assert test.best == apart.best == ("a1", "a2")
    assert_array_equal(test.pvalues, np.fmin(apart.pvalues.values, apart.pvalues.values.T))
    assert np.isnan(test.pvalues.diagonal()).all()
    with pytest.raises(ValueError, match="nothing to test"):
        ls.permutation_test(a, pairs="matched")


@pytest.mark.parametrize("grouped", [False, True])
def test_one_unrelated_grid_in_twenty_has_a_significant_cell(grouped, monkeypatch):
    """A part of what bench/false_positives.py measures."""
    monkeypatch.syspath_prepend(TESTS.parent)
    from bench.false_positives import false_positives

    assert 0.03 <= false_positives("cka-debiased", 1000, grouped=grouped, shuffles=19) <= 0.07
    assert false_positives("cka-debiased", 60, grouped=grouped, mistaken=True, shuffles=19) > 0.15


def test_strata_hold_for_every_layer(rng):
    labels = np.arange(60) % 4
    a, b = (
        {name: x + 3 * rng.normal(size=(4, x.shape[1]))[labels] for name, x in side.items()}
        for side in sides(60, strength=0)
    )
    assert ls.permutation_test(a, b, permutations=99).pvalues.values.max() == 0.01
    assert ls.permutation_test(a, b, permutations=99, strata=labels).pvalue > 0.05


@each([CKA, DEBIASED_CKA, RBF_CKA, OVERLAP, CCA, Measure("regression_r2"), Measure("rsa"), Measure("cosine")])
@pytest.mark.parametrize("n", [40, 1100])
def test_each_interval_is_that_of_its_pair(measure, n):
    a, b = sides(n if measure.streams else n // 4 + 30, *[(5, 5), (5, 5)] * (measure.name == "cosine"), strength=1)
    options = {"measure": measure.name, "seed": 3, **measure.options}
    options["groups"] = np.arange(len(a["a0"])) % 13
    found = ls.bootstrap(a, b, **options)
    for row, column in itertools.product(a, b):
        alone = ls.bootstrap(a[row], b[column], **options)
        cell = [grid[row, column] for grid in (found.low, found.grid, found.high)]
        assert cell == pytest.approx([alone.low, alone.score, alone.high], abs=1e-7)


@pytest.mark.parametrize("name", ["cka", "hsic", "regression_r2"])
def test_intervals_of_one_side(name):
    a, _ = sides(50, strength=1)
    found, apart = ls.bootstrap(a, measure=name), ls.bootstrap(a, a, measure=name)
    assert_allclose([found.low, found.high], [apart.low, apart.high], atol=1e-7)
    adjacent = ls.bootstrap(a, measure=name, pairs="adjacent")
    assert_allclose(adjacent.low.diagonal(1), found.low.diagonal(1), atol=1e-9)
    assert np.isnan(adjacent.low.diagonal()).all()


def test_an_undefined_layer_costs_only_its_own_cells():
    a, b = sides(40)
    dead = {"dead": np.ones((40, 3)), **a}
    with pytest.warns(ls.UndefinedScoreWarning, match="'dead' of a is constant"):
        test, interval = ls.permutation_test(dead, b, permutations=19), ls.bootstrap(dead, b)
    assert np.isnan([test.pvalues["dead"], interval.low["dead"]]).all()
    assert_array_equal(test.pvalues[1:], ls.permutation_test(a, b, permutations=19).pvalues)
    assert_allclose(interval.high[1:], ls.bootstrap(a, b).high)


@pytest.mark.parametrize("n", [40, 3000])
def test_a_layer_that_rests_on_one_row_costs_only_its_own_intervals(n):
    a, b = sides(n)
    with pytest.warns(ls.UndefinedScoreWarning, match="rests on too few rows.*'rare' of b"):
        interval = ls.bootstrap(a, {**b, "rare": 1.0 + (np.arange(n) == 0)})
    assert np.isnan(interval.low[:, "rare"]).all()
    assert np.isfinite(interval.grid).all()
    assert_allclose(interval.low[:, :2], ls.bootstrap(a, b).low, atol=1e-9)


@pytest.mark.parametrize("function", [ls.permutation_test, ls.bootstrap])
class TestBoth:
    def test_captures_bring_their_groups_and_outliers(self, function):
        a, b = sides(80)
        text, first = np.arange(80) // 5, np.arange(80) % 5 == 0
        saved = ls.Activations(b)
        saved.origins, saved.model = dict.fromkeys(b, Origin(text, first)), "student"
        found = function(a, saved)
        plain = function(*({name: x[~first] for name, x in side.items()} for side in (a, b)), groups=text[~first])
        figure = "pvalues" if function is ls.permutation_test else "low"
        assert_array_equal(getattr(found, figure), getattr(plain, figure))
        assert (found.grid.n, found.grid.dropped, found.grid.models) == (64, 16, ("", "student"))

    def test_a_list_of_matrices_is_layers_and_one_of_vectors_is_rows(self, function):
        a, b = sides(40)
        assert function(tuple(a.values()), b["b0"]).grid.shape == (3, 1)
        assert repr(function(list(a["a0"]), b["b0"].tolist())) == repr(function(a["a0"], b["b0"]))

    def test_deciding_outliers_are_warned_of(self, function):
        a, b = sides(100, (16, 16), (16, 16))
        b["b1"][7] *= 100
        with pytest.warns(ls.InterpretationWarning, match="'b1' of b.*rows 7"):
            function(a, b)
        assert function(a, b, outliers="drop").grid.dropped == 1

    def test_bad_input(self, function):
        a, b = sides(40)
        with pytest.raises(ValueError, match="same samples"):
            function(a, {"short": b["b0"][:30], **b})
        with pytest.raises(ValueError, match="same number of layers"):
            function(a, b, pairs="matched")
        with pytest.raises(ValueError, match="each of the 40 rows"):
            function(a, b, groups=np.arange(39))
        with pytest.raises(ValueError, match="has no layers"):
            function({}, b)


def test_long_shuffling_is_announced_once(monkeypatch, capsys):
    monkeypatch.setattr("layersim._cost.LONG_SECONDS", 0)
    ls.permutation_test(*sides(30), measure="cca_r2", permutations=40)
    assert capsys.readouterr().err.count("shuffling will take about") == 1


def test_reprs():
    a, b = sides(60, strength=1.5)
    assert repr(ls.permutation_test(a, b)).startswith("PermutationTest(cka, best=('a1', 'b1'), score=0.3669, ")
    interval = ls.bootstrap(a, pairs="adjacent", confidence=0.9)
    title, header, first, _ = repr(interval).splitlines()
    assert title == "GridInterval: cka, n = 60, 90% intervals"
    assert header.split() == ["row", "column", "score", "low", "high"]
    assert first.split()[:3] == ["a0", "a1", f"{interval.grid[0, 1]:#.4g}"]
    assert repr(ls.bootstrap(*sides(20, [2] * 7, [2] * 6))).endswith("... and 2 more")
