"""`features` against loops over samples, on every kind of array that it takes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from layersim._features import features, recipe

RNG = np.random.default_rng(0)
MAPS = RNG.standard_normal((5, 3, 7, 6))
TOKENS = RNG.standard_normal((4, 6, 3))
# Unpadded, padded on the right, padded on the left, and with a hole.
MASK = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1], [1, 0, 1, 1, 0, 0]])
PADDED = np.where(MASK[..., None], TOKENS, np.nan)
WORDS = [[None, 0, 0, 1, 2, None], [0, 1, 1, 1, 5, 5], [-1, -1, 7, 7, 3, 7], [0, 0, 0, 0, 0, 0]]


@pytest.fixture(params=["numpy", "torch", "memmap", "h5py", "dask", "jax"])
def wrap(request, tmp_path, monkeypatch):
    """Gives an array in one of the accepted forms, and makes the blocks small enough that there are several."""
    monkeypatch.setattr(recipe, "_BLOCK_VALUES", 40)

    def mapped(array):
        np.save(tmp_path / "layer.npy", array)
        return np.load(tmp_path / "layer.npy", mmap_mode="r")

    match request.param:
        case "numpy":
            yield np.array
        case "memmap":
            yield mapped
        case "torch":
            yield lambda array: pytest.importorskip("torch").tensor(array, requires_grad=True)
        case "dask":
            yield lambda array: pytest.importorskip("dask.array").from_array(array, chunks=2)
        case "jax":
            jax = pytest.importorskip("jax")
            with jax.enable_x64():
                yield jax.numpy.asarray
        case "h5py":
            with pytest.importorskip("h5py").File(tmp_path / "layer.h5", "w") as file:
                yield lambda array: file.create_dataset("layer", data=array)


def reduced(sequences, how):
    """`how` on a list that holds each sample's positions × channels."""
    if how == "positions":
        return np.vstack(sequences)
    return np.array([rows.mean(0) if how == "mean" else rows[0 if how == "first" else -1] for rows in sequences])


def check(result, expected):
    assert tuple(result.shape) == expected.shape
    assert_allclose(np.asarray(result), expected, rtol=0, atol=1e-14, equal_nan=False)


def test_flatten_keeps_the_order_of_the_axes(wrap):
    check(features(wrap(MAPS), "flatten"), MAPS.reshape(5, -1))


@pytest.mark.parametrize("how", ["mean", "positions"])
@pytest.mark.parametrize("axis", [1, 2, -1])
def test_maps(wrap, how, axis):
    expected = reduced([sample.reshape(3, -1).T for sample in MAPS], how)
    check(features(wrap(np.moveaxis(MAPS, 1, axis)), how, channel_axis=axis), expected)


@pytest.mark.parametrize("how", ["mean", "first", "last", "positions"])
def test_padding_is_left_out_whatever_it_holds(wrap, how):
    expected = reduced([sample[kept == 1] for sample, kept in zip(TOKENS, MASK, strict=True)], how)
    check(features(wrap(PADDED), how, channel_axis=-1, mask=MASK), expected)


def test_flatten_zeroes_the_padding(wrap):
    check(features(wrap(PADDED), "flatten", channel_axis=-1, mask=MASK), np.nan_to_num(PADDED).reshape(4, -1))


def test_one_row_of_mask_serves_every_sample():
    check(features(TOKENS, "mean", channel_axis=-1, mask=[np.arange(6) > 0]), TOKENS[:, 1:].mean(1))


@pytest.mark.parametrize("how", ["mean", "first", "last", "positions"])
def test_tokens_are_pooled_into_words(wrap, how):
    members = [[[1, 2], [3], [4]], [[0], [1, 2]], [[4], [2, 3, 5]], [[0, 2, 3]]]
    words = [np.array([TOKENS[i, word].mean(0) for word in text]) for i, text in enumerate(members)]
    check(features(wrap(PADDED), how, channel_axis=-1, mask=MASK, segments=WORDS), reduced(words, how))


@pytest.mark.parametrize("size", [2, (3, 4), (7, 6), (9, 1)])
def test_size_is_adaptive_average_pooling(wrap, size):
    torch = pytest.importorskip("torch")
    pooled = torch.nn.functional.adaptive_avg_pool2d(torch.tensor(MAPS), size).numpy()
    check(features(wrap(MAPS), "flatten", channel_axis=1, size=size), pooled.reshape(5, -1))


def test_size_averages_only_unmasked_positions(wrap):
    members = [(0, [0, 1, 2]), (0, [3, 4, 5]), (1, [0, 1, 2]), (2, [2]), (2, [3, 4, 5]), (3, [0, 2]), (3, [3])]
    expected = np.array([TOKENS[sample, tokens].mean(0) for sample, tokens in members])
    check(features(wrap(PADDED), "positions", channel_axis=-1, mask=MASK, size=2), expected)


