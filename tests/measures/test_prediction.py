"""Matching units and held-out ridge regression."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold
from support import related

import layersim as ls
from layersim import reference

ALPHAS = np.logspace(-2, 5, 8)
# Rows, targets and predictors: few targets, enough for the screen, and each side of the change to the Gram matrix.
SHAPES = [(200, 3, 12), (400, 90, 40), (2500, 30, 20), (100, 7, 78), (100, 7, 79), (100, 7, 90), (330, 20, 700)]


def check_matches(x, y, given=None, **options):
    result, expected = ls.match_units(*(given or (x, y)), **options), reference.match_units(x, y, **options)
    np.testing.assert_array_equal(result.indices, expected.indices)
    np.testing.assert_allclose(result.correlations, expected.correlations, rtol=0, atol=1e-10)
    assert result.score == pytest.approx(expected.score, abs=1e-10)
    return result


def check_predictions(y, x, given=None, within=1e-8, **options):
    result, expected = ls.predictivity(*(given or (y, x)), **options), reference.predictivity(y, x, **options)
    np.testing.assert_allclose(result.alphas, expected.alphas, rtol=1e-10)
    np.testing.assert_allclose(result.correlations, expected.correlations, rtol=0, atol=within)
    np.testing.assert_allclose(result.r2, expected.r2, rtol=within, atol=within)
    assert result.score == pytest.approx(expected.score, abs=within)
    return result


class TestMatchUnits:
    def test_the_numbers_of_resi(self):
        """Its hard and soft correlation matches, at commit 24ab9e5. The soft one is the mean of both directions."""
        x, y = related(200, 12, 17)
        assert ls.match_units(x, y, one_to_one=True).score == pytest.approx(0.3175845528728094, abs=1e-12)
        assert (ls.match_units(x, y).score + ls.match_units(y, x).score) / 2 == pytest.approx(
            0.31927341512400187, abs=1e-12
        )

    @pytest.mark.parametrize("one_to_one", [False, True])
    def test_it_finds_shuffled_and_rescaled_units(self, one_to_one):
        x, noise = related(300, 150)
        order = np.random.default_rng(0).permutation(150)
        result = check_matches(x[:, order], (x + noise / 10) * np.geomspace(1e-3, 1e3, 150), one_to_one=one_to_one)
        np.testing.assert_array_equal(result.indices, order)

    @pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
    @pytest.mark.parametrize("memory", [None, "4MB"])
    def test_tiles_and_screens_change_nothing(self, dtype, memory):
        with ls.config(memory=memory):
            check_matches(*related(301, 450, 610, dtype=dtype))

    @pytest.mark.parametrize("rivals", [3, 150])
    def test_rivals_too_close_for_the_screen(self, rivals):
        x, noise = related(400, 300)
        check_matches(x, x[:, np.arange(300) // rivals] + 1e-4 * noise)

    def test_a_tie_goes_to_the_first(self):
        x = related(200, 140)[0]
        np.testing.assert_array_equal(ls.match_units(x, np.hstack([x, 3 * x, x])).indices, np.arange(140))

    @pytest.mark.parametrize("width", [6, 200])
    def test_units_of_any_scale(self, width):
        x, y = related(200, width)
        scales = np.geomspace(1e-150, 1e150, width)
        check_matches(x * scales, y * scales[::-1])
        check_matches(np.float32(x * scales**0.2), np.float32(y + 1e4))

    @pytest.mark.parametrize("width", [6, 200])
    def test_a_constant_unit_has_no_partner(self, width):
        x, y = related(200, width)
        x[:, 2] = y[:, 0] = 0.1
        result = check_matches(x, y)
        assert (result.indices[2], result.correlations[2]) == (-1, 0)

    def test_an_assignment_leaves_the_extra_units_over(self):
        result = check_matches(*related(100, 9, 5), one_to_one=True)
        assert sorted(result.indices) == [-1] * 4 + [0, 1, 2, 3, 4]
        np.testing.assert_array_equal(np.isnan(result.correlations), result.indices < 0)
        assert "5 of 9 units" in repr(result)

    def test_only_an_assignment_needs_the_whole_matrix(self):
        x, y = related(130, 2000, dtype=np.float32)
        with ls.config(memory="16MB"):
            check_matches(x, y)
            check_matches(x, y, [da.from_array(each, chunks=(50, -1)) for each in (x, y)])
            with pytest.raises(MemoryError, match="2,000 features"):
                ls.match_units(x, y, one_to_one=True)


class TestPredictivity:
    @pytest.mark.parametrize("shape", SHAPES, ids=str)
    def test_scikit_learn_agrees(self, shape):
        y, x = related(*shape)
        result = ls.predictivity(y, x, alphas=ALPHAS)
        for fold, (train, test) in enumerate(KFold(5).split(x)):
            model = RidgeCV(ALPHAS).fit(x[train], y[train])
            guess = model.predict(x[test])
            assert result.alphas[fold] == model.alpha_
            correlations = np.corrcoef(guess.T, y[test].T).diagonal(shape[1])
            np.testing.assert_allclose(result.correlations[fold], correlations, rtol=0, atol=1e-10)
            np.testing.assert_allclose(result.r2[fold], r2_score(y[test], guess, multioutput="raw_values"), atol=1e-10)
        assert result.score == pytest.approx(np.median(result.correlations, axis=1).mean(), abs=1e-15)

    @pytest.mark.parametrize("shape", SHAPES, ids=str)
    def test_the_default_alphas_follow_the_scale(self, shape):
        y, x = related(*shape)
        plain, scaled = check_predictions(y, x), check_predictions(y * 1e-80, (x + 100) * 1e60)
        np.testing.assert_allclose(scaled.alphas, plain.alphas * 1e120)
        np.testing.assert_allclose(scaled.correlations, plain.correlations, atol=1e-10)

    @pytest.mark.parametrize("noise", [1e-1, 1e-2, 1e-3])
    def test_alphas_too_close_for_the_screen(self, noise):
        errors, x = related(400, 90, 40)
        y = x @ np.random.default_rng(1).normal(size=(40, 90)) + noise * errors
        check_predictions(y, x, alphas=noise**2 * np.geomspace(0.1, 10, 9) + [0, 0, 0, 0, 0, 0, 0, 1e-3, 1e-1])

    @pytest.mark.parametrize("width", [12, 300])
    @pytest.mark.parametrize("alpha", [1e-30, 1e30])
    def test_extreme_alphas(self, width, alpha):
        check_predictions(*related(100, 4, width), alphas=alpha)

    @pytest.mark.parametrize("width", [12, 300])
    def test_repeated_rows_and_columns(self, width):
        y, x = related(100, 4, width)
        x = np.hstack([x, x[:, :3]])[np.arange(100) % 70]
        check_predictions(y, x)
        with pytest.warns(ls.InterpretationWarning, match="least alpha that rounding allows"):
            raised = ls.predictivity(y, x, alphas=1e-30)
        np.testing.assert_allclose(raised.alphas, 1e-9 * np.sum((x - x.mean(0)) ** 2))
        assert raised.score == pytest.approx(reference.predictivity(y, x, alphas=raised.alphas[0]).score, abs=5e-6)

    @pytest.mark.filterwarnings("error::layersim.InterpretationWarning")
    @pytest.mark.parametrize("width", [12, 300])
    def test_predictors_beyond_the_reach_of_the_alphas(self, width):
        y, x = related(200, 4, width)
        x[:, 0] *= 1e3
        check_predictions(y, x)
        x[:, 0] *= 1e3
        with pytest.warns(ls.InterpretationWarning, match="standardise them"):
            ls.compare(y, x, measure="predictivity")

    @pytest.mark.parametrize("width", [12, 300])
    def test_unrelated_layers_score_nothing(self, width):
        rng = np.random.default_rng(0)
        result = ls.predictivity(rng.normal(size=(200, 100)), rng.normal(size=(200, width)))
        assert abs(result.score) < 0.03
        assert np.median(result.r2) < 0

    @pytest.mark.parametrize("width", [12, 300])
    def test_folds_and_groups(self, width):
        y, x = related(120, 4, width)
        runs = np.repeat(list("gfedcba"), [10, 30, 20, 5, 15, 25, 15])
        by_group = check_predictions(y, x, groups=runs, folds=3)
        spelt_out = check_predictions(y, x, folds=np.repeat([7, 2, 9], [60, 20, 40]), groups=runs)
        np.testing.assert_allclose(spelt_out.correlations, by_group.correlations[[1, 0, 2]], atol=1e-12)
        check_predictions(y, x, groups=np.arange(120) % 11)
        check_predictions(y, x, folds=40)

    @pytest.mark.parametrize("width", [30, 200])
    @pytest.mark.parametrize("targets", ["alike", "one decides", "two disagree"])
    def test_probes_of_many_targets_keep_the_best_alpha(self, width, targets):
        y, x = related(150, 400, width)
        if targets != "alike":
            y[:, 0] = 300 * (x[:, 0] + y[:, 0] / 3)
        if targets == "two disagree":
            y[:, 1] = 300 * np.random.default_rng(1).standard_normal(150)
        check_predictions(y, x, alphas=np.geomspace(1, 1e4, 25))

    def test_groups_keep_repeated_samples_from_leaking(self):
        rng = np.random.default_rng(0)
        stimulus = np.arange(200) % 40
        y, x = rng.normal(size=(40, 50))[stimulus], rng.normal(size=(40, 60))[stimulus]
        assert ls.predictivity(y, x).score > 0.99
        assert abs(ls.predictivity(y, x, groups=stimulus).score) < 0.15

    def test_dropped_outliers_take_their_labels_along(self):
        y, x = related(120, 4, 12)
        x[::10] *= 100
        groups, kept = np.arange(120) // 7, np.arange(120) % 10 > 0
        expected = ls.predictivity(y[kept], x[kept], groups=groups[kept]).score
        assert check_predictions(y, x, groups=groups, outliers="drop").score == pytest.approx(expected, abs=1e-12)
        grid = ls.compare(y, x, measure="predictivity", groups=groups, outliers="drop")
        assert grid[0, 0] == pytest.approx(expected, abs=1e-12)
        assert "groups=<18 labels>" in str(grid)

    @pytest.mark.parametrize("width", [12, 300])
    def test_what_is_constant_in_one_fold(self, width):
        y, x = related(100, 4, width)
        y[20:, 1] = 0.3
        x[80:] = x[80]
        result = check_predictions(y, x)
        assert np.argwhere(np.isnan(result.correlations)).tolist() == [[1, 1], [2, 1], [3, 1], [4, 1]]
        assert (result.correlations[0, 1], result.correlations[4, 0]) == (0, 0)

    @pytest.mark.parametrize("shape", [(400, 90, 40), (100, 7, 300)], ids=str)
    def test_wherever_the_rows_are(self, shape, tmp_path):
        y, x = related(*shape, dtype=np.float32)
        np.save(tmp_path / "x.npy", x)
        check_predictions(y, x, (y, np.load(tmp_path / "x.npy", mmap_mode="r")))
        check_predictions(y, x, [da.from_array(each, chunks=(37, -1)) for each in (y, x)])
        for threads in 1, 8:
            with ls.config(threads=threads, memory="4MB"):
                check_predictions(y, x)

    def test_a_grid_gives_each_target_its_own_alphas(self):
        y, x = related(400, 150, 400)
        targets = {"clean": x[:, :60] + y[:, :60] / 100, "noisy": y, "one": y[:, 0]}
        layers = {"narrow": x[:, :60], "wide": x}
        expected = [
            [reference.predictivity(each, layer).score for layer in layers.values()] for each in targets.values()
        ]
        np.testing.assert_allclose(ls.compare(targets, layers, measure="predictivity").values, expected, atol=1e-8)

    def test_too_large_a_regression_is_refused(self):
        y, x = related(1000, 2, 1000, dtype=np.float32)
        with ls.config(memory="8MB"), pytest.raises(MemoryError, match="2 targets from 1,000 dimensions"):
            ls.predictivity(y, x)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"folds": 1}, "folds must be at least 2"),
            ({"folds": 2.5}, "folds must be an integer"),
            ({"folds": "five"}, "a number or one label for each row"),
            ({"folds": 21}, "21 folds need at least 3 rows each, but there are 60"),
            ({"folds": [0] * 58 + [1] * 2}, "at least 3 rows, but one has 2"),
            ({"folds": [0] * 60}, "at least 2 folds"),
            ({"folds": [0, 1] * 20}, "each of the 60 rows"),
            ({"folds": [0, 1] * 30, "groups": np.arange(60) // 2}, "rows 0 and 1 share a group"),
            ({"groups": np.arange(60) // 20}, "5 folds need at least 5 groups, but there are 3"),
            ({"groups": [np.nan] * 60}, "missing labels"),
            ({"alphas": []}, "alphas is empty"),
            ({"alphas": [1, 0]}, "alphas must be positive"),
        ],
    )
    def test_bad_options(self, options, message):
        with pytest.raises((ValueError, TypeError), match=message):
            ls.predictivity(*related(60, 3), **options)

    def test_constant_targets_are_refused(self):
        y, x = related(60, 3)
        with pytest.raises(ValueError, match="target is constant in fold 0"):
            ls.predictivity(np.arange(60) // 12, x)
        y[:, 2] = 0.1
        with pytest.raises(ValueError, match="target is constant in 1 of its columns, first in column 2"):
            ls.predictivity(y, x)
        with pytest.warns(ls.UndefinedScoreWarning, match="column 2"):
            grid = ls.compare({"dead": y, "live": x}, measure="predictivity")
        assert np.isnan(grid.values).tolist() == [[True, True], [False, False]]

    def test_groups_in_another_order_are_refused(self):
        y, x = (pd.DataFrame(each, index=[f"s{i}" for i in range(60)]) for each in related(60, 3))
        with pytest.raises(ValueError, match="groups"):
            ls.predictivity(y, x, groups=pd.Series(np.arange(60) // 6, index=y.index)[::-1])


@pytest.mark.parametrize("measure", ["match_units", "predictivity"])
def test_shuffles_are_scored_by_the_measure(measure):
    x, y = related(60, 5)
    test = ls.permutation_test(x, y, measure=measure, permutations=19)
    rng = np.random.default_rng(0)
    expected = [getattr(reference, measure)(x, y[rng.permutation(60)]).score for _ in range(19)]
    np.testing.assert_allclose(test.null, expected, atol=1e-8)
    assert test.pvalue == 0.05
    with pytest.raises(ValueError, match="coverage has not been simulated"):
        ls.bootstrap(x, y, measure=measure)
