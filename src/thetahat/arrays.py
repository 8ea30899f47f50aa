"""Names for the array types that pass between the layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
Numbers = NDArray[Any]  # any real or Boolean dtype, read in place