@pytest.mark.parametrize("how", ["flatten", "mean", "first", "last"])
def test_a_layer_without_positions_is_unchanged(how):
    assert_array_equal(features(TOKENS[:, 0], how, channel_axis=-1, mask=MASK), TOKENS[:, 0])


@pytest.mark.parametrize("how", ["flatten", "first", "last", "positions"])
@pytest.mark.parametrize("mask", [None, np.ones((4, 6))])
def test_rearranging_gives_a_view(how, mask):
    torch = pytest.importorskip("torch")
    for layer in (TOKENS, torch.from_numpy(TOKENS)):
        assert np.shares_memory(np.asarray(features(layer, how, channel_axis=-1, mask=mask)), TOKENS)


def test_data_on_disk_is_read_by_any_slice_of_rows(tmp_path):
    mask = MASK * [[1], [0], [1], [1]]
    np.save(tmp_path / "layer.npy", TOKENS)
    lazy = features(np.load(tmp_path / "layer.npy", mmap_mode="r"), "positions", channel_axis=-1, mask=mask)
    assert not isinstance(lazy, np.ndarray)
    for start in range(len(lazy) + 1):
        for stop in range(len(lazy) + 2):
            assert_array_equal(lazy[start:stop], TOKENS[mask == 1][start:stop])


@pytest.mark.parametrize(("dtype", "value"), [(np.float16, 60000), (np.uint8, 255), (np.bool_, 1)])
def test_averages_of_narrow_types_do_not_overflow(dtype, value):
    mean = features(np.full((2, 5000, 3), value, dtype), "mean", channel_axis=-1)
    assert mean.dtype == np.float32
    assert_array_equal(mean, value)


def test_bfloat16():
    torch, ml_dtypes = pytest.importorskip("torch"), pytest.importorskip("ml_dtypes")
    tensor = torch.tensor(TOKENS).bfloat16()
    values = tensor.double().numpy()
    for layer in (tensor, values.astype(ml_dtypes.bfloat16)):
        mean = features(layer, "mean", channel_axis=-1, mask=torch.tensor(MASK).bfloat16())
        assert_allclose(np.asarray(mean), np.mean(values, axis=1, where=MASK[..., None] == 1), rtol=1e-7)


@pytest.mark.parametrize("how", ["flatten", "mean", "first", "last", "positions"])
def test_no_samples(how):
    assert len(features(TOKENS[:0], how, channel_axis=-1, mask=MASK[:0])) == 0


@pytest.mark.parametrize(
    ("layer", "how", "options", "message"),
    [
        (TOKENS, "position", {}, "did you mean 'positions'"),
        (TOKENS, "mean", {}, "channel_axis is needed"),
        (MAPS, "flatten", {"size": 2}, "channel_axis is needed"),
        (TOKENS, "mean", {"channel_axis": -3}, "other than the first"),
        (MAPS, "first", {"channel_axis": 1}, "first token of a sequence"),
        (TOKENS, "first", {"channel_axis": 2, "mask": MASK * [[1], [1], [0], [1]]}, "sample 2 has no position left"),
        (MAPS, "last", {"channel_axis": 1}, "last token of a sequence"),
        (TOKENS, "mean", {"channel_axis": 1, "mask": MASK}, r"mask has shape \(4, 6\).*\(4, 3\)"),
        (TOKENS, "mean", {"channel_axis": 2, "mask": np.where(MASK, 0, -np.inf)}, "only booleans"),
        (TOKENS, "last", {"channel_axis": 2, "mask": MASK * [[1], [1], [0], [1]]}, "sample 2 has no position left"),
        (TOKENS[:, 0], "mean", {"channel_axis": 1, "mask": [1, 0, 1, 1]}, "needs positions"),
        (TOKENS, "mean", {"channel_axis": 2, "segments": MASK / 2}, "whole numbers"),
        (TOKENS, "mean", {"channel_axis": 2, "segments": MASK, "size": 2}, "pass one of them"),
        (MAPS, "mean", {"channel_axis": 1, "size": (2, 2, 2)}, "each axis of the positions"),
        (MAPS, "mean", {"channel_axis": 1, "size": 0}, "positive length"),
    ],
)
def test_bad_values_are_refused(layer, how, options, message):
    with pytest.raises(ValueError, match=message):
        features(layer, how, **options)


@pytest.mark.parametrize(
    ("layer", "message"),
    [(TOKENS * 1j, "complex"), (np.ma.masked_invalid(PADDED), "masked"), (TOKENS.astype(object), "object")],
)
def test_bad_types_are_refused(layer, message):
    with pytest.raises(TypeError, match=message):
        features(layer, "flatten")
