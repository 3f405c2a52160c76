"""A CSV file gives the clean file's numbers, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

from layersim._files import CsvHints, csv_files, read_array

X = np.random.default_rng(0).normal(size=(40, 4))
COUNTS = np.random.default_rng(1).integers(0, 17, size=(40, 6))
NUMBERED, NAMED = pd.DataFrame(X), pd.DataFrame(X, columns=list("abcd"))
CLEAN = NAMED.to_csv(index=False, header=False, lineterminator="\n")
SHUFFLED = np.random.default_rng(2).permutation(100)[:40]
TOKENS = ["the", ",", '"', "\n", "1999", ";", "0.5", " "] * 5


@pytest.fixture(params=[1 << 20, 30], ids=["one block", "many blocks"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_files, "_BLOCK_VALUES", request.param)

    def read(content, **hints):
        path = tmp_path / "layer.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return np.asarray(read_array(path, CsvHints(**hints)))

    return read


WITHOUT_INDEX = {
    "clean": CLEAN,
    "header": NAMED.to_csv(index=False),
    "numbered header": NUMBERED.to_csv(index=False),
    "commented header": "# a,b,c,d\n" + CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "no last newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", '\n\n,,,\n"","","",""\n \n'),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": NAMED.to_csv(index=False, sep=";", decimal=","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "space after commas": CLEAN.replace(",", ", "),
    "delimiter ends lines": CLEAN.replace("\n", ",\n"),
    "quoted": NAMED.to_csv(index=False, quoting=1),
}
WITH_INDEX = {
    "pandas": NUMBERED.to_csv(),
    "no header": NUMBERED.to_csv(header=False),
    "from one": NAMED.set_axis(range(1, 41)).rename_axis("trial").to_csv(),
    "as floats": NAMED.set_axis(np.arange(40.0)).to_csv(header=False),
    "shuffled": NAMED.set_axis(SHUFFLED).to_csv(),
    "named id": NAMED.set_axis(SHUFFLED).rename_axis("image_id").to_csv(),
    "id last": NAMED.assign(id=SHUFFLED).to_csv(index=False),
    "saved twice": NAMED.reset_index(names="Unnamed: 0").to_csv(),
    "words": NUMBERED.set_axis([f"cat{i}.png" for i in range(40)]).rename_axis("image").to_csv(),
    "words without header": NAMED.set_axis([f"cat{i}" for i in range(40)]).to_csv(header=False),
    "tokens": NAMED.set_axis(TOKENS).to_csv(),
    "R": NAMED.set_axis(SHUFFLED).to_csv(index_label=False),
    "european": "\ufeff" + NUMBERED.to_csv(sep=";", decimal=","),
}


@pytest.mark.parametrize("form", WITHOUT_INDEX)
def test_every_bit_is_read(read, form):
    np.testing.assert_array_equal(read(WITHOUT_INDEX[form]), X)


@pytest.mark.parametrize("form", WITH_INDEX)
def test_an_index_is_left_out_and_named(read, form):
    with pytest.warns(UserWarning, match="read as the index"):
        np.testing.assert_array_equal(read(WITH_INDEX[form]), X)


def test_whole_numbers_are_features(read):
    np.testing.assert_array_equal(read(pd.DataFrame(COUNTS).to_csv(index=False, header=False)), COUNTS)
    with pytest.warns(UserWarning, match="read as the index"):
        np.testing.assert_array_equal(read(pd.DataFrame(COUNTS).to_csv()), COUNTS)


def test_a_dead_first_unit_is_a_feature(read):
    np.testing.assert_array_equal(read("".join(f"0,{line}\n" for line in CLEAN.splitlines()))[:, 1:], X)


def test_one_column(read):
    np.testing.assert_array_equal(read(NAMED[["a"]].to_csv(index=False)), X[:, 0])


def without_header(values, index=None):
    return pd.DataFrame(values, index=index).to_csv(header=False, index=index is not None)


@pytest.mark.parametrize(
    ("content", "message", "hints", "expected"),
    [
        (without_header(X, SHUFFLED), "--index-column 1", {"index_columns": ["1"]}, X),
        (without_header(X, SHUFFLED), "--no-index", {"index_columns": []}, np.column_stack([SHUFFLED, X])),
        (without_header(X, np.arange(40) % 10), "--index-column 1", {"index_columns": ["1"]}, X),
        (without_header(COUNTS, SHUFFLED), "--index-column 1", {"index_columns": ["1"]}, COUNTS),
        (NAMED.assign(trial=SHUFFLED).to_csv(index=False), "--index-column 5", {"index_columns": ["trial"]}, X),
        (NAMED.assign(kind="cat").to_csv(index=False), "--index-column 5", {"index_columns": ["kind"]}, X),
        ("3,17,42,5\n" + CLEAN, "--header", {"header": True}, X),
        ("3,17,42,5\n" + CLEAN, "--no-header", {"header": False}, np.vstack([[3, 17, 42, 5], X])),
        ("0.5,1.0,1.5,2.0\n" + CLEAN, "--header", {"header": True}, X),
        (pd.DataFrame(COUNTS).to_csv(index=False), "--header", {"header": True}, COUNTS),
        (NUMBERED[[0]].to_csv(index=False), "--header", {"header": True}, X[:, 0]),
        ("1,250;2,500\n3,125;4,750\n", "--decimal ,", {"decimal": ","}, [[1.25, 2.5], [3.125, 4.75]]),
        ("1,5\n-0,25\n2,05\n", "--decimal ,", {"decimal": ","}, [1.5, -0.25, 2.05]),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("--") else "",
)
def test_two_readings_are_refused_with_the_option_that_settles_them(read, content, message, hints, expected):
    with pytest.raises(ValueError, match=message):
        read(content)
    np.testing.assert_array_equal(read(content, **hints), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n1.5,2.5,n/a,3.5\n", "line 42, column 3 holds 'n/a'"),
        ("n/a,2.5,1.25,3.5\n" + CLEAN, "line 1, column 1 holds 'n/a'"),
        (",2.5,1.25,3.5\n" + CLEAN, "line 1, column 1 is empty"),
        ("a,b,c,d\n" + CLEAN + "1.5,,2.5,3.5\n", r"line 42, column 2 \('b'\) is empty"),
        (CLEAN + "1.5,2.5\n", "line 41.* 2 cells where the others have 4"),
        (CLEAN * 30 + "1.5,2.5,3.5,4.5,5.5\n", "line 1201.* 5 cells where the others have 4"),
        ("My layer\n" + CLEAN, "above the table"),
        ("a,b,c\n" + CLEAN, "line 1.* 3 cells where the others have 4"),
        ("My layer,,,\na,b,c,d\n" + CLEAN, "is a title"),
        (NAMED.to_csv(index=False) * 2, "line 42 .* one header row"),
        (pd.concat([NAMED, NAMED.sum().to_frame("Total").T]).to_csv(), "'Total', sums up the others"),
        ("".join(f"{i}.5 mV,{line}\n" for i, line in enumerate(CLEAN.splitlines())), "line 1, column 1 holds '0.5 mV'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,b\n", "no rows of numbers"),
        ("\n\n", "only blank lines"),
        ("", "empty"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_faults_are_named(read, content, message):
    with pytest.raises(ValueError, match=rf"layer\.csv.*{message}"):
        read(content)


def test_a_misspelt_index_column(read):
    with pytest.raises(ValueError, match="did you mean 'trial'"):
        read(NAMED.assign(trial=SHUFFLED).to_csv(index=False), index_columns=["trail"])
