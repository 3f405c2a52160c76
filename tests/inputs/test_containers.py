"""What is not a number, or is masked, never becomes a feature, and arrays on disk are read by their chunks."""

import collections
import decimal
import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import CCA, CKA, OVERLAP, RBF_CKA, Measure, each, related

import layersim as ls
from layersim import compat
from layersim._inputs import as_layer

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
da = pytest.importorskip("dask.array")
torch = pytest.importorskip("torch")

N = 60
X, Y = related(N, 4)
COUNTS = np.arange(N)
DAYS = COUNTS.astype("datetime64[D]")
MASKED = np.ma.masked_array(X, np.arange(X.size).reshape(X.shape) == 201)

ENTRANCES = pytest.mark.parametrize(
    "enter",
    [
        lambda x: ls.cka(x, Y),
        lambda x: ls.compare({"x": x}, Y, measure="rsa", metric="euclidean"),
        lambda x: ls.Stream().update({"x": x}, Y),
        lambda x: ls.cka(ls.features(x, "flatten"), Y),
        lambda x: ls.cka(ls.features(x, "mean", channel_axis=1), Y),
    ],
    ids=["pair", "grid", "stream", "flatten", "mean"],
)


def same_score(layer, values):
    for given in layer, ls.features(layer, "flatten"):
        CKA.check(values, Y, ls.cka(given, Y))


NOT_NUMBERS = {
    "pandas text": pd.Series(COUNTS.astype(str)),
    "pandas dates": pd.Series(DAYS),
    "pandas durations": pd.Series(DAYS - DAYS[0]),
    "pandas categories": pd.Series(COUNTS, dtype="category"),
    "polars text": pl.Series(COUNTS.astype(str)),
    "polars dates": pl.Series(DAYS),
    "polars durations": pl.Series(DAYS) - DAYS[0].item(),
    "polars categories": pl.Series(COUNTS.astype(str)).cast(pl.Categorical),
    "arrow text": pa.array(COUNTS.astype(str)),
    "arrow dates": pa.array(DAYS),
    "arrow categories": pa.array(COUNTS).dictionary_encode(),
}


def table_with(column):
    """A table of the column's own package, and a function that drops the column again."""
    columns = {"a": X[:, 0], "odd": column, "b": X[:, 1]}
    if isinstance(column, pd.Series):
        return pd.DataFrame(columns), lambda table: table.drop(columns="odd")
    if isinstance(column, pl.Series):
        return pl.DataFrame(columns), lambda table: table.drop("odd")
    return pa.table(columns), lambda table: table.drop_columns("odd")


@ENTRANCES
@pytest.mark.parametrize("kind", NOT_NUMBERS)
def test_a_column_that_is_not_numbers(enter, kind):
    table, dropped = table_with(NOT_NUMBERS[kind])
    with pytest.raises(TypeError, match=r"column 'odd'.*not real numbers: drop that column"):
        enter(table)
    with pytest.raises(TypeError, match="not real numbers"):
        enter(NOT_NUMBERS[kind])
    same_score(dropped(table), X[:, :2])


def test_numpys_drop_in_takes_no_dates_for_numbers():
    with pytest.raises(TypeError, match="'odd'"):
        compat.numpy.cov(table_with(NOT_NUMBERS["polars dates"])[0], rowvar=False)


@ENTRANCES
@pytest.mark.parametrize(
    "layer",
    [
        DAYS - DAYS[0],
        pd.Categorical(COUNTS),
        pd.CategoricalIndex(COUNTS),
        xr.DataArray(DAYS),
        xr.DataArray(COUNTS.astype(str)),
        xr.DataArray(pd.Categorical(COUNTS)),
        xr.DataArray(DAYS - DAYS[0]).chunk(),
    ],
    ids=lambda layer: f"{type(layer).__name__} of {layer.dtype}",
)
def test_an_array_that_is_not_numbers(enter, layer):
    with pytest.raises(TypeError, match="not real numbers"):
        enter(layer)


