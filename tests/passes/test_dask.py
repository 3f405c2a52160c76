"""Dask arrays on a real cluster: two worker processes, on loopback."""

import os
import pickle

import numpy as np
import pytest
from estimates import assert_estimated, decaying
from support import ALL_MEASURES, CCA, CKA, DEBIASED_CKA, OVERLAP, RBF_CKA, Measure, each, gradient_of, related

import layersim as ls
from layersim import reference

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

# One for each way in which rows are read and merged.
ROUTES = [CKA, DEBIASED_CKA, CCA, Measure("cosine"), RBF_CKA, OVERLAP, Measure("gradient_cka")]
ROWS = 420  # three bands of tiles, the last one short


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as running:
        yield running


@pytest.fixture
def client(cluster, monkeypatch):
    def refuse(*_, **__):
        pytest.fail("a Dask array was gathered on the client")

    monkeypatch.setattr(da.Array, "__array__", refuse)
    with distributed.Client(cluster) as connected:
        yield connected


def spread(x, rows=100):
    return da.from_array(x, (rows, *x.shape[1:]))


def on_cluster(measure, x, y):
    """The score with the two layers chunked differently, one of them across its columns too."""
    a, b = spread(x), da.from_array(y, (170, *(max(1, size // 2) for size in y.shape[1:])))
    if measure.needs_gradients:
        return ls.gradient_cka(a, b, spread(gradient_of(x)), gradient_of(y), **measure.options)
    return measure.pair(a, b)


@pytest.mark.usefixtures("client")
def test_ranks_and_distances_of_repeated_rows():
    x, y = (layer[np.random.default_rng(0).integers(300, size=ROWS)] for layer in related(300, 6))
    measure = Measure("information_imbalance", {"k": 3})
    measure.check(x, y.round(), on_cluster(measure, x, y.round()))
    assert ls.intrinsic_dimension(spread(x)) == pytest.approx(reference.intrinsic_dimension(x), rel=1e-10)


def test_geometry_that_is_more_than_one_pass_or_one_score(client):
    x, y = related(ROWS, 20)
    assert np.allclose(ls.row_cosine(spread(x), y, per_sample=True), reference.row_cosine(x, y, per_sample=True))
    low_rank = np.hstack([x, x])
    for layer in (low_rank, low_rank.T):
        for name in ("participation_ratio", "effective_rank"):
            assert getattr(ls, name)(spread(layer)) == pytest.approx(getattr(reference, name)(layer), rel=1e-10)
    for measure in (Measure("shape_distance"), Measure("gulp")):
        assert on_cluster(measure, x, x[:, ::-1] + 1e-9 * y) == pytest.approx(
            measure.expected(x, x + 1e-9 * y[:, ::-1]), rel=1e-4
        )
    wide = np.tile(x[:50], 5)
    Measure("eigenspace_overlap").check(wide, y[:50], ls.eigenspace_overlap(spread(wide, 20), y[:50]))


@each(ALL_MEASURES)
def test_every_measure(client, measure):
    x, y = related(ROWS, 20)
    measure.check(x, y, on_cluster(measure, x, y))


@each([CKA, DEBIASED_CKA, Measure("cca", {"ridge": 0.1}), Measure("svcca", {"components": 4}), Measure("procrustes")])
@pytest.mark.parametrize("other_width", [10, 1500])
def test_wide_layers(client, measure, other_width):
    x, y = related(200, 2000, other_width, dtype=np.float32)
    measure.check(x, y, on_cluster(measure, x, y))


def test_weights_of_wide_layers(client):
    x, y = related(200, 600)
    found, expected = ls.cca(spread(x), spread(y), ridge=0.5), ls.cca(x, y, ridge=0.5)
    np.testing.assert_allclose(found.x_weights[:, :3], expected.x_weights[:, :3], atol=1e-8)


def test_an_ill_conditioned_layer_takes_a_second_pass(client, rng):
    x, y = related(ROWS, 8)
    x = x * np.logspace(0, -4, 8) @ np.linalg.qr(rng.standard_normal((8, 8)))[0]
    CCA.check(x, y, on_cluster(CCA, x, y))


def test_a_mean_that_an_outlier_drags_is_given_up(client):
    x, y = related(40, 300)
    x[0] *= 1e10
    DEBIASED_CKA.check(x, y, on_cluster(DEBIASED_CKA, x, y))


def outlying_row(x):
    x[250] *= 3000
    return x


HARD = {
    "a mean far above the spread": lambda x: (1e4 + x).astype(np.float32),
    "a huge scale": lambda x: x * 1e100,
    "a tiny scale": lambda x: (x * 1e-20).astype(np.float32),
    "an outlying row": lambda x: outlying_row(x).astype(np.float32),
    "sorted by class": lambda x: x + 1e3 * (np.arange(len(x)) // 150)[:, None],
    "bfloat16": lambda x: x.astype(pytest.importorskip("ml_dtypes").bfloat16),
    "booleans": lambda x: x > 1,
    "dead and repeated columns": lambda x: np.column_stack([x[:, :-2], x[:, 0], np.full(len(x), 0.1)]),
    "a constant first band": lambda x: np.where(np.arange(len(x))[:, None] < 200, 0.5, x),
    "maps": lambda x: x.reshape(-1, 2, 3, 4),
}


QUICK = ("a mean far above the spread", "an outlying row", "a constant first band")


@each(ROUTES)
@pytest.mark.parametrize(
    "kind", [kind if kind in QUICK else pytest.param(kind, marks=pytest.mark.slow) for kind in HARD]
)
def test_hard_values(client, measure, kind):
    x, y = related(ROWS, 24)
    x = HARD[kind](x)
    y = y.reshape(x.shape)
    measure.check(x, y, on_cluster(measure, x, y))


@pytest.mark.parametrize("bandwidth", [0.02, 1000])
def test_extreme_bandwidths(client, bandwidth, rng):
    measure = Measure("cka", {"kernel": "rbf", "debiased": True, "bandwidth": bandwidth})
    x, y = rng.standard_normal((2, 300, 256), np.float32)
    measure.check(x, y, on_cluster(measure, x, y))


@pytest.mark.parametrize(("metric", "n", "k"), [("euclidean", ROWS, 7), ("cosine", 385, 7), ("euclidean", 200, 199)])
def test_neighbours_tie_by_index_across_bands(client, metric, n, k, rng):
    x = rng.integers(1, 5, (n, 3))
    np.testing.assert_array_equal(
        ls.neighbors(spread(x), k=k, metric=metric), reference.neighbors(x, k=k, metric=metric)
    )


@pytest.mark.parametrize(("repeated", "has_chance"), [(0, True), (60, False)])
def test_ties_across_bands_decide_the_chance_level(client, repeated, has_chance):
    x, y = related(ROWS, 6)
    x[ROWS - repeated :], y[ROWS - repeated :] = x[:repeated], y[:repeated]
    grid = ls.compare({"x": spread(x)}, {"y": spread(y)}, measure="neighborhood_overlap", k=5)
    assert np.isfinite(grid.chance).all() == has_chance


def test_matrices(client):
    x, y = related(ROWS, 6)
    np.testing.assert_allclose(ls.covariance(spread(x), spread(y[:, 0])), reference.covariance(x, y[:, 0]), atol=1e-12)
    for options in ({}, {"center": False}, {"kernel": "rbf"}):
        np.testing.assert_allclose(ls.gram(spread(x), **options), reference.gram(x, **options), atol=1e-11)


def test_a_grid_of_dask_and_numpy_layers_with_bad_ones(client):
    x, y = related(ROWS, 9)
    holed = np.where(np.arange(ROWS)[:, None] == 333, np.nan, x)
    a, b = {"x": x, "constant": np.ones_like(x), "holed": holed}, {"y": y, "x": x}
    measures = ["cka", "cca", "distance_correlation", "neighborhood_overlap"]
    expected = ls.compare(a, b, measure=measures)
    found = ls.compare({name: spread(layer) for name, layer in a.items()}, b, measure=measures)
    for name in measures:
        np.testing.assert_allclose(found[name].values, expected[name].values, atol=1e-10)
        np.testing.assert_allclose(found[name].chance, expected[name].chance, atol=1e-10)
        assert found[name].undefined == expected[name].undefined


def test_activations_against_a_precomputed_matrix(client):
    x, y = related(ROWS, 6)
    model, options = 1 - np.corrcoef(y), {"metric": ("euclidean", "precomputed"), "method": "pearson"}
    assert ls.rsa(spread(x), model, **options) == pytest.approx(ls.rsa(x, model, **options), abs=1e-10)
    with pytest.raises(TypeError, match="y is a Dask array"):
        ls.rsa(x, spread(model), **options)


@each(ROUTES)
def test_nan_is_located_in_the_whole_array(client, measure):
    x, y = related(ROWS, 6)
    y[401, 4] = np.nan
    with pytest.raises(ValueError, match="y holds NaN at row 401, column 4"):
        on_cluster(measure, x, y)


def test_bad_arrays_are_refused(client):
    x, y = related(50, 4)
    with pytest.raises(ValueError, match=r"\(50, 4\).*\(49, 4\)"):
        ls.cka(spread(x), spread(y[1:]))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ls.cka(spread(x)[spread(x)[:, 0] > 0], y)
    with pytest.raises(TypeError, match="masked"):
        ls.cka(da.ma.masked_greater(spread(x), 2), y)
    with pytest.raises(TypeError, match="compute"):
        ls.permutation_test(spread(x), y)


def test_empty_and_tiny_chunks(client):
    x, y = related(12, 3)
    DEBIASED_CKA.check(x, y, ls.cka(da.from_array(x, ((0, 1, 2, 0, 9), 3)), spread(y, 1), debiased=True))


@each([CKA, CCA, RBF_CKA, OVERLAP, Measure("distance_correlation")])
def test_little_comes_back_and_the_bits_repeat(client, measure, monkeypatch):
    x, y = related(2000, 50)
    received, gather = [], client.gather

    def counted(*arguments, **options):
        received.append(gather(*arguments, **options))
        return received[-1]

    monkeypatch.setattr(client, "gather", counted)
    first = measure.pair(spread(x, 500), spread(y, 500))
    # The largest are the distances around the median, which do not grow with the width.
    assert 0 < len(pickle.dumps(received)) < (x.nbytes + y.nbytes) * (2 if measure == RBF_CKA else 0.2)
    assert measure.pair(spread(x, 500), spread(y, 500)) == first


def test_tiles_go_to_both_workers_with_one_thread_each(client):
    from layersim._config import thread_count
    from layersim._passes.cluster import tasks as cluster

    x, y = related(3000, 64)
    with distributed.get_task_stream() as stream:
        ls.distance_correlation(spread(x, 500), spread(y, 500))
    assert len({task["worker"] for task in stream.data if "layersim-tile" in str(task["key"])}) == 2
    with ls.config(threads=8):
        assert cluster.compute(cluster.task("probe", thread_count)) == 1


@pytest.mark.parametrize(("measure", "step"), [(CCA, "moments"), (RBF_CKA, "tile"), (OVERLAP, "neighbors")], ids=str)
def test_a_worker_dies_midway(client, measure, step, tmp_path):
    marker = tmp_path / "died"

    class DiesOnce(distributed.WorkerPlugin):
        finished = 0

        def transition(self, key, start, finish, **_):
            self.finished += start == "executing" and str(key).startswith(f"layersim-{step}")
            if self.finished == 3 and not marker.exists():
                marker.touch()
                os._exit(1)

    x, y = related(20_000 if step == "moments" else 1500, 12)
    client.wait_for_workers(2)
    expected = on_cluster(measure, x, y)
    measure.check(x, y, expected)
    client.register_plugin(DiesOnce(), name="dies")
    try:
        found = on_cluster(measure, x, y)
    finally:
        client.wait_for_workers(2)
        client.unregister_worker_plugin("dies")
    assert marker.exists()
    assert found == expected


@each([CKA, RBF_CKA])
def test_without_a_cluster_they_are_read_in_blocks(measure):
    x, y = related(ROWS, 7)
    measure.check(x, y, measure.pair(spread(x), spread(y)))


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_a_tolerance_sketches_each_part_on_its_worker(client):
    x, y = decaying(6000, 900)
    grid = ls.compare(spread(x, 1500), spread(y, 1500), debiased=True, tolerance=1e-2)
    assert_estimated(grid, [x], [y])
