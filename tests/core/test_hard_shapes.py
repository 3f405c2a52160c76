"""Shapes, layouts and containers: each gives the right score or an error that names the cause."""

import numpy as np
import pytest
from drawn_cases import LAYOUTS
from support import (
    ALL_MEASURES,
    CCA,
    CKA,
    DEBIASED_CKA,
    OVERLAP,
    RBF_CKA,
    Measure,
    check_everywhere,
    each,
    interfaces,
    related,
)

import layersim as ls
from layersim import reference
from layersim._inputs import Layer

# One measure for each way in which the core reads a layer.
READERS = [CKA, DEBIASED_CKA, CCA, Measure("cosine"), RBF_CKA, OVERLAP, Measure("rsa"), Measure("gradient_cka")]

ENTRANCES = pytest.mark.parametrize(
    "enter",
    [ls.cka, lambda x, y: ls.compare({"x": x}, {"y": y}), lambda x, y: ls.Stream().update({"x": x}, {"y": y})],
    ids=["pair", "grid", "stream"],
)


@each([measure for measure in ALL_MEASURES if measure.name != "imd"])
def test_unequal_rows_show_both_shapes(measure):
    x, y = related(1000, 8, 5)
    for score in [measure.pair, measure.grid]:
        with pytest.raises(ValueError, match="rows") as caught:
            score(x, y[:999])
        assert "(1000, 8)" in str(caught.value)
        assert "(999, 5)" in str(caught.value)
        assert "transpos" not in str(caught.value)


@pytest.mark.parametrize("enter", [ls.compare, lambda a, b: ls.Stream().update(a, b)], ids=["grid", "stream"])
def test_unequal_rows_name_the_layer(enter):
    x, y = related(50, 8)
    with pytest.raises(ValueError, match=r"short.*\(49, 8\)"):
        enter({"good": x}, {"fine": y, "short": y[:49]})


@ENTRANCES
def test_features_in_rows_suggest_a_transpose(enter):
    x, y = related(100, 8, 5)
    for pair in (x, y.T), (x.T, y), (x.T, y.T):
        with pytest.raises(ValueError, match="transpos"):
            enter(*pair)


@each(ALL_MEASURES)
@pytest.mark.parametrize("n", [0, 1])
def test_too_few_rows_give_the_minimum(measure, n):
    x, y = related(n, 3)
    for score in interfaces(measure):
        with pytest.raises(ValueError, match=r"at least \d"):
            score(x, y)


@each([measure for measure in ALL_MEASURES if measure.options.get("debiased")])
def test_debiasing_needs_four_rows(measure):
    for score in interfaces(measure):
        with pytest.raises(ValueError, match="at least 4"):
            score(*related(3, 2))
    check_everywhere(measure, *related(4, 2))


@each([CKA, RBF_CKA, Measure("hsic"), Measure("procrustes"), Measure("cosine"), Measure("distance_correlation")])
def test_two_rows_are_enough(measure):
    check_everywhere(measure, *related(2, 3))


@pytest.mark.parametrize("name", ["neighborhood_overlap", "imd"])
def test_k_must_be_below_n(name):
    x, y = related(10, 3)
    for score in interfaces(Measure(name, {"k": 10})):
        with pytest.raises(ValueError, match="at least 11"):
            score(x, y)
    check_everywhere(Measure(name, {"k": 9}), x, y)


@ENTRANCES
@pytest.mark.parametrize("shape", [(10, 0), (10, 3, 0)])
def test_no_columns(enter, shape):
    with pytest.raises(ValueError, match=r"at least (1|one)"):
        enter(np.ones(shape), related(10, 3)[1])


