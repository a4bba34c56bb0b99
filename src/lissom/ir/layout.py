"""The user's choice of image format."""

from __future__ import annotations

import enum

from lissom.errors import InputError


class CpuLayout(enum.IntEnum):
    """Which way to convert a model's images. The values are those of TensorFlow's RewriterConfig."""

    NO_CONVERSION_ON_CPU = 0
    NCHW_TO_NHWC = 1
    NHWC_TO_NCHW = 2


def cpu_layout(layout: CpuLayout | int) -> CpuLayout:
    try:
        return CpuLayout(layout)
    except ValueError:
        raise InputError(
            f"layout must be one of CpuLayout's {', '.join(CpuLayout.__members__)}, not {layout!r}"
        ) from None
