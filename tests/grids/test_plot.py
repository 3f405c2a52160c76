"""The pictures show the right numbers, on a fixed scale, under labels that can be read."""

import dataclasses
import itertools

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

import layersim as ls

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def no_window():
    matplotlib.use("agg")
    yield
    plt.close("all")


def grid_of(values, measure="cka", chance=0.0, prefix="layer"):
    values = np.array(values, dtype=float)
    rows, columns = (tuple(f"{prefix}{i}" for i in range(count)) for count in values.shape)
    return ls.Grid(
        values=values, rows=rows, columns=columns, chance=np.full_like(values, chance), n=50, measure=measure
    )


def texts(artists):
    return [artist.get_text() for artist in artists]


class TestHeatmap:
    def test_cells_and_labels(self):
        grid = grid_of([[0.5, 0.25, np.nan], [0.125, 0.75, 0.6]])
        ax = grid.plot()
        np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), grid.values)
        assert (texts(ax.get_yticklabels()), texts(ax.get_xticklabels())) == (list(grid.rows), list(grid.columns))
        assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "0.25"
        assert len(ax.texts) == 5

    @pytest.mark.parametrize(("measure", "limits"), [("cka", (0, 1)), ("rsa", (-1, 1)), ("imd", (0, 0.6))])
    def test_the_scale_is_the_measures_range(self, measure, limits):
        assert grid_of([[0.5, 0.6]], measure).plot().images[0].get_clim() == limits

    def test_axes_name_the_models_and_the_path_that_their_layers_share(self):
        grid = dataclasses.replace(grid_of(np.eye(12), prefix="encoder.layer."), models=("teacher", "$student"))
        ax = grid[1:, 10:].plot()
        assert (ax.get_ylabel(), ax.get_xlabel()) == ("teacher\nencoder.layer.*", "$student\nencoder.layer.*")
        assert (texts(ax.get_yticklabels())[:2], texts(ax.get_xticklabels())) == (["1", "2"], ["10", "11"])
        assert texts(grid[:1, :1].plot(row_label="mine").get_yticklabels()) == ["encoder.layer.0"]

    @pytest.mark.parametrize("title", [None, "My own"])
    def test_outliers_are_counted_in_any_title(self, title):
        grid = dataclasses.replace(grid_of([[0.5]]), dropped=1600)
        assert grid.plot(title=title).get_title().count("1,600 outliers left out") == 1

    def test_scores_beyond_the_scale_are_marked(self):
        assert grid_of([[0.2, 0.6]]).plot(limits=(0.5, 1)).images[0].colorbar.extend == "min"

    def test_a_large_chance_level_is_stated(self):
        assert "chance level up to 0.97" in grid_of([[0.98]], chance=0.97).plot().get_title()
        assert "chance" not in grid_of([[0.98]], chance=0.01).plot().get_title()

    @pytest.mark.parametrize("shape", [(1, 1), (7, 13), (100, 100), (1, 100), (100, 3)])
    @pytest.mark.parametrize("prefix", ["", "transformer.encoder.layers.attention.output."])
    def test_labels_neither_overlap_nor_leave_the_figure(self, shape, prefix):
        ax = grid_of(RNG.random(shape), prefix=prefix).plot()
        ax.figure.draw_without_rendering()
        for labels in (ax.get_xticklabels(), ax.get_yticklabels(), [ax.title]):
            boxes = [label.get_window_extent() for label in labels]
            assert not any(first.overlaps(second) for first, second in itertools.pairwise(boxes))
            assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())

    def test_no_score_at_all(self):
        assert grid_of([[np.nan]], "hsic").plot().images[0].get_clim() == (0, 1)


def curve_of(scores, offset=0, **fields):
    values = np.diag(scores, offset)
    return grid_of(np.where(values == 0, np.nan, values), **fields)


def with_intervals(grid):
    low, high = (dataclasses.replace(grid, values=grid.values + step) for step in (-0.125, 0.25))
    return ls.GridInterval(grid, low, high, 0.9)


