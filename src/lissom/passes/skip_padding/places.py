"""Where a tensor has the texts of a batch and their tokens, and how operators carry that along."""

from __future__ import annotations

from dataclasses import dataclass, replace

from lissom import ops
from lissom.graph import Node, Value, build
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.types import replace_at
from lissom.ops.ragged import Repad, Unpad


@dataclass(frozen=True)
class Factor:
    """An index with `count` values and this stride along an axis, in which a reshape may have merged it with others."""

    axis: int
    count: Dim
    stride: Dim = 1

    def flat_stride(self, shape: Shape) -> Dim:
        return self.stride * dims.product(shape[self.axis + 1 :])

    def reshaped(self, old: Shape, new: Shape) -> Factor | None:
        for axis, length in enumerate(new):
            stride = quotient(self.flat_stride(old), dims.product(new[axis + 1 :]))
            if stride is not None and quotient(length, stride * self.count) is not None:
                return Factor(axis, self.count, stride)
        return None


@dataclass(frozen=True)
class Place:
    """The token's index and, unless there is only one text, the text's."""

    token: Factor
    text: Factor | None = None

    @property
    def factors(self) -> tuple[Factor, ...]:
        return (self.token, self.text) if self.text else (self.token,)

    @property
    def batch_shape(self) -> Shape:
        return (self.text.count if self.text else 1, self.token.count)

    def reshaped(self, old: Shape, new: Shape) -> Place | None:
        moved = [x for factor in self.factors if (x := factor.reshaped(old, new))]
        return Place(*moved) if len(moved) == len(self.factors) and dims.product(old) == dims.product(new) else None

    def moved(self, axes: list[int]) -> Place:
        return Place(*(replace(factor, axis=axis) for factor, axis in zip(self.factors, axes, strict=True)))

    def filled(self, shape: Shape, full: Shape) -> Shape:
        """`shape`, with the lengths of `full` on the axes of tokens and texts."""
        axes = {factor.axis for factor in self.factors}
        return tuple(full[axis] if axis in axes else length for axis, length in enumerate(shape))

    def ragged_shape(self, shape: Shape, count: Dim) -> Shape:
        for factor, kept in zip(self.factors, (count, 1), strict=False):
            shape = replace_at(shape, factor.axis, shape[factor.axis] // factor.count * kept)
        return shape

    def unpad(self, x: Value, live: Value, count: Dim) -> Value:
        apart, text_axis, axis = self._apart(x.shape)
        padded = x.reshape(apart).move_axis(text_axis, 0)
        ragged = x.graph.add(Unpad(axis, padded.shape[0] // live.shape[0], count), padded, live)
        return ragged.reshape(self.ragged_shape(x.shape, count))

    def repad(self, x: Value, live: Value, count: Dim, shape: Shape) -> Value:
        apart, text_axis, axis = self._apart(shape)
        padded = (apart[text_axis] // live.shape[0], *replace_at(apart, text_axis))
        result = x.graph.add(Repad(axis, self.token.count), x.reshape(replace_at(padded, axis, count)), live)
        return result.move_axis(0, text_axis).reshape(shape)

    def per_token(self, flags: Value) -> Value:
        """For each text and position, whether any of its flags is set."""
        split, text_axis, axis = self._split(flags.shape)
        return any_along(flags.reshape(split).move_axis(text_axis, 0), *{*range(1, len(split))} - {axis})

    def spread(self, table: Value, shape: Shape) -> Value:
        """An entry for each text and position, laid out so that it broadcasts against a tensor of `shape`."""
        slim = self.filled((1,) * len(shape), shape)
        split, text_axis, axis = self._split(slim)
        by_text = replace_at(replace_at((1,) * len(split), 0, table.shape[0]), axis, table.shape[1])
        return table.reshape(by_text).move_axis(0, text_axis).expand(split).reshape(slim)

    def _apart(self, shape: Shape) -> tuple[Shape, int, int]:
        """As `_split`, but a shape that suits Unpad already stays."""
        token, text = self.token, self.text
        has_texts_first = not text or (text.axis, text.count * text.stride) == (0, shape[0])
        is_plain = has_texts_first and token.axis > 0 and shape[token.axis] == token.count
        return (shape, 0, token.axis) if is_plain else self._split(shape)

    def _split(self, shape: Shape) -> tuple[Shape, int, int]:
        """A shape with an axis for each factor, the texts' axis, and the tokens' once that of the texts is first."""
        (texts, length), size, token = self.batch_shape, dims.product(shape), self.token.flat_stride(shape)
        text = self.text.flat_stride(shape) if self.text else size
        if (between := quotient(text, token * length)) is not None:
            return (size // (text * texts), texts, between, length, token), 1, 3
        return (size // (token * length), length, token // (text * texts), texts, text), 3, 2


def any_along(flags: Value, *axes: int) -> Value:
    """Whether any flag along these axes is set. The axes go."""
    return build.reduce("max", flags, [axis for axis in axes if flags.shape[axis] != 1]).squeeze(*axes)


def quotient(a: Dim, b: Dim) -> Dim | None:
    """a / b, if that is provably whole and not 0."""
    whole = a // b
    return whole if whole != 0 and whole * b == a else None


def operand_places(node: Node, place: Place) -> list[tuple[Place, Shape] | None] | None:
    """How a node that treats each token alone reads its operands, given the place in its result; None for other nodes.

    For each operand, its place once it has been expanded to a shape; or None if every token reads all of it.
    """
    if len(node.outputs) != 1:
        return None
    result = node.output
    if isinstance(node.op, ops.Reshape):
        source = place.reshaped(result.shape, node.inputs[0].shape)
        return [(source, node.inputs[0].shape)] if source else None
    links = result.axis_map()
    if any(factor.axis not in links or links[factor.axis].regrouped for factor in place.factors):
        return None
    reads: list[tuple[Place, Shape] | None] = []
    for number, x in enumerate(node.inputs):
        axes = [axis for factor in place.factors if (axis := links[factor.axis].sources[number]) is not None]
        if not axes:
            reads.append(None)
        elif isinstance(node.op, ops.Pointwise | ops.Expand):
            reads.append((place, place.filled(x.shape, result.shape)))
        elif [x.shape[axis] for axis in axes] == [result.shape[factor.axis] for factor in place.factors]:
            reads.append((place.moved(axes), x.shape))
        else:
            return None
    return reads


def result_place(node: Node, x: Value, place: Place) -> Place | None:
    """Where a node's result has the tokens of its operand `x`, if they pass through."""
    if len(node.outputs) != 1:
        return None
    result, number = node.output, node.inputs.index(x)
    if isinstance(node.op, ops.Reshape):
        return place.reshaped(x.shape, result.shape)
    passing = {
        source: axis
        for axis, link in result.axis_map().items()
        if (source := link.sources[number]) is not None and x.shape[source] == result.shape[axis]
    }
    return (
        place.moved([passing[f.axis] for f in place.factors]) if all(f.axis in passing for f in place.factors) else None
    )
