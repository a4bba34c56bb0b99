"""What lies beyond the edge of an array. Readers, passes and kernels all use this one definition."""

from __future__ import annotations

import contextlib
import enum
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

import numpy as np

from lissom.errors import InputError
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import Array, DType
from lissom.ir.guards import Checks

# Cells before and after, for each axis.
Widths: TypeAlias = tuple[tuple[Dim, Dim], ...]


class PaddingMode(enum.IntEnum):
    """How an array continues past its edge. The comments show [1, 2, 3, 4] padded by two."""

    CONSTANT = 0  # v v 1 2 3 4 v v
    REFLECT = 1  # 3 2 1 2 3 4 3 2
    SYMMETRIC = 2  # 2 1 1 2 3 4 4 3
    CLAMP_TO_EDGE = 3  # 1 1 1 2 3 4 4 4
    ZERO = 4  # 0 0 1 2 3 4 0 0
    PERIODIC = 5  # 2 3 1 2 3 4 2 3
    ANTI_PERIODIC = 6  # -2 -3 1 2 3 4 -2 -3
    WRAP = 7  # 3 4 1 2 3 4 1 2

    @classmethod
    def _missing_(cls, value: object) -> PaddingMode | None:
        if not isinstance(value, str):
            return None
        name = value.upper().replace("-", "_")
        return cls.__members__.get(_OTHER_NAMES.get(name, name))


_OTHER_NAMES = {"EDGE": "CLAMP_TO_EDGE", "REPLICATE": "CLAMP_TO_EDGE", "CIRCULAR": "WRAP", "ZEROS": "ZERO"}

Mode: TypeAlias = PaddingMode | int | str


def padding_mode(mode: Mode) -> PaddingMode:
    """The mode that a user means, by value or by its name here, in NumPy, in ONNX or in PyTorch."""
    try:
        return PaddingMode(mode)  # type: ignore[arg-type]
    except ValueError:
        names = ", ".join(name.lower() for name in (*PaddingMode.__members__, *_OTHER_NAMES))
        raise InputError(f"unknown padding mode {mode!r}; expected one of {names}") from None


def source_index(mode: PaddingMode, index: Any, length: Any, maths: Any = np) -> tuple[Any, Any]:
    """The cell that `index` reads on an axis of `length` cells, and how often its sign flips on the way.

    Serves NumPy arrays and generated code alike: `maths` supplies minimum and maximum, and nothing negative
    is divided. CONSTANT gives the nearest cell, which the caller replaces.
    """
    match mode:
        case PaddingMode.REFLECT:
            period = maths.maximum(2 * length - 2, 1)
            phase = maths.maximum(index, -index) % period
            return maths.minimum(phase, period - phase), 0
        case PaddingMode.SYMMETRIC:
            phase = maths.maximum(index, -1 - index) % (2 * length)
            return maths.minimum(phase, 2 * length - 1 - phase), 0
        case PaddingMode.WRAP | PaddingMode.PERIODIC | PaddingMode.ANTI_PERIODIC:
            period = length if mode is PaddingMode.WRAP else maths.maximum(length - 1, 1)
            forwards = (maths.maximum(-index, 0) + period - 1) // period
            backwards = (maths.maximum(index - length + 1, 0) + period - 1) // period
            flips = forwards + backwards if mode is PaddingMode.ANTI_PERIODIC else 0
            return index + (forwards - backwards) * period, flips
    return maths.minimum(maths.maximum(index, 0), length - 1), 0


