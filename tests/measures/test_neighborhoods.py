"""CKNNA, Jaccard, rank similarity, information imbalance and intrinsic dimension."""

import numpy as np
import pytest
from support import Measure, check_everywhere, each, related, rotation

import layersim as ls
from layersim import reference

LINKS = [Measure(name) for name in ("cknna", "neighborhood_jaccard", "rank_similarity", "information_imbalance")]
X, Y = related(300, 12, 20)


def lattice(n, p, seed):
    """Few distinct distances, and repeated rows."""
    return np.random.default_rng(seed).integers(1, 4, (n, p)).astype(np.float32)


class TestPeers:
    """What other programs gave for X and Y."""

    @pytest.mark.parametrize("module", [ls, reference])
    @pytest.mark.parametrize(
        ("options", "jaccard", "rank"),
        [
            ({}, 0.07042340327944042, 0.10301424386476339),
            ({"k": 4, "metric": "euclidean"}, 0.035873015873015876, 0.06922222222222221),
        ],
    )
    def test_resi(self, module, options, jaccard, rank):
        """mklabunde/resi at 24ab9e5."""
        assert module.neighborhood_jaccard(X, Y, **options) == pytest.approx(jaccard, abs=1e-14)
        assert module.rank_similarity(X, Y, **options) == pytest.approx(rank, abs=1e-14)

    @pytest.mark.parametrize("module", [ls, reference])
    def test_platonic_rep(self, module):
        """minyoungg/platonic-rep at dcd76ba on unit rows: its hsic_unbiased, with nothing added to the divisor."""
        assert module.cknna(X, Y) == pytest.approx(0.10590282112253149, abs=1e-12)

    @pytest.mark.parametrize("module", [ls, reference])
    def test_dadapy(self, module):
        """DADApy 0.4.0 with subset_size=n. Its line is fitted by iteration."""
        for k, expected in (1, (0.4899777777777778, 0.5146)), (5, (0.5399111111111111, 0.5507466666666666)):
            both_ways = module.information_imbalance(X, Y, k=k), module.information_imbalance(Y, X, k=k)
            assert both_ways == pytest.approx(expected, abs=1e-14)
        expected = {"x": 11.084825994769792, "y": 13.10198198645724}
        assert module.intrinsic_dimension({"x": X, "y": Y}) == pytest.approx(expected, abs=1e-8)


@each(LINKS)
@pytest.mark.parametrize("memory", [None, "3MB"])
def test_screened_in_int16_over_several_tiles_and_bands(measure, memory):
    x, y = related(650, 260, 40, dtype=np.float32)
    with ls.config(memory=memory, threads=2):
        check_everywhere(measure, y, x)