@each(READERS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(measure, layout, dtype):
    x, y = (LAYOUTS[layout]((20 * layer).astype(dtype)) for layer in related(2500 if measure.streams else 70, 19))
    check_everywhere(measure, x, y)


@each([CKA, DEBIASED_CKA, CCA, RBF_CKA, OVERLAP])
def test_zero_strides(measure):
    x, y = related(70, 5)
    check_everywhere(measure, np.broadcast_to(x[:, :1], (70, 9)), y)
    check_everywhere(measure, np.broadcast_to(x[:, None, :], (70, 3, 5)), y)


@each(READERS)
def test_more_dimensions_are_flattened(measure):
    x, y = related(70, 24)
    channels_last = np.ascontiguousarray(x.reshape(70, 2, 3, 4).transpose(0, 2, 3, 1))
    cropped = np.pad(y.reshape(70, 4, 6), [(0, 0), (1, 1), (2, 0)])[:, 1:-1, 2:]
    measure.check(x, y, *(score(channels_last.transpose(0, 3, 1, 2), cropped) for score in interfaces(measure)))


@each(READERS)
def test_read_only_maps(measure, tmp_path):
    for name, layer in zip("xy", related(70, 9, dtype=np.float32), strict=True):
        np.save(tmp_path / name, layer)
    check_everywhere(measure, *(np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "xy"))


@each(ALL_MEASURES)
def test_inputs_are_never_modified(measure):
    x, y = related(70, 9)
    for score in interfaces(measure):
        score(x, y)
    np.testing.assert_array_equal((x, y), related(70, 9))


class OnlyArray:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


class OnlyDLPack:
    def __init__(self, values):
        self._values = values

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()


@pytest.mark.parametrize(
    "wrap", [OnlyArray, OnlyDLPack, memoryview, np.ma.array, np.longdouble], ids=lambda w: w.__name__
)
def test_other_containers(wrap):
    x, y = related(70, 9)
    CKA.check(x, y, ls.cka(wrap(x), y), CKA.grid(wrap(x), y))


def test_nested_lists_are_one_layer_in_a_pair_call():
    x, y = related(70, 9)
    CKA.check(x, y, ls.cka(x.tolist(), y.tolist()))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_tensors(dtype):
    torch = pytest.importorskip("torch")
    x, y = (torch.tensor(layer).to(getattr(torch, dtype)).requires_grad_() for layer in related(70, 9))
    values = [score(x, y.T.contiguous().T) for score in interfaces(CKA)]
    CKA.check(x.detach().float().numpy(), y.detach().float().numpy(), *values)


class RowSlices:
    """Like an HDF5 or zarr array, it records the most that was read at once."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.largest_read = values, values.shape, values.dtype, 0

    def __len__(self):
        return len(self.values)

    def __getitem__(self, key):
        block = self.values[key].copy()
        self.largest_read = max(self.largest_read, block.nbytes)
        return block


@each([CKA, DEBIASED_CKA, CCA, RBF_CKA, OVERLAP])
def test_arrays_on_disk(measure):
    x, y = related(70, 9)
    measure.check(x, y, measure.pair(RowSlices(x), y), measure.grid(x, RowSlices(y)))


@pytest.mark.parametrize("shape", [(400_000, 20), (40, 200_000)], ids=["tall", "wide"])
def test_arrays_on_disk_are_read_in_blocks(shape, rng):
    x = rng.random(shape)
    stored = RowSlices(x)
    with ls.config(memory="32MB"):
        score = ls.cka(stored, x[:, :3])
    assert stored.largest_read <= 32e6
    assert score == pytest.approx(ls.cka(x, x[:, :3]), abs=1e-10)


REFUSED = {
    "complex": lambda x: x + 1j,
    "object": lambda x: np.full(x.shape, None),
    "str|<U": lambda x: x.astype(str),
    "datetime": lambda x: x.astype("datetime64[s]"),
    "ragged|inhomogeneous": lambda x: [*x[:-1].tolist(), [1.0]],
    "sparse": lambda x: pytest.importorskip("scipy.sparse").csr_array(x),
    "mask": lambda x: np.ma.masked_greater(x, 2),
}


@ENTRANCES
@pytest.mark.parametrize("cause", REFUSED)
def test_other_arrays_are_refused_by_name(enter, cause):
    x, y = related(20, 3)
    with pytest.raises((TypeError, ValueError), match=cause):
        enter(REFUSED[cause](x), y)


@ENTRANCES
@pytest.mark.parametrize("thing", [None, 3.0, "layer.npy"])
def test_things_that_are_not_arrays(enter, thing):
    with pytest.raises((TypeError, ValueError), match=r"\bx\b"):
        enter(thing, related(20, 3)[1])


@ENTRANCES
def test_data_frames_whose_rows_come_in_another_order(enter):
    pandas = pytest.importorskip("pandas")
    x, y = (pandas.DataFrame(layer, index=list("abcdefgh")) for layer in related(8, 3))
    enter(x, y)
    with pytest.raises(ValueError, match="order"):
        enter(x, y[::-1])


@each(ALL_MEASURES)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_value_that_is_not_finite_is_located(measure, value):
    x, y = related(70, 9)
    y[41, 6] = value
    with pytest.raises(ValueError, match=r"(\by\b|predictors).*row 41, column 6"):
        measure.pair(x, y)
    with pytest.warns(ls.InterpretationWarning, match="row 41, column 6"):
        assert np.isnan(measure.grid(x, y))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(5003, 37), (37, 5003)])
@pytest.mark.parametrize("layout", ["C", "Fortran", "swapped bytes"])
def test_nan_is_found_in_every_corner(shape, dtype, layout):
    clean, y = related(*shape, 3, dtype=dtype)
    for row in 0, shape[0] // 2, shape[0] - 1:
        for column in 0, shape[1] - 1:
            x = clean.copy()
            x[row, column] = np.nan
            for function in ls.cka, ls.cosine, ls.neighborhood_overlap:
                with pytest.raises(ValueError, match=f"row {row}, column {column}"):
                    function(LAYOUTS[layout](x), clean if function is ls.cosine else y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n", [60, 1500])
def test_repeated_rows_tie_by_index(n, metric, dtype):
    x = related(6, 20, dtype=dtype)[0][np.arange(n) % 6]
    expected = [[other for other in range(row % 6, 30, 6) if other != row][:4] for row in range(n)]
    np.testing.assert_array_equal(ls.neighbors(x, k=4, metric=metric), expected)
    for score in interfaces(Measure("neighborhood_overlap", {"k": 15, "metric": metric})):
        assert score(x, x) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbors_on_a_lattice_where_most_distances_tie(metric, rng):
    x = rng.integers(1, 4, (1200, 6)).astype(np.float32) / 10
    np.testing.assert_array_equal(ls.neighbors(x, k=9, metric=metric), reference.neighbors(x, k=9, metric=metric))


@pytest.mark.parametrize(
    ("call", "error", "suggestion"),
    [
        (lambda x: ls.compare(x, measure="procustes"), ValueError, "procrustes"),
        (lambda x: ls.compare(x, measure=["cka", "pwca"]), ValueError, "pwcca"),
        (lambda x: ls.verify(x, x, measure="svca"), ValueError, "svcca"),
        (lambda x: ls.Stream("ckaa"), ValueError, "'cka'"),
        (lambda x: ls.compare(x, debaised=True), TypeError, "debiased"),
        (lambda x: ls.cka(x, x, kernel="rfb"), ValueError, "rbf"),
        (lambda x: ls.rsa(x, x, method="spearmen"), ValueError, "spearman"),
        (lambda x: ls.neighbors(x, k=2, metric="cosin"), ValueError, "cosine"),
        (lambda x: ls.compare({"block1": x}, pairs=[("blok1", "block1")]), ValueError, "block1"),
        (lambda x: ls.compare(x, pairs="matchd"), ValueError, "matched"),
    ],
)
def test_misspelt_names_list_the_nearest(call, error, suggestion):
    with pytest.raises(error, match=suggestion):
        call(related(20, 3)[0])


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["float16", "int16", "uint16", "int8", "uint8"])
def test_every_value_of_a_small_type_is_read_exactly(dtype, step):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    values = values[np.isfinite(values)].repeat(step)[None, ::step]
    np.testing.assert_array_equal(Layer(values, "x").values(), values)
