"""The warning that a score is no term of a loss."""

import sys
from typing import Any

from layersim._errors import warn

_WARNED = "<warned of a lost gradient>"  # no variable can have this name


def detached(tensor: Any, title: str) -> Any:
    """The tensor's values, with a warning if torch is recording a gradient that will not pass through them."""
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled() and _is_first_in_call():
        warn(
            f"{title} needs a gradient, but the score carries no gradient, so adding it to a loss trains nothing: "
            "to train, use layersim.torch.cka, and if the number is all you want, call .detach() on each tensor"
        )
    return tensor.detach()


def _is_first_in_call() -> bool:
    """One call may read many tensors, some of them twice. A mark on its outermost frame lasts just as long as it."""
    frame = sys._getframe()
    while frame.f_back and frame.f_back.f_globals.get("__name__", "").partition(".")[0] == "layersim":
        frame = frame.f_back
    is_first = _WARNED not in frame.f_locals
    frame.f_locals[_WARNED] = True
    return is_first