@ENTRANCES
def test_nulls(enter):
    column = [None, *range(1, N)]
    for table in table_with(pl.Series(column))[0], table_with(pa.array(column))[0]:
        with pytest.raises(ValueError, match=r"column 'odd'.*null in 1 of.*fill_null"):
            enter(table)
    for filled in pl.Series(column).fill_null(0), pa.array(column).fill_null(0):
        same_score(table_with(filled)[0], np.c_[X[:, 0], COUNTS, X[:, 1]])


@pytest.mark.parametrize("package", [pl.Series, pa.array])
@pytest.mark.parametrize("column", [COUNTS > 9, COUNTS.astype(np.uint8), list(map(decimal.Decimal, range(N)))])
def test_columns_of_any_type_of_number(package, column):
    same_score(table_with(package(column))[0], np.c_[X[:, 0], np.array(column, float), X[:, 1]])
    same_score(package(column), np.array(column, float))


def test_a_polars_column_of_vectors():
    CKA.check(X, Y, ls.cka(pl.Series(X), Y))


def masked_tensor(array):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch calls the class a prototype
        return torch.masked.masked_tensor(torch.tensor(array.data), torch.tensor(~np.ma.getmaskarray(array)))


class MaskedOnDisk:
    """Like a netCDF variable, it shows its mask only in what is read from it."""

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key):
        return self.array[key]


MASK_HOLDERS = {
    "numpy": lambda array: array,
    "dask": lambda array: da.from_array(array, 25),
    "one dask chunk": lambda array: da.concatenate([da.from_array(array.data[:30]), da.from_array(array[30:])]),
    "on disk": MaskedOnDisk,
    "torch": masked_tensor,
}


@ENTRANCES
@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
@pytest.mark.parametrize("holder", MASK_HOLDERS)
def test_masked_entries(enter, holder):
    with pytest.raises(TypeError, match="masked entries"):
        enter(MASK_HOLDERS[holder](MASKED))
    same_score(MASK_HOLDERS[holder](np.ma.masked_array(X)), X)


def test_filling_masked_entries():
    filled = np.ma.filled(MASKED, 0)
    for layer in filled, da.ma.filled(da.from_array(MASKED, 25), 0), masked_tensor(MASKED).to_tensor(0):
        same_score(layer, filled)


@pytest.mark.parametrize("holder", [np.ma.array, lambda array: da.from_array(array, 25)], ids=["numpy", "dask"])
@pytest.mark.parametrize(
    "call",
    [
        lambda masked: ls.label_overlap(X, masked[:, 1], k=3),
        lambda masked: ls.permutation_test(X, Y, groups=masked[:, 1]),
        lambda masked: ls.features(X[..., None], "mean", channel_axis=2, mask=masked > -9),
        lambda masked: np.asarray(ls.features(masked[..., None], "mean", channel_axis=2)),
        lambda masked: ls.cka([[masked[i]] for i in range(N)], Y),
        lambda masked: compat.pwcca.compute_pwcca(masked.T, Y.T),
        lambda masked: compat.numpy.cov(masked.T),
    ],
)
def test_masked_entries_of_other_arguments(call, holder):
    with pytest.raises(TypeError, match="mask"):
        call(holder(MASKED))


@pytest.mark.parametrize("labels", [pa.array([None, *"a" * 59]).dictionary_encode(), pl.Series([None, *range(59)])])
def test_a_missing_class_is_no_class(labels):
    with pytest.raises((TypeError, ValueError), match="missing"):
        ls.label_overlap(X, labels, k=3)


