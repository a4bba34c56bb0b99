"""Local simplifications: constants, identities, and movements that undo or follow one another."""

from __future__ import annotations

from collections.abc import Sequence

from lissom import ops
from lissom.graph import Graph, Node, Value, folding
from lissom.ir import dtypes
from lissom.ir.padding import no_widths
from lissom.ir.types import Perm, is_identity, permute
from lissom.ops.axis_map import reshaped_runs
from lissom.passes.rules import Rules, is_private, settle
from lissom.passes.square_roots import half_power, is_variance

rules = Rules()


def tidy(graph: Graph) -> None:
    def simpler(node: Node) -> Value | Sequence[Value] | None:
        folded = folding.fold(graph, node.op, node.inputs, [x.type for x in node.outputs])
        return rules.replacement(node) if folded is None else folded

    settle(graph, simpler)


@rules.on(ops.Reshape, ops.Expand, ops.Slice, ops.Transpose, ops.Pad, "cast")
def drop_identity(result: Value, x: Value, *_: Value) -> Value | None:
    if result.type != x.type:
        return None
    match result.op:
        case ops.Slice(starts, _, steps):
            moves = any(start != 0 for start in starts) or any(step != 1 for step in steps)
        case ops.Transpose(perm):
            moves = not is_identity(perm)
        case ops.Pad(padding):
            moves = padding.widths != no_widths(x.rank)
        case _:
            moves = False
    return None if moves else x


@rules.on(ops.Reshape)
def merge_reshapes(result: Value, x: Value) -> Value | None:
    return x.operands[0].reshape(result.shape) if isinstance(x.op, ops.Reshape) else None


@rules.on(ops.Transpose)
def merge_transposes(result: Value, x: Value) -> Value | None:
    if isinstance(x.op, ops.Transpose) and isinstance(result.op, ops.Transpose):
        return x.operands[0].transpose(permute(x.op.perm, result.op.perm))
    return None


@rules.on(ops.Reshape)
def reshape_before_transposing(result: Value, x: Value) -> Value | None:
    """Swap a Transpose with the Reshape after it, so that it drifts towards the outputs and may meet another."""
    if not isinstance(x.op, ops.Transpose):
        return None
    source, perm = x.operands[0], x.op.perm
    groups = reshaped_runs(x.shape, result.shape)
    if groups is None:
        return None
    # A group of axes must be a run in the source too, bar those of length 1.
    long_axes = [axis for axis in range(source.rank) if source.shape[axis] != 1]
    runs = [([long_axes.index(perm[axis]) for axis in old], new) for old, new in groups]
    if any(run != list(range(run[0], run[0] + len(run))) for run, _ in runs):
        return None
    order = [axis for _, new in sorted(runs) for axis in new]
    places = iter(order)
    layout: Perm = tuple(axis if result.shape[axis] == 1 else next(places) for axis in range(result.rank))
    return source.reshape(permute(result.shape, layout)).transpose(layout.index(axis) for axis in range(result.rank))


@rules.on(ops.Reshape)
def multiply_without_reshaping(result: Value, product: Value) -> Value | None:
    """Undo an exporter's merging of batch axes around a product, which hides it from its neighbours."""
    if not isinstance(product.op, ops.MatMul) or not is_private(product) or result.rank < 2:
        return None
    a, b = product.operands
    if result.shape[-1] != product.shape[-1] or result.type.size == 0:
        return None
    if b.rank == 2 and isinstance(a.op, ops.Reshape):
        return result.graph.add(product.op, a.reshape((*result.shape[:-1], a.shape[-1])), b)
    if a.shape[:-2] == b.shape[:-2] and result.shape[-2] == product.shape[-2] and result.rank > product.rank > 2:
        return a.reshape((*result.shape[:-2], *a.shape[-2:])) @ b.reshape((*result.shape[:-2], *b.shape[-2:]))
    return None


@rules.on(ops.Pointwise)
def compute_before_expanding(result: Value, *operands: Value) -> Value | None:
    def unexpanded(x: Value) -> Value:
        if not isinstance(x.op, ops.Expand):
            return x
        # A length may equal data only by a guess, and then nothing else may be held against it.
        respelled = (new for old, new in zip(x.operands[0].shape, x.shape, strict=True) if old not in (1, new))
        return x if x.graph.checks.is_data(*respelled) else x.operands[0]

    if result.op is None or (small := tuple(map(unexpanded, operands))) == operands:
        return None
    return result.graph.add(result.op, *small).expand(result.shape)


@rules.on(ops.Pointwise)
def uniform_constants_are_scalars(result: Value, *operands: Value) -> Value | None:
    def shrunk(x: Value) -> Value:
        array = x.constant
        if array is None or array.size < 2 or array.flat[0] != array.flat[-1]:
            return x
        # Compared as bits, since 0 and -0 are equal but not the same.
        is_uniform = array.dtype.kind in "biuf" and array.tobytes() == array.flat[:1].tobytes() * array.size
        return x.graph.constant(array.flat[:1].reshape([1] * x.rank)) if is_uniform else x

    small = tuple(map(shrunk, operands))
    return result.graph.add(result.op, *small).expand(result.shape) if result.op and small != operands else None


@rules.on("add", "sub", "mul", "div")
def drop_neutral(result: Value, a: Value, b: Value) -> Value | None:
    assert isinstance(result.op, ops.Pointwise)
    name = result.op.primitive
    for x, other in ((a, b), (b, a)) if name in ("add", "mul") else ((a, b),):
        if other.scalar == (name in ("mul", "div")):
            return x
    return None


@rules.on("pow")
def small_powers(result: Value, x: Value, exponent: Value) -> Value | None:
    match exponent.scalar:
        case 1:
            return x
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 0.5 | -0.5 if is_variance(x):
            return half_power(result, x, exponent)
        case -1 if dtypes.is_float(x.dtype):
            return 1 / x
    return None


@rules.on("where")
def settled_condition(result: Value, condition: Value, a: Value, b: Value) -> Value | None:
    known = condition.constant
    if known is None or (known.any() and not known.all()):
        return None
    return (a if known.all() else b).expand(result.shape)