def with_pvalues(grid, pvalues):
    fields = {"calibrated": 0.0, "best": ("", ""), "grid": grid, "pvalues": dataclasses.replace(grid, values=pvalues)}
    return ls.PermutationTest(grid.measure, 0.0, 0.0, np.zeros(1), **fields)


def assert_legible(ax):
    ax.figure.draw_without_rendering()
    for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [label.get_window_extent() for label in labels]
        assert not any(first.overlaps(second) for first, second in itertools.pairwise(boxes))
    assert all(ax.figure.bbox.padded(1).contains(*corner) for corner in ax.get_tightbbox().corners())


class TestSignificance:
    PVALUES = np.array([[0.05, 0.051, np.nan], [1.0, 0.2, 0.001]])

    def test_stars_on_a_heat_map(self):
        test = with_pvalues(grid_of(np.full((2, 3), 0.5)), self.PVALUES)
        ax = test.plot()
        assert np.round(ax.collections[0].get_offsets()).tolist() == [[0, 0], [2, 1]]
        assert ax.get_title().endswith("★ p ≤ 0.05, corrected for 5 cells")
        assert (ax.get_xlim(), ax.get_ylim()) == ((-0.5, 2.5), (1.5, -0.5))
        assert len(test.plot(level=0.01).collections[0].get_offsets()) == 1
        assert len(test.plot(level=1e-4).collections[0].get_offsets()) == 0

    def test_hollow_markers_on_a_line(self):
        ax = with_pvalues(curve_of([0.5, 0.25, 0.75]), curve_of([0.01, 0.3, 0.05]).values).plot()
        assert ax.collections[0].get_offsets().tolist() == [[1, 0.25]]


class TestLines:
    def test_matched_layers_are_a_line(self):
        ax = curve_of([0.9, np.nan, 0.5, 0.25]).plot()
        assert not ax.images
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), [0.9, np.nan, 0.5, 0.25])
        assert texts(ax.get_xticklabels()) == ["layer0", "layer2", "layer3"]

    def test_adjacent_layers_are_steps(self):
        ax = curve_of([0.9, 0.5], 1, prefix="h.").plot()
        assert (texts(ax.get_xticklabels()), ax.get_xlabel()) == (["0 → 1", "1 → 2"], "h.*")

    def test_both_models_are_named(self):
        grid = dataclasses.replace(curve_of([0.9, 0.5]), columns=("x", "y"), models=("teacher", "student"), dropped=3)
        ax = grid.plot(title="Mine")
        assert texts(ax.get_xticklabels()) == ["layer0 / x", "layer1 / y"]
        assert (ax.get_xlabel(), ax.get_title()) == ("teacher\nagainst student", "Mine\n3 outliers left out")

    def test_a_heat_map_is_still_to_be_had(self):
        grid = curve_of([0.9, 0.5])
        assert grid.plot(cmap="viridis").images
        assert ls.plot.heatmap(grid).images

    def test_intervals(self):
        ax = with_intervals(curve_of([0.5, 0.25])).plot()
        assert np.array(ax.collections[1].get_segments())[..., 1].tolist() == [[0.375, 0.75], [0.125, 0.5]]
        assert ax.get_title().endswith("90% intervals")
        assert ax.get_ylim()[0] < 0.125 < 0.75 < ax.get_ylim()[1]

    def test_a_whole_grid_has_a_line_for_each_row_unless_it_is_one_column(self):
        grid = grid_of(RNG.random((3, 4)))
        np.testing.assert_array_equal([line.get_ydata() for line in ls.plot.lines(grid).lines], grid.values)
        np.testing.assert_array_equal([line.get_ydata() for line in ls.plot.lines(grid[:, :1]).lines], [grid[:, 0]])

    def test_named_lines(self):
        ax = ls.plot.lines({"one": curve_of([0.5, 0.2]), "other": curve_of([0.1, 0.3, 0.4], measure="rsa")})
        assert (texts(ax.get_legend().get_texts()), ax.get_ylabel()) == (["one", "other"], "score")

    @pytest.mark.parametrize(
        ("given", "error", "message"),
        [
            ({}, ValueError, "no grids"),
            ({"a": grid_of(np.ones((2, 2)))}, ValueError, "'a' is a whole grid"),
            ({"a": curve_of([1, 1]), "b": curve_of([1, 1], prefix="h")}, ValueError, "the same layers"),
            (np.eye(2), TypeError, "must be a Grid"),
        ],
    )
    def test_what_makes_no_line_is_refused(self, given, error, message):
        with pytest.raises(error, match=message):
            ls.plot.lines(given)

    @pytest.mark.parametrize(
        ("count", "prefix"), [(1, ""), (12, "h."), (120, ""), (24, "a_rather_long_name_of_block_")]
    )
    def test_labels_neither_overlap_nor_leave_the_figure(self, count, prefix):
        assert_legible(curve_of(RNG.random(count), 1, prefix=prefix).plot())


