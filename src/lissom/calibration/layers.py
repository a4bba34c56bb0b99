"""The layers of a graph whose weights can be pruned or quantised, each seen as one matrix."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from lissom import ops
from lissom.calibration.changes import Changes
from lissom.errors import InputError
from lissom.graph import Graph, Node, Value
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F32, Array
from lissom.loading.restrict import with_defaults


@dataclass(frozen=True, eq=False)
class Layer:
    """A product or a convolution. Its matrix is [taps * a group's channels, columns], and its rows are pixels."""

    node: Node
    bias: Value | None
    # The product, with the bias if there is one.
    result: Value

    @property
    def input(self) -> Value:
        return self.node.inputs[0]

    @property
    def weights(self) -> Value:
        return self.node.inputs[1]

    @property
    def conv(self) -> ops.Conv | None:
        return self.node.op if isinstance(self.node.op, ops.Conv) else None

    @property
    def groups(self) -> int:
        return self.conv.groups if self.conv else 1

    @property
    def columns(self) -> int:
        return dims.static(self.weights.shape[0 if self.conv else -1])

    @property
    def depth(self) -> int:
        return dims.static(self.weights.type.size) // self.columns

    @property
    def channels(self) -> int:
        return self.to_last(_array(self.weights)).shape[-1] if self.conv else self.depth

    @property
    def matrix(self) -> Array:
        array = _array(self.weights).astype(F32, copy=False)
        return self.to_last(array).reshape(self.columns, -1).T if self.conv else array.reshape(-1, self.columns)

    @property
    def offsets(self) -> Array:
        return _array(self.bias).astype(F32).ravel() if self.bias else np.zeros(self.columns, F32)

    @property
    def sparsity(self) -> float:
        return float(np.mean(_array(self.weights) == 0))

    def to_last(self, array: Array) -> Array:
        return self.conv.to_last(array) if self.conv else array

    def is_named(self, pattern: str) -> bool:
        names = (self.node.label, self.weights.name, self.node.output.name)
        return any(pattern in name or fnmatchcase(name, f"*{pattern}*") for name in names)

    def arranged(self, matrix: Array) -> Array:
        """A matrix in the shape of the layer's weights."""
        shape = self.to_last(_array(self.weights)).shape
        return self.conv.from_last(matrix.T.reshape(shape)) if self.conv else matrix.reshape(shape)

    def changes(self, matrix: Array, bias: Array | None = None) -> Changes:
        """The constants that give the layer this matrix and this bias."""
        arrays = {self.weights: self.arranged(matrix)}
        if self.bias and bias is not None:
            arrays[self.bias] = bias.reshape(_array(self.bias).shape)
        return {value: np.ascontiguousarray(array, value.dtype) for value, array in arrays.items()}


def find_layers(graph: Graph, may_be_grouped: bool = False) -> list[Layer]:
    """The layers, in order. Each gets weights and a bias that nothing else in the graph reads."""
    return [_layer(node) for node in graph.nodes if _is_layer(node, may_be_grouped)]


def has_quantised_layers(graph: Graph) -> bool:
    products = (node for node in graph.nodes if isinstance(node.op, ops.MatMul | ops.Conv))
    return any(_is_quantised(node.inputs[1]) for node in products)


def matching(layers: Sequence[Layer], skip: Any) -> set[Layer]:
    """The layers that a user's patterns name."""
    named: set[Layer] = set()
    for pattern in skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]:
        if not isinstance(pattern, str):
            raise InputError(f"skip takes patterns of names, not {pattern!r}")
        if not (found := [layer for layer in layers if layer.is_named(pattern)]):
            examples = ", ".join(layer.node.label for layer in layers[:3]) or "none"
            raise InputError(f"no layer to skip matches {pattern!r}; the first layers are: {examples}")
        named.update(found)
    return named


def with_constant_weights(graph: Graph) -> Graph:
    """The graph without those optional inputs that are a layer's weights, since only constants can be changed."""
    weights = [name for name in graph.defaults if _is_weights(graph.inputs[name])]
    return with_defaults(graph, weights) if weights else graph


def addends(value: Value) -> Iterator[tuple[Node, Value]]:
    """Yield the Add that is a value's only use, if there is one, and its other operand."""
    (user, *others) = value.uses
    if user and not others and isinstance(user.op, ops.Pointwise) and user.op.primitive == "add":
        yield from ((user, x) for x in user.inputs if x is not value)


def _is_weights(x: Value) -> bool:
    """Whether a layer takes this tensor as its weights."""
    return any(
        _is_weights(user.output)
        if isinstance(user.op, ops.Transpose | ops.Reshape)
        else isinstance(user.op, ops.Conv | ops.MatMul) and user.inputs[1] is x
        for user in filter(None, x.uses)
    )


def _is_layer(node: Node, may_be_grouped: bool) -> bool:
    is_conv = isinstance(node.op, ops.Conv) and (may_be_grouped or node.op.groups == 1)
    if not isinstance(node.op, ops.MatMul) and not is_conv:
        return False
    weights = node.inputs[1].constant
    if weights is None or not weights.size or not dtypes.is_float(weights.dtype):
        return False
    return isinstance(node.op, ops.Conv) or dims.product(weights.shape[:-2]) == 1


def _is_quantised(weights: Value) -> bool:
    while isinstance(weights.op, ops.Transpose | ops.Reshape):
        weights = weights.operands[0]
    return isinstance(weights.op, ops.Dequantize) or not dtypes.is_float(weights.dtype)


def _layer(node: Node) -> Layer:
    _own(node, node.inputs[1])
    product = node.output
    axis = 1 if isinstance(node.op, ops.Conv) and not node.op.channels_last else product.rank - 1
    for addition, x in addends(product):
        if x.constant is not None and x.constant.size == x.shape[axis] == product.shape[axis]:
            return Layer(node, _own(addition, x), addition.output)
    return Layer(node, None, product)


def _own(node: Node, constant: Value) -> Value:
    if len(constant.uses) == 1:
        return constant
    twin = constant.graph.constant(_array(constant))
    twin.name = constant.name
    node.inputs = tuple(twin if x is constant else x for x in node.inputs)
    twin.uses[node] = constant.uses.pop(node)
    return twin


def _array(constant: Value) -> Array:
    assert constant.constant is not None
    return constant.constant
