"""From a graph to the contents of an object file and its header."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from lissom.codegen.module import Module
from lissom.codegen.target import CACHE_LINE, Target
from lissom.compiler import Options
from lissom.compiler.assemble import assemble_graph, workers_for
from lissom.errors import UnsupportedError
from lissom.export import labels, running, setting_up
from lissom.export.context import ContextLayout, packed
from lissom.export.header import header
from lissom.export.labels import Labels
from lissom.export.routines import add_routines
from lissom.export.tensors import Scales, refuse_host_steps, refuse_object_inputs
from lissom.export.writer import FunctionWriter
from lissom.graph import Graph
from lissom.ir.dims import Dim
from lissom.ir.dtypes import U8, Array
from lissom.runtime import team

# Code reaches its data by offsets of 32 bits, and other data may lie between them.
MOST_WEIGHT_BYTES = (1 << 31) - (1 << 26)


@dataclass(frozen=True)
class Export:
    prefix: str
    header: str
    context: ContextLayout
    scales: Scales
    labels: Labels
    # The object file is `before`, then `weight_bytes` that hold the constants at their offsets, and then `after`.
    before: bytes
    constants: Mapping[int, Array]
    weight_bytes: int
    after: bytes

    @property
    def code_bytes(self) -> int:
        """All of the object file but the weights."""
        return len(self.before) + len(self.after)

    def write_object(self, file: BinaryIO) -> None:
        file.write(self.before)
        written = 0
        for offset, array in self.constants.items():
            file.write(bytes(offset - written))
            file.write(np.ascontiguousarray(array).reshape(-1).view(U8).data)
            written = offset + array.nbytes
        file.write(bytes(self.weight_bytes - written) + self.after)


def build(graph: Graph, prefix: str, options: Options, scales: Scales) -> Export:
    """The graph is spent afterwards."""
    refuse_object_inputs(graph)
    taken = labels.take_labels(graph)
    assembly = assemble_graph(graph, options)
    plan, module = assembly.plan, assembly.module
    refuse_host_steps(plan)
    context, writer = ContextLayout(assembly, options.threads), FunctionWriter(module, prefix)
    _refuse_too_large(context, options.target)
    arrays: dict[str | int | None, Array] = {None: assembly.pack.data}
    # Without host steps, the constants are outputs, and so are not in the pack.
    arrays.update((*context.carried.items(), *((n, x) for n, x in plan.constants.items() if isinstance(x, np.ndarray))))
    offsets, weight_bytes = packed(arrays)
    if weight_bytes > MOST_WEIGHT_BYTES:
        raise UnsupportedError(f"an object holds at most {MOST_WEIGHT_BYTES} bytes of weights, not {weight_bytes}")

    if options.threads > 1:
        team.add_work(module)
    add_routines(module)
    writer.add_complain(context)
    module.hide()
    setting_up.add_functions(writer, context)
    running.add_functions(writer, context, offsets)
    labels.add_functions(writer, context.outputs, taken)
    writer.add_texts()
    weight_bytes = max(weight_bytes, CACHE_LINE)
    before, after = _around_weights(module, weight_bytes, options)
    constants = {offsets[key]: array for key, array in arrays.items() if array.size}
    text = header(context, prefix, options.target, scales, taken, graph.symbols)
    return Export(prefix, text, context, scales, taken, before, constants, weight_bytes, after)


def _refuse_too_large(context: ContextLayout, target: Target) -> None:
    """Refuse the sizes that are known now and that addresses cannot reach. The object checks the others."""
    sizes: dict[object, Dim] = {port: port.type.nbytes for port in context.ports}
    sizes["the working memory"] = context.least_arena_bytes
    for subject, nbytes in sizes.items():
        if isinstance(nbytes, int) and nbytes > (most := target.arch.most_bytes):
            raise UnsupportedError(f"{subject} takes {nbytes} bytes, but on {target.arch.name} the limit is {most}")


def _around_weights(module: Module, nbytes: int, options: Options) -> tuple[bytes, bytes]:
    """Weights would be slow to pass to LLVM as text, so it only leaves room: zeros, behind a mark to find them by."""
    mark = hashlib.sha256(str(module).encode()).digest()
    marked, zeros = f"[{len(mark)} x i8]", f"[{nbytes - len(mark)} x i8]"
    contents = f"{marked} [{', '.join(f'i8 {byte}' for byte in mark)}], {zeros} zeroinitializer"
    module.define(f"@weights = internal constant <{{{marked}, {zeros}}}> <{{{contents}}}>, align {CACHE_LINE}")
    with workers_for(options) as workers:
        if options.target.arch.is_compiled_again:
            # Only a worker leaves out strength reduction, which would take the offsets out of the loads.
            workers.start()
        (code,) = workers.collect([workers.submit(str(module))])
    start = code.index(mark)
    return code[:start], code[start + nbytes :]
