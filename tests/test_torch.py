"""`capture` and `compare_models` on tiny models, against activations taken by hand."""

import collections
import copy
import errno
import re
import shutil
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import layersim as ls

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402

from layersim.torch import capture, compare_models  # noqa: E402


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


X, IMAGES, LABELS = noise(50, 6), noise(50, 2, 8, 8), torch.arange(50) % 3


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def named(**modules):
    return nn.Sequential(collections.OrderedDict(modules))


def mlp(width=8):
    return named(fc1=nn.Linear(6, width), relu=nn.ReLU(), drop=nn.Dropout(), fc2=nn.Linear(width, 3))


def convnet(channels=4):
    return named(
        conv=nn.Conv2d(2, channels, 3, padding=1),
        relu=nn.ReLU(inplace=True),
        norm=nn.BatchNorm2d(channels),
        pool=nn.MaxPool2d(2),
        flat=nn.Flatten(),
        head=nn.Linear(16 * channels, 3),
    )


class Calls(nn.Module):
    """A module whose forward pass is `function(self, x)`."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.function(self, x)


class Reader(nn.Module):
    """Treats each token alone, so that padding changes no other token's activations."""

    def __init__(self, width=5):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(30, width), nn.Linear(width, 7), nn.Linear(7, 2)

    def forward(self, input_ids):
        return self.head(self.mix(self.embed(input_ids).tanh())[:, 0])


TEXTS = [torch.randint(1, 30, (2 + i * 5 % 7,), generator=torch.Generator().manual_seed(i)) for i in range(21)]


def padded(texts, side="right"):
    ids = nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "label": torch.zeros(len(ids)), "source": "a book"}


TEXT_BATCHES = [TEXTS[start : start + 2] for start in range(0, 21, 2)]


@torch.no_grad()
def by_hand(model, x):
    """The outputs of a Sequential's modules in eval mode, without those that only repeat their input."""
    outputs = {}
    for name, module in copy.deepcopy(model).eval().named_children():
        x = module(x)
        outputs[name] = x.clone().numpy()
    return {name: output for name, output in outputs.items() if name not in ("drop", "flat")}


def check_grid(grid, a, b, measure="cka", **options):
    reference = getattr(ls.reference, measure)
    expected = [[reference(x, y, **options) for y in b.values()] for x in a.values()]
    assert (grid.rows, grid.columns) == (tuple(a), tuple(b))
    assert_allclose(grid.values, expected, atol=5e-6, rtol=0, equal_nan=False)


def untouched(model):
    return not any(module._forward_hooks for module in model.modules()) and all(
        p.grad is None for p in model.parameters()
    )


# Batches


@pytest.mark.parametrize(
    "batches",
    [
        X.split(16),
        X,
        list(X.numpy().reshape(5, 10, 6)),
        DataLoader(TensorDataset(X, LABELS), batch_size=7),
        DataLoader(TensorDataset(X), batch_size=1),
        [{"input": part, "label": 0} for part in X.split(16)],
        [((part,), None) for part in X.split(16)],
        [X[:0], X[:48], X[:0], X[48:].clone().requires_grad_()],
    ],
    ids=["tensors", "one tensor", "arrays", "pairs", "singles", "dicts", "arguments", "empty and short"],
)
def test_forms_of_batches(batches):
    a, b = mlp(), mlp(12)
    grid = compare_models(a, b, batches)
    check_grid(grid, by_hand(a, X), by_hand(b, X))
    assert grid.n == 50


def test_a_model_that_takes_the_whole_dict():
    model = Calls(lambda self, batch: self.fc(batch["values"]), fc=nn.Linear(6, 2))
    assert_allclose(capture(model, [{"values": X}])["fc"], model.fc(X).detach())


