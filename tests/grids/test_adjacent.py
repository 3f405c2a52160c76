"""Each layer with the next, in every interface."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import streamed

import layersim as ls
from layersim import reference

STEPS = np.random.default_rng(0).normal(size=(4, 60, 5))
LAYERS = dict(zip("wxyz", STEPS.cumsum(axis=0), strict=True))
EXPECTED = [reference.cka(LAYERS[one], LAYERS[other]) for one, other in ("wx", "xy", "yz")]


def test_only_the_cells_above_the_diagonal_are_computed():
    grid = ls.compare(LAYERS, pairs="adjacent")
    assert_allclose(grid.diagonal(1), EXPECTED, atol=1e-10)
    assert_array_equal(~np.isnan(grid), np.eye(4, k=1))


def test_a_stream_keeps_them_in_its_file(tmp_path):
    streamed(LAYERS, None, 25, pairs="adjacent").save(tmp_path / "sums.stream")
    assert_allclose(ls.Stream.load(tmp_path / "sums.stream").compare().diagonal(1), EXPECTED, atol=1e-10)


def test_models():
    torch = pytest.importorskip("torch")
    from layersim.torch import compare_models

    torch.manual_seed(0)
    model, batches = torch.nn.Sequential(*(torch.nn.Linear(5, 5) for _ in range(3))), [torch.randn(40, 5)]
    grid = compare_models(model, None, batches, pairs="adjacent")
    assert_allclose(grid.diagonal(1), compare_models(model, None, batches).diagonal(1), atol=5e-6)
    assert np.count_nonzero(~np.isnan(grid)) == 2


def test_with_two_sides_it_is_the_layer_after_the_counterpart():
    grid = ls.compare(LAYERS, {name: LAYERS[name] for name in "xwzy"}, pairs="adjacent")
    assert_array_equal(grid.diagonal(1), [grid["w", "z"], grid["x", "w"], grid["z", "y"]])
    assert np.count_nonzero(~np.isnan(grid)) == 3


@pytest.mark.parametrize("offset", [-4, -1, 0, 2, 3])
def test_diagonals_are_numpys(offset):
    grid = ls.compare(list(LAYERS.values()), list(STEPS[:3]))
    assert_array_equal(grid.diagonal(offset), grid.values.diagonal(offset))


def test_too_few_or_unequally_many_layers_are_refused():
    with pytest.raises(ValueError, match="'adjacent' needs at least 2 layers"):
        ls.compare(STEPS[0], pairs="adjacent")
    with pytest.raises(ValueError, match="'adjacent' needs the same number"):
        ls.compare(LAYERS, STEPS[0], pairs="adjacent")
    with pytest.raises(ValueError, match="did you mean 'adjacent'"):
        ls.Stream(pairs="adjacents")
