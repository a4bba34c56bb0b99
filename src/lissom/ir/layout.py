"""The user's choice of image format."""

from __future__ import annotations

import enum

from lissom.errors import InputError


class CpuLayout(enum.IntEnum):
    """Which way to convert a model's images. The values are those of TensorFlow's RewriterConfig."""

    NO_CONVERSION_ON_CPU = 0
    NCHW_TO_NHWC = 1
    NHWC_TO_NCHW = 2


LAYOUTS = {"nchw-to-nhwc": CpuLayout.NCHW_TO_NHWC, "nhwc-to-nchw": CpuLayout.NHWC_TO_NCHW}


def cpu_layout(layout: CpuLayout | int | str) -> CpuLayout:
    try:
        return LAYOUTS[layout] if isinstance(layout, str) else CpuLayout(layout)
    except (KeyError, ValueError):
        raise InputError(f"layout must be {', '.join(map(repr, LAYOUTS))} or a CpuLayout, not {layout!r}") from None
