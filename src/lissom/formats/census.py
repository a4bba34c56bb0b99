"""Counting a file's operators as its own format names them."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from lissom.formats.sniff import HEAD_BYTES, contents, sniff


def count_operators(path: Path) -> Counter[str]:
    """Those in branches and loops count too, and constants do not. The file must be one that a reader takes."""
    if sniff(contents(path, HEAD_BYTES), str(path)) == "tflite":
        from lissom.formats.tflite.read.parse import parse

        return Counter(operator.kind for subgraph in parse(contents(path)).subgraphs for operator in subgraph.operators)
    import onnx

    from lissom.formats.onnx.order import every_node

    nodes = every_node(onnx.ModelProto.FromString(contents(path)).graph.node)
    return Counter(str(node.op_type) for node in nodes if node.op_type != "Constant")