def test_a_shuffling_loader_and_training_mode():
    a, b = convnet().train(), nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(128, 9)).train()
    a.pool.eval()
    before = copy.deepcopy(a.state_dict())
    grid = compare_models(a, b, DataLoader(TensorDataset(IMAGES, LABELS), batch_size=8, shuffle=True))
    check_grid(grid, by_hand(a, IMAGES), {"2": by_hand(b, IMAGES)["2"]})
    assert [module.training for module in a.modules()] == [True, True, True, True, False, True, True]
    assert all(torch.equal(value, before[key]) for key, value in a.state_dict().items())
    assert untouched(a)


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_models_are_restored_after_an_error(failure):
    def fail(self, x):
        if len(x) < 16:
            raise failure
        return self.fc(x)

    a, b = mlp().train(), Calls(fail, fc=nn.Linear(6, 2)).train()
    with pytest.raises(failure):
        compare_models(a, b, X.split(16))
    assert all(module.training for module in [*a.modules(), *b.modules()])
    assert untouched(a)
    assert untouched(b)
    assert torch.is_grad_enabled()


def test_work_in_place_reaches_neither_the_other_model_nor_the_data():
    a, b, x = named(relu=nn.ReLU(inplace=True)), named(tanh=nn.Tanh()), X.clone()
    grid = compare_models(a, b, x.split(16), preprocess=(lambda batch: batch.sub_(1), None))
    check_grid(grid, {"relu": (X - 1).relu().numpy()}, {"tanh": X.tanh().numpy()})
    assert torch.equal(x, X)


def test_a_shared_random_preprocess_gives_both_models_the_same_batch():
    model = mlp()
    assert_allclose(compare_models(model, model, X.split(16), preprocess=torch.randn_like).diagonal(), 1, atol=1e-6)


def test_a_model_against_itself():
    model = mlp()
    check_grid(compare_models(model, None, iter(X.split(16))), by_hand(model, X), by_hand(model, X))


def test_bfloat16():
    model = mlp().bfloat16()
    found = capture(model, X.split(16), preprocess=lambda batch: batch.bfloat16())["fc1"]
    assert found.dtype == np.float32
    assert_array_equal(found, torch.cat([model.fc1(part) for part in X.bfloat16().split(16)]).detach().float())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_models_on_different_devices():
    model = Reader()
    grid = compare_models(model, copy.deepcopy(model).cuda(), TEXT_BATCHES, preprocess=padded, features="mean")
    assert_allclose(grid.diagonal(), 1, atol=1e-5)


# Layers


def test_an_in_place_relu_leaves_the_captured_convolution_alone():
    model = convnet()
    found = capture(model, IMAGES.split(16))["conv"]
    assert found.min() < 0
    assert_allclose(found, by_hand(model, IMAGES)["conv"].reshape(50, -1), atol=1e-6)


def deep():
    def block():
        return Calls(lambda self, x: x + self.up(self.down(x).relu()), down=nn.Linear(6, 2), up=nn.Linear(2, 6))

    def forward(self, x):
        x = self.stem(x)
        for each in self.blocks:
            x = each(x)
        return self.head(x.relu())

    blocks = nn.ModuleList([block(), block()])
    return Calls(forward, head=nn.Linear(6, 3), blocks=blocks, stem=nn.Tanh(), spare=nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (None, ["blocks.0", "blocks.1"]),
        ("head", ["head"]),
        ("", ["output"]),
        (["head", "stem"], ["head", "stem"]),
        ("blocks.*", ["blocks.0", "blocks.1"]),
        ("*", ["stem", "blocks.0", "blocks.1", "head"]),
        (["*.up", nn.Tanh], ["stem", "blocks.0.up", "blocks.1.up"]),
        (re.compile(r"blocks\.1.*"), ["blocks.1.down", "blocks.1.up", "blocks.1"]),
        (nn.Linear, ["blocks.0.down", "blocks.0.up", "blocks.1.down", "blocks.1.up", "head"]),
        (lambda name, module: getattr(module, "out_features", 0) == 2, ["blocks.0.down", "blocks.1.down"]),
    ],
)
def test_choosing_layers(layers, expected):
    assert list(capture(deep(), X, layers=layers)) == expected


