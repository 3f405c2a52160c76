"""The command line gives the library's numbers, and one line for anything that goes wrong."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from command_line import Outcome

import layersim as ls
from layersim._cli import compare as compare_command
from layersim._cli.program import main
from layersim._measures.table import MEASURES

RNG = np.random.default_rng(0)
SIGNAL = RNG.normal(size=(150, 4))
A = {f"block{i}": SIGNAL + RNG.normal(size=SIGNAL.shape) for i in (1, 2, 10)}
B = {f"layer{i}": (SIGNAL + RNG.normal(size=SIGNAL.shape)).astype(np.float32) for i in (1, 2)}
X, Y = A["block1"], B["layer1"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds a/, b.npz, x.npy and y.npy."""
    monkeypatch.chdir(tmp_path)
    Path("a").mkdir()
    for name, layer in A.items():
        np.save(f"a/{name}.npy", layer)
    np.savez("b.npz", **B)
    np.save("x.npy", X)
    np.save("y.npy", Y)
    return lambda line: Outcome(main(line.split()), *capsys.readouterr())


def assert_close(values, expected):
    np.testing.assert_allclose(values, expected, rtol=0, atol=5e-6)


def test_the_table(run):
    status, out, err = run("compare a b.npz")
    title, header, *rows = out.splitlines()
    assert (status, err, title, header.split()) == (0, "", "cka, n = 150", list(B))
    assert [row.split() for row in rows] == [
        [name, *(f"{ls.cka(x, y):.4f}" for y in B.values())] for name, x in A.items()
    ]


def test_json(run):
    first, second = run("compare a b.npz --json --measure cka --measure cca --ridge 0.5").grids()
    expected = ls.compare(A, B, measure="cca", ridge=0.5)
    assert (first["measure"], second["measure"], second["options"]["ridge"]) == ("cka", "cca", 0.5)
    assert (second["n"], second["rows"], second["columns"]) == (150, list(A), list(B))
    assert_close(second["values"], expected.values)
    assert_close(first["chance"], ls.compare(A, B).chance)


