"""What `capture` and `compare_models` refuse."""

import pytest
import torch
from tiny_models import IMAGES, TEXTS, Calls, Reader, X, convnet, deep, mlp, named, padded
from torch import nn
from torch.utils.data import TensorDataset

from layersim.torch import capture, compare_models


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
