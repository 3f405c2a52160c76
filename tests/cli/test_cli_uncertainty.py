"""--permutations and --confidence give the library's tests and intervals."""

from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from command_line import command
from numpy.testing import assert_allclose

import layersim as ls
from layersim._activations import Origin, origin_file

RNG = np.random.default_rng(0)
SIGNAL = RNG.normal(size=(60, 4))
A, B = ({f"h{i}": i / 2 * SIGNAL + RNG.normal(size=SIGNAL.shape) for i in range(3)} for _ in range(2))
TEXT = np.arange(60) // 3


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("a.npz", **A)
    np.savez("b.npz", **B)
    np.save("texts.npy", TEXT.astype(str))
    np.save("sessions.npy", TEXT % 2)
    np.savetxt("texts.txt", TEXT, "text %d")
    np.savetxt("texts.csv", TEXT + 0.5, header="text", comments="")


def matrix(rows):
    return np.array(rows, dtype=float)


@pytest.mark.parametrize("groups", ["texts.npy", "texts.txt", "texts.csv"])
def test_json_holds_the_librarys_figures(groups):
    line = (
        f"compare a.npz b.npz -m cka -m rsa --permutations 49 --confidence 0.9 --groups {groups} --strata sessions.npy"
    )
    for record in command(f"{line} --seed 4 --json").grids():
        options = {"measure": record["measure"], "groups": TEXT, "seed": 4}
        test = ls.permutation_test(A, B, permutations=49, strata=TEXT % 2, **options)
        assert_allclose(record["test"].pop("pvalues"), test.pvalues)
        assert tuple(record["test"].pop("best")) == test.best
        figures = {name: getattr(test, name) for name in ("score", "pvalue", "calibrated")}
        assert record["test"] == pytest.approx({**figures, "permutations": 49})
        interval = ls.bootstrap(A, B, confidence=0.9, **options)
        assert_allclose([record["interval"]["low"], record["interval"]["high"]], [interval.low, interval.high])


def test_a_saved_capture_brings_its_groups_and_outliers():
    Path("saved/rows").mkdir(parents=True)
    first = np.arange(60) % 3 == 0
    for name, layer in A.items():
        np.save(f"saved/{name}.npy", layer)
        Origin(TEXT, first).save(origin_file(Path(f"saved/{name}.npy")))
    (record,) = command("compare saved --pairs adjacent --confidence 0.95 --json").grids()
    expected = ls.bootstrap({name: x[~first] for name, x in A.items()}, pairs="adjacent", groups=TEXT[~first])
    assert_allclose(matrix(record["interval"]["low"]), expected.low)


def test_text_and_files():
    line = "compare a.npz b.npz --pairs matched --permutations 99 --confidence 0.95 -o g.csv -o g.json -o g.svg"
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        outcome = command(line)
    interval = ls.bootstrap(A, B, pairs="matched")
    assert outcome.out.startswith(interval.as_text())
    assert "Best: h2 and h2" in outcome.out
    assert "p = 0.01 against the best of each of 99 shuffles" in outcome.out
    assert_allclose(ls.Grid.load("g.json"), interval.grid)
    table = pd.read_csv("g.csv", index_col=[0, 1])
    assert_allclose(table.loc["cka high"], interval.high)
    assert table.loc["cka pvalues"].loc["h2", "h2"] == 0.01
    assert "95% intervals; filled: p ≤ 0.05" in Path("g.svg").read_text(encoding="utf-8")


def test_one_layer_a_side():
    (record,) = command("compare a.npz b.npz --layers h1 --confidence 0.95 --json").grids()
    assert record["interval"]["low"] == [[pytest.approx(ls.bootstrap(A["h1"], B["h1"]).low)]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--permutations 0", "permutations must be at least 1"),
        ("--confidence 95", "confidence must be from"),
        ("--groups texts.npy", "--groups serves only"),
        ("--confidence 0.9 --strata texts.npy", "--strata serves only"),
        ("--confidence 0.9 --groups sessions.npy", "at least 10 groups"),
        ("--confidence 0.9 -m pwcca", "Use --permutations"),
        ("--permutations 9 -m imd", "does not pair the rows"),
        ("--permutations 9 --tolerance 1e-3", "no tolerance"),
        ("--permutations 9 --groups a.npz", "must hold one array"),
        ("--permutations 9 --groups missing.txt", "missing.txt: No such file"),
        ("--permutations 9 --groups texts.csv -o texts.csv", "would overwrite an input"),
    ],
)
def test_faults_are_one_line(flags, message):
    status, out, err = command(f"compare a.npz b.npz {flags}")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
