"""Streams with a tolerance."""

import pickle

import numpy as np
import pytest
from estimates import assert_calibrated, assert_estimated, decaying, true_errors

import layersim as ls
from layersim._stream import compressor

X, Y, Z = decaying(6000, 400, 3, dtype=np.float32)
TOLERANCE = 1e-2


@pytest.fixture(autouse=True)
def _little_memory(monkeypatch):
    """So little that a stream compresses even these layers, and keeps its first rows in 16 bits."""
    monkeypatch.setattr(compressor, "_MOST_EXACT_BYTES", 10**6)
    with ls.config(memory="12MB"):
        yield


def streamed(a, b, rows=slice(None), step=200, into=None, **options):
    stream = ls.Stream("cka", **{"tolerance": TOLERANCE, **options}) if into is None else into
    a, b = ({name: layer[rows] for name, layer in side.items()} for side in (a, b))
    for start in range(0, len(next(iter(a.values()))), step):
        stream.update(*({name: layer[start : start + step] for name, layer in side.items()} for side in (a, b)))
    return stream


A, B = {"x": X, "y": Y}, {"z": Z}


@pytest.mark.parametrize("step", [7, 200, 6000])
def test_it_serves_cka_and_hsic_biased_and_debiased(step):
    stream = streamed(A, B, step=step)
    for debiased in (False, True):
        for grid in stream.compare(["cka", "hsic"], debiased=debiased).values():
            assert grid.n == len(X)
            assert_estimated(grid, [X, Y], [Z])


@pytest.mark.filterwarnings("ignore:a stream cannot go back")
def test_errors_are_calibrated_where_the_diagonal_is_most_of_the_kernel(rng):
    x = rng.standard_normal((700, 400), np.float32) * rng.lognormal(0, 0.3, (700, 1)).astype(np.float32)
    y = x + rng.standard_normal(x.shape, np.float32)
    with ls.config(memory="1MB"):
        grids = [streamed({"x": x}, {"y": y}, step=100, seed=seed).compare(debiased=True) for seed in range(60)]
    exact = ls.cka(x, y, debiased=True)
    assert_calibrated([grid[0, 0] - exact for grid in grids], [grid.error[0, 0] for grid in grids])


def test_unlike_first_rows_show_in_the_error():
    late = np.arange(len(X))[:, None] >= 4600
    a, b = ({"0": np.where(late, 20 * np.roll(x, 1, axis=1), x)} for x in (X, Y))
    with pytest.warns(ls.InterpretationWarning, match="over the tolerance of 0.01"):
        grid = streamed(a, b).compare()
    assert grid.error > TOLERANCE
    assert true_errors(grid, a, b) <= grid.error


@pytest.mark.parametrize("memory", ["12MB", "1GB"])
def test_first_rows_keep_their_digits_beside_an_outlier_and_a_large_mean(memory):
    a, b = ({"0": each[:350] + 1000} for each in (X, Y))
    a["0"][0] *= 50
    with ls.config(memory=memory):
        grid = streamed(a, b, step=260).compare(debiased=True)
    assert grid[0, 0] == pytest.approx(ls.reference.cka(a["0"], b["0"], debiased=True), abs=grid.error[0, 0])


def test_early_scores_are_exact_and_do_not_spoil_later_ones():
    stream = streamed(A, B, slice(20))
    np.testing.assert_allclose(stream.compare().values, ls.compare([X[:20], Y[:20]], [Z[:20]]).values, atol=5e-6)
    unwatched = streamed(A, B, slice(20, None), into=streamed(A, B, slice(20)))
    assert np.array_equal(streamed(A, B, slice(20, None), into=stream).compare().values, unwatched.compare().values)


@pytest.mark.parametrize("rows", [0, 30, 3000])
def test_it_pickles_and_saves(rows, tmp_path):
    stream = streamed(A, B, slice(rows), seed=5)
    stream.save(tmp_path / "saved")
    copies = [pickle.loads(pickle.dumps(stream)), ls.Stream.load(tmp_path / "saved"), stream + 0]
    assert {repr(each) for each in copies} == {repr(stream)}
    grids = [streamed(A, B, slice(rows, None), into=each).compare(debiased=True) for each in (stream, *copies)]
    assert all(grid.to_dict() == grids[0].to_dict() for grid in grids)
    assert_estimated(grids[0], [X, Y], [Z])


def test_spawned_streams_add_up_in_any_order_of_layers():
    first = streamed(A, B, slice(2000))
    others = [streamed(A, B, slice(start, start + 2000), into=first.spawn()) for start in (2000, 4000)]
    few = streamed({"y": Y, "x": X}, B, slice(30))
    grid = (few + sum([first, *others])).compare(debiased=True)
    x, y, z = (np.r_[each[:30], each] for each in (X, Y, Z))
    assert grid.rows == ("y", "x")
    assert_estimated(grid, [y, x], [z])