@dataclass(frozen=True)
class Padding:
    """Cells around an array. No width is negative, and ZERO is held as CONSTANT."""

    widths: Widths
    mode: PaddingMode = PaddingMode.CONSTANT
    value: float = 0

    def __post_init__(self) -> None:
        if self.mode is not PaddingMode.CONSTANT:
            object.__setattr__(self, "value", 0)
        if self.mode is PaddingMode.ZERO:
            object.__setattr__(self, "mode", PaddingMode.CONSTANT)

    @property
    def is_zero(self) -> bool:
        return self.mode is PaddingMode.CONSTANT and self.value == 0

    def padded_shape(self, checks: Checks, dtype: DType, shape: Shape) -> Shape:
        name = self.mode.name
        checks.require(len(self.widths) == len(shape), f"{len(self.widths)} pairs of pads for {len(shape)} axes")
        if self.mode is PaddingMode.ANTI_PERIODIC:
            checks.require(dtypes.is_signed(dtype), f"{name} padding negates values, which {dtype} cannot hold")
        shortest = {PaddingMode.CONSTANT: 0, PaddingMode.PERIODIC: 2, PaddingMode.ANTI_PERIODIC: 2}.get(self.mode, 1)
        for length, (before, after) in zip(shape, self.widths, strict=True):
            checks.at_least(dims.minimum(before, after), 0, "a pad of {} is below {}")
            needed = shortest * dims.minimum(before + after, 1)
            checks.at_least(length, needed, f"an axis of length {{}} is too short for {name} padding, which needs {{}}")
        return grown(shape, self.widths)

    def apply(self, array: Array, axes: Sequence[int]) -> Array:
        """Pad the given axes, one for each pair of widths."""
        for axis, pair in zip(axes, self.widths, strict=True):
            before, after = dims.static_shape(pair)
            if before == after == 0:
                continue
            x = np.moveaxis(array, axis, -1)
            length = x.shape[-1]
            if self.mode is PaddingMode.CONSTANT:
                padded = np.full((*x.shape[:-1], before + length + after), self.value, x.dtype)
                padded[..., before : before + length] = x
            else:
                index, flips = source_index(self.mode, np.arange(-before, length + after), length)
                padded = x[..., index]
                if self.mode is PaddingMode.ANTI_PERIODIC:
                    padded = np.where(flips % 2, -padded, padded)
            array = np.moveaxis(padded, -1, axis)
        return array

    def __str__(self) -> str:
        fill = f"={self.value}" if self.mode is PaddingMode.CONSTANT else ""
        return f"{self.mode.name}{fill} {show_widths(self.widths)}"


def grown(shape: Sequence[Dim], widths: Widths) -> Shape:
    return tuple(before + length + after for length, (before, after) in zip(shape, widths, strict=True))


def no_widths(rank: int) -> Widths:
    return ((0, 0),) * rank


def same_widths(
    size: Sequence[Dim], kernel: Sequence[Dim], strides: Sequence[int], dilations: Sequence[int], lower: bool = False
) -> Widths:
    """Padding that gives ceil(size / stride) outputs. An odd cell goes at the end, or at the start if `lower`."""
    widths = []
    for length, taps, stride, dilation in zip(size, kernel, strides, dilations, strict=True):
        total = dims.maximum((dims.ceildiv(length, stride) - 1) * stride + (taps - 1) * dilation + 1 - length, 0)
        half = total // 2
        widths.append((total - half, half) if lower else (half, total - half))
    return tuple(widths)


def show_widths(widths: Widths) -> str:
    if len(widths) == 2 and all(isinstance(cells, int) and cells >= 0 for pair in widths for cells in pair):
        return repr(Padding2D(*dims.static_shape((*widths[0], *widths[1]))))
    return dims.show(
        f"{before}+{after}" if dims.is_static((before, after)) else (before, after) for before, after in widths
    )


IntOrPair: TypeAlias = int | Sequence[int]


