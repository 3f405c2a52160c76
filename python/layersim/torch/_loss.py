"""CKA in torch's own operations, so that it has a gradient and stays on its device.

Nothing here reads a value on the host, which would make a training step wait for the device. So where the score is
undefined, a mask takes the place of an error, and each divisor is made safe first: the gradient of a masked 0/0 is NaN.
"""

from typing import Any

import torch
from torch import Tensor

from layersim._measures import options

# A debiased kernel is zero if it is within this many roundings of what was subtracted to make it.
_ROUNDINGS = 8


def cka(
    x: Tensor,
    y: Tensor,
    /,
    *,
    kernel: str = "linear",
    debiased: bool = False,
    bandwidth: float | None = None,
    sigma: float | None = None,
) -> Tensor:
    """`layersim.cka` as a tensor with a gradient, for use in a loss.

    Parameters
    ----------
    x, y : Tensor
        Two layers on the same samples and the same device. Axes after the first are flattened.
    kernel : {"linear", "rbf"}
    debiased : bool
        Use it where a batch has few samples for its features, or unrelated layers will already score near 1.
    bandwidth, sigma : float, optional
        As in `layersim.cka`. The gradient passes through the median distance too.

    Returns
    -------
    Tensor
        A scalar on their device: float64 if either layer is, and otherwise float32, also under autocast. Where
        `layersim.cka` has no score, as for a dead layer, it is 0 with a gradient of 0. NaN or infinity gives NaN.

    Examples
    --------
    >>> loss = task_loss + 1 - cka(student_layer, teacher_layer.detach(), debiased=True)
    """
    chosen = options.check_cka(options.choice("kernel", kernel, ("linear", "rbf")), debiased, bandwidth, sigma)
    if list in map(type, chosen.values()):
        raise TypeError("layersim.torch.cka takes one bandwidth or sigma, not a sequence")
    _check(x, y, debiased)
    dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
    n = len(x)
    with torch.autocast(x.device.type, enabled=False):
        (first, x_unit), (second, y_unit) = _normalised(x, dtype), _normalised(y, dtype)
        if kernel == "rbf":
            width = chosen.get("bandwidth"), chosen.get("sigma")
            kernels = _rbf(first, x_unit, *width, debiased), _rbf(second, y_unit, *width, debiased)
            products = _of_kernels(*kernels, debiased)
        elif n <= first.shape[1] + second.shape[1]:
            products = _of_kernels(first @ first.T, second @ second.T, debiased)
        else:
            products = _of_features(first, second, debiased)
        return _cosine(*products).to(dtype)


def _check(x: Any, y: Any, debiased: bool) -> None:
    least = 4 if debiased else 2
    for title, layer in ("x", x), ("y", y):
        if not isinstance(layer, Tensor) or layer.is_complex():
            kind = layer.dtype if isinstance(layer, Tensor) else type(layer).__name__
            raise TypeError(f"{title} must be a tensor of real numbers, not {kind}: for arrays, use layersim.cka")
        if layer.ndim == 0 or len(layer) < least or layer.numel() == 0:
            raise ValueError(
                f"{'debiased ' * bool(debiased)}cka needs at least {least} rows and 1 column, but {title} has shape "
                f"{tuple(layer.shape)}"
            )
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows and y has {len(y)}: each needs one row for each of the same samples")
    if x.device != y.device:
        raise ValueError(f"x is on {x.device} and y is on {y.device}: move one with .to()")


