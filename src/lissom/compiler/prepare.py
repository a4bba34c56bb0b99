"""A stage's frame, and the native function that fills it in from the sizes of a call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from lissom.codegen import Emitter, Pointer, Val
from lissom.codegen.module import Module
from lissom.ir import dims
from lissom.ir.dims import Atom, Dim
from lissom.ir.dtypes import BOOL, I64
from lissom.ir.guards import Guard, Relation
from lissom.runtime.plan import OVERFLOW, Slot


class FrameLayout:
    def __init__(self) -> None:
        self.words = len(Slot)
        self.symbols: dict[str, int] = {}
        self._computed: dict[int, Dim] = {}
        self._slots: dict[Dim, int] = {0: Slot.ZERO}

    def new_slot(self) -> int:
        self.words += 1
        return self.words - 1

    def compute(self, slot: int, dim: Dim) -> None:
        self._computed[slot] = dim

    def slot_of(self, dim: Dim) -> int:
        if dim not in self._slots:
            self._slots[dim] = self.new_slot()
            self.compute(self._slots[dim], dim)
        return self._slots[dim]

    def split(self, dim: Dim) -> tuple[int, int]:
        """A slot and a number that add up to the dimension."""
        number = dim if isinstance(dim, int) else dict(dim.terms).get((), 0)
        return self.slot_of(dim - number), number

    def add_prepare(self, module: Module, name: str, guards: Sequence[Guard]) -> None:
        """Define `name(frame)`: it checks the guards in order, and works out every slot from the symbols."""
        k = Emitter(module.target)
        frame = Pointer(k, I64, "%frame")
        needed = dims.symbols(self._computed.values()).union(*(guard.symbols for guard in guards))
        self.symbols = {symbol: self.new_slot() for symbol in sorted(needed)}
        sizes = _Sizes(k, {symbol: frame[slot] for symbol, slot in self.symbols.items()})
        for number, guard in enumerate(guards, 1):
            left, right = sizes.value(guard.left), sizes.value(guard.right)
            is_equality = guard.relation in (Relation.EQUAL, Relation.BROADCASTS)
            with k.when((left.differs(right) if is_equality else left < right) | sizes.overflowed):
                frame[Slot.LEFT], frame[Slot.RIGHT] = left, right
                k.leave(k.select(sizes.overflowed, OVERFLOW - number, number))
        for slot, dim in self._computed.items():
            frame[slot] = sizes.value(dim)
        k.leave(k.select(sizes.overflowed, OVERFLOW, 0))
        module.export(name, "i64", "ptr %frame", k)


class _Sizes:
    """Dimensions as 64-bit arithmetic that notes any overflow, and never traps."""

    def __init__(self, k: Emitter, symbols: dict[str, Val]) -> None:
        self.k, self.overflowed = k, k.constant(False, BOOL)
        self._atoms = dict(symbols)
        self._known: dict[tuple[str, str, str], Val] = {}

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
        if atom.text not in self._atoms:
            k, operands = self.k, list(map(self.value, atom.args))
            if atom.kind == "floordiv":
                self._atoms[atom.text] = self._floordiv(*operands)
            elif atom.kind == "product":
                self._atoms[atom.text] = self._checked("smul", *operands)
            else:
                self._atoms[atom.text] = reduce(lambda a, b: k.apply(f"s{atom.kind}", a, b), operands)
        return self._atoms[atom.text]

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
