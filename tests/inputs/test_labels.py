"""Rows and columns that labels show to be out of step are refused, in every container and by every call."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ALL_MEASURES, CKA, each, related

import layersim as ls
from layersim import compat, reference
from layersim._inputs import as_layer, check_same_rows

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

N = 60
X, Y = related(N, 4)
ROWS = np.arange(N)
KEPT_X, KEPT_Y, KEPT = np.delete(ROWS, 3), np.delete(ROWS, 40), np.delete(ROWS, [3, 40])
NAMES = ["a", "b", "c", "d"]
OUT_OF_ORDER = "have a different order"


def array(values, ids, name="sample"):
    return xr.DataArray(values, dims=("sample", "unit"), coords={name: ("sample", ids)})


# Each makes a container of these values, whose rows are the samples with these numbers.
ROW_LABELS = {
    "integers": pd.DataFrame,
    "strings": lambda values, ids: pd.DataFrame(values, [f"image{i}" for i in ids]),
    "dates": lambda values, ids: pd.DataFrame(values, pd.to_datetime(ids, unit="D")),
    "categories": lambda values, ids: pd.DataFrame(values, pd.CategoricalIndex(ids)),
    "levels": lambda values, ids: pd.DataFrame(values, pd.MultiIndex.from_arrays([ids // 7, ids % 7])),
    "repeated": lambda values, ids: pd.DataFrame(values, ids // 5),
    "xarray": array,
    "xarray coordinate": lambda values, ids: array(values, ids, "stimulus"),
    "xarray levels": lambda values, ids: (
        array(values, ids // 7, "run").assign_coords(trial=("sample", ids % 7)).set_index(sample=["run", "trial"])
    ),
    "xarray on dask": lambda values, ids: array(values, ids).chunk(sample=25),
    "arrow": lambda values, ids: pa.Table.from_pandas(pd.DataFrame(values, ids, NAMES), preserve_index=True),
}


def streamed(*batches):
    stream = ls.Stream()
    for batch in batches:
        stream.update(*batch)
    return stream


def same_score(score, x, y):
    assert score == pytest.approx(reference.cka(x, y), abs=1e-10)


class TestRows:
    @pytest.mark.parametrize("through", [None, "flatten", "mean", "last", "positions"])
    @pytest.mark.parametrize("kind", ROW_LABELS)
    def test_rows_lost_on_each_side(self, kind, through):
        def layer(values, ids):
            labelled = ROW_LABELS[kind](values[ids], ids)
            return ls.features(labelled, through, channel_axis=1) if through else labelled

        for score in ls.cka, CKA.grid, lambda x, y: streamed((x, y)).compare()[0, 0]:
            with pytest.raises(ValueError, match=OUT_OF_ORDER):
                score(layer(X, KEPT_X), layer(Y, KEPT_Y))
            same_score(score(layer(X, KEPT), layer(Y, KEPT)), X[KEPT], Y[KEPT])

    @each([measure for measure in ALL_MEASURES if measure.name != "imd"])
    def test_every_measure_that_pairs_rows(self, measure):
        for score in measure.pair, measure.grid:
            with pytest.raises(ValueError, match=OUT_OF_ORDER):
                score(pd.DataFrame(X).drop(3), pd.DataFrame(Y).drop(40))

    def test_a_measure_that_pairs_no_rows_ignores_labels(self):
        assert ls.imd(pd.DataFrame(X).drop(3), pd.DataFrame(Y).drop(40)) == ls.imd(X[KEPT_X], Y[KEPT_Y])

    @pytest.mark.parametrize("kind", ["integers", "strings", "dates", "levels", "xarray"])
    def test_the_remedies(self, kind):
        x, y = ROW_LABELS[kind](X[KEPT_X], KEPT_X), ROW_LABELS[kind](Y[KEPT_Y], KEPT_Y)
        with pytest.raises(ValueError, match=r"row 3 of x but in row 4 of y.*\.loc\[shared\].*numpy\.asarray"):
            ls.cka(x, y)
        ours, theirs = (each.indexes["sample"] if kind == "xarray" else each.index for each in (x, y))
        shared = ours.intersection(theirs)
        same_score(ls.cka(x.loc[shared], y.loc[shared]), X[KEPT], Y[KEPT])
        same_score(ls.cka(x, np.asarray(y)), X[KEPT_X], Y[KEPT_Y])

    def test_repeated_labels_are_not_sent_to_loc(self):
        x, y = pd.DataFrame(X, ROWS // 5), pd.DataFrame(Y, ROWS // 5).sort_index(ascending=False, kind="stable")
        with pytest.raises(ValueError, match="sort each by them, after making any that repeat unique"):
            ls.cka(x, y)
        x, y = (frame.set_index(frame.groupby(level=0).cumcount(), append=True).sort_index() for frame in (x, y))
        same_score(ls.cka(x, y), X, Y)

    @pytest.mark.parametrize(
        ("ours", "theirs"),
        [
            (ROWS, ROWS.astype(str)),
            (pd.date_range("2020", periods=N), pd.date_range("2020", periods=N).astype(str)),
            (ROWS.astype(str), ROWS.astype(bytes).astype(object)),
        ],
    )
    def test_labels_stored_as_different_types(self, ours, theirs):
        x, y = pd.DataFrame(X, ours), pd.DataFrame(Y, theirs)
        same_score(ls.cka(x, y), X, Y)
        with pytest.raises(ValueError, match="giving them one type"):
            ls.cka(x, y[::-1])
        x, y = (frame.set_axis(frame.index.astype(str)).sort_index() for frame in (x, y[::-1]))
        same_score(ls.cka(x, y), X, Y)

    @pytest.mark.parametrize(
        ("ours", "theirs"),
        [
            (ROWS, ROWS + N),
            (ROWS, ROWS.astype(float)),
            (ROWS, [f"image{i}" for i in ROWS]),
            ([np.nan, *ROWS[1:]], pd.array([None, *ROWS[1:]], "Int64")),
            (ROWS, [*ROWS[:-1], -1]),
            (ROWS, pd.MultiIndex.from_arrays([ROWS // 7, ROWS % 7])),
        ],
    )
    def test_labels_that_show_nothing_wrong(self, ours, theirs):
        same_score(ls.cka(pd.DataFrame(X, ours), pd.DataFrame(Y, theirs)), X, Y)

    def test_a_default_index_against_a_slice_looks_like_lost_rows(self):
        with pytest.raises(ValueError, match=OUT_OF_ORDER):
            ls.cka(pd.DataFrame(X)[1:], pd.DataFrame(Y)[:-1])

    def test_levels_are_compared_by_name(self):
        def subject(name, values):
            return pd.DataFrame(values, pd.MultiIndex.from_product([[name], ROWS], names=["subject", "stimulus"]))

        x = subject("first", X)
        for y in subject("second", Y), subject("first", Y).swaplevel(), array(Y, ROWS, "stimulus"):
            same_score(ls.cka(x, y), X, Y)
            with pytest.raises(ValueError, match=OUT_OF_ORDER):
                ls.cka(x, y[::-1])
        y = subject("second", Y)[::-1]
        with pytest.raises(ValueError, match="sort each by 'stimulus'"):
            ls.cka(x, y)
        same_score(ls.cka(x, y.sort_values("stimulus")), X, Y)

    def test_other_coordinates_may_differ_under_one_index(self):
        x, y = (array(v, ROWS).assign_coords(guess=("sample", v.argmax(axis=1))) for v in (X, Y))
        same_score(ls.cka(x, y), X, Y)

    def test_two_layers_that_disagree_only_with_each_other(self):
        layers = {"apart": pd.DataFrame(X, ROWS + N), "plain": X, "up": pd.DataFrame(X), "down": pd.DataFrame(Y)[::-1]}
        for enter in ls.compare, ls.Stream().update:
            with pytest.raises(ValueError, match=r"'up'.*'down'"):
                enter(layers)

    def test_samples_along_another_dimension(self):
        x, y = (xr.DataArray(values, dims=("sample", "unit")) for values in related(8, 8))
        with pytest.raises(ValueError, match=r"'sample' is axis 0 of x but axis 1 of y.*\.transpose"):
            ls.cka(x, y.T)
        same_score(ls.cka(x, y.T.transpose("sample", ...)), x.values, y.values)
        same_score(ls.cka(xr.DataArray(X), xr.DataArray(Y.T).T), X, Y)

    def test_chosen_rows_keep_their_labels(self):
        x, y = as_layer(array(X, ROWS).chunk(), "x"), as_layer(pd.DataFrame(Y)[::-1], "y")
        with pytest.raises(ValueError, match=OUT_OF_ORDER):
            check_same_rows([x.resident(), y])
        check_same_rows([x.take(ROWS[::-1]), y])
        assert_array_equal(x.take(KEPT).take(ROWS[:5]).labels[0].index, KEPT[:5])


# Each takes a labelled x, and a function that puts a further labelled argument in order or not.
FURTHER_ARGUMENTS = {
    "gradients": lambda x, order: ls.gradient_cka(x, Y, X, order(pd.DataFrame(Y))),
    "gradients of a grid": lambda x, order: ls.compare(
        x, Y, measure="gradient_cka", grad_x=order(pd.DataFrame(X)), grad_y=Y
    )[0, 0],
    "label_overlap": lambda x, order: ls.label_overlap(x, order(pd.Series(ROWS % 3)), k=5),
    "xarray labels": lambda x, order: ls.label_overlap(x, order(array(Y, ROWS).argmax("unit")), k=5),
    "groups": lambda x, order: ls.permutation_test(x, Y, permutations=9, groups=order(pd.Series(ROWS // 5))).null,
    "strata": lambda x, order: ls.permutation_test(x, Y, permutations=9, strata=order(pd.Series(ROWS % 3))).null,
    "groups of an interval": lambda x, order: ls.bootstrap(x, Y, groups=order(pd.Series(ROWS // 5))).low,
    "series": lambda x, order: ls.cka(x, order(pd.Series(Y[:, 0]))),
    "covariance": lambda x, order: ls.covariance(x, order(pd.DataFrame(Y))),
    "verify": lambda x, order: ls.verify(x, order(pd.DataFrame(Y))).value,
    "transform": lambda x, order: ls.cca(X, Y).transform(x, order(pd.DataFrame(Y))),
    "mask of rows": lambda x, order: ls.features(x, "positions", channel_axis=1, mask=order(pd.Series(ROWS > 9))),
    "kornblith": lambda x, order: compat.kornblith.feature_space_linear_cka(x, order(pd.DataFrame(Y))),
    "cca_core": lambda x, order: compat.cca_core.get_cca_similarity(x.T, order(pd.DataFrame(Y)).T)["cca_coef1"],
    "pwcca": lambda x, order: compat.pwcca.compute_pwcca(x.T, order(pd.DataFrame(Y)).T)[0],
    "cov": lambda x, order: compat.numpy.cov(x, order(pd.DataFrame(Y)), rowvar=False),
    "weights": lambda x, order: compat.numpy.cov(x.T, aweights=order(pd.Series(ROWS + 1.0))),
    "corrcoef": lambda x, order: compat.numpy.corrcoef(x.T, order(pd.Series(Y[:, 0]))),
}


@pytest.mark.parametrize("name", FURTHER_ARGUMENTS)
def test_every_labelled_argument(name):
    call, x = FURTHER_ARGUMENTS[name], pd.DataFrame(X)
    with pytest.raises(ValueError, match=OUT_OF_ORDER):
        call(x, lambda argument: argument[::-1])
    assert_allclose(call(x, lambda argument: argument[::-1].loc[x.index]), call(X, np.asarray), atol=1e-12)


class TestFeatures:
    TOKENS = np.random.default_rng(0).standard_normal((6, 6, 3))
    MASK = np.tri(6, dtype=int)
    LAYER = xr.DataArray(TOKENS, {"text": list("uvwxyz"), "token": range(6), "unit": list("abc")})

    @pytest.mark.parametrize("holder", ["memory", "dask", "file"])
    @pytest.mark.parametrize("how", ["flatten", "mean", "last", "positions"])
    @pytest.mark.parametrize("option", [None, "mask", "segments", "size"])
    def test_labels_survive(self, how, option, holder, tmp_path):
        options = {"channel_axis": 2} | ({option: 2 if option == "size" else self.MASK} if option else {})
        layer = self.LAYER.chunk(text=4) if holder == "dask" else self.LAYER
        if holder == "file":
            pytest.importorskip("zarr")
            layer.to_dataset(name="x").to_zarr(tmp_path / "x.zarr", consolidated=False, zarr_format=2)
            layer = xr.open_zarr(tmp_path / "x.zarr", chunks=None, consolidated=False)["x"]
        rows, expected = ls.features(layer, how, **options), ls.features(self.TOKENS, how, **options)
        assert_allclose(np.asarray(rows), expected, atol=1e-14)
        assert ls.cka(rows, ls.features(self.LAYER, how, **options)) == pytest.approx(1, abs=1e-12)
        with pytest.raises(ValueError, match=OUT_OF_ORDER):
            ls.cka(rows, ls.features(layer[::-1], how, **options))
        with pytest.raises(ValueError, match="feature"):
            streamed([rows], [ls.features(layer[..., ::-1], how, **options)])

    def test_positions_in_another_order(self):
        ours, theirs = (ls.features(each, "positions", channel_axis=2) for each in (self.LAYER, self.LAYER[:, ::-1]))
        with pytest.raises(ValueError, match="token"):
            ls.cka(ours, theirs)
        assert ls.cka(*(rows.sortby(["text", "token"]) for rows in (ours, theirs))) == pytest.approx(1, abs=1e-12)

    def test_padding_on_different_sides_is_sound(self):
        right, left = np.arange(6)[None] < 4, np.arange(6)[None] >= 2
        ours = ls.features(self.LAYER, "positions", channel_axis=2, mask=right)
        theirs = ls.features(self.LAYER.roll(token=2, roll_coords=False), "positions", channel_axis=2, mask=left)
        assert ls.cka(ours, theirs) == pytest.approx(1, abs=1e-12)

    @pytest.mark.parametrize("name", ["mask", "segments"])
    def test_masks_and_segments_follow_the_layer(self, name):
        def mean(layer, marks):
            return ls.features(layer, "mean", channel_axis=2, **{name: marks})

        marks = self.LAYER[..., 0].copy(data=self.MASK)
        for right in marks, marks.to_pandas():
            assert_array_equal(mean(self.LAYER, right), mean(self.TOKENS, self.MASK))
        assert_array_equal(mean(self.LAYER, marks[-1:]), mean(self.TOKENS, self.MASK[-1:]))
        for wrong in marks[::-1], marks[:, ::-1], marks.T, marks.to_pandas()[::-1]:
            with pytest.raises(ValueError, match=f"{name}.*order"):
                mean(self.LAYER, wrong)

    def test_a_mask_and_segments_follow_each_other(self):
        marks = pd.DataFrame(self.MASK)
        with pytest.raises(ValueError, match=r"mask.*segments"):
            ls.features(self.TOKENS, "mean", channel_axis=2, mask=marks, segments=marks[::-1])

    def test_a_series_becomes_one_column(self):
        for series in pd.Series(X[:, 0], ROWS + 1), array(X, ROWS)[:, 0], pl.Series(X[:, 0]):
            assert_array_equal(np.asarray(ls.features(series, "flatten")), X[:, :1])


# Each makes a container of these values, whose columns have these names.
COLUMN_LABELS = {
    "pandas": lambda values, names: pd.DataFrame(values, columns=names),
    "pandas levels": lambda values, names: pd.DataFrame(values, columns=pd.MultiIndex.from_arrays([names, names])),
    "polars": lambda values, names: pl.DataFrame(values, names, orient="row"),
    "arrow": lambda values, names: pa.table(list(values.T), names),
    "xarray": lambda values, names: xr.DataArray(values, dims=("sample", "unit"), coords={"unit": names}),
    "xarray coordinate": lambda values, names: xr.DataArray(values, {"id": ("unit", names)}, ("sample", "unit")),
    "xarray maps": lambda values, names: xr.DataArray(
        np.stack([values, values], 1), {"unit": names}, ("sample", "time", "unit")
    ),
}


def saved(stream, folder):
    stream.save(folder / "saved.stream")
    return ls.Stream.load(folder / "saved.stream")


def continued(stream, batch):
    stream.update(batch, Y)
    return stream


# Each joins a later layer to an earlier one, column by column.
JOINS = {
    "batches": lambda first, later, _: streamed((first, Y), (later, Y)).compare()[0, 0],
    "batches by name": lambda first, later, _: streamed(({"x": first}, Y), ({"x": later}, Y)).compare()[0, 0],
    "after a plain batch": lambda first, later, _: streamed(
        (np.asarray(first).reshape(N, -1), Y), (first, Y), (np.asarray(first).reshape(N, -1), Y), (later, Y)
    ).compare()[0, 0],
    "added": lambda first, later, _: (streamed((first, Y)) + streamed((later, Y))).compare()[0, 0],
    "loaded": lambda first, later, folder: continued(saved(streamed((first, Y)), folder), later).compare()[0, 0],
    "a sum goes on": lambda first, later, _: continued(
        streamed((np.asarray(first).reshape(N, -1), Y)) + streamed((first, Y)), later
    ).compare()[0, 0],
    "transform": lambda first, later, _: pickle.loads(pickle.dumps(ls.cca(first, Y))).transform(later, Y)[0],
    "cosine": lambda first, later, _: ls.cosine(first, later),
    "cosine of a grid": lambda first, later, _: ls.compare(first, later, measure="cosine")[0, 0],
    "cosine of a stream": lambda first, later, _: streamed((first, later)).compare("cosine")[0, 0],
}


class TestColumns:
    @pytest.mark.parametrize("through", [lambda x: x, lambda x: ls.features(x, "flatten")], ids=["as given", "flat"])
    @pytest.mark.parametrize("kind", COLUMN_LABELS)
    @pytest.mark.parametrize("join", JOINS)
    def test_names(self, join, kind, through, tmp_path):
        def layer(values, names):
            return through(COLUMN_LABELS[kind](values, names))

        join, first, later = JOINS[join], layer(X, NAMES), layer(X + Y, NAMES)
        with pytest.raises(ValueError, match=r"feature '.*a.*' is number 0 in .* but number 3"):
            join(first, layer((X + Y)[:, ::-1], NAMES[::-1]), tmp_path)
        with pytest.raises(ValueError, match=r"feature 3 is named '.*d.*' in .* but '.*e"):
            join(first, layer(X + Y, list("abce")), tmp_path)
        expected = join(np.asarray(first), np.asarray(later), tmp_path)
        for sound in later, np.asarray(later):
            assert_allclose(join(first, sound, tmp_path), expected, atol=1e-12)

    @pytest.mark.parametrize("join", JOINS)
    def test_shapes(self, join, tmp_path):
        join, (first, later) = JOINS[join], (values.reshape(N, 4, 6) for values in related(N, 24))
        turned = later.transpose(0, 2, 1).copy()
        with pytest.raises(ValueError, match=r"shape \(4, 6\) in .* but \(6, 4\)"):
            join(first, turned, tmp_path)
        expected = join(first.reshape(N, 24), later.reshape(N, 24), tmp_path)
        for sound in turned.transpose(0, 2, 1), later.reshape(N, 24), later[:, None]:
            assert_allclose(join(first, sound, tmp_path), expected, atol=1e-12)

    @pytest.mark.parametrize("through", [lambda x: x, lambda x: ls.features(x, "flatten")], ids=["as given", "flat"])
    @pytest.mark.parametrize("join", JOINS)
    def test_square_maps_with_their_dimensions_transposed(self, join, through, tmp_path):
        maps = xr.DataArray(related(N, 9)[0].reshape(N, 3, 3), dims=("sample", "height", "width"))
        with pytest.raises(ValueError, match=r"dimensions \('height', 'width'\)|is number"):
            JOINS[join](through(maps), through(maps.transpose("sample", "width", "height")), tmp_path)

    def test_a_refused_batch_changes_nothing_and_teaches_nothing(self):
        stream = streamed((X, Y))
        with pytest.raises(ValueError, match="NaN"):
            stream.update(pd.DataFrame(X * np.nan, columns=NAMES[::-1]), Y)
        frame = pd.DataFrame(X, columns=NAMES)
        stream.update(frame, Y)
        with pytest.raises(ValueError, match="put the columns in one order"):
            stream.update(frame[NAMES[::-1]], Y)
        stream.update(frame[NAMES[::-1]][NAMES], Y)
        assert stream.n == 3 * N
        same_score(stream.compare()[0, 0], X, Y)

    def test_wholly_different_names(self):
        x, y = pd.DataFrame(X, columns=NAMES), pd.DataFrame(Y, columns=list("wxyz"))
        for swapped in lambda: streamed((x, y), (y, x)), lambda: ls.cca(x, y).transform(y, x):
            with pytest.raises(ValueError, match="named 'a'"):
                swapped()
        assert ls.cosine(x, y) == pytest.approx(reference.cosine(X, Y), abs=1e-12)

    def test_default_names_count_only_against_each_other(self):
        plain, named = pd.DataFrame(X), pd.DataFrame(X, columns=NAMES)
        same_score(streamed((plain, Y), (named, Y), (plain, Y)).compare()[0, 0], X, Y)
        for batches in [plain, plain[[1, 0, 2, 3]]], [plain, named, named[NAMES[::-1]]]:
            with pytest.raises(ValueError, match="is number"):
                streamed(*((batch, Y) for batch in batches))

    def test_other_measures_need_no_order_of_columns(self):
        x, y = pd.DataFrame(X, columns=NAMES), pd.DataFrame(Y, columns=NAMES[::-1])
        CKA.check(X, Y, *(score(x, y) for score in (CKA.pair, CKA.grid)), streamed((x, y)).compare()[0, 0])


PRECOMPUTED = {
    "cka": lambda x, y: ls.cka(x, y, kernel="precomputed"),
    "rsa": lambda x, y: ls.rsa(x, y, metric="precomputed"),
    "one side": lambda x, y: ls.rsa(x, y, metric=("euclidean", "precomputed")),
    "grid": lambda x, y: ls.compare(x, y, measure="hsic", kernel="precomputed")[0, 0],
    "center_gram": lambda _, y: compat.kornblith.center_gram(y),
}


@pytest.mark.parametrize("name", PRECOMPUTED)
def test_the_columns_of_a_precomputed_matrix_follow_its_rows(name):
    # With its columns reversed this matrix is still symmetric, so only the labels give it away.
    call, distances = PRECOMPUTED[name], np.abs(ROWS[:, None] - ROWS) ** 0.5
    other, labels = np.linalg.norm(X[:, None] - X, axis=2), [f"image{i}" for i in ROWS]
    reversed_columns = pd.DataFrame(distances, labels, labels).iloc[:, ::-1]
    with pytest.raises(ValueError, match=r"row 0 of \w+ but in column 59.*\.loc\[:, shared\]"):
        call(other, reversed_columns)
    square = xr.DataArray(distances, {"first": labels, "second": labels})
    for sound in reversed_columns.loc[:, labels], pd.DataFrame(distances, labels), square:
        assert_allclose(call(other, sound), call(other, distances), atol=1e-12)


def test_precomputed_matrices_that_label_only_their_columns():
    x, y = (pl.DataFrame(v @ v.T, [f"image{i}" for i in ids]) for v, ids in ((X, ROWS), (Y[::-1], ROWS[::-1])))
    with pytest.raises(ValueError, match=OUT_OF_ORDER):
        ls.cka(x, y, kernel="precomputed")
