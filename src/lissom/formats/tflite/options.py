"""Options that many operators share."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import replace

from lissom import ops
from lissom.errors import UnsupportedError
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes
from lissom.ir.dims import Dim
from lissom.ir.padding import no_widths, same_widths

# Options that no importer need read: they repeat what the tensors say, or only steer LiteRT's own kernels.
HINTS = frozenset(
    {
        *("depth_multiplier", "values_count", "in_data_type", "out_data_type", "out_type", "output_type"),
        *("idx_out_type", "asymmetric_quantize_inputs", "quantized_bias_type", "pot_scale_int16"),
        *("validate_indices", "indices_are_sorted", "unique_indices"),
        # A composite's decomposition already holds what these say.
        *("name", "version", "composite_attributes", "composite_attributes_format"),
    }
)


class Activation(enum.IntEnum):
    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4
    SIGN_BIT = 5

    def apply(self, x: Value) -> Value:
        match self:
            case Activation.NONE:
                return x
            case Activation.RELU:
                return pointwise("relu", x)
            case Activation.RELU_N1_TO_1:
                return pointwise("clip", x, -1 if dtypes.is_signed(x.dtype) else 0, 1)
            case Activation.RELU6:
                return pointwise("clip", x, 0, 6)
        # LiteRT's kernels disagree on these two: some ignore them, and others refuse them.
        raise UnsupportedError(f"{x.graph.checks.origin}: the fused activation {self.name} is not supported")


class Padding(enum.IntEnum):
    SAME = 0
    VALID = 1

    def window(
        self, image: Value, kernel: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int] = ()
    ) -> ops.Window:
        """The window that slides over a channels-last image, with this padding spelled out."""
        rank, checks = len(strides), image.graph.checks
        checks.require(image.rank == rank + 2, f"an image of rank {rank + 2} is needed, not {image.type}")
        window = ops.Window(tuple(kernel), tuple(strides), tuple(dilations) or (1,) * rank, no_widths(rank))
        window.validate(checks)
        if self is Padding.VALID:
            return window
        return replace(window, pads=same_widths(build.spatial_size(image, True), kernel, strides, window.dilations))

    @classmethod
    def of(cls, window: ops.Window, size: Sequence[Dim]) -> Padding | None:
        """The padding that is exactly the window's on an image of this size, if there is one."""
        if window.pads == no_widths(window.rank):
            return cls.VALID
        return cls.SAME if window.pads == same_widths(size, window.kernel, window.strides, window.dilations) else None