def test_a_cluster_refuses_masks_and_keeps_an_xarray(monkeypatch):
    distributed = pytest.importorskip("distributed")
    # Without a port of its own, the scheduler warns whenever another cluster is running.
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**options, scheduler_kwargs={"dashboard": False}):
        for name in "__array__", "compute":
            monkeypatch.setattr(da.Array, name, lambda *_, **__: pytest.fail("gathered on the client"))
        masked, labelled = da.from_array(MASKED, 25), xr.DataArray(X, dims=("sample", "unit"))
        for measure in CKA, RBF_CKA, OVERLAP:
            for layer in masked, ls.features(masked[..., None], "mean", channel_axis=1):
                with pytest.raises(TypeError, match="masked entries"):
                    measure.pair(layer, Y)
            for layer in labelled, labelled.chunk(sample=25), ls.features(labelled.chunk(sample=25), "flatten"):
                measure.check(X, Y, measure.pair(layer, Y))


REMEDIES = {
    "pandas.DataFrame": (lambda: np.rec.fromarrays(X.T), pd.DataFrame),
    "collect": (lambda: pl.DataFrame(X).lazy(), lambda frame: frame.collect()),
    "choose one of its variables": (lambda: xr.Dataset({"x": (("sample", "unit"), X)}), lambda dataset: dataset["x"]),
    "toarray": (lambda: pytest.importorskip("scipy.sparse").csr_array(X), lambda sparse: sparse.toarray()),
    "to_dense": (lambda: torch.tensor(X).to_sparse(), lambda sparse: sparse.to_dense()),
    r"to_padded_tensor\(0\)": (
        lambda: torch.nested.nested_tensor(list(torch.tensor(X)), layout=torch.jagged),
        lambda nested: nested.to_padded_tensor(0),
    ),
    "compute_chunk_sizes": (lambda: da.from_array(X)[da.ones(N) > 0], lambda array: array.compute_chunk_sizes()),
    r"to_dask_array\(lengths=True\)": (
        lambda: pytest.importorskip("dask.dataframe").from_pandas(pd.DataFrame(X), 2),
        lambda frame: frame.to_dask_array(lengths=True),
    ),
    "real and imaginary parts": (lambda: X[:, :2] + 1j * X[:, 2:], lambda z: np.c_[z.real, z.imag]),
}


@pytest.mark.parametrize("remedy", REMEDIES)
def test_the_remedy_for_a_container(remedy):
    make, mend = REMEDIES[remedy]
    for enter in lambda x: ls.cka(x, Y), lambda x: ls.features(x, "flatten"):
        with pytest.raises((TypeError, ValueError), match=remedy):
            enter(make())
    same_score(mend(make()), X)


def test_subclasses_are_read_in_place(tmp_path):
    class Rows(np.memmap):
        pass

    mapped = Rows(tmp_path / "rows", np.float64, "w+", shape=X.shape)
    for layer in mapped, X.view(type("Plain", (np.ndarray,), {})):
        found = as_layer(layer, "x")
        assert not found.lazy
        assert np.shares_memory(found.data, layer)