def test_default_layers_of_other_shapes_of_model():
    assert list(capture(nn.Linear(6, 2), X)) == ["output"]
    assert list(capture(nn.DataParallel(mlp()), X)) == ["fc1", "relu", "fc2"]
    assert list(capture(named(fc=nn.utils.parametrizations.weight_norm(nn.Linear(6, 6))), X)) == ["fc"]
    stages = nn.Sequential(nn.Sequential(*deep().blocks), nn.Sequential(*deep().blocks), nn.Linear(6, 2))
    assert list(capture(stages, X)) == ["0.0", "0.1", "1.0", "1.1", "2"]


def test_each_model_has_its_own_layers():
    assert compare_models(mlp(), deep(), X, layers=("fc?", "head")).shape == (2, 1)
    assert compare_models(mlp(), mlp(), X, layers=(["fc1"], None)).shape == (1, 3)
    assert compare_models(mlp(), mlp(), X, layers=["fc1", "fc2"]).shape == (2, 2)


@pytest.mark.parametrize("wrap", [lambda y: (y, -y), lambda y: [None, (y,)], lambda y: {"loss": y.sum(), "hidden": y}])
def test_a_tuple_or_a_dict_gives_its_first_tensor(wrap):
    model = named(odd=Calls(lambda _, x: wrap(2 * x)))
    assert_array_equal(capture(model, X)["odd"], 2 * X)


def test_a_module_that_runs_twice_gives_two_layers():
    found = capture(Calls(lambda self, x: self.act(self.act(x)), act=nn.Tanh()), X.split(16), layers="act")
    assert list(found) == ["act", "act#2"]
    assert_allclose(found["act#2"], X.tanh().tanh(), atol=1e-6)


@pytest.mark.parametrize("batch_size", [4, 8])
def test_modules_that_put_time_first(batch_size):
    model, x = Calls(lambda self, x: self.rnn(x.transpose(0, 1)), rnn=nn.GRU(16, 3)), IMAGES.reshape(50, 8, 16)
    found = capture(model, x.split(batch_size), features="last", channel_axis=-1)
    assert_allclose(found["rnn"], model(x)[1][0].detach(), atol=1e-6)


def test_a_transformer_encoder_with_padding():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 8, batch_first=True), 2)
    x, padding = IMAGES.reshape(50, 8, 16), torch.arange(8) >= 2 + LABELS[:, None]
    found = capture(encoder, {"src": x, "src_key_padding_mask": padding}, mask=lambda b: ~b["src_key_padding_mask"])
    assert_allclose(found["layers.1"], encoder.eval()(x, src_key_padding_mask=padding)[~padding].detach(), atol=1e-5)


# Maps and tokens


def test_maps_of_different_sizes_position_by_position():
    a, b = convnet(), convnet(5)
    grid = compare_models(
        a, b, IMAGES.split(16), layers=(["conv"], ["pool"]), features="positions", channel_axis=1, size=(4, 4)
    )
    pooled = by_hand(a, IMAGES)["conv"].reshape(50, 4, 4, 2, 4, 2).mean((3, 5))
    maps = {"conv": pooled}, {"pool": by_hand(b, IMAGES)["pool"]}
    check_grid(grid, *({name: x.transpose(0, 2, 3, 1).reshape(800, -1) for name, x in side.items()} for side in maps))


@torch.no_grad()
def read(model, pool=lambda rows: rows):
    """Each text alone, with no padding."""
    embedded = [model.embed(text) for text in TEXTS]
    outputs = {"embed": embedded, "mix": [model.mix(each.tanh()) for each in embedded]}
    return {name: np.vstack([pool(each.numpy()) for each in texts]) for name, texts in outputs.items()}


