"""Working out dimensions in generated code."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from lissom.codegen.emitter import Emitter
from lissom.codegen.values import Val
from lissom.ir import dims
from lissom.ir.dims import Atom, Dim
from lissom.ir.dtypes import BOOL, I64


class SizeArithmetic:
    """Dimensions as 64-bit arithmetic that notes any overflow, and never traps."""

    def __init__(self, k: Emitter, symbols: Callable[[str], Val]) -> None:
        self.k, self.overflowed = k, k.constant(False, BOOL)
        self._symbols, self._atoms = symbols, dict[Atom, Val]()
        self._known: dict[tuple[str, str, str], Val] = {}

    def rebind(self, symbol: str) -> None:
        """Forget what was worked out from a symbol, whose value has changed."""
        stale = [atom for atom in self._atoms if atom.text == symbol or symbol in dims.symbols(atom.args)]
        for atom in stale:
            del self._atoms[atom]

    def value(self, dim: Dim) -> Val:
        if isinstance(dim, int):
            if abs(dim) >= 1 << 63:
                self.overflowed = self.k.constant(True, BOOL)
            return self.k.constant(dim if abs(dim) < 1 << 63 else 0, I64)
        products = []
        for monomial, coefficient in dim.terms:
            factors = [
                *map(self._atom, monomial),
                *([self.value(coefficient)] if coefficient != 1 or not monomial else []),
            ]
            products.append(reduce(lambda a, b: self._checked("smul", a, b), factors))
        return reduce(lambda a, b: self._checked("sadd", a, b), products)

    def _atom(self, atom: Atom) -> Val:
        if atom not in self._atoms:
            k, operands = self.k, list(map(self.value, atom.args))
            if atom.kind == "symbol":
                self._atoms[atom] = self._symbols(atom.text)
            elif atom.kind == "floordiv":
                self._atoms[atom] = self._floordiv(*operands)
            elif atom.kind == "product":
                self._atoms[atom] = self._checked("smul", *operands)
            else:
                self._atoms[atom] = reduce(lambda a, b: k.apply(f"s{atom.kind}", a, b), operands)
        return self._atoms[atom]

    def _floordiv(self, a: Val, b: Val) -> Val:
        k = self.k
        awkward = b.equals(0) | b.equals(-1)
        quotient = a.binary("sdiv", k.select(awkward, 1, b))
        rounded_up = (quotient * b).differs(a) & ((a ^ b) < 0)
        self.overflowed |= a.equals(-(1 << 63)) & b.equals(-1)
        return k.select(awkward, a * b, quotient - rounded_up.to(I64))

    def _checked(self, operation: str, a: Val, b: Val) -> Val:
        k, key = self.k, (operation, a.ref, b.ref)
        if key not in self._known:
            pair = k.intrinsic(f"{operation}.with.overflow.i64", "{i64, i1}", a, b)
            self._known[key] = a.like(f"extractvalue {{i64, i1}} {pair}, 0")
            self.overflowed |= a.like(f"extractvalue {{i64, i1}} {pair}, 1", BOOL)
        return self._known[key]
