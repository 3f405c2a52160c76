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


def test_names_stay_text(tmp_path):
    names = ("$x$", r"$\broken{$", "_private")
    grid = dataclasses.replace(grid_of(np.eye(3)), rows=names, columns=names)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        grid.save(tmp_path / "grid.svg")
        ls.plot.checkpoints([grid, grid]).figure.savefig(tmp_path / "lines.svg")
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
