"""Compare PyTorch models, record their activations, or train with CKA. Needs the extra `layersim[torch]`."""

from layersim._errors import require

require("torch", "torch")

from layersim._activations import Activations  # noqa: E402
from layersim.torch._capture import capture  # noqa: E402
from layersim.torch._compare import compare_models  # noqa: E402
from layersim.torch._loss import cka  # noqa: E402

__all__ = ["Activations", "capture", "cka", "compare_models"]
