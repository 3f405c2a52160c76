"""Names for the types that every module uses."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Pair = tuple[int, int]
