"""`lissom.Graph`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike, DTypeLike

from lissom import graph as core
from lissom import ops
from lissom.builder import selection, windows
from lissom.builder.draft import Draft, Size, element_type, integer, is_sparse, listed
from lissom.builder.tensor import Axes, GraphTensor, Operand, SparseConstant, elementwise, matmul, values_of
from lissom.builder.windows import ImagePadding, Sliding, is_channels_last
from lissom.errors import ModelError
from lissom.graph import Value, build
from lissom.graph.inlining import inline
from lissom.graph.printer import show_graph
from lissom.ir.dtypes import DType
from lissom.ir.guards import OpError
from lissom.ir.padding import IntOrPair, Mode, Padding2D, Pads, fill_value, pad_widths, padding_mode, whole_number
from lissom.lowerings import resizing
from lissom.tensor import Tensor


def _function(primitive: str) -> Callable[[Graph, Operand], GraphTensor]:
    def method(self: Graph, x: Operand) -> GraphTensor:
        return elementwise(self._draft, primitive, x)

    return method


def _reduction(reduce: Callable[[GraphTensor, Any, bool], GraphTensor]) -> Callable[..., GraphTensor]:
    def method(self: Graph, x: Operand, axis: Axes = None, keepdims: bool = False) -> GraphTensor:
        return reduce(self._tensor(x), axis, keepdims)

    return method


class Graph:
    """A network or a stencil: empty at first, or from `lissom.read`. `lissom.load` compiles it.

    Wherever a method takes a tensor it also takes a number or an array, which is copied. A mistake raises a
    `ModelError` at once; sizes that vary are checked on each call, and the error names the line that needs them.
    """

    def __init__(self) -> None:
        self._draft = Draft(core.Graph())

    @property
    def inputs(self) -> dict[str, GraphTensor]:
        return {name: self._handle(value) for name, value in self._draft.graph.inputs.items()}

    @property
    def outputs(self) -> dict[str, GraphTensor]:
        return {name: self._handle(value) for name, value in self._draft.graph.outputs.items()}

    def input(self, name: str, shape: Sequence[Size | None], dtype: DTypeLike = "float32") -> GraphTensor:
        """Declare an input. A string names a size that varies, and is the same size wherever it stands."""
        with self._draft.step(f"input {name!r}"):
            if not isinstance(name, str) or isinstance(shape, str):
                raise OpError("an input takes a name and a sequence of sizes, as in input('x', ['batch', 3])")
            return self._handle(self._draft.input(name, element_type(dtype), listed(shape)))

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None) -> GraphTensor:
        """A copy of `data`. An array keeps its dtype; Python's floats become float32."""
        with self._draft.step("constant"):
            wanted = None if dtype is None else element_type(dtype)
            if is_sparse(data):
                return SparseConstant(self._draft, Tensor(self._draft.sparse_constant(data, wanted)))
            return self._handle(self._draft.constant(data, wanted))

    def output(self, name: str | GraphTensor, tensor: Operand | None = None) -> None:
        """Declare an output, as `output("y", y)`, `output(y, "y")` or `output(y)`."""
        graph = self._draft.graph
        with self._draft.step("output"):
            label, x = (name, tensor) if isinstance(name, str) else (tensor, name)
            if label is None:
                label = f"output_{count}" if (count := len(graph.outputs) - len(graph.state)) else "output"
            if x is None or not isinstance(label, str):
                raise OpError("an output takes a name and a tensor, as in output('y', y)")
            graph.checks.require(label not in graph.outputs, f"there is already an output named {label!r}")
            graph.output(label, *values_of(self._draft, x))

    def __call__(self, *operands: Operand, **named: Operand) -> Any:
        """Copy this graph into the one that these tensors belong to. Give its output there, or a tuple of several.

        Inputs are given in order or by name. Each copy of a stateful graph has a state of its own.
        """
        callee = self._draft.graph
        draft = next((x._draft for x in (*operands, *named.values()) if isinstance(x, GraphTensor)), self._draft)
        if draft is self._draft:
            raise ModelError("a graph is called on the tensors of another graph; to run it, use lissom.load")
        with draft.step("call"):
            names = list(callee.required_inputs)
            given = callee.defaults | dict(zip(names, operands, strict=False)) | named
            if len(operands) > len(names) or given.keys() != {*names, *callee.defaults}:
                raise OpError(f"the graph takes {names}, but is given {len(operands)} in order and {list(named)}")
            draft.graph.checks.require(named.keys().isdisjoint(names[: len(operands)]), "an input is given twice")
            draft.graph.checks.require(len(callee.outputs) > len(callee.state), "the graph has no output")
            arguments = {name: _argument(draft, x, callee.inputs[name].dtype) for name, x in given.items()}
            results = tuple(GraphTensor(draft, y) for y in inline(draft.graph, callee, arguments).values())
            return results[0] if len(results) == 1 else results

    def matmul(self, a: Operand, b: Operand) -> GraphTensor:
        return matmul(self._draft, a, b)

    def conv2d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: IntOrPair = 1,
        padding: ImagePadding = "valid",
        dilation: IntOrPair = 1,
        groups: int = 1,
        mode: Mode = "constant",
        value: float = 0,
        data_format: str = "NCHW",
    ) -> GraphTensor:
        """A convolution. Weights are [outputs, inputs per group, height, width]; for NHWC, the inputs come last."""
        with self._draft.step("conv2d"):
            sliding = Sliding(stride, dilation, padding, mode, value, is_channels_last(data_format))
            return self._handle(windows.convolve(sliding, groups, *self._layer(x, weights, bias)))

    def depthwise_conv2d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: IntOrPair = 1,
        padding: ImagePadding = "valid",
        dilation: IntOrPair = 1,
        mode: Mode = "constant",
        value: float = 0,
        data_format: str = "NCHW",
    ) -> GraphTensor:
        """A convolution with a group for each channel. Weights are [outputs, height, width], or as for `conv2d`."""
        with self._draft.step("depthwise_conv2d"):
            sliding = Sliding(stride, dilation, padding, mode, value, is_channels_last(data_format))
            return self._handle(windows.depthwise(sliding, *self._layer(x, weights, bias)))

    depthwise = depthwise_conv2d

    def max_pool2d(
        self,
        x: Operand,
        kernel: IntOrPair,
        *,
        stride: IntOrPair | None = None,
        padding: ImagePadding = "valid",
        dilation: IntOrPair = 1,
        mode: Mode | None = None,
        value: float = 0,
        data_format: str = "NCHW",
    ) -> GraphTensor:
        """A max pool. The stride defaults to the kernel. Padded cells take part only if there is a `mode`."""
        return self._pool("max", x, kernel, stride, padding, dilation, mode, value, data_format)

    def avg_pool2d(
        self,
        x: Operand,
        kernel: IntOrPair,
        *,
        stride: IntOrPair | None = None,
        padding: ImagePadding = "valid",
        dilation: IntOrPair = 1,
        mode: Mode | None = None,
        value: float = 0,
        data_format: str = "NCHW",
    ) -> GraphTensor:
        """An average pool. The stride defaults to the kernel. Padded cells count only if there is a `mode`."""
        return self._pool("mean", x, kernel, stride, padding, dilation, mode, value, data_format)

    def pad(
        self, x: Operand, pads: Pads, mode: Mode = "constant", value: float = 0, *, data_format: str = "NCHW"
    ) -> GraphTensor:
        """As `lissom.pad`. `data_format` says where the height and width of a `Padding2D` are."""
        with self._draft.step("pad"):
            (data,) = self._values(x)
            if is_channels_last(data_format) and isinstance(pads, Padding2D):
                pads = {-3: (pads.top, pads.bottom), -2: (pads.left, pads.right)}
            fill = fill_value(value, data.dtype).item()
            return self._handle(build.pad(data, pad_widths(pads, data.rank), padding_mode(mode), fill))

    def resize(
        self,
        x: Operand,
        size: Sequence[Size],
        mode: resizing.Mode = "linear",
        *,
        antialias: bool = False,
        data_format: str = "NCHW",
    ) -> GraphTensor:
        """An image, or a batch of them, at this height and width: as OpenCV resizes, or with `antialias` as Pillow."""
        with self._draft.step("resize"):
            (image,), lengths = self._values(x), list(map(self._draft.dim, listed(size)))
            return self._handle(windows.resize(image, lengths, mode, bool(antialias), is_channels_last(data_format)))

    def gather(self, x: Operand, indices: Operand, axis: int = 0) -> GraphTensor:
        """The slices along an axis that these indices pick, as `numpy.take` gives them."""
        with self._draft.step("gather"):
            return self._handle(selection.gather(*self._each(x, indices), integer(axis, "an axis")))

    def take_along_axis(self, x: Operand, indices: Operand, axis: int = -1) -> GraphTensor:
        with self._draft.step("take_along_axis"):
            return self._handle(selection.take_along_axis(*self._each(x, indices), integer(axis, "an axis")))

    def top_k(self, x: Operand, k: Size, axis: int = -1, largest: bool = True) -> tuple[GraphTensor, GraphTensor]:
        """The `k` largest or smallest elements along an axis, best first, and their indices."""
        with self._draft.step("top_k"):
            (data,) = self._values(x)
            op = ops.TopK(self._draft.dim(k), data.axis(integer(axis, "an axis")), bool(largest))
            best, indices = map(self._handle, data.graph.add_many(op, data))
            return best, indices

    def non_max_suppression(
        self,
        boxes: Operand,
        scores: Operand,
        iou_threshold: Operand = 0.5,
        score_threshold: Operand | None = None,
        limit: int | None = None,
    ) -> Any:
        """The indices of the boxes that no better one overlaps by more than `iou_threshold`, best first.

        Boxes are [n, 4], as two opposite corners, and scores [n]. With scores [n, classes], boxes compete only within a
        class, and the result is a pair: indices and classes.
        """
        with self._draft.step("non_max_suppression"):
            corners, rating, overlap = self._values(boxes, scores, iou_threshold)
            floor = None if score_threshold is None else _argument(self._draft, score_threshold, corners.dtype)
            most = None if limit is None else whole_number(limit, "limit", 0)
            results = tuple(map(self._handle, selection.best_boxes(corners, rating, overlap, floor, most)))
            return results[0] if len(results) == 1 else results

    def reshape(self, x: Operand, shape: Size | Sequence[Size]) -> GraphTensor:
        return self._tensor(x).reshape(shape)

    def transpose(self, x: Operand, axes: Sequence[int] | None = None) -> GraphTensor:
        return self._tensor(x).T if axes is None else self._tensor(x).transpose(axes)

    def concat(self, tensors: Sequence[Operand], axis: int = 0) -> GraphTensor:
        with self._draft.step("concat"):
            if not isinstance(tensors, list | tuple) or not tensors:
                raise OpError("concat takes a list of one tensor or more")
            return self._handle(build.concat(self._values(*tensors), integer(axis, "an axis")))

    def cast(self, x: Operand, dtype: DTypeLike) -> GraphTensor:
        return self._tensor(x).astype(dtype)

    def where(self, condition: Operand, if_true: Operand, if_false: Operand) -> GraphTensor:
        with self._draft.step("where"):
            (test,) = self._values(condition)
            return self._handle(build.where(test, *self._values(if_true, if_false)))

    def softmax(self, x: Operand, axis: int = -1) -> GraphTensor:
        return self._softmax(x, axis, log=False)

    def log_softmax(self, x: Operand, axis: int = -1) -> GraphTensor:
        return self._softmax(x, axis, log=True)

    sum, mean, prod = _reduction(GraphTensor.sum), _reduction(GraphTensor.mean), _reduction(GraphTensor.prod)
    max, min = _reduction(GraphTensor.max), _reduction(GraphTensor.min)
    argmax, argmin = _reduction(GraphTensor.argmax), _reduction(GraphTensor.argmin)

    relu, sigmoid, tanh = _function("relu"), _function("sigmoid"), _function("tanh")
    gelu, hard_swish, softplus = _function("gelu"), _function("hard_swish"), _function("softplus")
    abs, sqrt, exp, log = _function("abs"), _function("sqrt"), _function("exp"), _function("log")
    erf, sin, cos = _function("erf"), _function("sin"), _function("cos")

    def silu(self, x: Operand) -> GraphTensor:
        return self._tensor(x) * self.sigmoid(x)

    def leaky_relu(self, x: Operand, slope: Operand = 0.01) -> GraphTensor:
        return elementwise(self._draft, "prelu", x, slope)

    def clip(self, x: Operand, low: Operand, high: Operand) -> GraphTensor:
        return elementwise(self._draft, "clip", x, low, high)

    def maximum(self, a: Operand, b: Operand) -> GraphTensor:
        return elementwise(self._draft, "max", a, b)

    def minimum(self, a: Operand, b: Operand) -> GraphTensor:
        return elementwise(self._draft, "min", a, b)

    def __str__(self) -> str:
        return show_graph(self._draft.graph)

    def __repr__(self) -> str:
        return f"<lissom.Graph from {list(self.inputs)} to {list(self.outputs)}>"

    def _handle(self, value: Value) -> GraphTensor:
        return GraphTensor(self._draft, value)

    def _values(self, *operands: Operand) -> list[Value]:
        return values_of(self._draft, *operands)

    def _each(self, first: Operand, second: Operand) -> tuple[Value, Value]:
        """Two operands, each in a dtype of its own."""
        return self._values(first)[0], self._values(second)[0]

    def _layer(self, x: Operand, weights: Operand, bias: Operand | None) -> list[Value]:
        return self._values(x, weights) if bias is None else self._values(x, weights, bias)

    def _tensor(self, x: Operand) -> GraphTensor:
        with self._draft.step("operand"):
            return self._handle(*self._values(x))

    def _softmax(self, x: Operand, axis: int, log: bool) -> GraphTensor:
        with self._draft.step("softmax"):
            (data,) = self._values(x)
            return self._handle(data.graph.add(ops.Softmax(data.axis(integer(axis, "an axis")), log), data))

    def _pool(
        self,
        kind: Literal["max", "mean"],
        x: Operand,
        kernel: IntOrPair,
        stride: IntOrPair | None,
        padding: ImagePadding,
        dilation: IntOrPair,
        mode: Mode | None,
        value: float,
        data_format: str,
    ) -> GraphTensor:
        with self._draft.step(f"{kind} pool"):
            last = is_channels_last(data_format)
            sliding = Sliding(kernel if stride is None else stride, dilation, padding, mode, value, last)
            (image,) = self._values(x)
            return self._handle(windows.pool(sliding, kind, image, kernel))


def _argument(draft: Draft, x: Operand, dtype: DType) -> Value:
    """A tensor's value, or a constant of this dtype."""
    return values_of(draft, x)[0] if isinstance(x, GraphTensor) else draft.constant(x, dtype)


def wrap(graph: core.Graph) -> Graph:
    """Hand a graph over to a user."""
    public = Graph()
    public._draft = Draft(graph)
    return public


def unwrap(graph: Graph) -> core.Graph:
    """The user's own graph, which must not be changed."""
    return graph._draft.graph
