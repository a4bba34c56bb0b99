"""What ONNX Runtime makes of a graph. Each core operator is spelled as the ONNX operator of the same meaning."""

import os

import numpy as np
from onnx import helper, numpy_helper

from lissom import ops
from lissom.ir.padding import PaddingMode
from lissom.ir.types import bind_sizes, to_channels_first, to_channels_last

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

PAD_MODES = {
    PaddingMode.CONSTANT: "constant",
    PaddingMode.REFLECT: "reflect",
    PaddingMode.CLAMP_TO_EDGE: "edge",
    PaddingMode.WRAP: "wrap",
}
_RENAMED = {"prelu": "PRelu", "is_nan": "IsNaN", "less_equal": "LessOrEqual"}


def onnx_runtime(graph, feeds):
    sizes = {}
    for name, kind in graph.signature.items():
        bind_sizes(sizes, kind, feeds[name])
    model = _Model()
    names = {value: name for name, value in graph.inputs.items()}
    for node in graph.nodes:
        operands = [names.get(x) or model.constant(x.constant) for x in node.inputs]
        names[node.output] = model.translate(node.op.bound(sizes), node.inputs[0], *operands)
    return model.run(feeds, [model.add("Identity", names[x]) for x in graph.outputs.values()])


class _Model:
    def __init__(self):
        self.nodes = []

    def add(self, operator, *operands, **attributes):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self.nodes.append(helper.make_node(operator, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, data):
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(data)))

    def run(self, feeds, outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        graph = helper.make_graph(self.nodes, "peer", inputs, list(map(helper.make_empty_tensor_value_info, outputs)))
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)

    def translate(self, op, first, x, *others):
        match op:
            case ops.Conv() | ops.ConvTranspose() | ops.Pool() if op.channels_last:
                perm = to_channels_first(first.rank)
                operands = [self.add("Transpose", operand, perm=perm) for operand in (x, *others)]
                result = self.translate(op.permuted(perm), first, *operands)
                return self.add("Transpose", result, perm=to_channels_last(first.rank))
            case ops.Conv():
                return self.add("Conv", x, *others, group=op.groups, **_window(op.window))
            case ops.ConvTranspose():
                return self._conv_transpose(op, x, *others)
            case ops.Pool(kind="max"):
                return self.add("MaxPool", x, **_window(op.window))
            case ops.Pool() if op.counted in (None, op.window.pads):
                return self.add("AveragePool", x, count_include_pad=bool(op.counted), **_window(op.window))
            case ops.Pointwise(primitive="gelu_tanh"):
                return self.add("Gelu", x, approximate="tanh")
            case ops.Pointwise(primitive="fmod"):
                return self.add("Mod", x, *others, fmod=1)
            case ops.Pointwise(primitive="clip"):
                return self.add("Min", self.add("Max", x, others[0]), others[1])
            case ops.Pointwise(primitive="cast"):
                return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(op.dtype))
            case ops.Pointwise() | ops.MatMul():
                return self.add(_RENAMED.get(getattr(op, "primitive", None), op.name), x, *others)
            case ops.Reduce():
                return self.add(f"Reduce{op.kind.title()}", x, op.axes)
            case ops.ArgReduce():
                return self.add(f"Arg{op.kind.title()}", x, axis=op.axis, select_last_index=op.last)
            case ops.Softmax():
                return self.add("LogSoftmax" if op.log else "Softmax", x, axis=op.axis)
            case ops.Norm():
                deviation = self.add("Sub", x, self.add("ReduceMean", x, op.axes)) if op.centred else x
                variance = self.add("ReduceMean", self.add("Mul", deviation, deviation), op.axes)
                spread = self.add("Sqrt", self.add("Add", variance, first.dtype.type(op.epsilon)))
                return self.add("Div", deviation, spread)
            case ops.Resize():
                return self._resize(op, x)
            case ops.Gather() | ops.Concat():
                return self.add(op.name, x, *others, axis=op.axis)
            case ops.Pad():
                fill = others or [first.dtype.type(op.padding.value)]
                return self.add("Pad", x, _flat(op.padding.widths), *fill, mode=PAD_MODES[op.padding.mode])
            case ops.Transpose():
                return self.add("Transpose", x, perm=op.perm)
            case ops.Reshape():
                return self.add("Reshape", x, np.array(op.shape, np.int64), allowzero=1)
            case ops.Expand():
                return self.add("Expand", x, np.array(op.shape, np.int64))
            case ops.Slice():
                ends = np.add(op.starts, np.multiply(op.shape, op.steps))
                return self.add("Slice", x, op.starts, np.where(ends < 0, -(2**62), ends), range(first.rank), op.steps)
        raise NotImplementedError(f"ONNX has no {op}")

    def _conv_transpose(self, op, x, w):
        """ONNX has the inputs first in the weights, and a Pad both crops and extends by any amount."""
        window, space = op.window, range(3, op.window.rank + 3)
        grouped = self.add("Reshape", self.add("Unsqueeze", w, [0]), (op.groups, -1, 0, *window.kernel))
        swapped = self.add("Transpose", grouped, perm=(0, 2, 1, *space))
        weights = self.add("Squeeze", self.add("Reshape", swapped, (1, -1, 0, *window.kernel)), [0])
        full = self.add(
            "ConvTranspose", x, weights, group=op.groups, strides=window.strides, dilations=window.dilations
        )
        changes = -np.array(_flat([(0, 0), (0, 0), *window.pads]))
        return self.add("Pad", self.add("Pad", full, np.maximum(changes, 0)), np.minimum(changes, 0))

    def _resize(self, op, x):
        """One axis at a time, for samplings that start at the first cell or are centred."""
        for sampling in op.samplings:
            mode = "half_pixel" if sampling.offset else "asymmetric"
            attributes = {"mode": op.kind, "coordinate_transformation_mode": mode, "nearest_mode": "floor"}
            x = self.add("Resize", x, "", "", [sampling.size], axes=[sampling.axis], **attributes)
        return x


def _flat(widths):
    return [pair[side] for side in (0, 1) for pair in widths]


def _window(window):
    assert window.border is None
    pads = _flat(window.pads)
    return {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations, "pads": pads}
