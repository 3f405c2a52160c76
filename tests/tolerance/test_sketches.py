"""Linear CKA and HSIC to a tolerance, on layers that can be read again."""

import h5py
import numpy as np
import pytest
from estimates import EXACT_PROMISE, assert_calibrated, assert_estimated, decaying, true_errors

import layersim as ls

X, Y, Z = decaying(6000, 900, 3)
LOOSE = {"tolerance": 1e-2}


@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("measure", ["cka", "hsic"])
def test_a_grid_is_within_its_error(measure, debiased):
    grid = ls.compare([X, Y], [Z], measure=measure, debiased=debiased, **LOOSE)
    assert_estimated(grid, [X, Y], [Z])


def test_errors_are_calibrated():
    exact, grids = ls.cka(X, Y), [ls.compare(X, Y, seed=seed, **LOOSE) for seed in range(40)]
    assert_calibrated([grid[0, 0] - exact for grid in grids], [grid.error[0, 0] for grid in grids])


def test_a_pair_call_is_a_cell_and_repeats_with_its_seed():
    score = ls.cka(X, Y, seed=3, **LOOSE)
    assert score == ls.compare(X, Y, seed=3, **LOOSE)[0, 0] == ls.cka(X, Y, seed=3, **LOOSE)
    assert score != ls.cka(X, Y, seed=4, **LOOSE)


def test_a_layer_with_itself():
    grid = ls.compare([X, Y], **LOOSE)
    assert np.array_equal(grid.diagonal(), [1, 1])
    assert grid[0, 1] == grid[1, 0] == pytest.approx(ls.cka(X, Y), abs=grid.error[0, 1])
    assert_estimated(ls.compare([X, Y], measure="hsic", **LOOSE), [X, Y], [X, Y])


def with_far_row(x):
    x = x.copy()
    x[4321] *= 300
    return x


FORMS = {
    "huge": lambda x: x * 1e60,
    "tiny": lambda x: x * 1e-60,
    "far from zero": lambda x: x + 1e9,
    "fortran": np.asfortranarray,
    "integers": lambda x: (1000 * x).astype(np.int64),
    "sorted": lambda x: x[np.argsort(X[:, 0])],
    "a far row": with_far_row,
    "constant columns": lambda x: np.c_[x, np.full((len(x), 50), 1e6)],
}


@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_hard_layers_are_within_their_error(form, debiased):
    a, b = [FORMS[form](X)], [FORMS[form](Y)]
    grid = ls.compare(a, b, debiased=debiased, **LOOSE)
    assert true_errors(grid, a, b) <= grid.error <= LOOSE["tolerance"]
    assert form == "a far row" or grid.error > EXACT_PROMISE


def test_a_narrow_layer_is_kept_whole_beside_wide_ones():
    a, b = [X, Y], [Z, Z[:, :5]]
    assert_estimated(ls.compare(a, b, debiased=True, **LOOSE), a, b)


def test_layers_that_do_not_compress_cost_time_and_not_accuracy(rng):
    x = rng.standard_normal((6000, 900))
    y = x + rng.standard_normal(x.shape)
    grid = ls.compare(x, y, tolerance=2e-3)
    assert grid[0, 0] == ls.cka(x, y)
    assert grid.error[0, 0] == 1e-10


def test_dead_and_bad_layers_are_undefined():
    bad = Y.copy()
    bad[5000, 7] = np.nan
    with pytest.warns(ls.UndefinedScoreWarning):
        grid = ls.compare({"x": X, "dead": np.full_like(X, 2.5), "bad": bad}, {"z": Z}, **LOOSE)
    assert "is constant" in grid.undefined["dead"]
    assert "NaN at row 5000, column 7" in grid.undefined["bad"]
    assert np.isnan(grid.error[1:]).all()
    assert_estimated(grid[:1, :], [X], [Z])


def test_layers_on_disk(tmp_path):
    with h5py.File(tmp_path / "layers.h5", "w") as file:
        a, b = (file.create_dataset(name, data=layer) for name, layer in {"x": X, "y": Y}.items())
        with ls.config(memory="40MB"):
            grid = ls.compare(a, b, debiased=True, **LOOSE)
    assert_estimated(grid, [X], [Y])
