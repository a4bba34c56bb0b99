"""A file's operators and tensors, as its own format names them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from lissom.formats.files import Files
from lissom.ir.dtypes import is_float


def count_operators(files: Files) -> Counter[str]:
    """The operators of a readable model by name, with those in branches and loops, and without constants."""
    if files.is_tflite:
        from lissom.formats.tflite.read.parse import parse

        return Counter(x.kind for subgraph in parse(files.model).subgraphs for x in subgraph.operators)
    import onnx

    from lissom.formats.onnx.order import every_node
    from lissom.formats.onnx.wire import without_weights

    nodes = every_node(onnx.ModelProto.FromString(without_weights(files.model)).graph.node)
    return Counter(str(node.op_type) for node in nodes if node.op_type != "Constant")


def float_tensors(files: Files) -> Iterator[tuple[str, str]]:
    """The names of the floats that a TFLite file's operators read or write, in order, each with the operator's kind."""
    from lissom.formats.tflite.read.parse import parse

    operators = [operator for subgraph in parse(files.model).subgraphs for operator in subgraph.operators]
    # The operator that needs the floats says more than the DEQUANTIZE that makes them.
    for operator in sorted(operators, key=lambda operator: operator.kind == "DEQUANTIZE"):
        for tensor in filter(None, (*operator.inputs, *operator.outputs)):
            if tensor.has_dtype and is_float(tensor.dtype):
                yield tensor.name, operator.kind
