"""What PyTorch assumed about open sizes as it traced a program, such as `image[2] % 4 == 0`, turned into guards.

A condition is parsed and never run. Those that only tell a size from 1 come from PyTorch's rules for strides and
broadcasting, and are passed over, as it passes over a lower bound of 2.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from lissom.errors import InputError, UnsupportedError
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.guards import Checks, OpError

# A numerator and a denominator. Scale factors make fractions.
Ratio = tuple[Dim, Dim]
_MAY_BE_A_BRANCH = re.compile(r"% \d|== \d")
_ROUNDINGS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "math.floor": dims.floordiv,
    "math.ceil": dims.ceildiv,
    "math.trunc": dims.truncdiv,
}


def require(checks: Checks, condition: str, shapes: Mapping[str, Shape]) -> None:
    """Add a guard that fails wherever the inputs' shapes break the condition."""
    try:
        tree = ast.parse(condition, mode="eval").body
        failure = _Sizes(shapes).failure(tree)
    except (SyntaxError, ValueError, LookupError, ArithmeticError, RecursionError, MemoryError, OpError):
        problem = f"the program was exported for sizes with {condition!r}, which cannot be checked"
        raise UnsupportedError(f"{problem}; export it with those sizes fixed") from None
    complaint = f"it was exported for sizes with {ast.unparse(tree)}"
    try:
        checks.equal(failure, 0, complaint)
    except OpError:
        raise InputError(f"{checks.origin}: {complaint}") from None
    # A written file loses its guards. Its operators enforce most again, but not one that chose a branch or a padding.
    if checks.general and _MAY_BE_A_BRANCH.search(condition):
        checks.decide(0, failure, likely=True)


@dataclass(frozen=True)
class _Sizes:
    shapes: Mapping[str, Shape]
    least: int = 0

    def failure(self, node: ast.expr) -> Dim:
        """0 where a condition holds, and else positive."""
        match node:
            case ast.BoolOp(connective, parts):
                return (dims.minimum if isinstance(connective, ast.Or) else dims.maximum)(*map(self.failure, parts))
            case ast.UnaryOp(ast.Not(), part):
                return 1 - dims.minimum(self.failure(part), 1)
            case ast.Compare(ast.BinOp(_, ast.Mod(), ast.Constant()) as left, [ast.NotEq()], [right]):
                return 1 - dims.differ(*self.sides(left, right))
            case ast.Compare(_, [ast.NotEq()], [ast.Constant(1)]):
                return 0
            case ast.Compare(left, [ast.NotEq()], [right]):
                return 1 - dims.differ(*replace(self, least=2).sides(left, right))
            case ast.Compare(left, [ast.Eq()], [right]):
                return dims.differ(*self.sides(left, right))
            case ast.Compare(large, [ast.Gt() | ast.GtE() as relation], [small]) | ast.Compare(
                small, [ast.Lt() | ast.LtE() as relation], [large]
            ):
                is_strict = isinstance(relation, ast.Gt | ast.Lt)
                if isinstance(small, ast.Constant) and small.value == 2 - is_strict:
                    return 0
                a, b = self.sides(large, small)
                return dims.maximum(b + is_strict - a, 0)
        raise ValueError

    def sides(self, left: ast.expr, right: ast.expr) -> tuple[Dim, Dim]:
        """Two numbers over one denominator."""
        (a, b), (c, d) = self.number(left), self.number(right)
        return a * d, c * b

    def number(self, node: ast.expr) -> Ratio:
        match node:
            case ast.Constant(int() | float() as value):
                return Fraction(value).limit_denominator().as_integer_ratio()
            case ast.Subscript(ast.Name(name), ast.Constant(int() as axis)):
                return dims.maximum(self.shapes[name][axis], self.least), 1
            case ast.UnaryOp(ast.USub(), operand):
                a, b = self.number(operand)
                return -a, b
            case ast.BinOp(left, ast.Pow(), ast.Constant(int() as power)) if 0 <= power <= 4:
                a, b = self.number(left)
                return dims.product([a] * power), dims.product([b] * power)
            case ast.BinOp(left, operator, right):
                return _arithmetic(operator, *self.number(left), *self.number(right))
            case ast.Call(function, arguments, []):
                return _call(ast.unparse(function), [*map(self.number, arguments)])
        raise ValueError


def _arithmetic(operator: ast.operator, a: Dim, b: Dim, c: Dim, d: Dim) -> Ratio:
    """An operator on a / b and c / d."""
    match operator:
        case ast.Add():
            return a * d + c * b, b * d
        case ast.Sub():
            return a * d - c * b, b * d
        case ast.Mult():
            return a * c, b * d
        case ast.Div() if dims.at_least(c, 0):
            return a * d, b * c
        case ast.FloorDiv():
            return dims.floordiv(a * d, c * b), 1
        case ast.Mod():
            return a * d - dims.floordiv(a * d, c * b) * c * b, b * d
    raise ValueError


def _call(name: str, arguments: list[Ratio]) -> Ratio:
    match name, arguments:
        case (("torch.sym_float" | "float"), [number]):
            return number
        case (_, [(a, b)]) if name in _ROUNDINGS:
            return _ROUNDINGS[name](a, b), 1
        case (("min" | "max"), [_, *_]) if all(b == 1 for _, b in arguments):
            return (dims.minimum if name == "min" else dims.maximum)(*(a for a, _ in arguments)), 1
    raise ValueError
