"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import functools
import operator

import numpy as np

from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes

_UNARY = {
    "ABS": "abs",
    "CEIL": "ceil",
    "COS": "cos",
    "EXP": "exp",
    "FLOOR": "floor",
    "HARD_SWISH": "hard_swish",
    "LOG": "log",
    "LOGICAL_NOT": "not",
    "LOGISTIC": "sigmoid",
    "NEG": "neg",
    "RELU": "relu",
    "ROUND": "round",
    "SIGN": "sign",
    "SIN": "sin",
    "SQRT": "sqrt",
    "TANH": "tanh",
}
_BINARY = {
    "ADD": "add",
    "ATAN2": "atan2",
    "BITWISE_XOR": "xor",
    "DIV": "div",
    "EQUAL": "equal",
    "FLOOR_MOD": "mod",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "MUL": "mul",
    "POW": "pow",
    "PRELU": "prelu",
    "RIGHT_SHIFT": "shift_right",
    "SUB": "sub",
    "STABLEHLO_ADD": "add",
    "STABLEHLO_AND": "and",
    "STABLEHLO_MAXIMUM": "max",
    "STABLEHLO_MINIMUM": "min",
    "STABLEHLO_MULTIPLY": "mul",
    "STABLEHLO_SHIFT_LEFT": "shift_left",
}
_CLIPS = {"RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}


@importer(*_UNARY)
def unary(x: Value, *, node: Context) -> Value:
    return pointwise(_UNARY[node.operator.kind], x)


@importer(*_BINARY)
def binary(a: Value, b: Value, *, node: Context) -> Value:
    return pointwise(_BINARY[node.operator.kind], a, b)


@importer(*_CLIPS)
def clip(x: Value, *, node: Context) -> Value:
    return pointwise("clip", _floats(x), *_CLIPS[node.operator.kind])


@importer("ADD_N")
def add_n(first: Value, *others: Value) -> Value:
    return functools.reduce(operator.add, others, first)


@importer("FLOOR_DIV")
def floor_div(a: Value, b: Value) -> Value:
    """The floor of the exact quotient. That of 1 and 0.1 is just below 10, to which a division rounds it."""
    if not dtypes.is_float(a.dtype):
        return pointwise("floor_div", a, b)
    quotient = a / b
    whole = pointwise("floor", quotient)
    is_rounded_up = pointwise("equal", quotient, whole) & (pointwise("mod", a, b) / b > 0.5)
    return build.where(is_rounded_up, whole - 1, whole)


@importer("RSQRT")
def rsqrt(x: Value) -> Value:
    return 1 / pointwise("sqrt", x)


@importer("SQUARE")
def square(x: Value) -> Value:
    return x * x


@importer("SQUARED_DIFFERENCE")
def squared_difference(a: Value, b: Value) -> Value:
    return square(a - b)


@importer("GREATER")
def greater(a: Value, b: Value) -> Value:
    return a > b


@importer("GREATER_EQUAL")
def greater_equal(a: Value, b: Value) -> Value:
    return a >= b


@importer("NOT_EQUAL")
def not_equal(a: Value, b: Value) -> Value:
    return ~pointwise("equal", a, b)


@importer("SELECT_V2", stored=True)
def select_v2(condition: Value, if_true: Value, if_false: Value) -> Value:
    return build.where(condition, if_true, if_false)


@importer("SELECT", stored=True)
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """SELECT, where a vector of conditions picks whole rows."""
    if condition.rank == 1:
        condition = condition.unsqueeze(*range(1, if_true.rank))
    return build.where(condition, if_true, if_false)


@importer("ELU")
def elu(x: Value) -> Value:
    return build.where(x < 0, pointwise("exp", x) - 1, x)


@importer("GELU")
def gelu(x: Value, *, approximate: bool = False) -> Value:
    return pointwise("gelu_tanh" if approximate else "gelu", x)


@importer("LEAKY_RELU")
def leaky_relu(x: Value, *, alpha: float = 0.0) -> Value:
    return pointwise("prelu", _floats(x), alpha)


@importer("BUCKETIZE")
def bucketize(x: Value, *, node: Context, boundaries: tuple[float, ...]) -> Value:
    edges = np.array(boundaries, dtypes.F32)
    node.require(bool((edges[:-1] <= edges[1:]).all()), "boundaries must be sorted")
    exact = x if dtypes.is_float(x.dtype) else x.cast(dtypes.F32)
    passed = ~(exact.unsqueeze(-1) < edges)
    return build.reduce("sum", passed.cast(dtypes.I32), [-1], keep_axes=False)


def _floats(x: Value) -> Value:
    x.graph.checks.require(dtypes.is_float(x.dtype), f"floats or quantised numbers are needed, not {x.dtype}")
    return x