@each(LINKS)
def test_ties_go_to_the_lower_index(measure):
    check_everywhere(measure, lattice(420, 5, 0), lattice(420, 5, 0) + lattice(420, 5, 1) // 3)


@pytest.mark.parametrize("k", [3, 140])  # a few targets are compared with vectors, and many are bisected
@pytest.mark.parametrize("kind", ["ties", "clusters"])
def test_ranks_that_the_screen_cannot_settle(k, kind):
    x, y = related(210, 40, dtype=np.float32)
    y = lattice(210, 40, 0) if kind == "ties" else y + 3000 * np.sign(x[:, :1] - 1)
    check_everywhere(Measure("information_imbalance", {"k": k}), x, y)


def test_imbalance_shows_which_layer_holds_the_other():
    whole = np.random.default_rng(0).normal(size=(1000, 3))
    part = whole[:, :1]
    assert ls.information_imbalance(whole, part) < 0.15 < 0.6 < ls.information_imbalance(part, whole)
    assert ls.information_imbalance(whole, whole[::-1]) == pytest.approx(1, abs=0.06)


def test_imbalance_of_a_layer_with_itself():
    x = lattice(200, 4, 0)
    grid = ls.compare([x, x.copy()], measure="information_imbalance", k=3)
    assert grid.values == pytest.approx(np.full((2, 2), 4 / 200), abs=1e-15)


def test_cknna_of_a_layer_with_itself_or_its_rotation():
    assert ls.cknna(X, X.copy()) == 1
    assert ls.cknna(X, X @ rotation(12)) == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize("offset", [0, 1e3])
def test_cknna_of_all_the_neighbours_is_debiased_cka(offset):
    x, y = (layer[:80] + offset for layer in (X, Y))
    unit_rows = (layer / np.linalg.norm(layer, axis=1, keepdims=True) for layer in (x, y))
    assert ls.cknna(x, y, k=79) == pytest.approx(reference.cka(*unit_rows, debiased=True), abs=1e-10)


@pytest.mark.parametrize("k", [5, 59])
def test_cknna_keeps_the_digits_of_small_cosines(k):
    x, y = (np.eye(60) + 1e-4 * layer for layer in related(60, 60))
    check_everywhere(Measure("cknna", {"k": k}), x, y)


@each(LINKS)
def test_a_grid_of_one_side_has_each_pair_s_score(measure):
    layers = [X, Y, X[:, :5]]
    expected = [[measure.expected(x, y) for y in layers] for x in layers]
    assert ls.compare(layers, measure=measure.name).values == pytest.approx(np.array(expected), abs=1e-10)


class TestSharedSearch:
    NAMES = ("neighborhood_overlap", "imd", *(measure.name for measure in LINKS))

    @pytest.mark.parametrize("options", [{}, {"k": 6}, {"k": 6, "metric": "cosine"}])
    def test_each_measure_scores_as_it_does_alone(self, options):
        a, b = [lattice(300, 6, 0), X], [Y, lattice(300, 6, 1)]
        together = ls.compare(a, b, measure=self.NAMES, **options)
        for name, grid in together.items():
            alone = ls.compare(a, b, measure=name, **grid.options)
            np.testing.assert_allclose(grid.values, alone.values, rtol=0, atol=1e-14)
            np.testing.assert_array_equal(grid.chance, alone.chance)

    def test_each_layer_is_searched_once(self, monkeypatch):
        """A layer on disk is made resident for each search."""
        from layersim._passes.disk import DiskPasses

        searched = []
        monkeypatch.setattr(DiskPasses, "resident", lambda _, layer: searched.append(layer.title) or layer.resident())
        a, b = [X.astype(np.longdouble), Y.astype(np.longdouble)], [X[:, :5].astype(np.longdouble)]
        names = ["neighborhood_overlap", "cknna", "neighborhood_jaccard", "rank_similarity"]
        ls.compare(a, b, measure=names, metric="cosine")
        assert len(searched) == len(set(searched)) == 3


@each(LINKS)
def test_a_tolerance_gives_the_exact_score(measure):
    x, y = related(6000, 3)  # long enough for the overlap to be estimated
    grid = ls.compare(x, y, measure=measure.name, tolerance=0.05)
    assert grid[0, 0] == measure.pair(x, y)
    assert grid.error[0, 0] == 1e-10


@each(LINKS)
def test_related_layers_beat_every_shuffle(measure):
    assert ls.permutation_test(X, Y, measure=measure.name, permutations=19).pvalue == 1 / 20


class TestBadInput:
    @each(LINKS)
    def test_too_few_rows_for_k(self, measure):
        with pytest.raises(ValueError, match="k = 8 neighbours need at least 9 rows, but x has 8"):
            getattr(ls, measure.name)(X[:8], Y[:8], k=8)

    @each(LINKS[:3])
    def test_a_row_of_zeros(self, measure):
        with pytest.raises(ValueError, match="y has no direction in row 7"):
            measure.pair(X, Y * (np.arange(300) != 7)[:, None])

    @each(LINKS)
    @pytest.mark.parametrize(("value", "cause"), [(1.0, "is constant"), (np.nan, "holds NaN")])
    def test_a_dead_layer_spoils_only_its_own_cells(self, measure, value, cause):
        dead = np.full_like(X, value)
        with pytest.warns(ls.UndefinedScoreWarning, match=cause):
            grid = ls.compare([X, dead], [dead, Y], measure=measure.name)
        assert np.isnan(grid.values).tolist() == [[True, False], [True, True]]
        assert grid[0, 1] == measure.pair(X, Y)

    def test_orthogonal_rows_have_no_cknna(self):
        with pytest.raises(ValueError, match="x has no positive HSIC with itself on its 10 nearest neighbours"):
            ls.cknna(rotation(40), Y[:40])

    @each(LINKS)
    def test_lists_that_do_not_fit_are_refused(self, measure):
        x = np.broadcast_to(X[:1], (1_000_000, 12))
        with ls.config(memory="1GB"), pytest.raises(MemoryError, match="use a smaller k"):
            getattr(ls, measure.name)(x, x, k=1000)


class TestIntrinsicDimension:
    @pytest.mark.parametrize("dimension", [1, 2, 5])
    def test_a_curved_manifold_in_many_features(self, dimension):
        angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (3000, dimension))
        torus = np.hstack([np.cos(angles), np.sin(angles)]) @ rotation(50)[: 2 * dimension]
        assert ls.intrinsic_dimension(torus) == pytest.approx(dimension, rel=0.08)

    @pytest.mark.parametrize(("dtype", "scale"), [(np.float16, 1), (np.float32, 1e-20), (np.float64, 1e200)])
    def test_it_matches_the_reference_whatever_the_scale(self, dtype, scale):
        x = ((related(700, 64)[0] + 100) * scale).astype(dtype)
        assert ls.intrinsic_dimension(x) == pytest.approx(reference.intrinsic_dimension(x), rel=1e-10)

    def test_repeated_rows_count_once(self):
        rng = np.random.default_rng(0)
        repeated = rng.permutation(X.repeat(rng.integers(1, 6, len(X)), axis=0))
        assert ls.intrinsic_dimension(repeated) == pytest.approx(ls.intrinsic_dimension(X), rel=1e-12)

    @pytest.mark.parametrize(
        ("layer", "cause"),
        [
            (X[:2], "needs at least 3 rows"),
            (np.ones((9, 2)), "is constant"),
            (X[[0, 1, 0, 1]], "has only 2 distinct rows"),
            (np.linspace(0, 1, 100), "two equally near neighbours"),
            (np.eye(20), "two equally near neighbours"),
        ],
    )
    def test_layers_that_have_none(self, layer, cause):
        with pytest.raises(ValueError, match=cause):
            ls.intrinsic_dimension(layer)

    def test_a_dead_layer_of_a_mapping_is_nan(self):
        with pytest.warns(ls.UndefinedScoreWarning, match="'dead' of x is constant"):
            dimensions = ls.intrinsic_dimension({"alive": X, "dead": np.ones((50, 3))})
        assert dimensions["alive"] == ls.intrinsic_dimension(X)
        assert np.isnan(dimensions["dead"])

    def test_a_few_long_rows_neither_decide_it_nor_warn(self):
        x = X.copy()
        x[::100] *= 1000
        assert ls.intrinsic_dimension(x) == pytest.approx(ls.intrinsic_dimension(X), rel=0.05)
