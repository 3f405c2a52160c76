"""Plain arrays are scored as given, with a warning that names their outliers, and without them on request."""

import json
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import layersim as ls
from layersim._measures.table import MEASURES
from layersim._verify import reference_score

pytestmark = pytest.mark.filterwarnings("error::layersim.InterpretationWarning")


def tokens(length, n=1200, width=12, dtype=np.float32):
    """Two layers in which each text's first token is huge, as in GPT-2, and which rows those are."""
    rng = np.random.default_rng(length)
    x = rng.normal(size=(n, width))
    y = x + rng.normal(size=x.shape)
    first = np.arange(n) % length == 0
    x[first, 0] += 300
    y[first, 1] -= 200
    return x.astype(dtype), y.astype(dtype), first


def by_the_rule(*layers):
    lengths = [np.linalg.norm(np.float64(layer), axis=1) for layer in layers]
    return np.any([each > 3 * np.sort(each)[(len(each) - 1) // 2] for each in lengths], axis=0)


@pytest.mark.parametrize("length", [2, 3, 8, 13, 48, 200, 1000])
@pytest.mark.parametrize("options", [{}, {"debiased": True}], ids=["biased", "debiased"])
def test_the_warning_names_the_first_rows_at_any_text_length(length, options):
    x, y, first = tokens(length, n=max(1200, 6 * length))
    rows = ", ".join(map(str, np.flatnonzero(first)[:5]))
    for score in (lambda: ls.cka(x, y, **options), lambda: ls.compare({"x": x}, {"y": y}, **options)[0, 0]):
        with pytest.warns(ls.InterpretationWarning, match=f'rows {rows}: .*outliers="drop"') as caught:
            assert score() == pytest.approx(ls.reference.cka(x, y, **options), abs=5e-6)
        assert len(caught) == 1


@pytest.mark.parametrize("name", [name for name, measure in MEASURES.items() if measure.weighs_by_length])
def test_every_call_that_warns_takes_the_remedy(name):
    x, y, first = tokens(10, n=300)
    expected = reference_score(MEASURES[name], x[~first], y[~first])
    assert reference_score(MEASURES[name], x, y, outliers="drop") == expected
    assert ls.verify(x, y, measure=name, outliers="drop").reference == pytest.approx(expected, rel=1e-12)

    def pair(**options):
        result = getattr(ls, name.removesuffix("_r2") if name == "svcca_r2" else name)(x, y, **options)
        return getattr(result, {"svcca": "mean", "svcca_r2": "r2"}.get(name, "score"), result)

    for score in (pair, lambda **options: ls.compare(x, y, measure=name, **options)[0, 0]):
        with pytest.warns(ls.InterpretationWarning, match='outliers="drop"'):
            score()
        assert score(outliers="drop") == pytest.approx(expected, abs=5e-6, rel=5e-6)


@pytest.mark.parametrize("call", [ls.permutation_test, ls.bootstrap])
def test_resampling_warns_and_drops_the_outliers_labels_too(call):
    x, y, first = tokens(10, n=300)
    text = np.arange(300) // 10
    with pytest.warns(ls.InterpretationWarning, match='rows 0, 10, 20.*outliers="drop"'):
        call(x, y, groups=text)
    assert repr(call(x, y, groups=text, outliers="drop")) == repr(call(x[~first], y[~first], groups=text[~first]))


@pytest.mark.parametrize("width", [1, 3, 8, 64])
@pytest.mark.parametrize("kind", ["normal", "relu", "laplace", "offset"])
def test_ordinary_layers_do_not_warn(rng, width, kind):
    for n in (300, 3000):
        x = rng.laplace(size=(n, width)) if kind == "laplace" else rng.normal(size=(n, width))
        x = {"relu": np.maximum(x, 0), "offset": x + 50}.get(kind, x)
        assert ls.cka(x, x) == pytest.approx(1)


def test_an_outlier_of_any_compared_layer_leaves_them_all(rng):
    layers = {name: rng.normal(size=(100, 16)) for name in "abcd"}
    for row, layer in enumerate(layers.values()):
        layer[row] *= 50
    pairs = [("a", "b"), ("a", "c")]
    grid = ls.compare(layers, pairs=pairs, outliers="drop", debiased=True)
    assert (grid.n, grid.dropped) == (97, 3)
    assert grid["a", "b"] == pytest.approx(ls.reference.cka(layers["a"][3:], layers["b"][3:], debiased=True), abs=1e-10)
    assert "3 outliers left out" in str(grid)
    assert "3 outliers left out" in grid._repr_html_()


def test_the_limit_is_three_times_the_lower_median():
    x = np.array([1.0, 1, 2, 2.5, 6, 6.001])[:, None]
    assert ls.compare(x, outliers="drop").dropped == 1
    mostly_zero = np.array([0.0, 0, 0, 0, 1, 2])[:, None]
    assert ls.compare(mostly_zero, outliers="drop").dropped == 0


@pytest.mark.parametrize("form", ["float16", "huge", "tiny", "hdf5", "dask"])
def test_any_scale_and_container(form, tmp_path):
    x, y, first = tokens(7, dtype=np.float16 if form == "float16" else np.float64)
    assert (by_the_rule(x, y) == first).all()
    given = x * {"huge": 1e200, "tiny": 1e-200}.get(form, 1)
    if form == "hdf5":
        given = pytest.importorskip("h5py").File(tmp_path / "x.h5", "w").create_dataset("x", data=x)
    elif form == "dask":
        given = pytest.importorskip("dask.array").from_array(x, chunks=100)
    if form in ("hdf5", "dask"):
        with pytest.warns(ls.InterpretationWarning, match="rows 0, 7, 14"):
            ls.cka(given, y)
    with ls.config(memory="300kB"):
        grid = ls.compare(given, y, outliers="drop")
    assert grid.dropped == first.sum()
    assert grid[0, 0] == pytest.approx(ls.reference.cka(x[~first], y[~first]), abs=5e-6)


def test_gradients_lose_the_same_rows(rng):
    x, y, first = tokens(10, n=100)
    gx, gy = rng.normal(size=(2, *x.shape))
    grid = ls.compare(x, y, measure="gradient_cka", grad_x=gx, grad_y=gy, debiased=True, outliers="drop")
    expected = ls.reference.gradient_cka(*(each[~first] for each in (x, y, gx, gy)), debiased=True)
    assert grid[0, 0] == pytest.approx(expected, abs=5e-6)


def test_layers_that_are_not_paired_lose_only_their_own():
    (x, _, first), (y, _, other) = tokens(10, n=100), tokens(7, n=140)
    assert ls.compare(x, y, measure="imd", outliers="drop")[0, 0] == ls.imd(x[~first], y[~other])


def test_a_layer_with_nan_spoils_only_its_own_cells():
    x, y, first = tokens(10)
    broken = y.copy()
    broken[5, 2] = np.nan
    with pytest.warns(ls.UndefinedScoreWarning, match="row 5, column 2"):
        grid = ls.compare(x, [y, broken], outliers="drop")
    assert_allclose(grid.values, [[ls.reference.cka(x[~first], y[~first]), np.nan]], atol=5e-6)


def test_the_warning_does_not_offer_what_was_done(rng):
    x = rng.normal(size=(2000, 16)) + 1000
    x[::200] -= 900  # far from the others, but short
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ls.cka(x, x, outliers="drop")
    assert ["mask those rows" in str(each.message) and "drop" not in str(each.message) for each in caught] == [True]


def test_refusals():
    with pytest.raises(ValueError, match="did you mean 'drop'"):
        ls.compare(np.eye(5), outliers="dropp")
    with pytest.raises(ValueError, match="precomputed matrix has none"):
        ls.cka(np.eye(5), np.eye(5), kernel="precomputed", outliers="drop")


def test_a_saved_grid_keeps_its_count_and_one_without_still_opens(tmp_path):
    grid = ls.compare(*tokens(10)[:2], outliers="drop")
    grid.save(tmp_path / "grid.json")
    assert ls.Grid.load(tmp_path / "grid.json").dropped == grid[:, :].dropped == 120
    first_release = {key: value for key, value in grid.to_dict().items() if key not in ("dropped", "models")}
    (tmp_path / "old.json").write_text(json.dumps(first_release))
    old = ls.Grid.load(tmp_path / "old.json")
    assert (old.dropped, old.models, old[0, 0]) == (0, ("", ""), grid[0, 0])


@pytest.mark.parametrize("length", [3, 13, 200])
def test_a_stream_names_the_outliers_of_its_first_batch(length, tmp_path):
    x, y, first = tokens(length)
    stream = ls.Stream()
    for part in np.split(np.arange(len(x)), 3):
        stream.update(x[part], y[part])
    (stream + ls.Stream()).save(tmp_path / "saved")
    for each in (stream, ls.Stream.load(tmp_path / "saved")):
        with pytest.warns(ls.InterpretationWarning, match=f"rows 0, {length}.* of the first batch") as caught:
            assert each.compare()[0, 0] == pytest.approx(ls.reference.cka(x, y), abs=5e-6)
        assert len(caught) == 1
    stream = ls.Stream()
    stream.update(x[~first], y[~first])
    assert stream.compare().n == (~first).sum()
