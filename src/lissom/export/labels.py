"""Outputs that hold labels. C gets their numbers, and the labels from a function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TypeAlias

from lissom.codegen import Pointer, Val
from lissom.export.tensors import Port
from lissom.export.writer import FunctionWriter
from lissom.graph import Graph
from lissom.ir.dtypes import I64, U8
from lissom.ops.maps import LabelRows
from lissom.passes.strings import as_labels

# By the name of the output.
Labels: TypeAlias = Mapping[str, Sequence[int | str]]


def take_labels(graph: Graph) -> Labels:
    """Turn each output of maps into the matrix of their scores, and each of constant strings into indices."""
    labels = {}
    for name, x in list(graph.outputs.items()):
        found = (x.op.labels.array, x.operands[0]) if isinstance(x.op, LabelRows) else as_labels(x)
        if found:
            names, numbers = found
            labels[name] = names.tolist()
            graph.output(name, numbers)
    graph.prune()
    return labels


def add_functions(writer: FunctionWriter, outputs: Sequence[Port], labels: Labels) -> None:
    lists = [labels.get(port.name, ()) for port in outputs]
    texts = [str(label).encode(errors="surrogatepass") + b"\0" for each in lists for label in each]
    firsts = writer.module.table("first_labels", "i64", [0, *accumulate(map(len, lists))])
    starts = writer.module.table("label_starts", "i64", [0, *accumulate(map(len, texts))])
    characters = writer.module.table("labels", "i8", list(b"".join(texts)))
    with writer.function("label", "ptr", "i32 %output", "i64 %index", "ptr %bytes") as k:
        output, index, length = k.integer("%output"), Val(k, I64, None, "%index"), Pointer(k, writer.size_t, "%bytes")
        with k.when((output >= 0) & (output < len(outputs)) & (index >= 0)):
            first = Pointer(k, I64, firsts) + output
            with k.when(index < first[1] - first[0]):
                start = Pointer(k, I64, starts) + first[0] + index
                with k.when(length.address.differs(0)):
                    length[0] = (start[1] - start[0] - 1).to(writer.size_t)
                k.give_address(Pointer(k, U8, characters) + start[0])
        k.give_address(Pointer(k, U8, "null"))
