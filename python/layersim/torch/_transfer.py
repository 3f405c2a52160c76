"""From tensors on a model's device to arrays on the host, in as few copies and bytes as will do."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

#: Turns a layer's rows, which it must not change, into a matrix of fewer columns, or returns them as they are.
type Reducer = Callable[[torch.Tensor], torch.Tensor]

#: NumPy has no bfloat16. Bits in a field of that name keep their meaning in a file, and cannot pass for integers.
BFLOAT16 = np.dtype([("bfloat16", np.int16)])


def copy_of(values: torch.Tensor, device: torch.device | None = None) -> torch.Tensor:
    """A contiguous copy, by default on the same device."""
    device = device or values.device
    if device.type != "cpu" or not values.numel():
        return values.to(device, copy=True, memory_format=torch.contiguous_format)
    # NumPy asks for huge pages, where faulting in torch's small ones takes several times as long as the copy.
    space = torch.from_numpy(np.empty(values.nbytes, np.uint8))
    return space.view(values.dtype).view(values.shape).copy_(values)


def as_array(rows: torch.Tensor, borrowed: torch.Tensor | None) -> NDArray[Any]:
    """An array that shares no memory with the `borrowed` tensor, and keeps no more alive than its own values."""
    if rows.is_floating_point() and rows.element_size() == 1:
        rows = rows.to(torch.bfloat16)  # which holds every float8 exactly
    storage = rows.untyped_storage()
    shared = borrowed is not None and storage.data_ptr() == borrowed.untyped_storage().data_ptr()
    if shared or not (rows.is_cpu and rows.is_contiguous() and rows.nbytes == storage.nbytes()):
        rows = copy_of(rows, torch.device("cpu"))
    return rows.view(torch.int16).numpy().view(BFLOAT16) if rows.dtype == torch.bfloat16 else rows.numpy()


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """The same values in a type of NumPy's own."""
    if values.dtype != BFLOAT16:
        return values
    return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