class TestDendrogram:
    @pytest.mark.parametrize("measure", ["cka", "imd"])
    def test_joins_are_those_of_average_linkage(self, measure):
        hierarchy, distance = (
            pytest.importorskip(f"scipy.{name}") for name in ("cluster.hierarchy", "spatial.distance")
        )
        distances = RNG.random(40 * 39 // 2)
        flipped = (lambda x: x) if measure == "imd" else (lambda x: 1 - x)
        ax = ls.plot.dendrogram(grid_of(flipped(distance.squareform(distances)), measure))
        heights = [flipped(line.get_xdata()[1]) for line in ax.lines]
        np.testing.assert_allclose(heights, hierarchy.linkage(distances, "average")[:, 2])
        assert ax.get_xlim()[0] == flipped(0)
        assert_legible(ax)

    def test_families_stand_together_and_undefined_layers_are_left_out(self):
        signals = RNG.normal(size=(2, 100, 4))
        layers = {f"{'xy'[i % 2]}{i}": signals[i % 2] + RNG.normal(size=(100, 4)) for i in range(6)}
        grid = ls.compare({**layers, "dead": np.ones(100)}, measure="regression_r2")
        assert [name[0] for name in texts(ls.plot.dendrogram(grid).get_yticklabels())] == [*"xxxyyy"]

    @pytest.mark.parametrize(
        ("grid", "message"),
        [
            (grid_of(np.ones((2, 3))), "one side against itself"),
            (grid_of([[1]]), "at least 2"),
            (curve_of([0.5, 0.5], 1), "'layer0' and 'layer2' have no score"),
            (grid_of(np.eye(2), "hsic"), "bounded measure"),
        ],
    )
    def test_what_makes_no_tree_is_refused(self, grid, message):
        with pytest.raises(ValueError, match=message):
            ls.plot.dendrogram(grid)


def test_names_stay_text(tmp_path):
    names = ("$x$", r"$\broken{$", "_private")
    grid = dataclasses.replace(grid_of(np.eye(3)), rows=names, columns=names)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        grid.save(tmp_path / "grid.svg")
        ls.plot.checkpoints([grid, grid]).figure.savefig(tmp_path / "checkpoints.svg")
        ls.plot.lines(grid).figure.savefig(tmp_path / "lines.svg")
        ls.plot.lines(dict.fromkeys(names, grid_of([[0.5]]))).figure.savefig(tmp_path / "legend.svg")
        ls.plot.dendrogram(grid).figure.savefig(tmp_path / "tree.svg")
    for picture in tmp_path.iterdir():
        assert all(f">{name}<" in picture.read_text() for name in names)


def test_saving_opens_no_figure(tmp_path):
    ls.plot.save([grid_of([[0.5]])] * 4, tmp_path / "grids.png")
    assert (tmp_path / "grids.png").read_bytes().startswith(b"\x89PNG")
    assert not plt.get_fignums()


class TestCheckpoints:
    def test_one_line_a_layer_in_order_of_steps(self):
        ax = ls.plot.checkpoints({100: grid_of(np.diag([0.9, 0.8])), 10: grid_of(np.diag([0.5, 0.2]))})
        assert [line.get_xydata().tolist() for line in ax.lines] == [[[10, 0.5], [100, 0.9]], [[10, 0.2], [100, 0.8]]]
        assert texts(ax.get_legend().get_texts()) == ["layer0", "layer1"]

    def test_named_checkpoints(self):
        ax = ls.plot.checkpoints({"pretrained": grid_of([[1]]), "fine-tuned": grid_of([[0.5]])})
        assert texts(ax.get_xticklabels()) == ["pretrained", "fine-tuned"]

    @pytest.mark.parametrize(
        ("steps", "scale"),
        [
            (range(0, 5000, 100), "linear"),
            (range(1, 41), "linear"),
            ([0, 20, 40, 50, 60, 90], "linear"),
            ([1000, 1001, 5000], "linear"),
            ([-1, 1, 10, 100], "linear"),
            ([1, 10, 100], "log"),
            ([1e-4, 1e-3, 1e-2, 0.1], "log"),
            ([0, *2 ** np.arange(10), *range(1000, 143_001, 1000)], "symlog"),  # Pythia's
        ],
    )
    def test_a_log_axis_where_the_steps_call_for_it(self, steps, scale):
        ax = ls.plot.checkpoints(dict.fromkeys(steps, grid_of([[0.5]])))
        assert ax.get_xscale() == scale
        assert ax.get_xlim()[0] <= min(steps) < max(steps) <= ax.get_xlim()[1]

    def test_the_axis_can_be_chosen(self):
        grid = grid_of([[0.5]])
        assert ls.plot.checkpoints(dict.fromkeys([1, 10, 100], grid), log=False).get_xscale() == "linear"
        assert ls.plot.checkpoints(dict.fromkeys([1, 2, 3], grid), log=True).get_xscale() == "log"
        with pytest.raises(ValueError, match="numbers from 0 up"):
            ls.plot.checkpoints({"before": grid, "after": grid}, log=True)

    def test_intervals_are_bands(self):
        interval = with_intervals(grid_of(np.diag([0.5, 0.2])))
        assert len(ls.plot.checkpoints([interval, interval]).collections) == 2

    def test_unlike_grids_are_refused(self):
        with pytest.raises(ValueError, match="checkpoint 1 has measure 'cca'"):
            ls.plot.checkpoints([grid_of([[1]]), grid_of([[1]], "cca")])


def test_canonical_correlations():
    x, y = RNG.normal(size=(2, 200, 5))
    result = ls.cca(x, x + y)
    np.testing.assert_array_equal(result.plot().lines[0].get_ydata(), result.correlations)
    ax = ls.plot.correlations({"related": result, "control": ls.cca(x, y)})
    assert texts(ax.get_legend().get_texts())[0] == f"related: mean {result.mean:.3f}"
    assert len(ax.lines) == 2


def test_save_takes_one_grid_or_the_dict_of_several(tmp_path):
    x = RNG.normal(size=(200, 3))
    grids = ls.compare([x, x**2], measure=["cka", "procrustes"])
    ls.plot.save(grids["cka"], tmp_path / "one.png")
    ls.plot.save(grids, tmp_path / "both.png")
    assert plt.imread(tmp_path / "both.png").shape[1] > 1.8 * plt.imread(tmp_path / "one.png").shape[1]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ls.plot.save({"before pruning": grids["cka"]}, tmp_path / "named.svg")
        ls.plot.save(with_intervals(curve_of([0.5, 0.2])), tmp_path / "interval.svg")
    assert "90% intervals" in (tmp_path / "interval.svg").read_text()
    assert "before pruning" in (tmp_path / "named.svg").read_text()


@pytest.mark.parametrize(
    ("suffix", "start"), [("jpg", b"\xff\xd8"), ("WEBP", b"RIFF"), ("eps", b"%!PS"), ("grid", b"{")]
)
def test_a_grid_is_saved_in_the_format_that_its_suffix_names(tmp_path, suffix, start):
    grid_of([[0.5]]).save(tmp_path / f"g.{suffix}")
    assert (tmp_path / f"g.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize("suffix", ["xlsx", "npy", "html", "json.gz"])
def test_a_format_that_a_grid_has_not_is_refused(tmp_path, suffix):
    with pytest.raises(ValueError, match=r"cannot be saved as.*\.csv"):
        grid_of([[0.5]]).save(tmp_path / f"g.{suffix}")
    assert not any(tmp_path.iterdir())
