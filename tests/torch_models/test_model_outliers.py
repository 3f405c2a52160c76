"""Outlier tokens are left out by default, before any pooling, and a capture knows its groups and outliers."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import IMAGES, Calls, check_grid, convnet, named, noise, padded
from torch import nn

import layersim as ls
from layersim._cli.program import main
from layersim.torch import capture, compare_models

pytestmark = pytest.mark.filterwarnings("error::layersim.InterpretationWarning")

TEXTS = [torch.randint(1, 30, (6 + i % 4,), generator=torch.Generator().manual_seed(i)) for i in range(40)]
LENGTHS = list(map(len, TEXTS))
GROUPS = np.repeat(np.arange(len(TEXTS)), LENGTHS)


class Sinking(nn.Module):
    """Treats each token alone. In its second layer, the tokens with some ids are huge."""

    def __init__(self, *sinks):
        super().__init__()
        self.embed, self.late = nn.Embedding(30, 32), nn.Linear(32, 24)
        with torch.no_grad():  # they are of ordinary length until `late` magnifies their first feature
            self.embed.weight[:, 0] = 0
            self.embed.weight[list(sinks), 0] = 1
            self.late.weight[:, 0] = 30

    def forward(self, input_ids):
        return self.late(self.embed(input_ids))


@pytest.fixture
def models():
    return Sinking(3, 4), Sinking(5)


def batches(size=7, side="right"):
    return [padded(TEXTS[start : start + size], side) for start in range(0, len(TEXTS), size)]


@torch.no_grad()
def by_hand(model, pool=lambda rows, text: rows):
    layers = {"embed": model.embed, "late": model}
    return {name: np.vstack([pool(layer(text).numpy(), text) for text in TEXTS]) for name, layer in layers.items()}


def among(text, sinks):
    return np.isin(text.numpy(), sinks)


ALL_SINKS = among(torch.cat(TEXTS), [3, 4, 5])


@pytest.mark.parametrize(("size", "side"), [(1, "right"), (7, "left"), (40, "right")])
def test_an_outlier_of_either_model_leaves_every_layer(models, size, side):
    grid = compare_models(*models, batches(size, side))
    check_grid(grid, *(by_hand(model, lambda rows, text: rows[~among(text, [3, 4, 5])]) for model in models))
    assert (grid.n, grid.dropped) == ((~ALL_SINKS).sum(), ALL_SINKS.sum())
    assert grid.models == ("Sinking (model_a)", "Sinking (model_b)")


def test_a_cell_is_the_same_whichever_others_are_asked_for(models):
    whole, one = (compare_models(*models, batches(), pairs=pairs) for pairs in ("all", [("embed", "embed")]))
    assert (one.n, one[0, 0]) == (whole.n, pytest.approx(whole[0, 0], abs=5e-6))
    saved = [capture(model, batches()) for model in models]
    assert ls.compare(*saved, pairs=[("embed", "embed")]).n == whole.n


def test_keeping_them_gives_the_plain_formula_and_a_warning(models):
    with pytest.warns(ls.InterpretationWarning, match='outliers="drop"'):
        grid = compare_models(*models, batches(), measure="cka", outliers="keep")
    check_grid(grid, *map(by_hand, models), debiased=False)
    assert grid.dropped == 0
    assert compare_models(*models, batches(), outliers="drop").dropped == ALL_SINKS.sum()


def test_a_stream_and_a_minibatch_estimate_leave_them_out_too(models):
    expected = compare_models(*models, batches())
    with ls.config(memory="2MB"):
        grids = compare_models(*models, batches(40) * 20, measure=["cka", "minibatch_cka"])
    assert [grid.dropped for grid in grids.values()] == [20 * expected.dropped] * 2
    assert_allclose(grids["minibatch_cka"].values, expected.values, atol=5e-6)


def test_ids_without_a_mask_are_tokens_too(models):
    ids = torch.stack([text[:6] for text in TEXTS])
    grid = compare_models(*models, ids.split(16))
    assert (grid.n + grid.dropped, grid.dropped) == (ids.numel(), among(ids, [3, 4, 5]).sum())
    assert capture(models[0], ids, features="flatten", outliers="keep")["late"].shape == (40, 6 * 24)


def test_a_table_of_categories_keeps_one_row_a_sample():
    model = named(embed=Sinking(3), flat=nn.Flatten(), head=nn.Linear(6 * 24, 4))
    found = capture(model, torch.stack([text[:6] for text in TEXTS]))
    assert ([len(rows) for rows in found.values()], found.outliers.any()) == ([40] * 3, False)


@pytest.mark.parametrize(("how", "pool"), [("mean", lambda rows: rows.mean(0)), ("last", lambda rows: rows[-1])])
def test_they_are_left_out_before_pooling(models, how, pool):
    grid = compare_models(*models, batches(), features=how)
    check_grid(grid, *(by_hand(model, lambda rows, text: pool(rows[~among(text, [3, 4, 5])])) for model in models))
    assert (grid.n, grid.dropped) == (40, ALL_SINKS.sum())
    own = capture(models[1], batches(), features=how)
    assert_allclose(
        own["late"], by_hand(models[1], lambda rows, text: pool(rows[~among(text, [5])]))["late"], atol=1e-6
    )
    assert ls.compare(own, debiased=True).dropped == among(torch.cat(TEXTS), [5]).sum()


def test_other_tokens_lose_their_own_and_a_lost_word_leaves_both(models):
    """The second model spells each word in two tokens, of which only the first can be an outlier."""

    def spelt(text):
        return torch.stack([text, torch.full_like(text, 9)], 1).flatten()

    def words(tokens_a_word):
        return lambda batch: (batch["attention_mask"].cumsum(1) - 1) // tokens_a_word

    @torch.no_grad()
    def second(layer, text):
        tokens = layer(spelt(text)).numpy().reshape(len(text), 2, -1)
        return np.where(among(text, [5])[:, None], tokens[:, 1], tokens.mean(1))[~among(text, [3, 4])]

    texts, options = [TEXTS[:25], TEXTS[25:]], {"segments": (words(1), words(2))}
    options["preprocess"] = (padded, lambda texts: padded(list(map(spelt, texts))))
    a = by_hand(models[0], lambda rows, text: rows[~among(text, [3, 4])])
    b = {
        name: [second(layer, text) for text in TEXTS]
        for name, layer in (("embed", models[1].embed), ("late", models[1]))
    }
    grid = compare_models(*models, texts, **options)
    check_grid(grid, a, {name: np.vstack(rows) for name, rows in b.items()})
    assert grid.dropped == among(torch.cat(TEXTS), [3, 4]).sum()

    means = by_hand(models[0], lambda rows, text: rows[~among(text, [3, 4])].mean(0))
    other_means = {name: [each.mean(0) for each in rows] for name, rows in b.items()}
    check_grid(compare_models(*models, texts, features="mean", **options), means, other_means)


def test_large_rows_of_maps_stay_unless_asked():
    model, images = named(conv=nn.Conv2d(2, 16, 1)), IMAGES.clone()
    images[:, :, 0, 0] = 200
    options = {"features": "positions", "channel_axis": 1}
    with pytest.warns(ls.InterpretationWarning, match='rows 0, 64, .*outliers="drop"'):
        assert compare_models(model, None, images.split(16), **options).dropped == 0
    assert compare_models(model, None, images.split(16), outliers="drop", **options).dropped >= 50


def test_whole_samples_are_judged_among_all_when_asked():
    model, images = convnet(), IMAGES.clone()
    images[[7, 30]] *= 1000
    with pytest.warns(ls.InterpretationWarning, match='rows 7, 30: .*outliers="drop"'):
        compare_models(model, None, images.split(4))
    grid = compare_models(model, None, images.split(4), outliers="drop")
    assert (grid.n, grid.dropped) == (48, 2)
    with pytest.raises(ValueError, match="leave measure= out"):
        compare_models(model, None, images.split(4), outliers="drop", measure="minibatch_cka")


@pytest.fixture(params=["held", "pickled", "saved", "loaded", "folder"])
def captures(request, models, tmp_path):
    folders = [tmp_path / name for name in "ab"]
    held = request.param in ("held", "pickled")
    found = [capture(model, batches(), save=None if held else to) for model, to in zip(models, folders, strict=True)]
    if request.param == "pickled":
        return pickle.loads(pickle.dumps(found))
    return (
        folders
        if request.param == "folder"
        else list(map(ls.Activations.load, folders))
        if request.param == "loaded"
        else found
    )


def test_compare_leaves_out_a_captures_outliers(models, captures):
    grid = ls.compare(*captures, debiased=True)
    assert_allclose(grid.values, compare_models(*models, batches()).values, atol=5e-6)
    assert grid.dropped == ALL_SINKS.sum()
    with pytest.warns(ls.InterpretationWarning, match='outliers="drop"'):
        assert ls.compare(*captures, outliers="keep").n == len(GROUPS)


@pytest.mark.parametrize("call", [ls.permutation_test, ls.bootstrap])
def test_resampling_takes_a_captures_groups_and_outliers(captures, call):
    a, b = (each if isinstance(each, dict) else ls.Activations.load(each) for each in captures)
    assert_array_equal(a.groups, GROUPS)
    assert_array_equal(a.outliers | b.outliers, ALL_SINKS)
    assert call(*captures).grid.dropped == ALL_SINKS.sum()
    expected = call(a["late"][~ALL_SINKS], b["embed"][~ALL_SINKS], groups=GROUPS[~ALL_SINKS])
    assert repr(call(a.select("late"), b.select("emb*"))) == repr(expected)


def test_a_plain_side_loses_the_captures_outliers_too(models):
    saved, recording = capture(models[1], batches()), noise(len(GROUPS), 5).numpy()
    grid = ls.compare(saved.copy(), recording, debiased=True)
    check_grid(grid, {name: rows[~saved.outliers] for name, rows in saved.items()}, {"0": recording[~saved.outliers]})


def test_a_layer_that_was_cut_is_a_plain_array(models):
    saved = capture(models[0], batches(), layers="late")
    saved["late"] = saved["late"][:200]
    with pytest.warns(ls.InterpretationWarning, match='outliers="drop"'):
        assert ls.compare(saved).n == 200


def test_captures_of_samples_in_another_order_are_refused(models):
    with pytest.raises(ValueError, match=r"row 6 is from sample 1 .* but from sample 0.*same order"):
        ls.compare(capture(models[0], padded(TEXTS)), capture(models[0], padded(TEXTS[::-1])))


def test_a_saved_layer_that_no_longer_fits_its_rows_is_refused(models, tmp_path):
    late = np.array(capture(models[0], batches(), layers="late", save=tmp_path)["late"])
    np.save(tmp_path / "late.npy", late[:100])
    with pytest.raises(ValueError, match=r"late\.npz describes 300 rows, but its layer now has 100: delete it"):
        ls.Activations.load(tmp_path)
    (tmp_path / "rows" / "late.npz").unlink()
    assert not ls.Activations.load(tmp_path).outliers.any()


def test_whole_samples_save_nothing_but_their_layers(tmp_path):
    saved = capture(
        Calls(lambda self, x: self.act(x), act=nn.Tanh()), IMAGES.split(16), layers=["act", ""], save=tmp_path
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["(output).npy", "act.npy"]
    assert sorted(ls.Activations.load(tmp_path)) == sorted(saved) == ["", "act"]
    assert_array_equal(saved.groups, np.arange(50))


def test_a_stream_of_captures_leaves_out_their_outliers(models):
    streams = [ls.Stream(), ls.Stream()]
    for number, batch in enumerate(batches()):
        streams[number % 2].update(*(capture(model, batch) for model in models))
    grid = pickle.loads(pickle.dumps(sum(streams))).compare(debiased=True)
    assert_allclose(grid.values, compare_models(*models, batches()).values, atol=5e-6)
    assert grid.dropped == ALL_SINKS.sum()


def test_the_command_line_leaves_out_a_saved_captures_outliers(models, tmp_path, capsys):
    for model, name in zip(models, "ab", strict=True):
        capture(model, batches(), save=tmp_path / name)

    def command(*arguments):
        assert main(["compare", *map(str, arguments), "--debiased", "--json", "--verify"]) == 0
        output = capsys.readouterr()
        return json.loads(output.out)[0], output.err

    expected, (grid, messages) = compare_models(*models, batches()), command(tmp_path / "a", tmp_path / "b")
    assert_allclose(grid["values"], expected.values, atol=5e-6)
    assert (grid["dropped"], "warning" in messages) == (expected.dropped, False)
    assert command(tmp_path / "a" / "embed.npy", tmp_path / "b", "--layers-b", "late")[0]["n"] == expected.n
    assert command(tmp_path / "a", "--outliers", "keep")[0]["n"] == len(GROUPS)

    shutil.rmtree(tmp_path / "a" / "rows")  # as the first release saved it
    grid, messages = command(tmp_path / "a")
    assert (grid["dropped"], "--outliers drop" in messages) == (0, True)
    grid, messages = command(tmp_path / "a", "--outliers", "drop")
    assert (grid["dropped"], "warning" in messages) == (among(torch.cat(TEXTS), [3, 4]).sum(), False)


@pytest.mark.parametrize("features", [None, "mean"])
@pytest.mark.parametrize("size", [1, 42])
def test_a_text_of_one_token_is_judged_beside_the_others(models, features, size):
    def grid(texts):
        parts = [padded(texts[start : start + size]) for start in range(0, len(texts), size)]
        return compare_models(*models, parts, features=features)

    ordinary, huge = torch.tensor([9]), torch.tensor([3])
    found, expected = grid([*TEXTS, ordinary, huge]), grid([*TEXTS, ordinary])
    assert (found.n, found.dropped) == (expected.n, expected.dropped + 1)
    assert_allclose(found.values, expected.values, atol=5e-6)


def test_lone_tokens_that_came_too_early_to_judge_are_warned_of(models):
    lone = padded([torch.tensor([3])])
    with pytest.warns(ls.InterpretationWarning, match="only texts of one token.*put a longer text first"):
        capture(models[0], [lone, *batches()])
    assert capture(models[0], [*batches(), lone]).outliers[-1]
