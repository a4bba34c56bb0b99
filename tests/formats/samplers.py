"""A use of each sampling operator, for the writers' tests: the operator, and its operands."""

import numpy as np

from formats.onnx.models import noise
from lissom import ops

_IMAGE, _WINDOW = noise(2, 4, 6, 5), ops.Window((2, 2), (2, 1), (1, 2), ((1, 0), (0, 1)))
_BOXES = np.float32([[0, 0, 6, 8], [1.3, 2.2, 3.1, 7.9], [-4, -3, 12, 15]]), np.array([0, 1, 1])
_DEFORMATION = noise(6, 2, 2, 2), noise(2, 16, 3, 4), noise(2, 8, 3, 4)

SAMPLERS = {
    "GridSample": (ops.GridSample("cubic", "reflection", channels_last=False), _IMAGE, noise(2, 2, 3, 4)),
    "DeformConv": (ops.DeformConv(_WINDOW, 2, 2, channels_last=False), _IMAGE, *_DEFORMATION),
    "RoiAlign": (ops.RoiAlign((2, 3), 0.5, "mean", channels_last=False), _IMAGE, *_BOXES),
    "MaxRoiPool": (ops.RoiPool((2, 3), 0.5, channels_last=False), _IMAGE, *_BOXES),
}
