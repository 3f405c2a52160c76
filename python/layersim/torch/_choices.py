"""The options that each model can have for itself."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch

from layersim import _outliers
from layersim._errors import unknown
from layersim._features import HOWS
from layersim.torch._layers import Layers

type OfBatch = Callable[[Any], Any]
type Loss = Callable[[Any, Any], torch.Tensor]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choices:
    """As `capture` describes them."""

    layers: Layers
    features: str | None
    channel_axis: int | None
    sample_axis: int | None
    mask: OfBatch | Literal[False] | None
    segments: OfBatch | None
    size: int | Sequence[int] | None
    outliers: str | None
    preprocess: OfBatch | None
    loss: Loss | None

    def __post_init__(self) -> None:
        if self.features is not None and self.features not in HOWS:
            raise unknown("way to make features", self.features, HOWS)
        if self.sample_axis not in (None, 0, 1):
            raise ValueError(f"sample_axis must be 0, or 1 for input that has time first, not {self.sample_axis!r}")
        _outliers.checked(self.outliers)
        for name in ("mask", "segments", "preprocess", "loss"):
            value = getattr(self, name)
            if not (value is None or callable(value) or (name == "mask" and value is False)):
                raise TypeError(
                    f"{name} must be a function, since each batch needs its own, not {type(value).__name__}"
                )