class Chunked:
    """Like a compressed dataset, it counts how often each chunk is unpacked, and the most that was read at once."""

    def __init__(self, values, chunks):
        self.values, self.chunks, self.shape, self.dtype = values, chunks, values.shape, values.dtype
        self.unpacked, self.largest_read = collections.Counter(), 0

    def __getitem__(self, key):
        keys = [*(key if isinstance(key, tuple) else [key]), *[slice(None)] * len(self.shape)]
        spans = zip(keys, self.shape, self.chunks, strict=False)
        self.unpacked.update(itertools.product(*(np.unique(np.arange(n)[k] // size) for k, n, size in spans)))
        self.largest_read = max(self.largest_read, self.values[key].nbytes)
        return self.values[key].copy()


TALL, OTHER = related(20_000, 48, 3)


@pytest.mark.parametrize("chunks", [(20_000, 1), (20_000, 5), (7000, 10), (1000, 48), (1500, 7)], ids=str)
@pytest.mark.parametrize("measure", [CKA, Measure("cosine")], ids=["cka", "cosine"])
def test_a_pass_unpacks_each_chunk_once(measure, chunks):
    stored = Chunked(TALL, chunks)
    with ls.config(memory="3MB"):
        score = measure.pair(stored, TALL**2)
    measure.check(TALL, TALL**2, score)
    assert set(stored.unpacked.values()) == {1}
    assert stored.largest_read <= 1e6


@pytest.mark.parametrize("chunks", [(20_000, 1, 2), (9000, 12, 4), (9000, 5, 1)], ids=str)
def test_features_unpack_each_chunk_once(chunks, monkeypatch):
    monkeypatch.setattr("layersim._features.recipe._BLOCK_VALUES", 50_000)
    stored = Chunked(TALL.reshape(-1, 12, 4), chunks)
    assert_allclose(ls.features(stored, "mean", channel_axis=2), stored.values.mean(axis=1), atol=1e-14)
    assert set(stored.unpacked.values()) == {1}


@each([CKA, CCA, Measure("cka", {"debiased": True})])
@pytest.mark.parametrize("kind", ["h5py", "zarr", "dask", "xarray on dask", "xarray on a file"])
def test_arrays_chunked_by_columns(measure, kind, tmp_path):
    h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
    options = {"data": TALL, "chunks": (15_000, 5)}
    with h5py.File(tmp_path / "x.h5", "w") as file:
        if kind in ("zarr", "xarray on a file"):
            stored = zarr.open_group(tmp_path / "x.zarr").create_array("x", dimension_names=("n", "p"), **options)
        else:
            stored = file.create_dataset("x", **options)
        if kind == "xarray on a file":
            stored = xr.open_zarr(tmp_path / "x.zarr", chunks=None, consolidated=False)["x"]
        elif "dask" in kind:
            stored = da.from_array(stored, stored.chunks)
            stored = stored if kind == "dask" else xr.DataArray(stored)
        assert as_layer(stored, "x").lazy
        with ls.config(memory="3MB"):
            measure.check(TALL, OTHER, measure.pair(stored, OTHER))


def test_an_xarray_on_dask_is_not_loaded_whole():
    stored = Chunked(TALL, (1000, 48))
    layer = xr.DataArray(da.from_array(stored, -1, name=False, meta=np.empty((0, 0))))
    with ls.config(memory="3MB"):
        CKA.check(TALL, OTHER, ls.cka(layer, OTHER))
    assert stored.largest_read <= 1e6


def test_without_temporary_space_chunks_are_read_again(monkeypatch):
    monkeypatch.setattr("layersim._inputs.stored.temporary_space", lambda: ("full", 0))
    with ls.config(memory="3MB"):
        CKA.check(TALL, OTHER, ls.cka(Chunked(TALL, (20_000, 5)), OTHER))


NEEDING_GRADIENTS = {
    "cka": ls.cka,
    "cca": lambda x, y: ls.cca(x, y).mean,
    "imd": ls.imd,
    "gradient_cka": lambda x, y: ls.gradient_cka(x, y, y, x),
    "compare": lambda x, y: ls.compare([x, y], {"y": y}).values,
    "stream": lambda x, y: ls.Stream().update(x, y),
    "verify": lambda x, y: ls.verify(x, y).value,
    "permutation_test": lambda x, y: ls.permutation_test(x, y, permutations=3).score,
    "features": lambda x, _: ls.features(x[..., None], "mean", channel_axis=1),
    "drop-in": lambda x, y: compat.pwcca.compute_pwcca(x.T, y.T)[0],
}


@pytest.mark.parametrize("name", NEEDING_GRADIENTS)
def test_a_lost_gradient_warns_once_a_call(name):
    call, (x, y) = NEEDING_GRADIENTS[name], (torch.tensor(layer, requires_grad=True) for layer in (X, Y))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [call(x, y), call(x, y), call(x.detach(), y.detach())]
        with torch.no_grad():
            results.append(call(x, y))
    lost = [each for each in caught if "carries no gradient" in str(each.message)]
    assert [(each.category, each.filename) for each in lost] == [(ls.InterpretationWarning, __file__)] * 2
    assert ".detach()" in str(lost[0].message)
    for result in results[1:]:
        assert_array_equal(result, results[0])
