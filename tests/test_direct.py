"""The direct route takes ordinary small work, and tells the user all that the general routes would."""

import pickle
import warnings

import numpy as np
import pytest
from support import ALL_MEASURES, DIRECT_CALLS, Measure, each, gradient_of, related, shut_direct_route, streamed

import layersim as ls
from layersim._native import core

DIRECT = [m for m in ALL_MEASURES if m.name != "imd" and not {"ridge", "sigma"} & m.options.keys()]
STREAMED = [m for m in DIRECT if m.streams and m.name != "cosine" and not m.options.get("debiased")]


@pytest.fixture
def answers(monkeypatch):
    """The names of the direct route's calls that gave a result."""
    names = []

    def watched(name, call):
        def wrapper(*arguments):
            result = call(*arguments)
            names.extend([name] * (result is not None))
            return result

        return wrapper

    for name in DIRECT_CALLS:
        monkeypatch.setattr(core, name, watched(name, getattr(core, name)))
    return names


def with_warnings(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(), [str(each.message) for each in caught]


@each(DIRECT)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_pair_is_taken_and_right(measure, dtype, answers):
    x, y = related(90, 12, dtype=dtype)
    measure.check(x, y, measure.pair(x, y))
    assert answers


@each(DIRECT)
@pytest.mark.parametrize("n", [30, 120], ids=["misleading", "quiet"])
@pytest.mark.parametrize("cells", ["all", "matched", "one side"])
def test_a_grid_is_that_of_the_general_routes(measure, n, cells, answers, monkeypatch, rng):
    a, b = ({name: rng.standard_normal((n, 12)) * 1e3 for name in names} for names in ("pqr", "rpq"))
    sides = [a] if cells == "one side" else [a, b]
    options = {"pairs": "matched"} if cells == "matched" else {}
    for name, side in zip(("grad_x", "grad_y"), sides if measure.needs_gradients else (), strict=False):
        options[name] = {key: gradient_of(layer) for key, layer in side.items()}

    def grid():
        return ls.compare(*sides, measure=measure.name, **measure.options, **options)

    found, said = with_warnings(grid)
    assert answers == ["direct_scores"]
    shut_direct_route(monkeypatch)
    expected, told = with_warnings(grid)
    np.testing.assert_allclose(found.values, expected.values, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(found.chance, expected.chance, rtol=1e-9)
    assert (found.ranks, found.n, found.options, found.undefined) == (expected.ranks, n, expected.options, {})
    assert [message.partition(" is ")[2] for message in said] == [message.partition(" is ")[2] for message in told]


@pytest.mark.parametrize("analyse", [ls.cca, ls.svcca])
def test_weights_are_those_of_the_general_routes(analyse, answers, monkeypatch):
    x, y = (1e5 * layer + 7 for layer in related(200, 9, 5))
    found = analyse(x, y)
    assert answers == ["direct_cca"]
    shut_direct_route(monkeypatch)
    expected = analyse(x, y)
    np.testing.assert_allclose(found.x_weights, expected.x_weights, rtol=1e-7)
    np.testing.assert_allclose(found.transform(x, y), expected.transform(x, y), atol=1e-9)


@each(STREAMED)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_stream_gives_the_same_bits_once_saved(measure, dtype, answers):
    x, y = related(150, 14, 9, dtype=dtype)
    stream = streamed(x, y, 40, measure="cka" if measure == Measure("cka") else None)
    before = stream.compare(measure.name, **measure.options)
    after = pickle.loads(pickle.dumps(stream)).compare(measure.name, **measure.options)
    assert answers == ["direct_inbox", "direct_totals"]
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


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("measure", [ls.cosine, ls.rsa])
def test_a_measure_that_many_features_do_not_inflate_has_no_warning(measure, rng):
    x, y = rng.standard_normal((2, 32, 1024))
    score, said = with_warnings(lambda: measure(x, y))
    assert abs(score) < 0.1
    assert said == []