@pytest.mark.parametrize("measure", [name for name in MEASURES if name != "gradient_cka"])
def test_every_measure_matches_its_reference(run, measure):
    outcome = run(f"compare a b.npz --json --verify -m {measure}")
    assert_close(outcome.values(), ls.compare(A, B, measure=measure).values)
    assert f"verified {measure}" in outcome.err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--debiased", lambda: ls.cka(X, Y, debiased=True)),
        ("--kernel rbf --sigma 2", lambda: ls.cka(X, Y, kernel="rbf", sigma=2)),
        ("--kernel rbf --bandwidth 0.2,1", lambda: ls.cka(X, Y, kernel="rbf", bandwidth=[0.2, 1])),
        ("-m svcca --components 2", lambda: ls.svcca(X, Y, components=2).mean),
        ("-m cca --rtol 9e-1", lambda: ls.cca(X, Y, rtol=0.9).mean),
        ("-m neighborhood_overlap --k 7 --metric cosine", lambda: ls.neighborhood_overlap(X, Y, k=7, metric="cosine")),
        ("-m rsa --metric euclidean,correlation", lambda: ls.rsa(X, Y, metric=("euclidean", "correlation"))),
        ("-m gradient_cka --grad-x y.npy --grad-y x.npy", lambda: ls.gradient_cka(X, Y, Y, X)),
        ("--threads 1 --memory 1GB --precision double --no-progress", lambda: ls.cka(X, Y)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_options_reach_the_measure(run, flags, expected):
    grids = run(f"compare x.npy y.npy --json --verify {flags}").grids()
    assert_close([grid["values"][0][0] for grid in grids], expected())


def test_options_may_stand_between_the_paths(run):
    assert run("compare x.npy --json y.npy") == run("compare x.npy y.npy --json")


def test_help_names_every_option(run, capsys):
    with pytest.raises(SystemExit, match="0"):
        run("compare --help")
    text = capsys.readouterr().out
    assert all(
        f"--{option.replace('_', '-')}" in text
        for measure in MEASURES.values()
        for option in measure.options
        if option != "groups"
    )


class TestLayers:
    def test_a_against_itself(self, run):
        assert_close(run("compare a --json").values(), ls.compare(A).values)
        (grid,) = run("compare a --json --layers-a block1 --layers-b block2 --layers-b *0").grids()
        assert (grid["rows"], grid["columns"]) == (["block1"], ["block2", "block10"])

    def test_chosen_cells(self, run):
        matched = run("compare a b.npz --json --layers-a block? --pairs matched").values()
        assert np.isnan(matched).tolist() == [[False, True], [True, False]]
        outcome = run("compare a b.npz --json --pair block10 layer1")
        assert np.argwhere(~np.isnan(outcome.values())).tolist() == [[2, 0]]
        assert "NaN" not in outcome.out

    def test_maps_against_tokens(self, run):
        maps, tokens = RNG.normal(size=(150, 3, 4, 4)), RNG.normal(size=(150, 6, 5))
        mask = np.arange(6) < RNG.integers(1, 7, size=(150, 1))
        np.save("maps.npy", maps)
        np.save("mask.npy", mask)
        with h5py.File("tokens.h5", "w") as file:
            file["hidden"] = tokens
        flags = "--channel-axis-a 1 --size-a 2 --features-b mean --channel-axis-b -1 --mask-b mask.npy"
        x = ls.features(maps, "flatten", channel_axis=1, size=2)
        y = ls.features(tokens, "mean", channel_axis=-1, mask=mask)
        assert_close(run(f"compare maps.npy tokens.h5 --json --verify {flags}").values(), ls.cka(x, y))

    def test_a_mask_drops_rows(self, run):
        keep = np.arange(150) % 10 > 0
        np.savetxt("keep.csv", keep)
        np.save("keep.npy", keep)
        for mask in ("keep.npy", "keep.csv --no-header"):
            outcome = run(f"compare x.npy y.npy --json --features positions --channel-axis -1 --mask {mask}")
            assert_close(outcome.values(), ls.cka(X[keep], Y[keep]))

    def test_an_undefined_layer_among_good_ones(self, run):
        np.save("a/dead.npy", np.ones((150, 3)))
        status, out, err = run("compare a b.npz")
        assert status == 0
        assert ["dead", "-", "-"] in [line.split() for line in out.splitlines()]
        assert err.startswith("layersim: warning: ")
        assert "dead" in err


class TestCsv:
    def test_an_index_is_not_a_feature(self, run):
        pd.DataFrame(X).to_csv("x.csv", sep=";", decimal=",", encoding="utf-8-sig")
        outcome = run("compare x.csv y.npy --json")
        assert_close(outcome.values(), ls.cka(X, Y))
        assert "read as the index" in outcome.err
        assert_close(run("compare x.csv y.npy --json --no-index").values(), ls.cka(np.c_[np.arange(150), X], Y))

    def test_an_option_for_one_side_leaves_the_other_alone(self, run):
        pd.DataFrame(X, index=RNG.permutation(150)).to_csv("x.csv", header=False)
        np.savetxt("y.csv", Y, delimiter=",")
        assert "may be an index" in run("compare x.csv y.csv").err
        assert_close(run("compare x.csv y.csv --json --index-column-a 1").values(), ls.cka(X, Y))

    def test_the_same_samples_in_another_order(self, run):
        pd.DataFrame(X).to_csv("x.csv")
        pd.DataFrame(Y)[::-1].to_csv("y.csv")
        status, _, err = run("compare x.csv y.csv")
        assert status == 1
        assert "order" in err
        assert_close(run("compare x.csv y.csv --json --by-position").values(), ls.cka(X, Y[::-1]))


def test_a_large_chance_level_is_shown(run):
    np.savez("noise.npz", first=RNG.normal(size=(32, 1024)), second=RNG.normal(size=(32, 1024)))
    status, out, err = run("compare noise.npz")
    assert status == 0
    assert "(0.97)" in out
    assert "debiased" in err


class TestOut:
    def test_each_format(self, run):
        outcome = run("compare a b.npz --json -o grid.json -o grid.csv -o grid.png -o grid.svg")
        np.testing.assert_array_equal(ls.Grid.load("grid.json").values, outcome.values())
        np.testing.assert_allclose(pd.read_csv("grid.csv", index_col=0), outcome.values(), rtol=1e-13)
        assert Path("grid.png").read_bytes().startswith(b"\x89PNG")
        assert "<svg" in Path("grid.svg").read_text()

    @pytest.mark.parametrize(
        ("suffix", "start"),
        [("jpg", b"\xff\xd8"), ("JPEG", b"\xff\xd8"), ("tiff", b"II*"), ("webp", b"RIFF"), ("eps", b"%!PS")],
    )
    def test_a_picture_has_the_format_of_its_name(self, run, suffix, start):
        assert run(f"compare x.npy -o grid.{suffix}").status == 0
        assert Path(f"grid.{suffix}").read_bytes().startswith(start)

    @pytest.mark.parametrize("out", ["a/grid.csv", "link/grid.CSV", "pointer.csv"])
    def test_a_grid_never_becomes_a_layer(self, run, out):
        Path("link").symlink_to("a")
        Path("pointer.csv").symlink_to("a/grid.csv")
        assert "write it to another folder, or as .json" in run(f"compare b.npz a -o {out}").err
        for remedy in ("grid.csv", "a/grid.json", "a/grid.png"):
            assert run(f"compare b.npz a -o {remedy}").status == 0
        assert run("compare a --json").grids()[0]["rows"] == list(A)

    def test_several_measures_share_a_csv(self, run):
        run("compare a b.npz -m cka -m procrustes -o grid.csv")
        table = pd.read_csv("grid.csv", index_col=["measure", "layer"])
        assert_close(table.loc[("procrustes", "block1"), "layer1"], ls.procrustes(X, Y))

    @pytest.mark.parametrize("line", ["compare a/x.csv y.npy -o a/x.csv", "compare y.npy a -o a/../a/x.csv"])
    def test_an_input_is_never_overwritten(self, run, line):
        np.savetxt("a/x.csv", X, delimiter=",")
        assert "would overwrite an input" in run(line).err
        np.testing.assert_array_equal(np.loadtxt("a/x.csv", delimiter=","), X)


class TestWording:
    """The library's remedies, as flags that then work."""

    def test_a_measure_with_its_option(self, run):
        np.save("wide.npy", RNG.normal(size=(150, 300)))
        err = run("compare wide.npy y.npy -m cca").err
        for remedy in ("--measure cka --debiased", "--measure svcca --components ...", "--measure cca --ridge ..."):
            assert remedy in err
            assert run(f"compare wide.npy y.npy {remedy.replace('...', '2')}").status == 0

    def test_memory(self, run):
        np.save("tall.npy", RNG.normal(size=(1500, 4)))
        err = run("compare tall.npy -m rsa --memory 16MB").err
        for remedy in ("--method pearson", "--memory ..."):
            assert remedy in err
            assert run(f"compare tall.npy -m rsa --memory 16MB {remedy.replace('...', '1GB')}").status == 0

    def test_a_value(self, run):
        assert "only to --kernel rbf" in run("compare x.npy y.npy --sigma 2").err
        assert run("compare x.npy y.npy --sigma 2 --kernel rbf").status == 0

    def test_bare_names(self, run):
        assert "pass --grad-x and --grad-y" in run("compare x.npy y.npy -m gradient_cka").err
        assert run("compare x.npy y.npy -m gradient_cka --grad-x x.npy --grad-y y.npy").status == 0

    def test_a_path_is_left_alone(self, run):
        Path("k=5").mkdir()
        assert "the folder k=5 holds" in run("compare k=5").err


def test_verify_catches_a_wrong_score(run, monkeypatch):
    def slightly_wrong(*sides, **options):
        grids = ls.compare(*sides, **options)
        grids["cka"].values[2, 1] += 1e-5
        return grids

    monkeypatch.setattr(compare_command, "compare", slightly_wrong)
    status, _, err = run("compare a b.npz --verify")
    assert status == 1
    assert "verification failed: cka of 'block10' and 'layer2'" in err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required"),
        ("compare", 2, "required: A"),
        ("compare x.npy y.npy a", 2, "unexpected argument 'a'"),
        ("compare x.npy -m kca", 2, "did you mean"),
        ("compare x.npy --debaised", 2, "did you mean '--debiased'"),
        ("compare x.npy -o grid.xlsx", 2, "must end in one of .csv"),
        ("compare x.npy -o grid", 2, "must end in one of .csv"),
        ("compare x.npy --split 0", 1, "--metric precomputed"),
        ("compare x.npy -o absent/grid.csv", 1, "absent/grid.csv: the folder"),
        ("compare x.npy absent.npy", 1, "absent.npy: No such file"),
        ("compare x.npy notes.md", 1, "cannot tell the format"),
        ("compare x.npy short.npy", 1, "(150, 4)"),
        ("compare x.npy turned.npy", 1, "transpose"),
        ("compare x.npy nan.npy", 1, "NaN at row 7, column 2"),
        ("compare x.npy complex.npy", 1, "complex"),
        ("compare x.npy --ridge 1", 1, "--ridge is not an option of cka"),
        ("compare x.npy -m cca --ridge lots", 1, "ridge"),
        ("compare x.npy --kernel rfb", 1, "did you mean 'rbf'"),
        ("compare x.npy -m neighborhood_overlap --k 150", 1, "151"),
        ("compare x.npy y.npy -m gradient_cka", 1, "needs the gradients"),
        ("compare x.npy --threads 0", 1, "threads must be"),
        ("compare x.npy -m rsa --memory 1kB", 1, "needs"),
        ("compare a --layers blok1", 1, "did you mean 'block1'"),
        ("compare a --pair block1 blok2", 1, "did you mean 'block2'"),
        ("compare a --features positions", 1, "layer 'block1' of a: --channel-axis is needed"),
    ],
)
def test_bad_input_is_one_line(run, line, status, message):
    spoilt = X.copy()
    spoilt[7, 2] = np.nan
    for name, layer in {"short": X[1:], "turned": X.T, "nan": spoilt, "complex": X * 1j}.items():
        np.save(name, layer)
    Path("notes.md").touch()
    outcome = run(line)
    assert (outcome.status, outcome.out) == (status, "")
    (error,) = outcome.err.splitlines()
    assert error.startswith("layersim: error: ")
    assert message in error


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("matplotlib", "compare x.npy -o grid.png", "plot"),
        ("h5py", "compare x.h5", "files"),
        ("torch", "compare x.pt", "torch"),
    ],
)
def test_a_missing_extra_is_named(run, monkeypatch, module, line, extra):
    Path("x.h5").write_text("unread")
    Path("x.pt").write_text("unread")
    monkeypatch.setitem(sys.modules, module, None)
    status, out, err = run(line)
    assert (status, out) == (1, "")
    assert f"layersim[{extra}]" in err


