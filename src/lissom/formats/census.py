"""Counting a file's operators as its own format names them."""

from __future__ import annotations

from collections import Counter

from lissom.formats.files import Files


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
