"""`row_cosine` and `angular_distance`: near 0 too, at any scale, from disk, and in streams of every kind."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import Measure, check_everywhere, each, related, rows_of, streamed

import layersim as ls
from layersim import reference

ANGLES = COSINE, ANGLE = [Measure("row_cosine"), Measure("angular_distance")]
KINDS = pytest.mark.parametrize("kind", [None, "row_cosine", "angular_distance"])


def test_known_angles():
    x, y = [[1, 0], [0, 2], [1, 1], [3, 0]], [[5, 0], [1, 0], [-2, -2], [1, 1]]
    assert_allclose(ls.row_cosine(x, y, per_sample=True), [1, 0, -1, 0.5**0.5], atol=1e-15)
    assert ls.row_cosine(x, y) == pytest.approx(0.5**0.5 / 4, abs=1e-15)
    assert ls.angular_distance(x, y) == pytest.approx((0 + 1 / 2 + 1 + 1 / 4) / 4, abs=1e-14)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(2, 1), (700, 3), (257, 23), (300, 24), (40, 1025), (3, 40_000)], ids=str)
def test_every_cosine_is_numpys(shape, order):
    x, y = (np.asarray(layer - 1, order=order) for layer in related(*shape))
    expected = np.vecdot(x, y) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)
    assert_allclose(ls.row_cosine(x, y, per_sample=True), expected, rtol=0, atol=1e-14)
    for measure in ANGLES:
        measure.check(x, y, measure.pair(x, y))


@pytest.mark.parametrize("width", [2, 50])
@pytest.mark.parametrize("angle", [1e-12, 1e-8, 1e-4, 2e-3, 1.5, np.pi - 1e-9])
def test_an_angle_keeps_its_digits(angle, width):
    x, y = np.zeros((2, 100, width))
    x[:, 0], y[:, 0], y[:, 1] = np.arange(1, 101), 7 * np.cos(angle), 7 * np.sin(angle)
    assert ls.angular_distance(x, y) == pytest.approx(angle / np.pi, rel=1e-9, abs=0)
    assert 1 - ls.angular_distance(x, -y) == pytest.approx(angle / np.pi, abs=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_layer_is_exactly_itself(dtype):
    x, _ = related(300, 40, dtype=dtype)
    assert (ls.angular_distance(x, x), ls.row_cosine(x, 2 * x), ls.row_cosine(x, -x)) == (0, 1, -1)


@each(ANGLES)
def test_each_row_may_have_any_scale(measure, rng):
    x, y = related(300, 30)
    scales = 10.0 ** rng.choice([-305, -160, -70, 0, 70, 160, 305], (2, 300, 1))
    measure.check(x, y, measure.pair(x * scales[0], y * scales[1]))
    assert ls.angular_distance(x * scales[0], x * scales[1]) < 1e-15


@each(ANGLES)
def test_rows_of_zeros_and_unequal_widths_are_refused(measure):
    x, y = related(300, 5)
    y[[7, 290]] = 0
    with pytest.raises(ValueError, match="y is zero in 2 of its 300 rows"):
        measure.pair(x, y)
    with pytest.raises(ValueError, match=f"{measure.name} needs equally many features, but x has 5 and y has 4"):
        measure.pair(x, x[:, :4])
    layers = {"x": x, "y": y, "z": x**2}
    for grid_of in (
        lambda: ls.compare(layers, measure=measure.name),
        lambda: streamed(layers, None, 70).compare(measure.name),
    ):
        with pytest.warns(ls.UndefinedScoreWarning, match="'y' of a is zero in 2 of its 300 rows"):
            grid = grid_of()
        assert_array_equal(np.isnan(grid.values).all(axis=0), [False, True, False])
        measure.check(x, x**2, grid["x", "z"])


def test_each_samples_cosine_from_disk(tmp_path):
    x, y = related(3000, 40)
    with pytest.importorskip("h5py").File(tmp_path / "layers.h5", "w") as file, ls.config(memory="2MB"):
        stored = file.create_dataset("y", data=y)
        assert_allclose(ls.row_cosine(x, stored, per_sample=True), reference.row_cosine(x, y, per_sample=True))
        ANGLE.check(x, y, ls.angular_distance(x, stored))
        stored[5] = stored[2900] = 0
        with pytest.raises(ValueError, match="y is zero in 2 of its 3,000 rows"):
            ls.row_cosine(x, stored, per_sample=True)
        stored[2950, 3] = np.nan
        with pytest.raises(ValueError, match="y holds NaN at row 2950, column 3"):
            ls.row_cosine(x, stored, per_sample=True)
    with pytest.raises(ValueError, match="equally many features"):
        ls.row_cosine(x, y[:, 1:], per_sample=True)


@each(ANGLES)
def test_every_interface_agrees(measure):
    x, y = related(500, 6, dtype=np.float32)
    x[::100] *= 1e4  # a stream holds such rows apart from its moments
    check_everywhere(measure, x, y)
    assert ls.verify(x, y, measure=measure.name).ok


@KINDS
@pytest.mark.parametrize("cut", [0, 3, 200])
def test_streams_add_pickle_and_save(kind, cut, tmp_path):
    layers = dict(zip("abcde", [*related(400, 7), related(400, 7, seed=1)[0], *related(400, 30)], strict=True))
    pairs = [("a", "b"), ("c", "a"), ("d", "e"), ("b", "b")]
    first = streamed(rows_of(layers, slice(cut)), None, 2, kind, pairs=pairs)
    second = streamed(rows_of(dict(reversed(layers.items())), slice(cut, 300)), None, 90, kind, pairs=pairs)
    (pickle.loads(pickle.dumps(first)) + second).save(tmp_path / "angles.stream")
    stream = ls.Stream.load(tmp_path / "angles.stream")
    stream.update(rows_of(layers, slice(300, None)))
    assert stream.n == 400
    for measure in ANGLES:
        grid = stream.compare(measure.name)
        for row, column in pairs:
            measure.check(layers[row], layers[column], grid[row, column])


def test_a_stream_of_angles_keeps_no_moments():
    x, y = related(20, 100_000, dtype=np.float32)
    with ls.config(memory="100MB"):
        stream = streamed(x, y, 7, "angular_distance")
    assert len(pickle.dumps(stream)) < 2000
    ANGLE.check(x, y, stream.compare("angular_distance")[0, 0])
    with pytest.raises(ValueError, match=r"serves only the angles between rows: feed the batches to Stream\(\)"):
        stream.compare("cka")
    with pytest.raises(ValueError, match="keep different totals"):
        stream + ls.Stream()
    with pytest.raises(ValueError, match="serves only biased CKA"):
        streamed(x[:, :5], y[:, :5], 7, "cka").compare("row_cosine")


@KINDS
def test_a_batch_that_is_not_finite_changes_nothing(kind):
    x, y = related(300, 4)
    stream = streamed(x, y, 100, kind)
    for rows in (1, 600_000):
        with pytest.raises(ValueError, match=r"the stream is unchanged.*holds infinity"):
            stream.update(np.ones((rows, 4)), np.full((rows, 4), np.inf))
    COSINE.check(x, y, stream.compare("row_cosine")[0, 0])


def test_a_stream_from_before_angles_says_so():
    x, y = related(300, 4)
    arrays = dict(streamed(x, y, 100).__getstate__())
    header = arrays["header"].tobytes().replace(b', "angled": 300', b"")
    del arrays["angles"], arrays["zero_rows"]
    stream = ls.Stream()
    stream.__setstate__(arrays | {"header": np.frombuffer(header, np.uint8)})
    stream.update(x, y)
    stream = pickle.loads(pickle.dumps(stream))
    assert stream.compare("cka")[0, 0] == pytest.approx(reference.cka(x, y), abs=1e-10)
    with pytest.raises(ValueError, match="saved by an earlier release"):
        stream.compare("row_cosine")
