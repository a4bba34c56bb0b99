"""What the caller asks of a reader, whatever the format."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lissom.errors import InputError
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import Array, DType
from lissom.ir.frames import Frames

if TYPE_CHECKING:
    from lissom.graph import Graph, Value

# A dimension in a file: a number, a name, or neither.
Declared = int | str | None


class FixedSizeError(InputError):
    """An input was asked for in a shape that contradicts the file's."""

    def __init__(self, misfit: str, name: str = "", shape: Sequence[int | None] = ()) -> None:
        super().__init__(misfit)
        # The shape that was asked for, but with the file's fixed sizes.
        self.name, self.shape = name, shape
        # What keeps the graph to those, once that is known.
        self.obstacle = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (super().__str__(), self.obstacle)))


@dataclass(frozen=True)
class Request:
    # Sizes to fix; None keeps what the file says about that axis.
    shapes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    # Inputs to turn into constants.
    values: Mapping[str, ArrayLike] = field(default_factory=dict)
    # Tensors to return in place of the file's outputs.
    outputs: Sequence[str] | None = None
    # Which of a TFLite file's signatures to read.
    signature: str | None = None
    # Shapes that stay open, but decide the branches that depend on them.
    examples: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # Whether to allow for any symbolic size being 1 where it broadcasts.
    stretch: bool = False
    # The guesses about data that a call has shown to be wrong, by name.
    overruled: tuple[str, ...] = ()
    # Whether to assume nothing about open sizes and to keep overridable initializers as inputs, as a file needs.
    general: bool = False
    # Whether to spell quantised operators in the very integer arithmetic of the format's reference kernels.
    exact: bool = False
    # Whether `shapes` simply replace the file's sizes, as in LiteRT.
    resize: bool = False
    # The axes of inputs to leave open, whatever the file and `shapes` say.
    opened: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # Which of the `values` come from a call.
    pinned: tuple[str, ...] = ()
    # What a call gives the operands that are worked out from data, by the fingerprints of their probes.
    answers: Mapping[str, Array] = field(default_factory=dict)
    # Outputs that are not returned, but written into the arrays of these inputs.
    updates: Mapping[str, str] = field(default_factory=dict)
    # Whether those inputs are caches, of which the model reads the part in use and gives a longer one.
    grows: bool = False
    # An output [batch, positions, ...] of which only the last position is wanted.
    last_position: str | None = None
    # What feeds the picture input. A reader never sees this: `loading` puts the frames in front of its graph.
    frames: Frames | None = None

    def check_inputs(self, names: Collection[str]) -> None:
        for name in (*self.shapes, *self.values):
            if name not in names:
                raise InputError(f"the model has no input {name!r}; its inputs are {', '.join(map(repr, names))}")

    def check_outputs(self, names: Collection[str]) -> None:
        for name in self.outputs or ():
            if name not in names:
                from difflib import get_close_matches

                similar = ", ".join(map(repr, get_close_matches(str(name), map(str, names))))
                raise InputError(f"the model has no tensor {name!r}{similar and f'; similar names are {similar}'}")

    def refuse_signature(self) -> None:
        if self.signature is not None:
            raise InputError(f"the model has no signature {self.signature!r}; only TFLite files have signatures")

    def declare(self, graph: Graph, name: str, dtype: DType, shape: Sequence[Declared]) -> Value:
        """Add a file's input to the graph, as a constant or with fixed sizes if that was asked for."""
        graph.answers, graph.overruled = self.answers, self.overruled
        if name in self.values:
            array = _converted(name, self.values[name], dtype)
            if array.size == 1 and all(dim == 1 for dim in shape):
                array = array.reshape((1,) * len(shape))
            _narrowed(name, shape, array.shape)
            constant = graph.constant(array)
            # A single bool reveals no more of a call than the branch that it picks, so it may be cached.
            constant.is_pinned = name in self.pinned and (dtype != dtypes.BOOL or array.size > 1)
            return constant
        if (asked := self.shapes.get(name)) is not None:
            if self.resize and len(asked) != len(shape):
                shape = [None] * len(asked)
            own, shape = shape, _narrowed(name, shape, asked, may_resize=True)
            if not self.resize and any(
                isinstance(old, int) and old != new for old, new in zip(own, shape, strict=True)
            ):
                sizes = [old if isinstance(old, int) else new for old, new in zip(own, asked, strict=True)]
                raise FixedSizeError(_misfit(name, own, asked), name, sizes)
        opened = self.opened.get(name, ())
        x = graph.input(name, dtype, [None if axis in opened else dim for axis, dim in enumerate(shape)])
        for dim, length in zip(x.shape, self.examples.get(name, ()), strict=False):
            if symbol := dims.symbol_name(dim):
                graph.checks.examples[symbol] = length
        return x


def _narrowed(
    name: str, declared: Sequence[Declared], asked: Sequence[int | None], may_resize: bool = False
) -> list[Declared]:
    def fits(old: Declared, new: int | None) -> bool:
        is_size = isinstance(new, int | np.integer) and 0 <= new < 1 << 63
        return new is None or (is_size and (may_resize or old == new or not isinstance(old, int)))

    if len(asked) != len(declared) or not all(map(fits, declared, asked)):
        raise InputError(_misfit(name, declared, asked))
    return [old if new is None else int(new) for old, new in zip(declared, asked, strict=True)]


def _misfit(name: str, declared: Sequence[Declared], asked: Sequence[int | None]) -> str:
    expected = dims.show("?" if dim is None else dim for dim in declared)
    return f"input {name!r} has shape {expected}, which {dims.show(asked)} does not fit"


def _converted(name: str, value: ArrayLike, dtype: DType) -> Array:
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
        # NumPy would make NaN of None, and parse a string.
        if (dtypes.is_float(dtype) and given.dtype.kind not in "OSU") or np.array_equal(array, given):
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"input {name!r} is {dtype}, which cannot hold {value!r}")
