"""Grids of many layers: their cells, their labels, their chance levels and their warnings."""

import re
import warnings

import numpy as np
import pytest
from support import (
    ALL_MEASURES,
    CCA,
    CKA,
    DEBIASED_CKA,
    OVERLAP,
    RBF_CKA,
    Measure,
    each,
    gradient_of,
    interfaces,
    related,
    streamed,
)

import layersim as ls
from layersim._measures.table import MEASURES


def networks(n=120, widths=(5, 17, 9, 3, 50), dtype=np.float64):
    layers = np.split(related(n, sum(widths), dtype=dtype)[0], np.cumsum(widths)[:-1], axis=1)
    return dict(zip(["stem", "block", "head"], layers[:3], strict=True)), {"block": layers[3], "stem": layers[4]}


def compare(measure, a, b=None, **settings):
    if measure.needs_gradients:
        sides = {"grad_x": a} if b is None else {"grad_x": a, "grad_y": b}
        settings |= {key: {name: gradient_of(x) for name, x in side.items()} for key, side in sides.items()}
    return ls.compare(a, b, measure=measure.name, **measure.options, **settings)


def networks_for(measure):
    return networks(widths=(6,) * 5) if measure.pairs_columns else networks()


def check_cells(measure, grid, a, b, cells=None):
    assert (grid.rows, grid.columns) == (tuple(a), tuple(b))
    for row, x in a.items():
        for column, y in b.items():
            if cells is None or (row, column) in cells:
                measure.check(x, y, grid[row, column])
            else:
                assert np.isnan(grid[row, column])


def test_the_tests_cover_the_table_of_measures():
    assert {measure.name for measure in ALL_MEASURES} == set(MEASURES)


@each(ALL_MEASURES)
def test_every_cell_is_the_score_of_its_pair(measure):
    a, b = networks_for(measure)
    grid = compare(measure, a, b)
    check_cells(measure, grid, a, b)
    assert (grid.n, grid.measure, grid.undefined) == (120, measure.name, {})
    assert measure.options.items() <= grid.options.items()


@each(ALL_MEASURES)
def test_one_network_against_itself(measure):
    a, _ = networks_for(measure)
    check_cells(measure, compare(measure, a), a, a)


@each(ALL_MEASURES)
def test_chosen_pairs(measure):
    a, b = networks_for(measure)
    cells = [("head", "block"), ("stem", "stem")]
    check_cells(measure, compare(measure, a, b, pairs=cells), a, b, cells)
    check_cells(measure, compare(measure, a, pairs=[("head", "stem")]), a, a, [("head", "stem")])


def test_matched_pairs_go_by_name_and_otherwise_by_position():
    a, b = networks()
    head = a.pop("head")
    check_cells(CKA, ls.compare(a, b, pairs="matched"), a, b, [("stem", "stem"), ("block", "block")])
    b = {"block": b["block"], "head": head}
    check_cells(CKA, ls.compare(a, b, pairs="matched"), a, b, [("stem", "block"), ("block", "head")])


def test_layers_outside_the_chosen_pairs_are_not_read():
    a, b = networks()
    a["head"] = np.full((120, 4), np.nan)
    grid = ls.compare(a, b, pairs=[("stem", "block")])
    assert grid.undefined == {}
    check_cells(CKA, grid, a, b, [("stem", "block")])


@each([CKA, DEBIASED_CKA, Measure("procrustes"), Measure("cca", {"ridge": 0.1}), RBF_CKA, OVERLAP])
@pytest.mark.parametrize("n", [60, 2200])
def test_a_grid_may_mix_types_and_widths(measure, n):
    a, b = networks(n, (3, 8000 if n == 60 else 70, 40, 1, 20), np.float32)
    a["head"], b["stem"] = a["head"].astype(np.float64), (b["stem"] * 10).astype(np.int8)
    a["stem"] = a["stem"].astype(np.float64) * 1e80
    b["block"] = b["block"].astype(np.float64)
    if not measure.streams:
        a, b = ({name: x[:300] for name, x in side.items()} for side in (a, b))
    check_cells(measure, compare(measure, a, b), a, b)


def test_lists_tuples_and_single_layers():
    x, y = related(50, 4)
    expected = ls.compare({"0": x, "1": y}, {"0": y})
    for grid in ls.compare([x, y], [y]), ls.compare((x, y), y):
        assert grid.rows == ("0", "1")
        np.testing.assert_array_equal(grid.values, expected.values)


@pytest.mark.parametrize("empty", [[], {}])
def test_no_layers(empty):
    with pytest.raises(ValueError, match="layer"):
        ls.compare(empty)


def test_names_that_print_alike_are_refused():
    x, y = related(50, 4)
    with pytest.raises(ValueError, match="names"):
        ls.compare({1: x, "1": y})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_several_measures_each_take_the_options_they_know(dtype):
    a, b = networks(dtype=dtype)
    measures = [DEBIASED_CKA, Measure("cca", {"ridge": 0.1}), OVERLAP, Measure("procrustes"), Measure("pwcca")]
    grids = ls.compare(a, b, measure=[measure.name for measure in measures], debiased=True, ridge=0.1, k=5)
    assert list(grids) == [measure.name for measure in measures]
    for measure in measures:
        check_cells(measure, grids[measure.name], a, b)


def test_an_option_that_no_measure_knows_is_refused():
    with pytest.raises(TypeError, match="ridge"):
        ls.compare(*networks(), measure=["cka", "procrustes"], ridge=0.1)