def test_padding_is_left_out_by_the_attention_mask():
    a, b = Reader(), Reader(9)
    grid = compare_models(a, b, TEXT_BATCHES, preprocess=(padded, lambda texts: padded(texts, "left")))
    check_grid(grid, read(a), read(b))
    assert grid.n == sum(map(len, TEXTS))


@pytest.mark.parametrize(
    ("options", "pool"),
    [
        ({"features": "mean"}, lambda rows: rows.mean(0)),
        ({"features": "last"}, lambda rows: rows[-1]),
        ({"mask": lambda batch: torch.arange(batch["input_ids"].shape[1])[None] > 0}, lambda rows: rows[1:]),
        (
            {"segments": lambda batch: (torch.arange(batch["input_ids"].shape[1])[None] > 0).long()},
            lambda rows: [rows[0], rows[1:].mean(0)],
        ),
    ],
    ids=["mean", "last", "mask", "segments"],
)
def test_other_rows_of_padded_tokens(options, pool):
    a, b = Reader(), Reader(9)
    grid = compare_models(a, b, map(padded, TEXT_BATCHES), layers=["embed", "mix"], **options)
    check_grid(grid, read(a, pool), read(b, pool))


def test_a_mask_of_samples():
    model, kept = mlp(), LABELS > 0
    found = capture(model, DataLoader(TensorDataset(X, LABELS), batch_size=7), mask=lambda batch: batch[1] > 0)
    assert_allclose(found["fc2"], by_hand(model, X[kept])["fc2"], atol=1e-6)


def test_the_attention_mask_can_be_ignored():
    assert capture(Reader(), padded(TEXTS), mask=False)["embed"].shape == (21, 8 * 5)


@pytest.mark.parametrize(
    "other", [lambda text: 30 - text, lambda text: text.repeat_interleave(2)], ids=["ids", "counts"]
)
def test_different_tokens_are_refused_unless_pooled(other):
    preprocess = (padded, lambda texts: padded([other(text) for text in texts]))
    with pytest.raises(ValueError, match=r"tokens differ.*segments"):
        compare_models(Reader(), Reader(), TEXT_BATCHES, preprocess=preprocess)
    assert compare_models(Reader(), Reader(), TEXT_BATCHES, preprocess=preprocess, features="mean").n == 21


def test_hugging_face_models():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=30, n_embd=8, n_layer=3, n_head=2, bos_token_id=0, eos_token_id=0)
    gpt2 = transformers.GPT2Model(config)
    found = capture(gpt2, map(padded, TEXT_BATCHES), layers=["wpe", "h.*"])
    with torch.no_grad():
        expected = torch.cat([gpt2.eval()(text[None], output_hidden_states=True).hidden_states[2][0] for text in TEXTS])
    assert_allclose(found["h.1"], expected, atol=1e-6)
    assert len(found["wpe"]) == len(expected)
    assert list(capture(gpt2, padded(TEXTS))) == ["h.0", "h.1", "h.2"]

    config = transformers.ResNetConfig(num_channels=2, embedding_size=4, hidden_sizes=[8, 8], depths=[1, 2])
    blocks = [f"encoder.stages.{stage}.layers.{layer}" for stage, layer in ("00", "10", "11")]
    assert list(capture(transformers.ResNetModel(config), {"pixel_values": IMAGES})) == blocks


def test_a_decoder_goes_by_its_own_mask():
    transformers = pytest.importorskip("transformers")
    model = transformers.T5Model(transformers.T5Config(vocab_size=30, d_model=8, d_kv=4, d_ff=8, num_layers=2))
    source, target = padded(TEXTS), padded(TEXTS[::-1])
    batch = {key: source[key] for key in ("input_ids", "attention_mask")}
    batch |= {f"decoder_{key}": target[key] for key in batch}
    found = capture(model, batch, layers=["encoder", "decoder"])
    with torch.no_grad():
        output = model.eval()(**batch)
    assert_allclose(found["encoder"], output.encoder_last_hidden_state[source["attention_mask"] == 1], atol=1e-6)
    assert_allclose(found["decoder"], output.last_hidden_state[target["attention_mask"] == 1], atol=1e-6)


