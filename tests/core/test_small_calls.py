"""A pair of plain arrays crosses into the core once, and the user is told all that any other way in would tell."""

import pickle
import warnings

import numpy as np
import pytest
from support import ALL_MEASURES, Measure, each, related, streamed

import layersim as ls
from layersim._native import core

# `cca` and `svcca` keep their comparison, for the weights.
SCORES = [measure for measure in ALL_MEASURES if "cca" not in measure.name or measure.name == "pwcca"]


def with_warnings(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(), [str(each.message) for each in caught]


@each(SCORES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("memory", [None, "1GB"])
def test_a_small_pair_takes_one_call_and_is_right(measure, dtype, memory, monkeypatch):
    x, y = related(90, 12, dtype=dtype)
    monkeypatch.setattr(core, "Comparison", None)
    with ls.config(memory=memory):
        score = measure.pair(x, y)
    measure.check(x, y, score)


@each([measure for measure in ALL_MEASURES if not measure.name.endswith("cca_r2")])  # those are part of an analysis
@pytest.mark.parametrize("n", [31, 120], ids=["misleading", "quiet"])
def test_a_pair_gives_the_score_and_the_warning_of_its_grid(measure, n, rng):
    x, y = rng.standard_normal((2, n, 12)) * 1e3
    pair, said = with_warnings(lambda: measure.pair(x, y))
    grid, told = with_warnings(lambda: measure.grid(x, y))
    assert pair == pytest.approx(grid, rel=1e-12, abs=1e-14)
    assert [message.rpartition(" is ")[2] for message in said] == [message.rpartition(" is ")[2] for message in told]


@each([measure for measure in ALL_MEASURES if measure.streams])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_stream_gives_the_same_bits_once_saved(measure, dtype):
    x, y = related(150, 14, dtype=dtype)
    stream = streamed(x, y, 40, measure="cka" if measure == Measure("cka") else None)
    before = stream.compare(measure.name, **measure.options)
    after = pickle.loads(pickle.dumps(stream)).compare(measure.name, **measure.options)
    assert before[0, 0] == after[0, 0]
    measure.check(x, y, before[0, 0])


def test_remembered_options_keep_their_types():
    x, y = related(50, 4)
    ls.neighborhood_overlap(x, y, k=1)
    for k in (True, 1.0):
        with pytest.raises(TypeError, match="k must be an integer"):
            ls.neighborhood_overlap(x, y, k=k)


def test_changing_a_grids_options_does_not_reach_later_calls():
    x, y = related(50, 4)
    ls.compare(x, y).options["debiased"] = True
    assert ls.compare(x, y).options["debiased"] is False


@pytest.mark.parametrize("measure", [ls.cosine, ls.rsa])
def test_a_measure_that_many_features_do_not_inflate_has_no_warning(measure, rng):
    x, y = rng.standard_normal((2, 32, 1024))
    score, said = with_warnings(lambda: measure(x, y))
    assert abs(score) < 0.1
    assert said == []
