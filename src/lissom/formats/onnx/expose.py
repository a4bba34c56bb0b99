"""Letting another engine show a model's inner tensors."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import onnx


def write_with_outputs(source: Path, names: Collection[str], target: Path) -> None:
    """Copy a model, with those of `names` that its nodes compute as further outputs."""
    model = onnx.load(source, format="protobuf")
    declared = {output.name for output in model.graph.output}
    inner = [name for node in model.graph.node for name in node.output if name in names and name not in declared]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    onnx.save(model, target, format="protobuf", save_as_external_data=True)