def test_streams_of_few_rows_or_narrow_layers_add_up_freely():
    both = streamed(A, B, slice(40)) + streamed(A, B, slice(40, 90))
    np.testing.assert_allclose(both.compare().values, ls.compare([X[:90], Y[:90]], [Z[:90]]).values, atol=5e-6)
    a, b = {"x": X[:, :20]}, {"z": Z[:, :30]}
    both = streamed(a, b, slice(3000)) + streamed(a, b, slice(3000, None))
    assert both.compare(debiased=True)[0, 0] == pytest.approx(ls.cka(a["x"], b["z"], debiased=True), abs=5e-6)


def assert_only_rounded(stream, x, y):
    for debiased in (False, True):
        for grid in stream.compare(["cka", "hsic"], debiased=debiased).values():
            assert true_errors(grid, [x], [y]) <= grid.error / 5 <= 4e-5


@pytest.mark.parametrize("width", [5, 20, 70, 130])
@pytest.mark.parametrize("rows", ["ordinary", "drifting", "with long rows", "with one far row", "tiny"])
def test_layers_too_narrow_to_compress_are_only_rounded(width, rows):
    x, y = X[:, :width].copy(), Y[:, :width] + 50
    for layer in (x, y):
        if rows == "drifting":
            layer += np.linspace(0, 30, len(layer), dtype=np.float32)[:, None] * layer[0]
        layer[4000::200] *= 30 if rows == "with long rows" else 1
        layer[4321] *= 1e4 if rows == "with one far row" else 1
        layer *= 1e-20 if rows == "tiny" else 1
    with ls.config(memory="3MB"):
        assert_only_rounded(streamed({"x": x}, {"y": y}, step=333, tolerance=1e-3), x, y)


def test_a_stream_of_noise_does_without_sketches(rng, monkeypatch):
    monkeypatch.setattr(compressor, "_MOST_EXACT_BYTES", 10**9)
    x = rng.standard_normal((1000, 2100), np.float32)
    a, b = {"x": x}, {"y": x + rng.standard_normal(x.shape, np.float32)}
    with ls.config(memory="2GB"):
        first = streamed(a, b, slice(600), tolerance=1e-3)
        assert first._state.awaits_sketches
        second = streamed(a, b, slice(600, 900), into=pickle.loads(pickle.dumps(first.spawn())))
        assert not first._state.schema.is_sketched
        assert_only_rounded(streamed(a, b, slice(900, None), tolerance=1e-3) + first + second, x, b["y"])


def test_what_streams_must_share_is_said():
    first = streamed(A, B, slice(3000))
    with pytest.raises(ValueError, match=r"share the compression.*spawn\(\)"):
        first + streamed(A, B, slice(3000, None))
    for other in (ls.Stream("cka"), ls.Stream(tolerance=1e-3), ls.Stream(tolerance=TOLERANCE, seed=1)):
        with pytest.raises(ValueError, match="share their tolerance and seed"):
            first + other
    with pytest.raises(ValueError, match="call update first"):
        ls.Stream(tolerance=TOLERANCE).spawn()


def test_an_estimate_never_passes_for_exact():
    assert_estimated(streamed(A, B).compare(tolerance=None), [X, Y], [Z])
    quick = streamed({"x": X[:, :9]}, {"y": Y[:, :9]}, tolerance=None)
    with pytest.raises(ValueError, match="within 5e-6"):
        quick.compare(tolerance=1e-8)


def test_other_measures_are_refused():
    with pytest.raises(ValueError, match="serves only linear CKA and HSIC"):
        ls.Stream("cca", tolerance=TOLERANCE)
    with pytest.raises(ValueError, match="serves only linear CKA and HSIC"):
        streamed(A, B, slice(50)).compare("procrustes")


@pytest.mark.parametrize("rows", [50, 3000])
def test_a_bad_batch_changes_nothing(rows):
    stream, bad = streamed(A, B, slice(2000)), X[:rows].copy()
    before = stream.compare().to_dict()
    bad[9, 3] = np.nan
    with pytest.raises(ValueError, match=r"unchanged.*NaN at row 9, column 3"):
        stream.update({"x": bad, "y": Y[:rows]}, {"z": Z[:rows]})
    assert stream.compare().to_dict() == before


@pytest.mark.filterwarnings("ignore:a stream cannot go back")
@pytest.mark.parametrize("factor", [0, 1e-25, 1e25])
def test_first_rows_of_another_scale(factor):
    scales = np.where(np.arange(len(X)) < 4600, factor, 1).astype(np.float32)[:, None]
    a, b = {"x": X * scales}, {"y": Y * scales}
    grid = streamed(a, b).compare(debiased=True)
    assert true_errors(grid, a, b) <= grid.error < 0.3


def test_a_damaged_sketch_is_refused(tmp_path):
    arrays = dict(streamed(A, B, slice(2000)).__getstate__())
    np.savez(tmp_path / "saved.npz", **arrays | {"directions_1": arrays["directions_1"][:, :-1]})
    with pytest.raises(ValueError, match="directions_1"):
        ls.Stream.load(tmp_path / "saved.npz")