def _normalised(layer: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The layer as a matrix with entries up to 1, and its unit. No score sees the origin or the unit.

    The origin is the row nearest the mean. Unlike the mean, it leaves a constant layer exactly zero, and no outlier
    drags it. A layer that varies by less than its type's least normal number is dead: its gradient would overflow.
    """
    least = torch.finfo(layer.dtype if layer.is_floating_point() else dtype).tiny
    x = layer.reshape(len(layer), -1).to(dtype)
    values = x.detach()
    nearest = (values - values.mean(0)).abs().sum(1).argmin(0, keepdim=True)
    x = x - values.index_select(0, nearest)
    unit = x.detach().abs().amax()
    unit = unit.masked_fill(unit < least, torch.inf)
    return x / unit, unit


def _rbf(x: Tensor, unit: Tensor, bandwidth: float | None, sigma: float | None, debiased: bool) -> Tensor:
    """The kernel, up to a factor and a constant. Unlike K, K − 1 keeps its digits at large widths."""
    least = torch.finfo(x.dtype).eps ** 2
    diagonal = torch.eye(len(x), dtype=torch.bool, device=x.device)
    products = x @ x.T
    lengths = products.diagonal()
    squares = (lengths[:, None] + lengths - 2 * products).clamp(min=0).masked_fill(diagonal, 0)
    if bandwidth is None:
        assert sigma is not None
        rate = ((unit / sigma) ** 2 / 2).clamp(max=1 / least)
    else:
        count = squares.numel()
        median = sum(squares.flatten().kthvalue(rank).values for rank in {(count + 1) // 2, count // 2 + 1})
        median = torch.as_tensor(median) / (2 - count % 2)
        rate = (median > least) / (2 * bandwidth**2 * median.clamp(min=least))
    if debiased:  # which ignores the diagonal, beside which a narrow kernel would underflow
        squares = (squares - squares.detach().masked_fill(diagonal, torch.inf).amin()).masked_fill(diagonal, 0)
    kernel = torch.expm1(-rate * squares)
    size = kernel.detach().abs().amax()
    return kernel / size.masked_fill(size < least, torch.inf)


def _of_kernels(first: Tensor, second: Tensor, debiased: bool) -> tuple[Tensor, Tensor, Tensor]:
    """⟨K, L⟩, ‖K‖² and ‖L‖², after centring."""
    n = len(first)

    def centred(kernel: Tensor) -> tuple[Tensor, Tensor]:
        if debiased:
            diagonal = torch.eye(n, dtype=torch.bool, device=kernel.device)
            kernel = kernel.masked_fill(diagonal, 0)
        sums = kernel.sum(1)
        effects = (sums - sums.sum() / (2 * (n - 1 if debiased else n))) / (n - 2 if debiased else n)
        result = kernel - effects[:, None] - effects
        if debiased:
            result = result.masked_fill(diagonal, 0)
        own = result.square().sum()
        return result, own * (own > (_ROUNDINGS * torch.finfo(own.dtype).eps) ** 2 * kernel.detach().square().sum())

    (first, first_own), (second, second_own) = centred(first), centred(second)
    return (first * second).sum(), first_own, second_own


def _of_features(x: Tensor, y: Tensor, debiased: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The same for linear kernels, with no n × n matrix."""
    n = len(x)
    # Taking the diagonal out of these sums cancels digits where one row is long. Apple's devices have no float64.
    if debiased and x.device.type != "mps":
        x, y = x.double(), y.double()
    x, y = x - x.mean(0), y - y.mean(0)
    # A backward pass that is run inside autocast takes the products to float16, which holds no long sum.
    x, y = x / n**0.5, y / n**0.5

    def product(a: Tensor, b: Tensor) -> Tensor:
        whole = (a.T @ b).square().sum()
        if not debiased:
            return whole
        u, v = a.square().sum(1), b.square().sum(1)
        left = whole - n / (n - 2) * (u * v).sum() + u.sum() * v.sum() / ((n - 1) * (n - 2))
        return left * (left > _ROUNDINGS * torch.finfo(left.dtype).eps * whole) if a is b else left

    return product(x, y), product(x, x), product(y, y)


def _cosine(cross: Tensor, first: Tensor, second: Tensor) -> Tensor:
    undefined = (first == 0) | (second == 0)
    norms = first.masked_fill(undefined, 1).sqrt() * second.masked_fill(undefined, 1).sqrt()
    return (cross * ~undefined / norms).clamp(-1, 1)
