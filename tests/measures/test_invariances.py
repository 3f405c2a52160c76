"""The table of invariances. Each "yes" holds on any draw, and each "no" is shown to fail."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CCA, CKA, DEBIASED_CKA, OVERLAP, RBF_CKA, Measure, related, rotation

import layersim as ls


def linear_map(x, seed):
    p = x.shape[1]
    return x @ (rotation(p, seed) * np.geomspace(1, 20, p)) @ rotation(p, seed + 1)


CHANGES = {
    "map": linear_map,
    "rotation": lambda x, seed: x @ rotation(x.shape[1], seed),
    "permutation": lambda x, seed: np.roll(x, 1 + seed % (x.shape[1] - 1), axis=1),
    "scale": lambda x, seed: x * np.random.default_rng(seed).uniform(2, 1000),
    "shift": lambda x, seed: x + np.random.default_rng(seed).uniform(-50, 50, x.shape[1]),
}

# For each change, the arguments that it may be applied to without moving the score.
# fmt: off
TABLE = [
    #                                                 map   rotation  permutation  scale  shift
    (Measure("cosine"),                               "",   "",       "",          "xy",  ""),
    (Measure("row_cosine"),                           "",   "",       "",          "xy",  ""),
    (Measure("angular_distance"),                     "",   "",       "",          "xy",  ""),
    (Measure("eigenspace_overlap"),                   "xy", "xy",     "xy",        "xy",  ""),
    (Measure("gulp"),                                 "xy", "xy",     "xy",        "xy",  "xy"),
    (Measure("gulp", {"ridge": 0.1}),                 "",   "xy",     "xy",        "xy",  "xy"),
    (Measure("shape_distance"),                       "",   "xy",     "xy",        "xy",  "xy"),
    (Measure("regression_r2"),                        "y",  "xy",     "xy",        "xy",  "xy"),
    (CCA,                                             "xy", "xy",     "xy",        "xy",  "xy"),
    (Measure("cca_r2"),                               "xy", "xy",     "xy",        "xy",  "xy"),
    (Measure("cca", {"ridge": 0.1}),                  "",   "xy",     "xy",        "xy",  "xy"),
    (Measure("svcca", {"variance": 0.8}),             "",   "xy",     "xy",        "xy",  "xy"),
    (Measure("svcca", {"variance": 1.0}),             "xy", "xy",     "xy",        "xy",  "xy"),
    (Measure("pwcca"),                                "y",  "y",      "xy",        "xy",  "xy"),
    (Measure("hsic"),                                 "",   "xy",     "xy",        "",    "xy"),
    (CKA,                                             "",   "xy",     "xy",        "xy",  "xy"),
    (DEBIASED_CKA,                                    "",   "xy",     "xy",        "xy",  "xy"),
    (Measure("procrustes"),                           "",   "xy",     "xy",        "xy",  "xy"),
    (RBF_CKA,                                         "",   "xy",     "xy",        "xy",  "xy"),
    (Measure("cka", {"kernel": "rbf", "sigma": 3.0}), "",   "xy",     "xy",        "",    "xy"),
    (Measure("distance_correlation"),                 "",   "xy",     "xy",        "xy",  "xy"),
    (OVERLAP,                                         "",   "xy",     "xy",        "xy",  "xy"),
    (Measure("imd"),                                  "",   "xy",     "xy",        "xy",  "xy"),
]
# fmt: on


def cells(holds):
    return [
        (measure, change, side)
        for measure, *row in TABLE
        for change, sides in zip(CHANGES, row, strict=True)
        for side in "xy"
        if (side in sides) == holds
    ]


def movement(measure, change, side, n, p, seed):
    layers = dict(zip("xy", related(n, p, seed=seed), strict=True))
    before = measure.pair(*layers.values())
    layers[side] = CHANGES[change](layers[side], seed)
    return abs(measure.pair(*layers.values()) - before)


@pytest.mark.parametrize(("measure", "change", "side"), cells(holds=True), ids=str)
@settings(max_examples=4)
@given(n=st.integers(30, 90), p=st.integers(2, 12), seed=st.integers(0, 2**31))
def test_invariant(measure, change, side, n, p, seed):
    assert movement(measure, change, side, n, p, seed) < 1e-10


@pytest.mark.parametrize(("measure", "change", "side"), cells(holds=False), ids=str)
def test_not_invariant(measure, change, side):
    assert movement(measure, change, side, n=80, p=8, seed=3) > 1e-4


@pytest.mark.parametrize("measure", [row[0] for row in TABLE if row[0].name != "imd"], ids=str)
def test_the_order_of_the_samples_does_not_matter(measure, rng):
    x, y = related(80, 8)
    order = rng.permutation(80)
    assert measure.pair(x[order], y[order]) == pytest.approx(measure.pair(x, y), abs=1e-10)


@pytest.mark.parametrize("measure", [row[0] for row in TABLE], ids=str)
def test_only_regression_and_pwcca_tell_their_arguments_apart(measure):
    x, y = related(80, 8)
    symmetric = abs(measure.pair(x, y) - measure.pair(y, x)) < 1e-10
    assert symmetric == (measure.name not in ("regression_r2", "pwcca"))


def test_hsic_grows_with_the_square_of_the_scale():
    x, y = related(80, 8)
    assert ls.hsic(3 * x, y) == pytest.approx(9 * ls.hsic(x, y), rel=1e-12)
