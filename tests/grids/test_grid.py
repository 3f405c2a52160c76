"""Grid: indexing, display, export and saving."""

import csv
import dataclasses
import json
import pickle

import numpy as np
import pytest

from layersim import Grid

VALUES = np.array([[0.1, np.nan, 0.3], [1 / 3, 0.5, np.inf]])
GRID = Grid(
    values=VALUES,
    rows=("block1", "block2"),
    columns=("layer1", "dead", "layer3"),
    chance=np.array([[0.01, np.nan, 0.25], [0.02, 0.03, np.nan]]),
    ranks=((4, 5), (6, None, 7)),
    undefined={"dead": "it is constant"},
    n=1200,
    measure="cca",
    options={"ridge": 0.5},
)
HOSTILE = dataclasses.replace(GRID, rows=("=1+1", "$x$"), columns=("<b>a</b>", '@"a",b', "two\nlines\x1b[2J"))


def square(rows, columns):
    values = np.arange(len(rows) * len(columns), dtype=float).reshape(len(rows), -1)
    return Grid(values=values, rows=tuple(rows), columns=tuple(columns), chance=0 * values, n=9, measure="hsic")


def assert_same(grid, other):
    np.testing.assert_equal(dataclasses.asdict(grid), dataclasses.asdict(other))


class TestIndexing:
    @pytest.mark.parametrize("key", [("block2", "layer1"), (1, 0), (-1, "layer1"), (np.int64(1), -3)])
    def test_a_cell_is_a_float(self, key):
        assert type(GRID[key]) is float
        assert GRID[key] == 1 / 3

    def test_a_row_or_a_column_is_an_array(self):
        np.testing.assert_array_equal(GRID["block2"], VALUES[1])
        np.testing.assert_array_equal(GRID[:, "layer3"], VALUES[:, 2])

    def test_a_part_keeps_its_labels(self):
        part = GRID[1:, ["layer3", 0]]
        assert (part.rows, part.columns) == (("block2",), ("layer3", "layer1"))
        assert (part.ranks, part.undefined) == (((5,), (7, 6)), {})
        np.testing.assert_array_equal(part.values, [[np.inf, 1 / 3]])
        np.testing.assert_array_equal(part.chance, [[np.nan, 0.02]])

    def test_digits_in_a_string_are_a_name(self):
        grid = square(["1", "0"], ["a"])
        assert (grid["0", 0], grid[0, 0]) == (1.0, 0.0)

    @pytest.mark.parametrize(
        ("key", "error", "message"),
        [
            (("blok2", 0), KeyError, "did you mean 'block2'"),
            ((0, "layr3"), ValueError, "did you mean 'layer3'"),
            ((2, 0), IndexError, "the grid has 2"),
            ((0, 0, 0), IndexError, "not 3 indices"),
            ((0.5, 0), TypeError, "not by float"),
            ([True, False], TypeError, "not by bool"),
        ],
    )
    def test_bad_keys(self, key, error, message):
        with pytest.raises(error, match=message):
            GRID[key]


@pytest.mark.parametrize(("columns", "expected"), [("ab", [0, 3]), ("ba", [1, 2]), ("xyz", [0, 4])])
def test_the_diagonal_matches_by_name_and_otherwise_by_position(columns, expected):
    assert square("ab", columns).diagonal().tolist() == expected


def test_conversions():
    np.testing.assert_array_equal(np.asarray(GRID), VALUES)
    assert np.asarray(GRID, dtype=np.float32).dtype == np.float32
    assert not np.shares_memory(np.array(GRID), VALUES)
    assert GRID.to_pandas().loc["block1", "layer3"] == 0.3
    assert_same(pickle.loads(pickle.dumps(GRID)), GRID)


class TestDisplay:
    def test_the_table(self):
        assert repr(GRID).splitlines() == [
            "Grid of 2 x 3 layers: cca, n = 1,200, ridge=0.5",
            "        layer1  dead    layer3",
            "block1  0.1000  -       0.3000 (0.25)",
            "block2  0.3333  0.5000  inf",
            "In brackets: the chance level, where it exceeds 0.1.",
            "Undefined for dead: it is constant",
        ]

    def test_a_large_grid_shows_its_corners(self):
        names = [f"layer{i}" for i in range(100)]
        text = repr(square(names, names))
        assert len(text.splitlines()) < 20
        assert "9999" in text
        assert "layer50" not in text

    def test_names_stay_text(self):
        assert "two\\nlines\\x1b[2J" in repr(HOSTILE)
        page = HOSTILE._repr_html_()
        assert "&lt;b&gt;a&lt;/b&gt;" in page
        assert "<b>" not in page
        assert "mathjax_ignore" in page


def test_csv_holds_exact_scores_and_no_formula(tmp_path):
    HOSTILE.save(tmp_path / "grid.csv")
    with (tmp_path / "grid.csv").open(newline="") as file:
        header, first, second = csv.reader(file)
    assert header == ["layer", "<b>a</b>", '\'@"a",b', "two\nlines\x1b[2J"]
    assert first == ["'=1+1", "0.1", "", "0.3"]
    assert (second[0], float(second[1])) == ("$x$", 1 / 3)


class TestSaving:
    @pytest.mark.parametrize("grid", [GRID, HOSTILE, square("a", "b")])
    @pytest.mark.parametrize("name", ["grid.json", "grid"])
    def test_round_trip(self, tmp_path, grid, name):
        grid.save(tmp_path / name)
        assert_same(Grid.load(tmp_path / name), grid)

    def test_format_1_stays_readable(self, tmp_path):
        (tmp_path / "grid.json").write_text(
            '{"format": 1, "measure": "cca", "options": {"ridge": 0.5}, "n": 1200, "rows": ["block1", "block2"],'
            ' "columns": ["layer1", "dead", "layer3"], "values": [[0.1, null, 0.3], [0.3333333333333333, 0.5, "inf"]],'
            ' "chance": [[0.01, null, 0.25], [0.02, 0.03, null]], "ranks": [[4, 5], [6, null, 7]],'
            ' "undefined": {"dead": "it is constant"}}'
        )
        assert_same(Grid.load(tmp_path / "grid.json"), GRID)

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (json.dumps({**GRID.to_dict(), "format": 2}).encode(), "format 2"),
            (json.dumps({**GRID.to_dict(), "rows": ["one"]}).encode(), r"values has shape \(2, 3\)"),
            (json.dumps([GRID.to_dict()] * 2).encode(), "2 items"),
            (json.dumps(GRID.to_dict()).encode()[:-9], "cut short"),
            (b"{}", "has no 'format'"),
            (pickle.dumps(GRID), "not JSON"),
        ],
        ids=["newer", "inconsistent", "two grids", "truncated", "other JSON", "pickle"],
    )
    def test_bad_files_are_refused(self, tmp_path, content, message):
        (tmp_path / "grid.json").write_bytes(content)
        with pytest.raises(ValueError, match=rf"grid\.json.*{message}"):
            Grid.load(tmp_path / "grid.json")
