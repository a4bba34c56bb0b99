"""Recognising activations and normalisations that exporters spell out."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from lissom import ops
from lissom.graph import Graph, Value, pointwise
from lissom.ir import dtypes
from lissom.passes.rules import Rules, primitive, split_constant

rules = Rules()

# Coefficients by the powers of the variables.
Polynomial = dict[tuple[int, ...], float]
# Files hold constants such as 1/sqrt(2) to as few as five digits.
TOLERANCE = 2e-5
DEPTH = 6

# Activations of the form outer(x, gate(inner(x))), by the gate: name, the gate's other operands, inner, outer.
_ROOT_2_OVER_PI = math.sqrt(2 / math.pi)
_HALF_OF_ONE_PLUS: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_GATED: dict[str, list[tuple[str, list[float], Polynomial, Polynomial]]] = {
    "erf": [("gelu", [], {(1,): math.sqrt(0.5)}, _HALF_OF_ONE_PLUS)],
    "tanh": [("gelu_tanh", [], {(1,): _ROOT_2_OVER_PI, (3,): 0.044715 * _ROOT_2_OVER_PI}, _HALF_OF_ONE_PLUS)],
    "clip": [
        ("hard_swish", [0, 6], {(0,): 3, (1,): 1}, {(1, 1): 1 / 6}),
        ("hard_swish", [0, 1], {(0,): 0.5, (1,): 1 / 6}, {(1, 1): 1}),
    ],
}


def recognise(graph: Graph) -> None:
    rules.apply(graph)


@rules.on("mul", "div", "add")
def gated_activation(result: Value, *_: Value) -> Value | None:
    """Recognise an activation. Products are compared as polynomials, so order and grouping do not matter."""
    nearby = _nearby(result) if dtypes.is_float(result.dtype) else []
    for gate in nearby:
        for name, bounds, inner, outer in _GATED.get(primitive(gate) or "", ()):
            if [bound.scalar for bound in gate.operands[1:]] != bounds:
                continue
            for x in nearby:
                if _is_close(_expand(gate.operands[0], [x]), inner) and _is_close(_expand(result, [x, gate]), outer):
                    return pointwise(name, x)
    return None


@rules.on("mul", "div")
def normalisation(result: Value, a: Value, b: Value) -> Value | None:
    """Recognise x / sqrt(mean(x * x) + epsilon), where x may be y - mean(y)."""
    if primitive(result) == "div":
        return _normalised(a, b)
    for x, inverse in ((a, b), (b, a)):
        is_inverse = primitive(inverse) == "div" and inverse.operands[0].scalar == 1
        if is_inverse and (found := _normalised(x, inverse.operands[1])):
            return found
    return None


@rules.on("sub")
def log_softmax(result: Value, shifted: Value, log_total: Value) -> Value | None:
    """Recognise s - log(sum(exp(s))), where s is x - max(x)."""
    if primitive(shifted) != "sub" or primitive(log_total) != "log":
        return None
    (x, peak), (total,) = shifted.operands, log_total.operands
    if not isinstance(summing := total.op, ops.Reduce) or summing.kind != "sum" or len(summing.axes) != 1:
        return None
    if primitive(terms := total.operands[0]) != "exp" or terms.operands != (shifted,):
        return None
    if peak.op != ops.Reduce("max", summing.axes) or peak.operands != (x,):
        return None
    return x.graph.add(ops.Softmax(summing.axes[0], log=True), x)


def _normalised(x: Value, spread: Value) -> Value | None:
    if primitive(spread) != "sqrt" or not (shifted := split_constant(spread.operands[0], "add")):
        return None
    variance, epsilon = shifted[0], shifted[1].scalar
    if epsilon is None or not isinstance(mean := variance.op, ops.Reduce) or mean.kind != "mean":
        return None
    if primitive(square := variance.operands[0]) != "mul" or square.operands != (x, x):
        return None
    if primitive(x) == "sub" and x.operands[1].op == mean and x.operands[1].operands[0] is x.operands[0]:
        return x.graph.add(ops.Norm(mean.axes, epsilon), x.operands[0])
    return x.graph.add(ops.Norm(mean.axes, epsilon, centred=False), x)


def _nearby(result: Value) -> list[Value]:
    """The values that a few steps of arithmetic lead back to."""
    found: dict[Value, None] = {}
    level = [result]
    for _ in range(3):
        level = [
            x
            for value in level
            if primitive(value) in ("mul", "div", "add")
            for x in value.operands
            if x.constant is None
        ]
        found.update(dict.fromkeys(level))
    return list(found)


def _expand(value: Value, variables: Sequence[Value], depth: int = DEPTH) -> Polynomial | None:
    if value in variables or value.scalar is not None:
        return {tuple(int(x is value) for x in variables): 1 if value.scalar is None else value.scalar}
    name = primitive(value)
    if not depth or name not in ("mul", "div", "add"):
        return None
    a, b = (_expand(x, variables, depth - 1) for x in value.operands)
    if a is None or b is None:
        return None
    if name == "div":
        divisor = value.operands[1].scalar
        return {powers: c / divisor for powers, c in a.items()} if divisor else None
    products = [(tuple(map(sum, zip(p, q, strict=True))), c * d) for p, c in a.items() for q, d in b.items()]
    result: Polynomial = defaultdict(float)
    for powers, coefficient in products if name == "mul" else (*a.items(), *b.items()):
        result[powers] += coefficient
    return result


def _is_close(found: Polynomial | None, wanted: Polynomial) -> bool:
    same_terms = found is not None and found.keys() == wanted.keys()
    return same_terms and all(math.isclose(found[p], c, rel_tol=TOLERANCE) for p, c in wanted.items())  # type: ignore[index]
