"""A sketch's projection, on the model's own device, so that only its few coordinates cross to the host."""

import math

import torch

from layersim._passes.totals import Sketch


class Projection:
    def __init__(self, sketch: Sketch) -> None:
        self._scale = math.ldexp(1, -sketch.exponent)
        self._offset, self._directions = torch.from_numpy(-sketch.centre), torch.as_tensor(sketch.directions)

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        # The centre may be far larger than the spread, so it is subtracted in the rows' own precision.
        dtype = torch.float32 if rows.dtype == torch.float32 or rows.element_size() <= 2 else torch.float64
        self._offset, self._directions = self._offset.to(rows.device, dtype), self._directions.to(rows.device)
        return torch.add(self._offset, rows.to(dtype), alpha=self._scale).float() @ self._directions