# Measures


def test_several_measures_and_chosen_pairs():
    a, b = mlp(), mlp(12)
    options = {"measure": ["cka", "cca", "neighborhood_overlap"], "pairs": [("fc2", "relu")], "k": 5}
    grids, expected = compare_models(a, b, X, **options), ls.compare(by_hand(a, X), by_hand(b, X), **options)
    assert list(grids) == list(expected)
    for name, grid in grids.items():
        assert_allclose(grid.values, expected[name].values, atol=5e-6)


def test_a_dead_layer_is_named_and_spoils_only_its_cells():
    model = mlp()
    nn.init.zeros_(model.fc2.weight)
    for measure in ("cka", "minibatch_cka"):
        with pytest.warns(ls.UndefinedScoreWarning, match="layer 'fc2' of model_b is constant"):
            grid = compare_models(mlp(), model, X.split(16), measure=measure)
        assert_array_equal(np.isnan(grid.values), [[False, False, True]] * 3)


@pytest.mark.parametrize(("batch_size", "groups"), [(20, [20, 20, 10]), (16, [16, 16, 18]), (3, [6] * 7 + [8])])
def test_minibatch_cka(batch_size, groups):
    a, b = mlp(), mlp(12)

    def hsic(x, y):
        parts = (np.split(layer, np.cumsum(groups)[:-1]) for layer in (x, y))
        return np.mean([ls.reference.hsic(*pair, debiased=True) for pair in zip(*parts, strict=True)])

    rows, columns = by_hand(a, X).values(), by_hand(b, X).values()
    expected = [[hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y)) for y in columns] for x in rows]
    grids = compare_models(a, b, X.split(batch_size), measure=["minibatch_cka", "cka"])
    assert_allclose(grids["minibatch_cka"].values, expected, atol=5e-6)
    check_grid(grids["cka"], by_hand(a, X), by_hand(b, X))


def cross_entropy(output, batch):
    return nn.functional.cross_entropy(output, batch[1], reduction="none")


PAIRS = list(zip(IMAGES.split(16), LABELS.split(16), strict=True))


@pytest.mark.parametrize("frozen", [False, True])
def test_gradients_are_each_samples_own(frozen):
    model = convnet().requires_grad_(not frozen)
    with torch.inference_mode(frozen):
        found = capture(model, PAIRS, loss=cross_entropy)
    assert untouched(model)
    for i in (0, 20, 49):
        maps = model.conv(IMAGES[i : i + 1]).detach().requires_grad_()
        (expected,) = torch.autograd.grad(
            cross_entropy(model[1:].eval()(maps.clone()), (None, LABELS[i : i + 1])), maps
        )
        assert_allclose(found.gradients["conv"][i], expected.flatten(), atol=1e-6)
        assert_allclose(found["conv"][i], maps.detach().flatten(), atol=1e-6)


def test_gradient_cka():
    a, b = convnet(), convnet(5)
    x, y = (capture(model, PAIRS, loss=cross_entropy) for model in (a, b))
    grid = compare_models(a, b, PAIRS, measure="gradient_cka", loss=cross_entropy, pairs="matched")
    expected = [ls.reference.gradient_cka(x[name], y[name], x.gradients[name], y.gradients[name]) for name in x]
    assert_allclose(grid.diagonal(), expected, atol=5e-6)


# Memory and files


def watching(batches, folder, seen):
    """The same batches, noting which files the folder holds before each."""
    for batch in batches:
        seen.update(path for path in folder.rglob("*") if path.is_file())
        yield batch


