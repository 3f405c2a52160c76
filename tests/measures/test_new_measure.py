"""The worked example of docs/architecture.md: a formula, a reference and an entry of the table make a measure that
works in every interface and at every size, and borrows nothing from the others."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import TESTS, related, streamed

import layersim as ls
from layersim._cli.program import main
from layersim._measures.table import MEASURES, Measure
from layersim._native import core

NAME = "peak_covariance"
SHAPES = pytest.mark.parametrize("shape", [(5, 3, 2), (60, 3, 2), (30, 700, 400), (50_000, 40, 9)], ids=str)


@pytest.fixture
def plain(monkeypatch):
    """Adds the measure as the page has it, and gives its reference."""
    page = (TESTS.parent / "docs" / "architecture.md").read_text(encoding="utf-8")
    formula, reference, entry = re.findall(r"```py\n(.*?)```", page.partition("## Adding a measure")[2], re.S)
    formulas, references = {"np": np, "core": core}, {"np": np}
    exec(formula, formulas)
    exec(reference, references)
    names = {"Measure": Measure, "core": core, "formulas": type("formulas", (), {NAME: formulas[NAME]})}
    (measure,) = eval(entry, names)
    monkeypatch.setattr(ls.reference, NAME, references[NAME], raising=False)
    monkeypatch.setitem(MEASURES, NAME, measure)
    return references[NAME]


@SHAPES
def test_a_pair(plain, shape):
    x, y = related(*shape)
    checked = ls.verify(x, y, measure=NAME)
    assert checked.ok
    assert checked.value == pytest.approx(plain(x, y), abs=1e-12)


@SHAPES
def test_grids_streams_and_the_command_line(plain, shape, tmp_path, capsys):
    x, y = layers = related(*shape)
    np.savez(tmp_path / "layers.npz", x=x, y=y)
    assert main(["compare", str(tmp_path / "layers.npz"), "--measure", NAME, "--json", "--verify"]) == 0
    stream = streamed(*[{"x": x, "y": y}] * 2, len(x) // 3)
    grids = [ls.compare([x, y], measure=NAME).values, stream.compare(NAME).values]
    for values in [*grids, json.loads(capsys.readouterr().out)[0]["values"]]:
        assert_allclose(values, [[plain(a, b) for b in layers] for a in layers], atol=1e-12)


@SHAPES
def test_its_null_distribution_is_its_own(plain, shape):
    x, y = related(*shape)
    rng = np.random.default_rng(0)
    expected = [plain(x, y[rng.permutation(len(y))]) for _ in range(10)]
    assert_allclose(ls.permutation_test(x, y, measure=NAME, permutations=10).null, expected, atol=1e-12)


def test_on_a_dask_cluster(plain):
    da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
    with distributed.Client(n_workers=1, processes=False, dashboard_address=None):
        for shape in (5, 3, 2), (20_000, 40, 9):
            x, y = related(*shape)
            spread = [da.from_array(layer, (len(x) // 4 + 1, -1)) for layer in (x, y)]
            assert ls.compare(*spread, measure=NAME)[0, 0] == pytest.approx(plain(x, y), abs=1e-12)


def test_it_has_no_chance_level_no_interval_and_no_other_measures_options(plain):
    x, y = related(60, 3)
    assert np.isnan(ls.compare(x, y, measure=NAME).chance).all()
    with pytest.raises(ValueError, match="coverage has not been simulated"):
        ls.bootstrap(x, y, measure=NAME)
    with pytest.raises(TypeError, match="debiased"):
        ls.compare(x, y, measure=NAME, debiased=True)


def test_an_option_that_its_summary_does_not_know_is_an_error(plain, monkeypatch):
    monkeypatch.setitem(MEASURES, "lagged", MEASURES[NAME]._replace(name="lagged", options={"lag": 1}))
    with pytest.raises(TypeError, match="lag"):
        ls.compare(*related(60, 3), measure="lagged")