@dataclass(frozen=True)
class Padding2D:
    """Cells added on each side of an image."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0

    def __post_init__(self) -> None:
        for side in fields(self):
            object.__setattr__(self, side.name, whole_number(getattr(self, side.name), f"{side.name} padding", 0))

    @classmethod
    def valid(cls) -> Padding2D:
        """No padding."""
        return cls()

    @classmethod
    def same(
        cls, size: IntOrPair, kernel: IntOrPair, stride: IntOrPair = 1, dilation: IntOrPair = 1, *, lower: bool = False
    ) -> Padding2D:
        """Padding that gives ceil(size / stride) outputs. An odd cell goes last, or first if `lower`."""
        rows, columns = same_widths(*_geometry(size, kernel, stride, dilation), lower)
        return cls(*dims.static_shape((*rows, *columns)))

    def with_top(self, cells: int) -> Padding2D:
        return replace(self, top=cells)

    def with_bottom(self, cells: int) -> Padding2D:
        return replace(self, bottom=cells)

    def with_left(self, cells: int) -> Padding2D:
        return replace(self, left=cells)

    def with_right(self, cells: int) -> Padding2D:
        return replace(self, right=cells)

    def output_size(
        self, size: IntOrPair, kernel: IntOrPair, stride: IntOrPair = 1, dilation: IntOrPair = 1
    ) -> tuple[int, int]:
        """The height and width that a window leaves of an image of `size` with this padding."""
        extents, taps, strides, dilations = _geometry(size, kernel, stride, dilation)
        padded = dims.static_shape(grown(extents, ((self.top, self.bottom), (self.left, self.right))))
        slack = [padded[axis] - (taps[axis] - 1) * dilations[axis] - 1 for axis in range(2)]
        if min(slack) < 0:
            raise InputError(f"a {taps} kernel with dilation {dilations} does not fit a padded size of {padded}")
        return slack[0] // strides[0] + 1, slack[1] // strides[1] + 1


Pads: TypeAlias = IntOrPair | Sequence[IntOrPair] | Mapping[int, IntOrPair] | Array | Padding2D


def pad_widths(pads: Pads, rank: int) -> tuple[tuple[int, int], ...]:
    """Widths from any form that `numpy.pad` takes, or from a Padding2D for the last two axes."""
    if isinstance(pads, Padding2D):
        pads = {-2: (pads.top, pads.bottom), -1: (pads.left, pads.right)}
    if isinstance(pads, Mapping):
        widths = [(0, 0)] * rank
        for axis, pair in pads.items():
            if axis not in range(-rank, rank):
                raise InputError(f"cannot pad axis {axis!r} of {rank} axes")
            (widths[axis],) = pad_widths(pair, 1)
        return tuple(widths)
    with contextlib.suppress(ValueError):
        given = np.asarray(pads)
        if given.dtype.kind in "iu" or given.size == rank == 0:
            pairs = np.broadcast_to(given, (rank, 2)).tolist() if given.size else []
            return tuple((before, after) for before, after in pairs)
    raise InputError(
        f"pads must be an integer, a (before, after) pair, or a pair for each of {rank} axes, not {pads!r}"
    )


def fill_value(value: Any, dtype: DType) -> Array:
    """A user's constant for padding, as a scalar array. A float may be rounded; an integer must fit."""
    with contextlib.suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
        fill = np.array(value, dtype)
        if fill.ndim == 0 and (dtype.kind not in "biu" or fill == value):
            return fill
    raise InputError(f"cannot pad {dtype} with {value!r}")


def whole_number(value: object, what: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{what} must be an integer of at least {least}, not {value!r}")
    return operator.index(value)


def int_pair(value: IntOrPair, what: str, least: int = 1) -> tuple[int, int]:
    """A user's (height, width), or one number for both."""
    both = list(value) if isinstance(value, Sequence | np.ndarray) else [value, value]
    if len(both) != 2:
        raise InputError(f"{what} must be one integer or two, not {value!r}")
    return whole_number(both[0], what, least), whole_number(both[1], what, least)


def _geometry(
    size: IntOrPair, kernel: IntOrPair, stride: IntOrPair, dilation: IntOrPair
) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int], tuple[int, int]]:
    return (
        int_pair(size, "size"),
        int_pair(kernel, "kernel"),
        int_pair(stride, "stride"),
        int_pair(dilation, "dilation"),
    )
