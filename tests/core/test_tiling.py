"""Sizes on both sides of every edge at which the core cuts its work, on one, two and 64 threads."""

import numpy as np
import pytest
from support import CCA, CKA, DEBIASED_CKA, OVERLAP, RBF_CKA, Measure, each, related

import layersim as ls
from layersim import reference
from layersim._native import core


def around(*edges):
    return sorted({edge + step for edge in edges for step in (-1, 0, 1)})


# Vectors hold 2 to 16 numbers, and register tiles are 4 to 48 wide. Above them come the tile of the result, the block
# of depth and the runs in which several blocks are packed.
REGISTER_EDGES = around(2, 4, 8, 12, 16, 24, 32, 48, 64)
TILE_EDGES = around(core.tile_side, 256, 2 * core.tile_side, 512)
DEPTH_EDGES = around(1024, 2048, 4096)

TYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def on_any_threads(compute):
    results = []
    for threads in 1, 2, 64:
        with ls.config(threads=threads):
            results.append(compute())
    return results


def check(measure, x, y):
    measure.check(x, y, *on_any_threads(lambda: measure.pair(x, y)))


def check_matrix(compute, expected):
    for result in on_any_threads(compute):
        assert np.abs(result - expected).max() <= 1e-10


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("width", REGISTER_EDGES + TILE_EDGES)
def test_every_entry_of_a_covariance(width, order):
    x, y = (np.asarray(layer, order=order) for layer in related(259, width, 67))
    check_matrix(lambda: ls.covariance(x), reference.covariance(x))
    check_matrix(lambda: ls.covariance(y, x), reference.covariance(y, x))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n", REGISTER_EDGES[1:] + TILE_EDGES)
def test_every_entry_of_a_gram_matrix(n, order):
    x = np.asarray(related(n, 259)[0], order=order)
    check_matrix(lambda: ls.gram(x), reference.gram(x))
    check_matrix(lambda: ls.gram(x[:, :9], kernel="rbf"), reference.gram(x[:, :9], kernel="rbf"))


@TYPES
@pytest.mark.parametrize("depth", REGISTER_EDGES[3:] + TILE_EDGES + DEPTH_EDGES)
def test_the_depth_of_a_product(depth, dtype):
    for measure in CKA, DEBIASED_CKA, Measure("cosine"):
        check(measure, *related(depth, 3, dtype=dtype))  # the thin product
        check(measure, *related(depth, 9, dtype=dtype))
        check(measure, *related(19, depth, dtype=dtype))


@pytest.mark.parametrize("lanes", REGISTER_EDGES + TILE_EDGES)
def test_the_lanes_of_a_product_deep_enough_for_int16(lanes):
    deep = 4100 if lanes > 100 else 12_301
    x, y = related(deep, lanes, 17, dtype=np.float32)
    check(CKA, x, y)
    if lanes > 1:
        check(CKA, x.T, x.T[:, ::-1] ** 2)


@pytest.mark.parametrize("width", around(4, 8, 16, 32, 64, 128, core.tile_side))
@each([CCA, Measure("pwcca"), Measure("procrustes")])
def test_the_size_of_a_decomposition(measure, width):
    check(measure, *related(2 * width + 20, width, width + 3))


@TYPES
@pytest.mark.parametrize("n", around(8, 16, 48, core.tile_side, 2 * core.tile_side))
@each(
    [
        RBF_CKA,
        Measure("cka", {"kernel": "rbf", "debiased": True}),
        Measure("gradient_cka"),
        Measure("distance_correlation"),
        Measure("rsa"),
        OVERLAP,
    ]
)
def test_the_tiles_of_pairs_of_samples(measure, n, dtype):
    check(measure, *related(n, 35, 3, dtype=dtype))


@each([CKA, DEBIASED_CKA, RBF_CKA, Measure("distance_correlation"), OVERLAP])
@pytest.mark.parametrize("shape", [(770, 700), (200, 9000)], ids=str)
def test_little_memory_means_more_bands_and_the_same_score(measure, shape):
    x, y = related(*shape, dtype=np.float32)
    with ls.config(memory="12MB", threads=2):
        score = measure.pair(x, y)
    measure.check(x, y, score)


@each([CKA, DEBIASED_CKA, CCA, Measure("procrustes"), RBF_CKA, Measure("rsa")])
def test_a_grid_too_large_to_hold_is_done_in_parts(measure):
    layers = np.split(related(300, 8 * 130)[0], 8, axis=1)
    with ls.config(memory="4MB" if measure.streams or measure.name == "rsa" else "12MB", threads=2):
        in_parts = ls.compare(layers, measure=measure.name, **measure.options)
    whole = ls.compare(layers, measure=measure.name, **measure.options)
    np.testing.assert_allclose(in_parts.values, whole.values, atol=1e-10, rtol=0)
    np.testing.assert_allclose(in_parts.chance, whole.chance, atol=1e-10, rtol=0)
    assert in_parts.ranks == whole.ranks