@pytest.mark.parametrize(("measure", "options"), [("cka", {}), ("cka", {"debiased": True}), ("procrustes", {})])
def test_many_samples_are_streamed_in_bounded_memory(tmp_path, measure, options):
    a, b, x, seen = mlp(32), mlp(48), noise(30_000, 6), set()
    tracemalloc.start()
    try:
        with ls.config(memory="4MB"):
            batches = watching(x.split(500), tmp_path, seen)
            grid = compare_models(a, b, batches, measure=measure, spill_dir=tmp_path, **options)
        assert tracemalloc.get_traced_memory()[1] < 4e6  # the rows are 20 MB
    finally:
        tracemalloc.stop()
    assert not seen
    assert_allclose(grid.values, ls.compare(by_hand(a, x), by_hand(b, x), measure=measure, **options), atol=5e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_wide_layers_are_spilled_and_cleaned_up(tmp_path, kernel):
    a, b, seen = convnet(400), convnet(300), set()
    with ls.config(memory="16MB"):
        grid = compare_models(a, b, watching(IMAGES.split(4), tmp_path, seen), kernel=kernel, spill_dir=tmp_path)
    assert len(seen) == 10
    assert not any(tmp_path.iterdir())
    assert_allclose(grid.values, ls.compare(by_hand(a, IMAGES), by_hand(b, IMAGES), kernel=kernel), atol=5e-6)


def test_a_spill_is_cleaned_up_after_an_error(tmp_path):
    seen = set()
    with ls.config(memory="4MB"), pytest.raises(TypeError, match="holds no tensor"):
        compare_models(convnet(400), None, watching([IMAGES, "text"], tmp_path, seen), spill_dir=tmp_path)
    assert seen
    assert not any(tmp_path.iterdir())


def test_a_small_disk_is_refused_at_the_first_batch(tmp_path, monkeypatch):
    usage, model, calls = shutil.disk_usage(tmp_path), convnet(400), []
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**7))
    model.register_forward_hook(lambda *_: calls.append(1))
    with ls.config(memory="4MB"), pytest.raises(OSError, match=r"16.6 MB.*10 MB free.*spill_dir") as refusal:
        compare_models(model, None, IMAGES.split(5), spill_dir=tmp_path)
    assert refusal.value.errno == errno.ENOSPC
    with pytest.raises(OSError, match="10 MB free"):
        capture(model, IMAGES.split(5), save=tmp_path / "saved")
    assert len(calls) == 2
    assert not any(tmp_path.iterdir())


def test_capture_refuses_more_than_memory_holds():
    with ls.config(memory="4MB"), pytest.raises(MemoryError, match=r"16.6 MB.*save="):
        capture(convnet(400), IMAGES.split(5))


def test_saving(tmp_path):
    model = convnet()
    held, saved = (capture(model, PAIRS, loss=cross_entropy, save=folder) for folder in (None, tmp_path / "a" / "b"))
    assert list(saved) == list(held)
    for name in held:
        assert isinstance(saved[name], np.memmap)
        assert_array_equal(np.load(tmp_path / "a" / "b" / f"{name}.npy"), held[name])
        assert_array_equal(np.load(tmp_path / "a" / "b" / "gradients" / f"{name}.npy"), held.gradients[name])


