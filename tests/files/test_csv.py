"""A table gives the clean file's numbers, or a message that names the cause."""

import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import advised, command

import layersim as ls
from layersim._files import TableHints, read_array, read_layers, table_files

X = np.random.default_rng(0).normal(size=(40, 4))
COUNTS = np.random.default_rng(1).integers(0, 17, size=(40, 6))
NUMBERED, NAMED = pd.DataFrame(X), pd.DataFrame(X, columns=list("abcd"))
Y = X[:, :3] + np.random.default_rng(3).normal(size=(40, 3))
CLASSES = np.random.default_rng(4).integers(0, 5, 40)
PIXELS = pd.DataFrame(COUNTS).add_prefix("pixel")
CLEAN = NAMED.to_csv(index=False, header=False, lineterminator="\n")
SHUFFLED = np.random.default_rng(2).permutation(100)[:40]
DAYS = pd.date_range("2024-01-01", periods=40)
TOKENS = ["the", ",", '"', "\n", "1999", ";", "0.5", " "] * 5


@pytest.fixture(params=[1 << 20, 30], ids=["one block", "many blocks"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "_BLOCK_VALUES", request.param)

    def read(content, **hints):
        path = tmp_path / "layer.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return np.asarray(read_array(path, TableHints(**hints)))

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
    "quoted decimal commas": NAMED.to_csv(index=False, decimal=","),
    "old Mac lines": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "title": "My layer\n" + CLEAN,
    "title in a spreadsheet": "My layer,,,\n,,,\na,b,c,d\n" + CLEAN,
    "title with numbers": "Layer 3, seed 42, of the second run, as saved on Monday, at noon\n\na,b,c,d\n" + CLEAN,
    "export details": "Exported,2024-01-05\nSamples,40\nRate,0.1\n\na,b,c,d\n" + CLEAN,
    "comments": "# made by 2 runs; seed=3\n#\n# 40, 4\na,b,c,d\n" + CLEAN + "# the end\n",
    "comments without a space": "#rate,0.1,seed,3\n#a,b,c,d\n" + CLEAN,
    "many comments": "# a remark\n" * 60 + CLEAN,
    "separator line": "sep=;\n" + NAMED.to_csv(index=False, sep=";"),
    "unusual separator": "sep=^\n" + NAMED.to_csv(index=False, sep="^"),
    "units": "a,b,c,d\nmV,mV,s,s\n" + CLEAN,
    "groups above numbers": "conv,conv,fc,fc\n0,1,2,3\n" + CLEAN,
    "names with units": "0.5s,1.0s,1.5s,2.0s\n" + CLEAN,
    "margin": "".join(f",{line}\n" for line in NAMED.to_csv(index=False).splitlines()),
}
WITH_INDEX = {
    "pandas": NUMBERED.to_csv(),
    "no header": NUMBERED.to_csv(header=False),
    "from one": NAMED.set_axis(range(1, 41)).rename_axis("trial").to_csv(),
    "as floats": NAMED.set_axis(np.arange(40.0)).to_csv(header=False),
    "shuffled": NAMED.set_axis(SHUFFLED).to_csv(),
    "named id": NAMED.set_axis(SHUFFLED).rename_axis("image_id").to_csv(),
    "id last": NAMED.assign(id=SHUFFLED).to_csv(index=False),
    "unnamed last": NAMED.assign(**{"": range(40)}).to_csv(index=False),
    "named #": NAMED.set_axis(SHUFFLED).rename_axis("#").to_csv(),
    "saved twice": NAMED.reset_index(names="Unnamed: 0").to_csv(),
    "words": NUMBERED.set_axis([f"cat{i}.png" for i in range(40)]).rename_axis("image").to_csv(),
    "words without header": NAMED.set_axis([f"cat{i}" for i in range(40)]).to_csv(header=False),
    "tokens": NAMED.set_axis(TOKENS).to_csv(),
    "R": NAMED.set_axis(SHUFFLED).to_csv(index_label=False),
    "text last": NAMED.assign(kind="cat").to_csv(index=False),
    "text between": NAMED.assign(kind=["cat", "a;b;c;d;e;f"] * 20)[["a", "b", "kind", "c", "d"]].to_csv(index=False),
    "text without header": NAMED.assign(kind="cat").to_csv(index=False, header=False),
    "notes": NAMED.assign(note=["", "", "", "see 2", "NA"] * 8).to_csv(index=False),
    "a column left empty": NAMED.assign(note="").to_csv(index=False),
    "truth values": NAMED.assign(correct=X[:, 0] > 0).to_csv(index=False),
    "dates": NAMED.assign(day=DAYS, typed=DAYS.strftime("%d.%m.%Y"), time=DAYS.strftime("12:%d:01.5")).to_csv(),
    "hash tokens": NAMED.set_axis(["#", "##ing", "# of", "the"] * 10).to_csv(header=False),
    "a sample named mean": NAMED.set_axis([*map("word{}".format, range(39)), "mean"]).to_csv(),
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


@pytest.mark.parametrize(
    "values", [X + 1e6, X - X.mean(axis=0), np.outer(X[:, 0], X[0]), np.c_[X, np.full(40, 0.1)], np.full((40, 4), 0.1)]
)
def test_no_sample_is_taken_for_a_summary(read, values):
    np.testing.assert_array_equal(read(without_header(values)), values)


def test_one_column(read):
    np.testing.assert_array_equal(read(NAMED[["a"]].to_csv(index=False)), X[:, 0])


def without_header(values, index=None):
    return pd.DataFrame(values, index=index).to_csv(header=False, index=index is not None)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with y.npy and the same as a table, y.csv."""
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", Y)
    pd.DataFrame(Y).add_prefix("unit").to_csv("y.csv", index=False)
    return tmp_path


def assert_scores(outcome, x, y=None):
    np.testing.assert_allclose(outcome.values(), ls.cka(x, Y if y is None else y), rtol=0, atol=1e-10)


def with_label(table, place, name="label"):
    table = table.copy()
    table.insert(place, name, CLASSES)
    return table


def with_summary(table, **summaries):
    return pd.concat([table, pd.DataFrame(summaries).T])


CENTRED = np.vstack([X[1:], X[1:].mean(axis=0)])
TWO_READINGS = {
    "shuffled index": (without_header(X, SHUFFLED), X, np.c_[SHUFFLED, X]),
    "shuffled index of counts": (without_header(COUNTS, SHUFFLED), COUNTS, np.c_[SHUFFLED, COUNTS]),
    "trial last": (NAMED.assign(trial=SHUFFLED).to_csv(index=False), X, np.c_[X, SHUFFLED]),
    "label first": (with_label(NAMED, 0).to_csv(index=False), X, np.c_[CLASSES, X]),
    "label between": (with_label(NAMED, 2, "my kind").to_csv(index=False), X, np.c_[X, CLASSES]),
    "label last": (with_label(NAMED, 4).to_csv(index=False), X, np.c_[X, CLASSES]),
    "label without header": (without_header(np.c_[X, CLASSES]), X, np.c_[X, CLASSES]),
    "label beside an index": (with_label(NUMBERED, 4).to_csv(), X, np.c_[X, CLASSES]),
    "label and text": (with_label(NAMED, 4).assign(kind="cat").to_csv(index=False), X, np.c_[X, CLASSES]),
    "label of counts": (with_label(PIXELS, 0).to_csv(index=False), COUNTS, np.c_[CLASSES, COUNTS]),
    "two labels": (NAMED.assign(fold=CLASSES, run=CLASSES).to_csv(index=False), X, np.c_[X, CLASSES, CLASSES]),
    "whole first row": ("3,17,42,5\n" + CLEAN, X, None),
    "whole first sample": ("3,17,42,5\n" + without_header(X[1:]), None, np.vstack([[3, 17, 42, 5], X[1:]])),
    "times": ("0.5,1.0,1.5,2.0\n" + CLEAN, X, None),
    "numbered counts": (pd.DataFrame(COUNTS).to_csv(index=False), COUNTS, None),
    "one numbered column": (NUMBERED[[0]].to_csv(index=False), X[:, 0], None),
    "comma before three digits": ("1,250;2,500\n3,125;4,750\n" * 20, [[1.25, 2.5], [3.125, 4.75]] * 20, None),
    "one column or two": (
        "1,5\n-0,25\n2,05\n7,5\n" * 10,
        [1.5, -0.25, 2.05, 7.5] * 10,
        [[1, 5], [0, 25], [2, 5], [7, 5]] * 10,
    ),
    "one name above commas": ("a\n" + "1,5\n2,7\n" * 20, [1.5, 2.7] * 20, None),
    "a last sample at the mean": (without_header(CENTRED), CENTRED, None),
    "a column with gaps": (NAMED.assign(time=[0.5, 0.7, 0.9, None] * 10).to_csv(index=False), X, None),
    "only an index": ("a\n" + without_header(np.arange(40)), np.arange(40), None),
}


@pytest.mark.parametrize("other", ["y.npy", "y.csv"])
@pytest.mark.parametrize("form", TWO_READINGS)
def test_each_of_two_readings_is_had_with_the_options_that_the_error_names(folder, form, other):
    content, *readings = TWO_READINGS[form]
    Path("x.csv").write_text(content)
    for choice, expected in enumerate(readings):
        if expected is not None:
            assert_scores(advised(f"compare x.csv {other} --json", choice), np.array(expected))


def test_one_error_gives_the_remedies_of_both_sides(folder):
    Path("x.csv").write_text(without_header(np.c_[X, CLASSES]))
    Path("z.csv").write_text(without_header(np.c_[CLASSES, Y]))
    assert command("compare x.csv z.csv").advice() == "--index-column-a 5 --index-column-b 1"
    assert_scores(advised("compare x.csv z.csv --json"), X)
    assert command("compare x.csv x.csv").advice() == "--index-column 5"


def test_a_label_is_found_in_rows_that_are_sorted_by_it(read):
    table = pd.DataFrame(np.tile(X, (40, 1))).add_prefix("unit").assign(kind=np.arange(1600) // 1200)
    with pytest.raises(ValueError, match="--index-column kind"):
        read(table.to_csv(index=False))


def test_a_named_column_is_left_out_of_the_tables_that_have_it(folder):
    Path("run").mkdir()
    with_label(NAMED, 4).to_csv("run/first.csv", index=False)
    NAMED.to_csv("run/second.csv", index=False)
    assert_scores(advised("compare run y.csv --json"), X)
    assert_scores(command("compare run y.csv --json --index-column LABEL"), X)
    assert "did you mean 'unit1'" in command("compare y.npy y.csv --index-column unot1").err
    assert "unknown index column '9'" in command("compare y.npy y.csv --index-column 9").err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n1.5,2.5,n/a,3.5\n", "line 42, column 3 holds 'n/a'"),
        ("n/a,2.5,1.25,3.5\n" + CLEAN, "line 1, column 1 holds 'n/a'"),
        ("n/a,n/a,n/a,n/a\n" + CLEAN, "line 1 .* no plain numbers"),
        (",2.5,1.25,3.5\n" + CLEAN, "line 1, column 1 is empty"),
        ("0.5,,,\n" + CLEAN, "line 1, column 2 is empty"),
        ("about 0.5,1.5\n" + without_header(X[:, :2]), "line 1, column 1 holds 'about 0.5'"),
        ("id,a,b,c,d\nfirst,,,,\n" + without_header(X, DAYS), "line 2 .* no plain numbers"),
        ("a,b,c,d\n" + CLEAN + "1.5,,2.5,3.5\n", r"line 42, column 2 \('b'\) is empty"),
        (CLEAN + "1.5,2.5\n", "line 41, column 3 is empty"),
        (CLEAN + "1,234.5,2.5,3.5,4.5\n", "line 41 has more cells"),
        *[(CLEAN * 30 + "\n" * blanks + "1.5,2.5,3.5,4.5,5.5\n", "has more cells") for blanks in range(7)],
        (NAMED.to_csv(index=False) * 2, "line 42 .* no plain numbers"),
        (CLEAN + "Source: our lab\n", "line 41 .* no plain numbers"),
        (with_summary(NAMED, Total=NAMED.sum().round(1)).to_csv(), "'Total' sums up the others"),
        (with_summary(NAMED, Gesamt=NAMED.sum()).to_csv(), "'Gesamt' sums up the others"),
        (with_summary(NAMED, total=NAMED.sum()).round(2).to_csv(index=False), "row 41 of 41 sums up the others"),
        (pd.concat([NAMED, NAMED.describe()]).to_csv(), "'count' sums up the others"),
        (with_summary(NAMED, Median=NAMED.median()).to_csv(), "'Median' sums up the others"),
        (with_summary(NAMED, a=NAMED.mean(), b=NAMED.std()).to_csv(index=False), "row 41 of 42 sums up the others"),
        (without_header(np.r_[X[:, 0], X[:, 0].sum()]), "row 41 of 41 sums up the others"),
        ("".join(f"{i}.5 mV,{line}\n" for i, line in enumerate(CLEAN.splitlines())), "line 1, column 1 holds '0.5 mV'"),
        (NAMED.assign(e="1,234.5").to_csv(index=False), "holds '1,234.5'"),
        (NAMED.assign(e="−0.5").to_csv(index=False), "holds '−0.5'"),
        (NAMED.assign(e="1.234").to_csv(index=False, sep=";", decimal=","), "holds '1.234'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,b\n", "no arrays of numbers"),
        ("\n\n", "no arrays of numbers"),
        ("", "empty"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_faults_are_named(read, content, message):
    with pytest.raises(ValueError, match=rf"layer\.csv.*{message}"):
        read(content)


def test_floats_of_every_size_are_parsed_exactly(read):
    bits = np.random.default_rng(0).integers(0, 2**64, (500, 4), np.uint64).view(np.float64)
    values = np.where(np.isfinite(bits), bits, 0.5)
    np.testing.assert_array_equal(read(without_header(values)), values)


WRITERS = {
    "x.txt": lambda name: np.savetxt(name, X),
    "header.txt": lambda name: np.savetxt(name, X, header="The 3rd layer, seed 1\na b c d", footer="the end"),
    "sizes.txt": lambda name: np.savetxt(name, X, header="40 4"),
    "numbered.txt": lambda name: np.savetxt(name, X, header="0,1,2,3", delimiter=","),
    "x.txt.gz": lambda name: np.savetxt(name, X),
    **{f"x.csv.{packing}": lambda name: NAMED.to_csv(name, index=False) for packing in ("bz2", "xz", "zip", "tar.gz")},
    "X.CSV.GZ": lambda name: Path(name).write_bytes(gzip.compress(CLEAN.encode())),
    "x.parquet": NAMED.to_parquet,
    "ids.parquet": NAMED.set_axis(SHUFFLED).assign(kind="007", day=DAYS).to_parquet,
    "x.xlsx": NUMBERED.to_excel,
    "margins.xlsx": lambda name: NAMED.assign(day=DAYS).to_excel(name, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_clean_score(folder, name):
    WRITERS[name](name)
    outcome = command(f"compare {name} y.npy --json")
    assert_scores(outcome, X)
    assert outcome.grids()[0]["rows"] == [name.partition(".")[0]]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.parquet", with_label(NAMED, 2).to_parquet),
        ("x.xlsx", with_label(NAMED, 2).to_excel),
        ("x.txt", lambda name: np.savetxt(name, np.c_[X, CLASSES], header="a b c d label")),
    ],
)
def test_a_label_in_each_format(folder, name, write):
    write(name)
    assert command(f"compare {name} y.npy").advice() == "--index-column label"
    assert_scores(advised(f"compare {name} y.npy --json"), X)


def test_a_parquet_column_of_arrays(folder):
    pd.DataFrame({"score": X[:, 0], "embedding": list(X)}).to_parquet("x.parquet")
    assert "'embedding' holds an array in each row: save numpy.stack" in command("compare x.parquet y.npy").err
    np.save("x.npy", np.stack(pd.read_parquet("x.parquet")["embedding"]))
    assert_scores(command("compare x.npy y.npy --json"), X)


def test_each_sheet_is_a_layer(folder):
    with pd.ExcelWriter("x.xlsx") as book:
        pd.DataFrame({"about": ["two layers"]}).to_excel(book, sheet_name="notes", index=False)
        NAMED.to_excel(book, sheet_name="early", index=False)
        pd.DataFrame().to_excel(book, sheet_name="blank")
        NAMED[["a", "b"]].to_excel(book, sheet_name="late", index=False, header=False)
    with pytest.warns(UserWarning, match="left out as text .* 'notes'"):
        shapes = {name: layer.shape for name, layer in read_layers(Path("x.xlsx")).items()}
    assert shapes == {"early": (40, 4), "late": (40, 2)}


@pytest.mark.filterwarnings("ignore:.*read as the index")
class TestLabels:
    names = np.array([f"cat{i}.png" for i in range(40)])

    def test_names_and_ids_are_handed_on(self, folder):
        NAMED.assign(kind="cat", image=self.names).to_csv("x.csv", index=False)
        table = read_array(Path("x.csv"))
        assert (list(table.index), list(table.columns)) == (list(self.names), list("abcd"))

    def test_a_table_without_either_is_an_array(self, folder):
        Path("x.csv").write_text(CLEAN)
        assert isinstance(read_array(Path("x.csv")), np.ndarray)

    def test_classes_are_no_row_labels(self, folder):
        NAMED.assign(guess=["cat", "dog"] * 20, label=CLASSES).to_csv("x.csv", index=False)
        pd.DataFrame(Y).assign(guess=["dog", "cat"] * 20, label=CLASSES[::-1]).to_csv("z.csv", index=False)
        assert_scores(advised("compare x.csv z.csv --json"), X)

    def test_a_header_gives_no_row_labels(self, folder):
        NAMED.set_axis(np.random.default_rng(0).permutation(40)).to_csv("x.csv")
        assert_scores(command("compare x.csv y.csv --json"), X)

    @pytest.mark.parametrize("suffix", ["csv", "parquet"])
    def test_classes_hide_no_misalignment(self, folder, suffix):
        NAMED.assign(image=self.names, kind="cat").to_csv("x.csv", index=False)
        other = pd.DataFrame(Y).add_prefix("unit").assign(kind="dog", image=self.names[::-1])
        getattr(other, f"to_{suffix}")(f"z.{suffix}", index=False)
        status, _, err = command(f"compare x.csv z.{suffix}")
        assert (status, "order" in err) == (1, True)
        assert_scores(command(f"compare x.csv z.{suffix} --json --by-position"), X)

    def test_columns_that_are_ids_only_together(self, folder):
        trials = NAMED.assign(subject=np.repeat(["ann", "bob"], 20), trial=np.arange(40) % 20)
        trials.to_csv("x.csv", index=False)
        trials[::-1].to_csv("z.csv", index=False)
        assert "order" in advised("compare x.csv z.csv").err


def test_a_large_file_is_not_held_in_memory(folder, monkeypatch):
    monkeypatch.setattr(table_files, "_BLOCK_VALUES", 1 << 16)
    Path("x.csv").write_text(without_header(np.tile(X, (1, 16)).round(3)) * 2000)
    tracemalloc.start()
    values = read_array(Path("x.csv"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert values.shape == (80_000, 64)
    assert peak < values.nbytes / 3
