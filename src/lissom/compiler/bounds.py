"""The most that sizes from data can be, in terms of the inputs' sizes. An exported model's caller allocates by them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from lissom.codegen.target import CACHE_LINE
from lissom.compiler.frame import FrameLayout
from lissom.compiler.schedule import Block, Element
from lissom.ir import dims
from lissom.ir.dims import Atom, Dim
from lissom.ir.guards import Relation

# Exporters write such a number for "no limit".
ENDLESS = (1 << 31) - 1


class Bounds:
    def __init__(self, layout: FrameLayout) -> None:
        self._layout, schedule = layout, layout.schedule
        self._known: dict[str, Dim | None] = {name: dims.symbol(name) for name in schedule.given}
        # A symbol is one of its values, and below all of its limits.
        self._values: dict[str, list[Dim | Element]] = defaultdict(list)
        self._limits: dict[str, list[Dim]] = defaultdict(list)
        for step in schedule.prepares:
            for symbol, value in step.assigns.items():
                self._values[str(symbol)].append(value)
        for symbol, most in schedule.bounds.items():
            self._limits[str(symbol)].append(most)
        for guard in schedule.guards:
            gap = guard.left - guard.right
            for slack in (gap, -gap) if guard.relation in (Relation.EQUAL, Relation.BROADCASTS) else (gap,):
                for name in sorted(guard.symbols):
                    if name not in dims.symbols([rest := slack + dims.symbol(name)]):
                        self._limits[name].append(rest)

    def upper(self, dim: Dim) -> Dim | None:
        """A size that is never less, and holds only the inputs' symbols. None if none is known."""
        if isinstance(dim, int) or dim.symbols <= self._layout.schedule.given:
            return dim
        total: Dim = 0
        for monomial, coefficient in dim.terms:
            if len(monomial) > 1 and any(atom.bounds[0] < 0 for atom in monomial):
                return None
            if (factors := _all(map(self._upper if coefficient > 0 else self._lower, monomial))) is None:
                return None
            total += coefficient * dims.product(factors)
        return total

    def arena_bytes(self, threads: int) -> Dim | None:
        """The most that any call needs of the arena."""
        layout = self._layout
        ends = _all(self._end(block) for step in layout.schedule.prepares for block in step.places)
        scratch = _all(self.upper(nbytes) for needs in layout.scratch.values() for nbytes in needs)
        if ends is None or scratch is None:
            return None
        return layout.arena.first_region_bytes + dims.maximum(0, *ends) + threads * dims.maximum(0, *scratch)

    def _end(self, block: Block) -> Dim | None:
        """How far beyond the first region a block can reach. The gap before each neighbour may be just too small."""
        if (sizes := _all(self.upper(x.nbytes) for x in (block, *block.neighbours))) is None:
            return None
        own, *others = (size + 2 * CACHE_LINE for size in sizes)
        return sum(others) + (len(others) + 1) * own * (2 if block.grows_from else 1)

    def _upper(self, atom: Atom) -> Dim | None:
        if atom.kind == "symbol":
            return self._of_symbol(atom.text)
        operands = list(map(self.upper, atom.args))
        if atom.kind == "min":
            return _least(operands)
        if atom.kind == "floordiv":
            most, divisor = operands[0], atom.args[1]
            is_fixed = dims.symbols([divisor]) <= self._layout.schedule.given
            return None if most is None else most // divisor if is_fixed else dims.maximum(most, 0)
        if (known := _all(operands)) is None:
            return None
        return dims.product(known) if atom.kind == "product" else dims.maximum(*known)

    def _lower(self, atom: Atom) -> Dim | None:
        if (whole := dims.Expr((((atom,), 1),))).symbols <= self._layout.schedule.given:
            return whole
        return int(atom.bounds[0]) if atom.bounds[0] >= 0 else None

    def _of_symbol(self, name: str) -> Dim | None:
        if name not in self._known:
            # A symbol that depends on itself grows in a loop.
            self._known[name] = None
            values = _all(None if isinstance(x, Element) else self.upper(x) for x in self._values[name])
            self._known[name] = _least(
                [dims.maximum(*values) if values else None, *map(self.upper, self._limits[name])]
            )
        return self._known[name]


def _least(bounds: Iterable[Dim | None]) -> Dim | None:
    known = [x for x in bounds if x is not None and not dims.at_least(x, ENDLESS)]
    return dims.minimum(*known) if known else None


def _all(bounds: Iterable[Dim | None]) -> list[Dim] | None:
    listed = list(bounds)
    known = [bound for bound in listed if bound is not None]
    return known if len(known) == len(listed) else None