def test_a_layers_name_cannot_lead_out_of_the_folder(tmp_path):
    capture(named(**{"/up/and out": nn.Tanh()}), X, save=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["%2Fup%2Fand out.npy"]


def test_saving_overwrites_nothing_and_leaves_nothing_half_done(tmp_path):
    with pytest.raises(RuntimeError):
        capture(mlp(), [X, X[:, 1:]], save=tmp_path)
    assert not any(tmp_path.iterdir())
    (tmp_path / "fc1.npy").write_text("earlier work")
    with pytest.raises(FileExistsError, match="empty folder"):
        capture(mlp(), X, save=tmp_path)
    assert (tmp_path / "fc1.npy").read_text() == "earlier work"


# Refusals


def sometimes():
    return Calls(lambda self, x: self.act(self.act(x) if len(x) < 16 else x), act=nn.Tanh())


@pytest.mark.parametrize(
    ("make", "batches", "options", "error", "message"),
    [
        (mlp, X, {"layers": "fc3"}, ValueError, "model_a: unknown layer 'fc3': did you mean 'fc"),
        (mlp, X, {"layers": nn.Conv2d}, ValueError, "no layer matches.*Linear, ReLU"),
        (mlp, X, {"layers": ("fc1", "fc2")}, ValueError, "ambiguous"),
        (mlp, X, {"layers": [["fc1"], ["fc2"]]}, TypeError, "tuple of two"),
        (mlp, X, {"layers": []}, ValueError, "empty"),
        (deep, X, {"layers": ["head", "spare"]}, ValueError, "'spare'.*never ran"),
        (deep, X, {"layers": "blocks"}, ValueError, "'blocks'.*never ran"),
        (sometimes, X.split(16), {}, ValueError, "'act#2' runs for some batches only"),
        (lambda: named(odd=Calls(lambda _, x: None)), X, {}, ValueError, "'odd'.*no tensor"),
        (lambda: named(odd=Calls(lambda _, x: x.T)), X, {"layers": "odd"}, ValueError, r"'odd'.*\(6, 50\)"),
        (lambda: named(odd=Calls(lambda _, x: 1j * x)), X, {}, TypeError, "'odd'.*complex"),
        (lambda: named(act=nn.Tanh()), [X, X[:, 1:]], {}, ValueError, "'act' has 5 features.*had 6"),
        (convnet, IMAGES, {"features": "mean"}, ValueError, "'conv'.*channel_axis"),
        (convnet, IMAGES, {"features": "positions", "channel_axis": 1, "layers": "*o*"}, ValueError, "64 rows.*size="),
        (Reader, padded(TEXTS), {"layers": ["mix", "head"]}, ValueError, "but 1 in layer 'head'"),
        (mlp, X, {"preprocess": (None, lambda x: x[1:])}, ValueError, "50 and 49 samples"),
        (mlp, [], {}, ValueError, "no samples"),
        (mlp, TensorDataset(X), {}, TypeError, "DataLoader"),
        (mlp, [["a text"]], {}, TypeError, "preprocess"),
        (mlp, X, {"mask": torch.ones(50)}, TypeError, "mask must be a function"),
        (mlp, X, {"pairs": [("fc1", "fc")]}, ValueError, "did you mean"),
        (mlp, X[:3], {"measure": "minibatch_cka"}, ValueError, "at least 4"),
        (lambda: torch.tanh, X, {}, TypeError, "model_a must be a torch.nn.Module"),
        # None for the batches shows that these are refused before any is read.
        (mlp, None, {"measure": "minibatch"}, ValueError, "did you mean 'minibatch_cka'"),
        (mlp, None, {"layer": "fc1"}, TypeError, "did you mean 'layers'"),
        (mlp, None, {"kernel": "rfb"}, ValueError, "did you mean 'rbf'"),
        (mlp, None, {"features": "means"}, ValueError, "did you mean 'mean'"),
        (mlp, None, {"measure": "gradient_cka"}, TypeError, "needs loss="),
        (mlp, None, {"spill_dir": "no/such/folder"}, NotADirectoryError, "spill_dir"),
    ],
)
def test_refusals(make, batches, options, error, message):
    with pytest.raises(error, match=message):
        compare_models(make(), make(), batches, **options)


def test_losses_that_give_no_per_sample_gradient_are_refused():
    with pytest.raises(ValueError, match="reduction='none'"):
        capture(mlp(), X, loss=lambda output, _: output.mean())
    model = Calls(lambda self, x: [self.used(x), self.aside(x)][0], used=nn.Tanh(), aside=nn.Tanh())
    with pytest.raises(ValueError, match="does not depend on layer 'aside'"):
        capture(model, X, loss=lambda output, _: output.sum(1))
