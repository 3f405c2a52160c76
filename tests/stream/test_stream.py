"""A stream equals the in-memory score however its rows arrive, and a refused batch changes nothing."""

import copy
import pickle
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CKA, SAMPLE_PAIR_MEASURES, SECOND_MOMENT_MEASURES, each, related, rows_of, streamed

import layersim as ls

X, Y = related(700, 6)
X = X + np.linspace(0, 30, 700)[:, None]  # Each part of the stream has its own mean.
A, B = {"low": X[:, :2], "high": X[:, 2:]}, {"low": Y[:, :3], "high": Y[:, 3:]}


def check_all(stream, x, y):
    assert stream.n == len(x)
    for measure in SECOND_MOMENT_MEASURES:
        measure.check(x, y, stream.compare(measure.name, **measure.options)[0, 0])


@pytest.mark.parametrize("batch", [1, 2, 349, 699, 700])
def test_batch_sizes(batch):
    check_all(streamed(X, Y, batch), X, Y)


@settings(max_examples=25)
@given(cuts=st.lists(st.integers(0, 700), max_size=8), source=st.randoms(use_true_random=False))
def test_any_batching_and_any_order_of_merging(cuts, source):
    edges = [0, *sorted(cuts), 700]
    parts = [ls.Stream() for _ in range(3)]
    for rows in map(slice, edges, edges[1:], strict=False):
        source.choice(parts).update(X[rows], Y[rows])
    check_all(parts[0] + (parts[1] + parts[2]), X, Y)
    check_all(sum(parts), X, Y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_and_large_batches_in_turn(dtype):
    x, y = related(30_000, 6, dtype=dtype)
    stream, edges = ls.Stream(), [0, 0, 3, 9000, 9001, 9001, 9500, 29_998, 30_000]
    for rows in map(slice, edges, edges[1:], strict=False):
        stream.update(x[rows], y[rows])
    check_all(stream, x, y)


def test_comparing_does_not_end_the_stream():
    stream = ls.Stream()
    for stop in range(100, 701, 200):
        stream.update(X[stream.n : stop], Y[stream.n : stop])
        check_all(stream, X[:stop], Y[:stop])


def test_a_batch_may_be_overwritten_after_the_update():
    stream, buffer = ls.Stream(), np.empty((2, 50, 6))
    for start in range(0, 700, 50):
        buffer[:] = X[start : start + 50], Y[start : start + 50]
        stream.update(buffer[0], buffer[1])
    buffer[:] = np.nan
    check_all(stream, X, Y)


def test_batches_may_differ_in_type_and_in_the_order_of_names():
    stream = ls.Stream()
    first = {name: x[:300].astype(np.float16) for name, x in A.items()}
    stream.update(first)
    stream.update({name: A[name][300:] for name in reversed(A)})
    x, y = (np.concatenate([first[name], A[name][300:]]) for name in A)
    CKA.check(x, y, stream.compare("cka")["low", "high"])


def test_merging_streams_of_very_different_scales():
    x = np.r_[X[:300] * 1e-120, X[300:] * 1e120]
    for first, second in [(slice(300), slice(300, None)), (slice(300, None), slice(300))]:
        merged = streamed(x[first], Y[first], 100) + streamed(x[second], Y[second], 100)
        CKA.check(x, Y, merged.compare("cka")[0, 0])


def test_adding_leaves_its_operands_alone():
    left, right = streamed(X[:300], Y[:300], 70), streamed(X[300:600], Y[300:600], 70)
    for result in left + right, sum([left]), left + ls.Stream(), ls.Stream() + left:
        result.update(X[600:], Y[600:])
    check_all(left, X[:300], Y[:300])
    check_all(right, X[300:600], Y[300:600])


def test_a_stream_added_to_itself():
    stream = streamed(X, Y, 70)
    stream += stream
    check_all(stream, np.r_[X, X], np.r_[Y, Y])


@each([measure for measure in SECOND_MOMENT_MEASURES if not measure.pairs_columns])
@pytest.mark.parametrize("b", [B, None], ids=["two networks", "one network"])
@pytest.mark.parametrize("pairs", ["all", "matched", [("high", "low")]], ids=str)
def test_the_grid_is_that_of_compare(measure, b, pairs):
    grid = streamed(A, b, 90, pairs=pairs).compare(measure.name, **measure.options)
    expected = ls.compare(A, b, measure=measure.name, pairs=pairs, **measure.options)
    for attribute in "rows", "columns", "n", "measure", "options", "ranks", "undefined":
        assert getattr(grid, attribute) == getattr(expected, attribute)
    np.testing.assert_allclose(grid.values, expected.values, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(grid.chance, expected.chance, atol=1e-10)


def test_several_measures_at_once():
    stream = streamed(A, B, 90)
    for name, grid in stream.compare(["cka", "pwcca"]).items():
        np.testing.assert_allclose(grid.values, stream.compare(name).values, atol=1e-12)


COPIES = {
    "pickle 2": lambda stream: pickle.loads(pickle.dumps(stream, protocol=2)),
    "pickle 5": lambda stream: pickle.loads(pickle.dumps(stream, protocol=5)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("rows", [0, 1, 300])
def test_a_copy_goes_on_by_itself(how, rows):
    original = streamed(X[:rows], Y[:rows], 70)
    duplicate = COPIES[how](original)
    duplicate.update(X[rows:], Y[rows:])
    original.update(X[rows:500], Y[rows:500])
    check_all(duplicate, X, Y)
    check_all(original, X[:500], Y[:500])


def spoiled(layer, value):
    layer = layer.copy()
    layer[-1, 1] = value
    return layer


BAD_BATCHES = {
    "nan": (lambda a, b: (a, b | {"high": spoiled(b["high"], np.nan)}), r"high.*row \d+, column 1"),
    "infinity": (lambda a, b: (a | {"low": spoiled(a["low"], np.inf)}, b), r"low.*row \d+, column 1"),
    "another width": (lambda a, b: (a, b | {"high": b["high"][:, :2]}), "high"),
    "another name": (lambda a, b: (a, {"low": b["low"], "top": b["high"]}), "top|high"),
    "a missing layer": (lambda a, b: ({"low": a["low"]}, b), "high"),
    "an extra layer": (lambda a, b: (a | {"extra": a["low"]}, b), "extra"),
    "a missing side": (lambda a, b: (a, None), r"\bb\b"),
    "unequal rows": (lambda a, b: (a, b | {"high": b["high"][1:]}), "rows"),
}


@pytest.mark.parametrize("kind", BAD_BATCHES)
@pytest.mark.parametrize("rows", [5, 40_000])
@pytest.mark.parametrize("measure", [None, "cka"])
def test_a_refused_batch_changes_nothing(kind, rows, measure):
    spoil, cause = BAD_BATCHES[kind]
    stream, untouched = (streamed(A, B, 90, measure=measure) for _ in range(2))
    repeated = np.arange(rows) % 700
    with pytest.raises(ValueError, match=cause):
        stream.update(*spoil(rows_of(A, repeated), rows_of(B, repeated)))
    for both in stream, untouched:
        both.update(A, B)
    assert stream.n == 1400
    np.testing.assert_array_equal(stream.compare("cka").values, untouched.compare("cka").values)


def test_a_refused_first_batch_fixes_no_layout():
    stream = ls.Stream()
    with pytest.raises(ValueError, match="row 699"):
        stream.update({"other": spoiled(X[:, :3], np.nan)})
    stream.update(X, Y)
    check_all(stream, X, Y)


def test_moments_too_large_are_refused_and_pairs_suggested():
    layers = [related(4, 300, seed=seed)[0] for seed in range(16)]
    with ls.config(memory="100MB"):
        stream = ls.Stream()
        with pytest.raises(MemoryError, match=r"MB.*pairs"):
            stream.update(layers, layers[::-1])
        assert stream.n == 0
        stream = ls.Stream(pairs=[("0", "0")])
        stream.update(layers, layers[::-1])
    CKA.check(layers[0], layers[-1], stream.compare("cka")[0, 0])


@pytest.mark.parametrize(
    "other",
    [
        lambda: streamed(A, B | {"high": Y}, 700),
        lambda: streamed(A, {"low": B["low"], "top": B["high"]}, 700),
        lambda: streamed(A, None, 700),
        lambda: streamed(A, B, 700, pairs="matched"),
        lambda: streamed(A, B, 700, measure="cka"),
    ],
    ids=["widths", "names", "sides", "pairs", "measure"],
)
def test_streams_that_differ_do_not_add(other):
    with pytest.raises(ValueError, match="cannot be added"):
        streamed(A, B, 700) + other()


@pytest.mark.parametrize("kind", [None, "cka"])
@pytest.mark.parametrize("two_sided", [True, False])
@pytest.mark.parametrize("pairs", ["all", "matched", [("top", "low"), ("high", "top")]], ids=str)
def test_streams_with_their_layers_in_another_order_add(kind, two_sided, pairs):
    a, b = A | {"top": X[:, :5] ** 2}, B | {"top": Y[:, :1]} if two_sided else None
    a["top"][[20, 650]] *= 1e4  # Each stream holds such a row apart.

    def part(rows, order):
        sides = (side and {name: side[name][rows] for name in order} for side in (a, b))
        return streamed(*sides, 90, measure=kind, pairs=pairs)

    total = part(slice(300), ["low", "high", "top"]) + part(slice(300, None), ["top", "low", "high"])
    total.update(a, b)
    twice = [rows_of(side, np.arange(1400) % 700) for side in (a, b)]
    for name, options in [("cka", {})] if kind else [("cka", {"debiased": True}), ("cca", {})]:
        grid, expected = total.compare(name, **options), ls.compare(*twice, measure=name, pairs=pairs, **options)
        assert (grid.rows, grid.columns) == (expected.rows, expected.columns)
        promise = 1e-8 if name == "cca" else 1e-10
        np.testing.assert_allclose(grid.values, expected.values, rtol=0, atol=promise)


def test_layers_matched_by_position_do_not_add_in_another_order():
    ours, theirs = (streamed(a, {"0": Y, "1": X}, 700, pairs="matched") for a in (A, dict(reversed(A.items()))))
    with pytest.raises(ValueError, match="pairs cannot be added"):
        ours + theirs


def test_only_streams_and_zero_add():
    with pytest.raises(TypeError):
        streamed(X, Y, 700) + 1


@each(SAMPLE_PAIR_MEASURES)
def test_a_measure_that_needs_all_rows_says_what_to_use(measure):
    with pytest.raises(ValueError, match="compare"):
        streamed(X, Y, 700).compare(measure.name, **measure.options)


@pytest.mark.parametrize(("name", "options"), [("cca", {}), ("cka", {"debiased": True})])
def test_a_stream_for_cka_serves_nothing_else(name, options):
    with pytest.raises(ValueError, match=r"Stream\(\)"):
        streamed(X, Y, 700, measure="cka").compare(name, **options)


def test_batches_that_skip_the_lock_are_not_lost_to_a_drain():
    x, y = related(12_000, 5, 4, dtype=np.float32)
    stream = ls.Stream()

    def feed(first):
        for start in range(first, len(x), 6):
            stream.update(x[start : start + 2], y[start : start + 2])
            if start % 500 == 0:
                pickle.dumps(stream)

    threads = [threading.Thread(target=feed, args=(first,)) for first in (0, 2, 4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert stream.n == len(x)
    assert stream.compare()[0, 0] == pytest.approx(ls.reference.cka(x, y), abs=1e-12)


@pytest.mark.parametrize("orders", ["FF", "FC", "CF"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64])
def test_batches_of_either_order_wait_together(orders, dtype):
    x, y = ((100 * layer).astype(dtype) for layer in related(20_000, 12, 3))
    stream = ls.Stream()
    for order, rows in zip(orders * 2, (np.s_[:50], np.s_[50:57], np.s_[57:9000], np.s_[9000:]), strict=True):
        stream.update(np.asarray(x, order=order)[rows], np.asarray(y, order=order)[rows])
    assert stream.compare()[0, 0] == pytest.approx(ls.reference.cka(x, y), abs=1e-12)


def test_nan_in_a_batch_stored_by_columns_is_refused():
    x, y = map(np.asfortranarray, related(200, 5))
    x[150, 3] = np.nan
    stream = streamed(x[:100], y[:100], 100)
    with pytest.raises(ValueError, match="NaN at row 50, column 3"):
        stream.update(x[100:], y[100:])
    assert stream.n == 100


def test_a_few_rows_are_scored_as_arrays_would_be(rng):
    strong, weak, noise = rng.standard_normal((3, 8, 1))
    x, y = weak + noise / 2, np.c_[strong, strong + 8e-7 * weak]
    assert streamed(x, y, 3).compare("cca", rtol=1e-7)[0, 0] == pytest.approx(ls.cca(x, y, rtol=1e-7).mean, abs=1e-12)
