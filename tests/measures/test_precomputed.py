"""Precomputed matrices as they are published give the square form's score, and the wrong kind is refused."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from command_line import advised, command
from scipy.spatial.distance import pdist, squareform
from scipy.stats import pearsonr, spearmanr
from support import related

import layersim as ls
from layersim import reference

X, Y = related(24, 6)
VECTOR_X, VECTOR_Y = pdist(X, "correlation"), pdist(Y, "correlation")
SQUARE_X, SQUARE_Y = squareform(VECTOR_X), squareform(VECTOR_Y)
SPEARMAN = spearmanr(VECTOR_X, VECTOR_Y)[0]
GIVEN = {"measure": "rsa", "metric": "precomputed"}


def close_to(value):
    return pytest.approx(value, abs=1e-10)


def with_diagonal(matrix, value):
    matrix = matrix.copy()
    np.fill_diagonal(matrix, value)
    return matrix


FORMS = {
    "vector": VECTOR_X,
    "list": VECTOR_X.tolist(),
    "row": VECTOR_X[None],
    "column": VECTOR_X[:, None],
    "series": pd.Series(VECTOR_X),
    "tensor": torch.from_numpy(VECTOR_X),
    "stack of one": SQUARE_X[None],
    "NaN diagonal": with_diagonal(SQUARE_X, np.nan),
    "NaN diagonal of a table": pd.DataFrame(with_diagonal(SQUARE_X, np.nan)),
    "NaN diagonal below zero": with_diagonal(SQUARE_X - 5, np.nan),
    "cross-validated": with_diagonal(SQUARE_X - 0.5, 0),
    "split halves": with_diagonal(SQUARE_X, np.linspace(0.1, 0.4, 24)),
    "negated correlations": SQUARE_X - 1,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("method", "independent"), [("spearman", spearmanr), ("pearson", pearsonr)])
@pytest.mark.parametrize(("y", "metric"), [(VECTOR_Y, "precomputed"), (SQUARE_Y, "precomputed"), (Y, "correlation")])
def test_each_form_gives_the_square_forms_score(form, method, independent, y, metric):
    x, options = FORMS[form], {"method": method, "metric": ("precomputed", metric)}
    before, expected = np.asarray(x).copy(), close_to(independent(VECTOR_X, VECTOR_Y)[0])
    assert ls.rsa(x, y, **options) == expected
    assert ls.rsa(y, x, method=method, metric=(metric, "precomputed")) == expected
    assert reference.rsa(x, y, **options) == expected
    assert ls.verify(x, y, measure="rsa", **options).reference == expected
    grid = ls.compare({"x": x}, {"y": y}, measure="rsa", **options)
    assert (grid[0, 0], grid.n) == (expected, 24)
    np.testing.assert_array_equal(np.asarray(x), before)


@pytest.mark.parametrize("form", ["vector", "NaN diagonal"])
def test_resampling_moves_samples_and_not_pairs(form):
    test = ls.permutation_test(FORMS[form], VECTOR_Y, permutations=30, strata=np.arange(24) % 2, **GIVEN)
    square = ls.permutation_test(SQUARE_X, SQUARE_Y, permutations=30, strata=np.arange(24) % 2, **GIVEN)
    np.testing.assert_array_equal(test.null, square.null)
    assert ls.bootstrap(FORMS[form], VECTOR_Y, **GIVEN) == ls.bootstrap(SQUARE_X, SQUARE_Y, **GIVEN)


def test_a_vector_on_disk(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = VECTOR_X
        assert ls.rsa(file["x"], VECTOR_Y, metric="precomputed") == close_to(SPEARMAN)


def test_a_gap_off_the_diagonal_leaves_only_that_layer_undefined():
    gappy = with_diagonal(squareform(np.r_[VECTOR_X[:-1], np.nan], checks=False), np.nan)
    with pytest.warns(ls.UndefinedScoreWarning, match="NaN at row 22, column 23"):
        grid = ls.compare([gappy, VECTOR_X], [VECTOR_Y], **GIVEN)
    assert np.isnan(grid[0, 0])
    assert grid[1, 0] == close_to(SPEARMAN)


def test_vectors_whose_pairs_are_in_different_orders():
    with pytest.raises(ValueError, match="order"):
        ls.rsa(pd.Series(VECTOR_X), pd.Series(VECTOR_Y)[::-1], metric="precomputed")


def test_a_vector_of_no_square():
    for module in (ls, reference):
        with pytest.raises(ValueError, match=r"n\(n - 1\)/2"):
            module.rsa(VECTOR_X[1:], VECTOR_Y[1:], metric="precomputed")


def test_a_vector_is_not_also_a_layer_of_features():
    with pytest.raises(ValueError, match="compare it by rsa alone"):
        ls.compare(VECTOR_X, VECTOR_Y, measure=["rsa", "cka"], metric="precomputed")
    assert ls.compare(VECTOR_X, VECTOR_Y, measure=["rsa"], metric="precomputed")["rsa"][0, 0] == close_to(SPEARMAN)


def test_a_stack_is_compared_as_a_list():
    stack = np.stack([VECTOR_X, VECTOR_Y])
    with pytest.raises(ValueError, match="stack of them along axis 0, give compare a list"):
        ls.compare(stack, **GIVEN)
    assert ls.compare(list(stack), **GIVEN)[0, 1] == close_to(SPEARMAN)


INTERFACES = {
    "compare": ls.compare,
    "verify": ls.verify,
    "permutation_test": ls.permutation_test,
    "bootstrap": ls.bootstrap,
    "pair": lambda x, y, measure, **options: getattr(ls, measure)(x, y, **options),
}


class TestKinds:
    kernel_x, kernel_y = X @ X.T, Y @ Y.T
    distances_x, distances_y = squareform(pdist(X)), squareform(pdist(Y))

    @pytest.mark.parametrize("interface", INTERFACES)
    @pytest.mark.parametrize("matrix", [np.corrcoef(X), np.corrcoef(X).astype(np.float32), np.cov(X), -SQUARE_X])
    def test_similarities_are_no_dissimilarities(self, interface, matrix):
        with pytest.raises(ValueError, match="holds similarities"):
            INTERFACES[interface](SQUARE_Y, matrix, **GIVEN)

    def test_the_remedies_for_similarities(self):
        assert ls.rsa(1 - np.corrcoef(X), SQUARE_Y, metric="precomputed") == close_to(SPEARMAN)
        own = self.kernel_x.diagonal()
        from_kernel = ls.rsa(own + own[:, None] - 2 * self.kernel_x, SQUARE_Y, metric="precomputed")
        assert from_kernel == close_to(spearmanr(pdist(X), VECTOR_Y)[0])

    @pytest.mark.parametrize("interface", INTERFACES)
    @pytest.mark.parametrize("measure", ["cka", "hsic"])
    @pytest.mark.parametrize("matrix", [distances_x, 1 - np.corrcoef(X)])
    def test_distances_are_no_kernel(self, interface, measure, matrix):
        for sides in ((matrix, self.kernel_y), (self.kernel_y, matrix)):
            with pytest.raises(ValueError, match="holds distances"):
                INTERFACES[interface](*sides, measure=measure, kernel="precomputed")

    def test_the_remedies_for_distances(self):
        assert ls.cka(-(self.distances_x**2) / 2, self.kernel_y, kernel="precomputed") == close_to(ls.cka(X, Y))
        both = ls.cka(self.distances_x, self.distances_y, kernel="precomputed")
        assert both == close_to(ls.distance_correlation(X, Y) ** 2)

    def test_only_the_cells_that_are_asked_for_count(self):
        a, b = [self.kernel_x, self.distances_x], [self.kernel_y, self.distances_y]
        assert ls.compare(a, b, kernel="precomputed", pairs="matched")[0, 0] == close_to(ls.cka(X, Y))


class TestTies:
    other = np.array([3.0, 2, 1, 4, 5, 6])

    @pytest.mark.parametrize("module", [ls, reference])
    @pytest.mark.parametrize("scale", [1e-26, 1, 1e20])
    @pytest.mark.parametrize("least", [[0, 1e-16, 2e-16], [-2e-16, 0, 2e-16], [1e-6, 1e-6 + 1e-16, 1e-6 + 2e-16]])
    def test_rounding_near_zero_breaks_no_tie(self, module, scale, least):
        score = module.rsa(squareform(scale * np.array([*least, 0.5, 0.7, 1])), self.other, metric="precomputed")
        assert score == close_to(spearmanr([0, 0, 0, 0.5, 0.7, 1], self.other)[0])
        assert score == pytest.approx(0.9411, abs=5e-5)

    @pytest.mark.parametrize("module", [ls, reference])
    def test_an_outlier_makes_no_tie(self, module):
        vector = np.r_[1e15, VECTOR_X[1:]]
        assert module.rsa(vector, VECTOR_Y, metric="precomputed") == close_to(spearmanr(vector, VECTOR_Y)[0])


class TestCommandLine:
    vectors = np.stack([pdist(X + noise, "correlation") for noise in np.random.default_rng(1).normal(size=(4, 24, 6))])
    squares = np.stack(list(map(squareform, vectors)))
    line = "compare {} -m rsa --metric precomputed --json --verify"

    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        np.save("y.npy", VECTOR_Y)

    @pytest.mark.parametrize(
        ("name", "write"),
        [
            ("x.npy", lambda name: np.save(name, VECTOR_X)),
            ("x.txt", lambda name: np.savetxt(name, VECTOR_X)),
            ("x.csv", lambda name: np.savetxt(name, VECTOR_X[None], delimiter=",")),
            ("x.csv", pd.DataFrame({"distance": VECTOR_X}).to_csv),
            ("x.csv", FORMS["NaN diagonal of a table"].to_csv),
            ("x.xlsx", FORMS["NaN diagonal of a table"].to_excel),
            ("x.mat", lambda name: scipy.io.savemat(name, {"rdm": VECTOR_X})),
        ],
    )
    def test_one_set_of_dissimilarities(self, name, write):
        write(name)
        (grid,) = command(self.line.format(f"{name} y.npy")).grids()
        assert (grid["values"][0][0], grid["n"]) == (close_to(SPEARMAN), 24)

    @pytest.mark.parametrize(
        "stack", [vectors, vectors.T, squares, squares.T, vectors.reshape(2, 2, -1), squares.reshape(2, 2, 24, 24)]
    )
    @pytest.mark.parametrize("name", ["x.npy", "x.h5", "x.pt"])
    def test_a_stack_is_split_by_the_option_that_the_error_names(self, stack, name):
        np.save("x.npy", stack)
        torch.save(torch.from_numpy(stack), "x.pt")
        with h5py.File("x.h5", "w") as file:
            file["x"] = stack
        values = advised(self.line.format(f"{name} y.npy")).values()
        assert list(values[:, 0]) == close_to([spearmanr(vector, VECTOR_Y)[0] for vector in self.vectors])

    def test_stacks_of_both_kinds_on_the_two_sides(self):
        pd.DataFrame(self.vectors.T).add_prefix("subject").to_csv("x.csv", index=False)
        np.save("z.npy", self.squares)
        (grid,) = advised(self.line.format("x.csv z.npy")).grids()
        assert grid["rows"] == ["x/0", "x/1", "x/2", "x/3"]
        np.testing.assert_allclose(grid["values"], spearmanr(self.vectors.T)[0])

    def test_a_stack_against_layers(self):
        np.savez("x.npz", subjects=self.vectors, model=SQUARE_X)
        np.save("layer.npy", Y)
        (grid,) = advised("compare x.npz layer.npy -m rsa --metric precomputed,correlation --json").grids()
        assert (grid["rows"][-1], grid["values"][-1][0], len(grid["rows"])) == ("model", close_to(SPEARMAN), 5)

    def test_a_wrong_axis_is_answered_with_the_right_one(self):
        np.save("x.npy", self.squares)
        assert command(self.line.format("x.npy --split 1")).advice() == "--split 0"

    def test_similarities_are_refused(self):
        np.savetxt(Path("x.csv"), np.corrcoef(X), delimiter=",")
        assert "holds similarities" in command(self.line.format("x.csv y.npy")).err
