"""The order of layers, and what a number means among layers that are named by numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import CKA, related

import layersim as ls

LAYERS = [related(40, 3, seed=seed)[0] for seed in range(12)]
NAMES = tuple(f"layer{i}" for i in range(12))
FROM_ONE = dict(zip((1, 2, 3), LAYERS, strict=False))


@pytest.mark.parametrize("kind", ["h5py", "zarr"])
def test_a_group_comes_in_natural_order(kind, tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "layers.h5", "w") as file:
        group = file if kind == "h5py" else pytest.importorskip("zarr").open_group(tmp_path / "layers.zarr")
        for i in np.random.default_rng(0).permutation(12):
            group[NAMES[i]] = LAYERS[i]
        stream = ls.Stream(pairs="matched")
        stream.update(LAYERS, group)
        for grid in ls.compare(LAYERS, group, pairs="matched"), stream.compare():
            assert grid.columns == NAMES
            assert_allclose(grid.diagonal(), 1, atol=1e-12)


def test_an_order_of_its_own_is_kept(tmp_path):
    alphabetical = dict(sorted(zip(NAMES, LAYERS, strict=True)))
    assert ls.compare(alphabetical).rows == tuple(alphabetical)
    with pytest.importorskip("h5py").File(tmp_path / "layers.h5", "w", track_order=True) as file:
        file["stem"], file["block"], file["head"] = LAYERS[:3]
        assert ls.compare(file).rows == ("stem", "block", "head")


@pytest.mark.parametrize("key", [1, np.int64(2)])
def test_a_number_with_two_meanings_is_refused(key):
    for enter in ls.compare, lambda a, pairs: ls.Stream(pairs=pairs).update(a):
        with pytest.raises(ValueError, match=f"named '{key}' or the one at that position.*as a string"):
            enter(FROM_ONE, pairs=[(key, "3")])
    grid = ls.compare(FROM_ONE, pairs=[(str(key), "3")])
    CKA.check(FROM_ONE[key], FROM_ONE[3], grid[str(key), "3"])


def test_a_position_means_the_same_in_pairs_and_in_the_grid():
    for layers in FROM_ONE, LAYERS[:3]:
        CKA.check(LAYERS[0], LAYERS[2], ls.compare(layers, pairs=[(0, -1)])[0, -1])


def test_a_number_that_can_only_be_a_name():
    grid = ls.compare({6: LAYERS[0], 12: LAYERS[1], 0.5: LAYERS[2]}, pairs=[(6, 12), (0.5, 6)])
    with pytest.raises(IndexError, match="write '6'"):
        grid[6, 12]
    CKA.check(LAYERS[0], LAYERS[1], grid["6", "12"])
    CKA.check(LAYERS[2], LAYERS[0], grid["0.5", "6"])


@pytest.mark.parametrize("names", [(3, 1, 2), (0, 1, 2), (2, 3, 4), "abc"])
def test_the_diagonal_holds_the_matched_cells(names):
    grid = ls.compare(FROM_ONE, dict(zip(names, LAYERS[3:], strict=False)), pairs="matched")
    assert grid.diagonal().tolist() == grid.values[~np.isnan(grid.values)].tolist()