def test_info(run):
    assert all(word in run("info").out for word in ("instruction set", "threads", *MEASURES))
    assert json.loads(run("info --json").out)["layersim"] == ls.__version__


def test_as_a_program_it_imports_no_extra(run):
    command = [sys.executable, "-X", "importtime", "-m", "layersim", "compare", "a", "b.npz", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert_close(Outcome(result.returncode, result.stdout, result.stderr).values(), ls.compare(A, B).values)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"matplotlib", "pandas", "scipy", "torch", "h5py"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts every allocation against RLIMIT_DATA")
@pytest.mark.parametrize("name", ["big.npy", "big.npz", "big.safetensors", "big.h5"])
def test_an_input_twice_the_size_of_memory(run, name):
    copies, limit = 4000, 600 * 2**20
    wide = np.tile(Y, (1, 128))  # repeating rows or columns leaves CKA as it is
    big = np.tile(wide, (copies, 1))
    assert big.nbytes > 1.9 * limit
    np.save("tall.npy", np.tile(X, (copies, 1)))
    if name == "big.h5":
        with h5py.File(name, "w") as file:
            file["big"] = big
    elif name == "big.safetensors":
        safetensors.numpy.save_file({"big": big}, name)
    else:
        (np.save if name == "big.npy" else np.savez)(name, big)
    line = f'ulimit -d {limit // 1024}; exec "$0" -m layersim compare tall.npy {name} --json --threads 2'
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # it reserves a buffer for each core
    result = subprocess.run(["bash", "-c", line, sys.executable], env=environment, capture_output=True, text=True)
    Path(name).unlink()
    assert_close(Outcome(result.returncode, result.stdout, result.stderr).values(), ls.cka(X, Y))
