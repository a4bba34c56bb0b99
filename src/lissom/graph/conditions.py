"""Which branches are settled as a model is read, such as the one under PyTorch's `squeeze` of a dynamic axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lissom import ops
from lissom.errors import LissomError
from lissom.graph.control import ArmError, RankError
from lissom.graph.folding import as_sizes
from lissom.graph.structure import constant_of, deciding_inputs, measure
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL, I64, is_float
from lissom.ir.guards import OpError

_LONGEST_DETOUR = 8


def choose(
    condition: Value, inline: Callable[[bool], Sequence[Value]], branch: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """The results of an If: those of one arm read `inline`, or of a `branch` at run time.

    An If branches at run time. If its arms cannot stand side by side, as when their ranks differ, and it hangs only on
    shapes and small integer inputs, it is a switch, which gets a program for each outcome.
    """
    if condition.constant is not None or isinstance(_as_number(condition), int):
        return inline(_outcome(condition))
    inputs = deciding_inputs(condition)
    if inputs is None or any(is_float(x.dtype) for x in inputs):
        return _on_data(condition, inline, branch)
    try:
        return branch()
    except ArmError as error:
        if inputs and not condition.graph.checks.general:
            # Such as the network for another sample rate, which takes other shapes than these.
            (truth,) = measure(condition.cast(I64))
            complaint = str(error).replace("{", "{{").replace("}", "}}")
            condition.graph.checks.equal(truth, int(not error.holds), f"the branch that is taken fails: {complaint}")
            return inline(not error.holds)
    except (LissomError, OpError):
        pass
    return inline(_outcome(condition))


def _on_data(
    condition: Value, inline: Callable[[bool], Sequence[Value]], branch: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """A branch at run time. A special case for some count that would change a rank is refused only when it arises."""
    try:
        return branch()
    except RankError as error:
        checks, truth = condition.graph.checks, _as_number(condition)
        if error.idle is None or truth is None or checks.general:
            raise
        checks.equal(truth, int(error.idle), "the branch that is taken gives a result of another rank than the other")
        return inline(error.idle)


def _outcome(condition: Value) -> bool:
    """Which way a switch goes. Where the graph has example sizes it follows them, and a guard says how far."""
    checks, truth = condition.graph.checks, _as_number(condition)
    if truth is None or not dims.symbols([truth]) <= checks.examples.keys():
        return bool(constant_of(condition.reshape(())))
    return checks.decide(truth, 1, likely=dims.substitute(truth, checks.examples) == 1)


def _as_number(x: Value, effort: int = _LONGEST_DETOUR) -> Dim | None:
    """A single element as a dimension, 0 or 1 for a bool, unless it needs data."""
    if x.type.size != 1 or not effort:
        return None
    if (sizes := as_sizes(x)) is not None:
        number: Dim = sizes.item()
        return number
    if isinstance(x.op, ops.Reshape):
        return _as_number(x.operands[0], effort - 1)
    if not isinstance(x.op, ops.Pointwise) or x.dtype != BOOL or x.op.primitive not in _LOGIC:
        return None
    operands = [_as_number(operand, effort - 1) for operand in x.operands]
    return None if None in operands else _LOGIC[x.op.primitive](*operands)


def _less(a: Dim, b: Dim) -> Dim:
    return dims.minimum(dims.maximum(b - a, 0), 1)


def _differ(a: Dim, b: Dim) -> Dim:
    return _less(a, b) + _less(b, a)


_LOGIC: dict[str, Callable[..., Dim]] = {
    "less": _less,
    "less_equal": lambda a, b: 1 - _less(b, a),
    "equal": lambda a, b: 1 - _differ(a, b),
    "cast": lambda a: _differ(a, 0),
    "not": lambda a: 1 - a,
    "and": dims.minimum,
    "or": dims.maximum,
    "xor": _differ,
}
