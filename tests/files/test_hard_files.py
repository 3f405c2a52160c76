"""The hard values, ranks and layouts once more, saved as files and compared by the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ALL_MEASURES, CCA, CKA, DEBIASED_CKA, RBF_CKA, Measure, each, related

from layersim._cli.program import main
from layersim._files import TableHints, read_array

X, Y = related(120, 10)
SINGLE_X, SINGLE_Y = X.astype(np.float32), Y.astype(np.float32)


def scaled(x, where, factor):
    x = x.copy()
    x[where] *= factor
    return x


HARD = {
    "mean 1e4": (SINGLE_X + 1e4, SINGLE_Y + 1e4),
    "spread 1e-4": (0.5 + 1e-4 * SINGLE_X, 0.5 + 1e-4 * SINGLE_Y),
    "scales 1e20 and 1e-20": (SINGLE_X * 1e20, SINGLE_Y * 1e-20),
    "scales 1e100 and 1e-100": (X * 1e100, Y * 1e-100),
    "float16 and uint8": ((60_000 + 300 * X).astype(np.float16), (100 + 20 * Y).clip(0, 255).astype(np.uint8)),
    "int64 and booleans": ((1e15 + 1e3 * X).astype(np.int64), np.hstack([Y > 1, X > 0, X * Y > 1])),
    "a huge feature and a huge sample": (scaled(SINGLE_X, np.s_[:, 3], 3000), scaled(SINGLE_Y, 7, 3000)),
    "dead, constant and repeated columns": (np.column_stack([X, 0 * X, X[:, :2], np.full(120, 0.1)]), Y),
    "repeated rows": (X[np.arange(120) // 2], Y),
    "itself": (SINGLE_X, SINGLE_X),
    "Fortran order and big-endian": (np.asfortranarray(X), Y.astype(">f8")),
}


@pytest.fixture
def command(tmp_path, capsys):
    """The command's status, its grid, and what it complained of."""

    def run(measure, x, y):
        np.save(tmp_path / "x.npy", x)
        np.savez(tmp_path / "y.npz", y=y)
        options = {name.replace("_", "-"): value for name, value in measure.options.items()}
        flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
        status = main(["compare", f"{tmp_path}/x.npy", f"{tmp_path}/y.npz", "--json", "-m", measure.name, *flags])
        out, err = capsys.readouterr()
        return status, out and json.loads(out)[0], err

    return run


@each([measure for measure in ALL_MEASURES if not measure.needs_gradients and not measure.pairs_columns])
@pytest.mark.parametrize("case", HARD)
def test_hard_values_are_right(command, measure, case):
    x, y = HARD[case]
    if measure.name == "predictivity" and "constant" in case:  # only its predictors may have constant columns
        x, y = y, x
    status, grid, err = command(measure, x, y)
    assert status == 0, err
    measure.check(x, y, grid["values"][0][0])


@pytest.mark.parametrize("bandwidth", [0.02, 1000])
@pytest.mark.parametrize("debiased", [{}, {"debiased": True}])
def test_extreme_bandwidths(command, bandwidth, debiased):
    measure = Measure("cka", {"kernel": "rbf", "bandwidth": bandwidth, **debiased})
    x, y = np.random.default_rng(0).standard_normal((2, 300, 256), np.float32)
    measure.check(x, y, command(measure, x, y)[1]["values"][0][0])


@pytest.mark.parametrize(
    ("measure", "x", "y", "cause"),
    [
        (CCA, *related(64, 3136), "--measure cka --debiased"),
        (RBF_CKA, X[[0] * 8 + [1, 2]], Y[:10], "sigma"),
        (CKA, np.full_like(X, 0.1), Y, "constant"),
        (CKA, X[:1], Y[:1], "at least 2"),
        (DEBIASED_CKA, X[:3], Y[:3], "at least 4"),
        (CKA, X[:, :0], Y, "at least 1 column"),
        (CKA, scaled(X, (5, 6), np.inf), Y, "row 5, column 6"),
    ],
)
def test_no_score_means_failure_with_the_cause(command, measure, x, y, cause):
    status, _, err = command(measure, x, y)
    assert status == 1
    assert cause in err


TABLE = pd.DataFrame(X[:12, :3], columns=list("abc")).to_csv(index=False, lineterminator="\n").encode()
DEBRIS = st.sampled_from(
    [b"", b",", b";", b"\t", b'"', b"\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", b"-", b"e", b"nan"]
)


@settings(
    max_examples=400, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.lists(st.tuples(st.integers(0, len(TABLE)), st.integers(0, 40), DEBRIS | st.binary(max_size=4)), max_size=5))
def test_a_damaged_csv_file_is_read_as_numbers_or_refused_by_name(tmp_path, edits):
    content = TABLE
    for start, length, insert in edits:
        content = content[:start] + insert + content[start + length :]
    (path := tmp_path / "layer.csv").write_bytes(content)
    try:
        outcome = np.asarray(read_array(path, TableHints()))
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert "layer.csv" in outcome
    else:
        assert outcome.dtype.kind == "f"
        assert outcome.ndim == 2
