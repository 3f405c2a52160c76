"""`layersim.torch.cka`: the score of `layersim.cka`, with a gradient that is right and always finite."""

import numpy as np
import pytest
import torch
from support import related

import layersim as ls
from layersim.torch import cka

KERNELS = [{}, {"kernel": "rbf"}, {"kernel": "rbf", "bandwidth": 0.1}, {"kernel": "rbf", "sigma": 300.0}]
each_form = pytest.mark.parametrize(
    "options", [kernel | {"debiased": debiased} for kernel in KERNELS for debiased in (False, True)], ids=str
)
# Linear kernels take the features of the first shape, and the samples of the second.
each_shape = pytest.mark.parametrize("shape", [(61, 5, 7), (20, 40, 30)], ids=str)


def tensors(*arrays, dtype=torch.float32):
    return [torch.tensor(each, dtype=dtype, requires_grad=True) for each in arrays]


def with_gradients(x, y, **options):
    score = cka(x, y, **options)
    return score, *torch.autograd.grad(score, (x, y))


@each_form
@each_shape
@pytest.mark.parametrize(("dtype", "within"), [(torch.float64, 1e-10), (torch.float32, 5e-6), (torch.bfloat16, 5e-6)])
def test_it_is_the_score_of_the_arrays(options, shape, dtype, within):
    x, y = tensors(*related(*shape), dtype=dtype)
    score = cka(x, y, **options)
    assert (score.shape, score.dtype) == ((), torch.promote_types(dtype, torch.float32))
    assert score.item() == pytest.approx(ls.cka(x.detach().double(), y.detach().double(), **options), abs=within)


@each_shape
@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_offsets_scales_and_outliers(shape, kernel, debiased):
    x, y = related(*shape)
    x[0] *= 1000
    for layers in (x, y + 1e4), (x * 1e25, y * 1e-25):
        first, second = tensors(*layers)
        expected = ls.cka(first.detach(), second.detach(), kernel=kernel, debiased=debiased)
        score, *gradients = with_gradients(first, second, kernel=kernel, debiased=debiased)
        assert score.item() == pytest.approx(expected, abs=5e-6)
        assert all(each.isfinite().all() and each.any() for each in gradients)


@each_form
@pytest.mark.parametrize("shape", [(9, 2, 3), (6, 4, 5)], ids=str)
def test_the_gradient_is_that_of_finite_differences(options, shape):
    assert torch.autograd.gradcheck(lambda x, y: cka(x, y, **options), tensors(*related(*shape), dtype=torch.float64))


@each_form
@each_shape
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing(options, shape, dtype):
    x, y = tensors(*(300 * each for each in related(*shape)), dtype=dtype)
    plain = with_gradients(x, y, **options)
    with torch.autocast("cpu", dtype):
        score = cka(x, y, **options)
    for cast, expected in zip((score, *torch.autograd.grad(score, (x, y))), plain, strict=True):
        assert cast.isfinite().all()
        assert torch.equal(cast, expected)


@pytest.mark.parametrize("debiased", [False, True])
@pytest.mark.parametrize(("kernel", "n"), [("linear", 6), ("linear", 100_000), ("rbf", 100)])
def test_a_backward_pass_inside_autocast(kernel, n, debiased):
    options = {"kernel": kernel, "debiased": debiased}
    x, y = tensors(*(np.tanh(3 * (each - 1)) for each in related(n, 3)))
    expected = with_gradients(x, y, **options)[1]
    with torch.autocast("cpu", torch.float16):
        gradient = with_gradients(x, y, **options)[1]
    assert torch.dist(gradient, expected) <= 0.05 * expected.norm()


@each_form
@each_shape
@pytest.mark.parametrize(("value", "spread"), [(0, 0), (0.1, 0), (0, 1e-6)])
def test_a_dead_layer_scores_zero_and_has_no_gradient(options, shape, value, spread):
    x, y = related(*shape)
    dtype = torch.float16 if spread else torch.float32
    for dead in (value + spread * x, y), (x, value + spread * y), (value + spread * x, value + spread * y):
        assert not any(each.any() for each in with_gradients(*tensors(*dead, dtype=dtype), **options))


@each_form
@each_shape
def test_a_layer_with_one_live_row_or_repeated_rows(options, shape):
    x, y = related(*shape)
    for layer in x * (np.arange(len(x)) == 3)[:, None], x[np.arange(len(x)) % 4]:
        score, *gradients = with_gradients(*tensors(layer, y), **options)
        assert all(each.isfinite().all() for each in gradients)
        try:
            expected = ls.cka(np.float32(layer), np.float32(y), **options)
        except ValueError:
            expected = 0
        assert score.item() == pytest.approx(expected, abs=5e-6)


@each_form
@each_shape
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_overflow_shows_in_the_score(options, shape, value):
    x, y = related(*shape)
    x[3, 1] = value
    assert cka(*tensors(x, y), **options).isnan()


def test_maps_are_flattened_and_a_vector_is_one_feature():
    maps, labels = torch.tensor(related(30, 24)[0]).reshape(30, 2, 3, 4).transpose(1, 3), torch.arange(30) % 2
    assert cka(maps, labels).item() == pytest.approx(ls.cka(maps, labels), abs=1e-10)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.ones((5, 2)), {}, "x must be a tensor"),
        (torch.ones(5, 2, dtype=torch.complex64), {}, "real numbers"),
        (torch.ones(6, 2), {}, "x has 6 rows and y has 5"),
        (torch.ones(3, 2), {"debiased": True}, "at least 4 rows"),
        (torch.ones(5, 2, device="meta"), {}, "x is on meta and y is on cpu"),
        (torch.ones(5, 2), {"kernel": "precomputed"}, "unknown kernel"),
        (torch.ones(5, 2), {"bandwidth": 1}, "only to kernel='rbf'"),
        (torch.ones(5, 2), {"kernel": "rbf", "bandwidth": [1, 2]}, "not a sequence"),
    ],
)
def test_bad_input(x, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cka(x, torch.ones(5, 2), **options)


def test_the_warning_of_a_lost_gradient_names_it():
    with pytest.warns(ls.InterpretationWarning, match=r"layersim\.torch\.cka"):
        ls.cka(*tensors(*related(50, 3)))
