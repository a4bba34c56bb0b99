"""Host steps, which run by their operators' NumPy meaning while the native program waits."""

from __future__ import annotations

import math

from lissom.graph.interpreter import run_op
from lissom.ir import dims
from lissom.ir.dtypes import U8, Array
from lissom.runtime import memory
from lissom.runtime.plan import HostCall, Operand, Plan
from lissom.runtime.workspaces import Frame


def run_host_step(plan: Plan, call: HostCall, label: str, frame: Frame, tensors: dict[int, Array]) -> None:
    """Add a step's results to `tensors`, and tell the frame their addresses and the sizes that they define."""
    sizes, defined = frame.symbols(), dims.symbols(call.op.defines)
    operands = [_array(plan, x, frame.arena if x.tensor is None else tensors[x.tensor], sizes) for x in call.operands]
    sizes = {name: size for name, size in sizes.items() if name not in defined}
    results = run_op(call.op, label, operands, list(call.results.values()), sizes)
    for tensor, result in zip(call.results, results, strict=True):
        tensors[tensor] = memory.plain(result)
        frame.point(tensor, tensors[tensor])
    for name in defined:
        frame.words[plan.symbol_slots[name]] = sizes[name]


def _array(plan: Plan, operand: Operand, owner: Array, sizes: dict[str, int]) -> Array:
    dtype = operand.type.dtype
    if dtype.hasobject:
        return owner
    start, *shape = (dims.static(dims.substitute(dim, sizes)) for dim in (operand.offset, *operand.type.shape))
    array = owner.reshape(-1).view(U8)[start : start + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
    # A result may be a view of its operand, whose memory kernels use again.
    return array if operand.tensor in plan.constants else array.copy()
