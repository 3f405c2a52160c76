"""Where captured activations are kept, and how much memory that takes."""

import errno
import shutil
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import IMAGES, PAIRS, X, by_hand, convnet, cross_entropy, mlp, named, noise
from torch import nn

import layersim as ls
from layersim.torch import capture, compare_models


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
        grid = compare_models(
            a, b, watching(IMAGES.split(4), tmp_path, seen), measure="cka", kernel=kernel, spill_dir=tmp_path
        )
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


def test_a_spilled_layer_may_widen_its_type_between_batches(tmp_path):
    model, x, seen = nn.Sequential(nn.Identity(), nn.ReLU()), noise(90, 20_000), set()
    batches = [x[:30].bfloat16(), x[30:60], x[60:].double()]
    with ls.config(memory="4MB"):
        grid = compare_models(model, None, watching(batches, tmp_path, seen), layers=["0", "1"], spill_dir=tmp_path)
    assert seen
    rows = np.concatenate([batch.double().numpy() for batch in batches])
    assert grid[0, 1] == pytest.approx(ls.reference.cka(rows, np.maximum(rows, 0), debiased=True), abs=1e-10)
