"""Giving a portable graph the layout that ONNX demands, and writing it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from lissom import ops
from lissom.conversion.saturation import avoid_saturation
from lissom.conversion.trimming import trimmed_pool
from lissom.formats.onnx.write.writer import write
from lissom.formats.storage import WriteOptions
from lissom.graph import Graph, Node, Value
from lissom.graph.control import ControlFlow
from lissom.passes import simplify
from lissom.passes.layout import change_format


def to_onnx(graph: Graph, path: Path, storage: WriteOptions) -> None:
    """Write the file for a graph, with the graph's own interface. This consumes the graph."""
    _lower(graph)
    write(graph, path, storage)


def _lower(graph: Graph) -> None:
    graph.rewrite(trimmed_pool)
    graph.rewrite(_reshaped_as_stored)
    change_format(graph, last=False, keep_interface=True)
    avoid_saturation(graph)
    for node in graph.nodes:
        if isinstance(node.op, ControlFlow):
            node.op = replace(node.op, bodies=tuple(body.copy() for body in node.op.bodies))
            for body in node.op.bodies:
                simplify(body)
                _lower(body)


def _reshaped_as_stored(node: Node) -> Value | None:
    """Move a reshape before its Dequantize, so that no transpose comes between a quantised bias and its layer."""
    source = node.inputs[0] if isinstance(node.op, ops.Reshape) else None
    if not source or not isinstance(source.op, ops.Dequantize) or source.op.blocks:
        return None
    if any(x.constant is None or x.type.size not in (1, source.type.size) for x in source.operands):
        return None
    shape = node.output.shape
    return source.graph.add(
        source.op, *(x.reshape([1] * len(shape) if x.type.size == 1 else shape) for x in source.operands)
    )
