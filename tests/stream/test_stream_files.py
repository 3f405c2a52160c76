"""Saved streams go on where they stopped. Old files open, damaged ones are refused, and a failed save loses nothing."""

import io
import json
import os
import pickle
import signal
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CKA, SECOND_MOMENT_MEASURES, TESTS, related, rows_of, run_python, streamed

import layersim as ls

X, Y = related(400, 3)
X[17] *= 3000  # A stream holds such a row apart, so the file has every kind of array.


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "moments.stream"
    streamed(X, Y, 150).save(path)
    return path


def rewrite(path, header=(), **replacements):
    """Change entries of the header, or the bytes of whole arrays, and leave the checksums right."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    fields = json.loads(np.load(io.BytesIO(members["header.npy"])).tobytes()) | dict(header)
    replacements.setdefault("header", as_npy(np.frombuffer(json.dumps(fields).encode(), np.uint8)))
    assert {f"{name}.npy" for name in replacements} <= members.keys()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, replacements.get(name.removesuffix(".npy"), content))


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("saved_rows", [0, 1, 5, 250])
@pytest.mark.parametrize("kind", [None, "cka"])
def test_a_loaded_stream_goes_on(path, kind, saved_rows):
    streamed(X[:saved_rows], Y[:saved_rows], 60, kind).save(path)
    stream = ls.Stream.load(str(path))
    assert stream.n == saved_rows
    stream.update(X[saved_rows:], Y[saved_rows:])
    for measure in [CKA] if kind else SECOND_MOMENT_MEASURES:
        measure.check(X, Y, stream.compare(measure.name, **measure.options)[0, 0])


@pytest.mark.parametrize("pairs", ["all", "matched", [("=1+1", "été/0")]], ids=str)
def test_names_pairs_and_every_bit_survive(path, pairs):
    stream = streamed({"=1+1": X, "été/0": Y}, None, 150, pairs=pairs)
    stream.save(path)
    before, after = (each.compare("cka", debiased=True) for each in (stream, ls.Stream.load(path)))
    assert (after.rows, after.columns) == (before.rows, before.columns)
    np.testing.assert_array_equal(after.values, before.values)
    assert [file.name for file in path.parent.iterdir()] == [path.name]


FROM_MOMENTS = [measure for measure in SECOND_MOMENT_MEASURES if measure.name not in ("row_cosine", "angular_distance")]


def sample_layers():
    """What the stored samples saw in their first 90 rows. Integer arithmetic gives the same values everywhere."""
    values = (np.arange(1, 120 * 8 + 1) ** 3 % 1009).reshape(120, 8) / 8
    values[40] *= 4096
    return {"stem": values[:, :3], "head": values[:, 2:5]}, {"only": values[:, 5:] + values[:, :3]}


@pytest.mark.parametrize(("name", "measures"), [("format1", FROM_MOMENTS), ("format1-cka", [CKA])])
def test_files_of_format_1_still_open(name, measures):
    """These files stand for the ones that users hold. Never write them again."""
    a, b = sample_layers()
    stream = ls.Stream.load(TESTS / "data" / f"{name}.stream")
    assert stream.n == 90
    stream.update(rows_of(a, slice(90, None)), rows_of(b, slice(90, None)))
    for measure in measures:
        grid = stream.compare(measure.name, **measure.options)
        for row, x in a.items():
            measure.check(x, b["only"], grid[row, "only"])


def test_an_integer_in_a_files_pairs_is_a_name_first(path):
    streamed({"1": X, "2": Y, "3": X + Y}, None, 150, pairs=[("1", "2")]).save(path)
    rewrite(path, {"pairs": [[1, 2]]})
    CKA.check(X, Y, pickle.loads(pickle.dumps(ls.Stream.load(path))).compare()["1", "2"])


@pytest.mark.parametrize("features", [[], [[["a"], []]] * 2, [[None, [[2, None, None], [2, None, None]]]] * 2])
def test_features_that_do_not_fit_the_layers_are_refused(path, features):
    rewrite(path, {"features": features})
    with pytest.raises(ValueError, match="describes features"):
        ls.Stream.load(path)


def test_a_newer_format_is_refused(path):
    rewrite(path, {"format": 4})
    with pytest.raises(ValueError, match=r"format 4.*upgrade"):
        ls.Stream.load(path)


def test_a_truncated_file_is_refused(path):
    content = path.read_bytes()
    for length in [*range(0, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"moments\.stream.*truncated"):
            ls.Stream.load(path)


def test_a_flipped_bit_is_refused_or_harmless(path):
    content, refusals = path.read_bytes(), []
    expected = pickle.dumps(ls.Stream.load(path))
    for place in range(0, len(content), 5):
        damaged = bytearray(content)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        try:
            assert pickle.dumps(ls.Stream.load(path)) == expected
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > len(content) / 10
    assert all(path.name in message for message in refusals)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 5) | st.integers() | st.floats() | st.sampled_from(["0", "all", ""]),
    lambda values: st.lists(values, max_size=3),
    max_leaves=5,
)
FIELDS = ["format", "only_cka", "pairs", "rows", "columns", "widths", "features", "narrow", "summed", "held"]


def test_any_header_is_refused_or_usable(path):
    content = path.read_bytes()

    @settings(max_examples=300)
    @given(st.dictionaries(st.sampled_from(FIELDS), JSON_VALUES, min_size=1, max_size=2))
    def check(header):
        path.write_bytes(content)
        rewrite(path, header)
        try:
            grid = ls.Stream.load(path).compare("cka")
        except ValueError, MemoryError:
            return
        assert not ((grid.values < 0) | (grid.values > 1)).any()

    check()


@pytest.mark.parametrize("block", [np.full((3, 3), np.nan), np.eye(2), np.eye(3, dtype=np.float32)])
def test_an_array_that_does_not_fit_the_header_is_named(path, block):
    rewrite(path, block_0_1=as_npy(block))
    with pytest.raises(ValueError, match="block_0_1"):
        ls.Stream.load(path)


def test_a_claim_of_more_data_than_the_file_holds_is_refused_with_the_size(path):
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(claim, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    rewrite(path, block_0_1=claim.getvalue())
    with pytest.raises(ValueError, match="8 TB"):
        ls.Stream.load(path)
    rewrite(path, {"widths": [10**6, 10**6]})
    with pytest.raises((ValueError, MemoryError), match=r"\d TB"):
        ls.Stream.load(path)


class MakesAFolder:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_pickles_are_refused_and_never_run(path):
    trap = MakesAFolder(path.parent / "ran")
    rewrite(path, block_0_1=as_npy(np.array([trap])))
    for content in path.read_bytes(), pickle.dumps(trap), as_npy(np.array([trap])):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cannot load"):
            ls.Stream.load(path)
    assert not trap.folder.exists()


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "activations.npz", x=X)
    with pytest.raises(ValueError, match="not a stream"):
        ls.Stream.load(tmp_path / "activations.npz")
    with pytest.raises(FileNotFoundError):
        ls.Stream.load(tmp_path / "absent")


# A limit on the size of files stops the write midway: with an error like a full disk's, or with a fatal signal.
SAVE_BEYOND_A_LIMIT = """
    import resource, signal, sys
    from support import related, streamed
    stream = streamed(*related(300, 100), 300)
    signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    stream.save(sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_full_disk_leaves_the_old_file_and_nothing_else(path):
    content = path.read_bytes()
    assert "OSError" in run_python(SAVE_BEYOND_A_LIMIT, path, "SIG_IGN").stderr
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_kill_during_a_save_leaves_the_old_file(path):
    content = path.read_bytes()
    assert run_python(SAVE_BEYOND_A_LIMIT, path, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert path.read_bytes() == content