def test_several_bandwidths_give_a_grid_each():
    a, b = networks()
    grids = ls.compare(a, b, kernel="rbf", bandwidth=[0.2, 2.0])
    assert list(grids) == ["cka[bandwidth=0.2]", "cka[bandwidth=2.0]"]
    for bandwidth, grid in zip([0.2, 2.0], grids.values(), strict=True):
        assert grid.options["bandwidth"] == bandwidth
        check_cells(Measure("cka", {"kernel": "rbf", "bandwidth": bandwidth}), grid, a, b)


def test_ranks_are_reported_by_the_measures_that_find_them():
    a, b = networks()
    assert ls.compare(a, b, measure="cca").ranks == ((5, 17, 9), (3, 50))
    assert ls.compare(a, b, measure="svcca", components=4).ranks == ((4, 4, 4), (3, 4))
    assert ls.compare(a, b).ranks is None


WITH_CHANCE = [
    CKA,
    DEBIASED_CKA,
    RBF_CKA,
    Measure("cka", {"kernel": "rbf", "debiased": True}),
    Measure("cca_r2"),
    Measure("svcca_r2", {"components": 6}),
    Measure("regression_r2"),
    OVERLAP,
]


@each(WITH_CHANCE)
def test_the_chance_level_is_the_mean_over_shuffles(measure, rng):
    x, y = related(40, 8, 15)
    grid = compare(measure, {"x": x}, {str(i): y[rng.permutation(40)] for i in range(300)})
    standard_error = grid.values.std() / np.sqrt(300)
    assert grid.chance == pytest.approx(np.full((1, 300), grid.values.mean()), abs=4 * standard_error)


@pytest.mark.parametrize("shape", [(40, 8, 15), (40, 900, 700), (600, 30, 20)], ids=str)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_chance_level_of_cka_follows_its_formula(shape, kernel):
    n = shape[0]
    x, y = related(*shape)
    kx, ky = (ls.reference.gram(layer, kernel=kernel) for layer in (x, y))
    expected = np.trace(kx) * np.trace(ky) / ((n - 1) * np.linalg.norm(kx) * np.linalg.norm(ky))
    assert ls.compare(x, y, kernel=kernel).chance[0, 0] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("shape", [(500, 192, 192), (500, 30, 200), (500, 300, 400)], ids=str)
def test_the_chance_level_of_mean_cca_is_near_the_score_of_noise(shape, rng):
    n, p, q = shape
    grid = ls.compare(list(rng.standard_normal((8, n, p))), rng.standard_normal((n, q)), measure="cca")
    assert grid.chance[0, 0] == pytest.approx(grid.values.mean(), abs=0.005)


def test_chance_is_nan_where_no_form_is_known():
    x, y = related(200, 4)
    assert np.isnan(ls.compare(x, y, measure="procrustes").chance[0, 0])
    assert np.isnan(ls.compare(x > 1, y > 1, measure="neighborhood_overlap", k=5).chance[0, 0])


def warnings_of(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments)
    assert all(warning.category is ls.InterpretationWarning for warning in caught)
    return caught


@each([CKA, RBF_CKA, Measure("procrustes"), Measure("cca", {"ridge": 0.1}), Measure("distance_correlation")])
def test_a_high_chance_level_warns_once_from_the_callers_line(measure, rng):
    for score in interfaces(measure):
        (warning,) = warnings_of(score, *rng.standard_normal((2, 32, 300)))
        assert "chance" in str(warning.message)
        assert "debiased=True" in str(warning.message)
        assert warning.filename.endswith("support.py")


def test_a_grid_warns_once_and_names_the_layer(rng):
    narrow, wide, wider = (rng.standard_normal((32, p)) for p in (1, 100, 1024))
    (warning,) = warnings_of(ls.compare, {"narrow": narrow, "wide": wide}, {"wider": wider, "again": wide[::-1]})
    assert "'wider'" in str(warning.message)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_rows_that_decide_a_linear_cka_warn(dtype):
    x, y = related(6400, 20, dtype=dtype)
    x[::128] *= 100
    calls = [
        lambda: ls.cka(x, y),
        lambda: ls.compare({"x": x}, {"y": y}),
        lambda: streamed({"x": x}, {"y": y}, 1000).compare("cka"),
    ]
    for call in calls:
        (warning,) = warnings_of(call)
        assert re.search('mask those rows|outliers="drop"', str(warning.message))


@each([CKA, DEBIASED_CKA, RBF_CKA, CCA, Measure("procrustes"), OVERLAP])
def test_ordinary_layers_do_not_warn(measure):
    for score in interfaces(measure):
        assert warnings_of(score, *related(600, 6)) == []


def test_the_remedy_ends_the_warning(rng):
    assert warnings_of(DEBIASED_CKA.pair, *rng.standard_normal((2, 32, 1024))) == []


def test_a_repeated_bandwidth_leaves_the_others_their_own_scores():
    x, y = np.random.default_rng(0).normal(size=(2, 60, 3))
    grids = ls.compare(x, x + y, kernel="rbf", bandwidth=[0.5, 0.5, 2.0])
    expected = ls.reference.cka(x, x + y, kernel="rbf", bandwidth=2.0)
    assert grids["cka[bandwidth=2.0]"][0, 0] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    "name",
    ["cka", "cosine", "cca", "cca_r2", "svcca", "procrustes", "distance_correlation", "rsa", "neighborhood_overlap"],
)
def test_a_symmetric_measure_gives_distances_that_scipy_takes(name, rng):
    squareform = pytest.importorskip("scipy.spatial.distance").squareform
    signal = rng.normal(size=(80, 5))
    layers = [signal @ rng.normal(size=(5, 5)) + rng.normal(size=signal.shape) for _ in range(5)]
    distances = squareform(1 - ls.compare(layers, measure=name).values)
    assert distances[0] == pytest.approx(1 - Measure(name).expected(*layers[:2]), abs=1e-8)
