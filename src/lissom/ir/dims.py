"""Dimensions: ints, or canonical polynomials over symbols, floor division, min, max and broadcasting.

Equal expressions are usually built into equal objects, so `==` proves equality; `!=` proves nothing.
Symbols are never negative.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"
Interval: TypeAlias = tuple[float, float]

# Sums multiply out into this many terms at most, or a size would grow exponentially with the rank.
MOST_TERMS = 256

# A model repeats the same few sizes at every layer. The bound keeps memory flat over many loads.
_memoised = lru_cache(maxsize=1024, typed=True)


@dataclass(frozen=True, order=True)
class Atom:
    """A factor that does not multiply out. Its text is its identity."""

    text: str
    kind: Literal["symbol", "product", "floordiv", "min", "max", "broadcast"] = field(compare=False)
    args: Shape = field(default=(), compare=False)

    def __hash__(self) -> int:
        return hash(self.text)

    @cached_property
    def bounds(self) -> Interval:
        if self.kind == "symbol":
            return 0, math.inf
        if self.kind == "product":
            return _times(*map(bounds, self.args))
        lows, highs = zip(*map(bounds, self.args), strict=True)
        if self.kind == "broadcast":
            return min(lows), max(highs)
        if self.kind != "floordiv":
            pick = min if self.kind == "min" else max
            return pick(lows), pick(highs)
        if isinstance(divisor := self.args[1], int):
            low, high = (end if math.isinf(end) else end // divisor for end in (lows[0], highs[0]))
            return low, high
        return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)


@dataclass(frozen=True)
class Expr:
    """A sum of monomials with non-zero coefficients. Never a plain number: that is an int."""

    terms: tuple[tuple[Monomial, int], ...]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        # The cached hash would be wrong in another process.
        return Expr, (self.terms,)

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return _add(self, other) if other else self
        return _add(self, other) if isinstance(other, Expr) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self if other == 1 else _multiply(self, other) if other else 0
        return _multiply(self, other) if isinstance(other, Expr) else NotImplemented

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: int) -> Dim:
        return other - other // self * self

    __radd__ = __add__
    __rmul__ = __mul__

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self} is zero is only known at run time")

    def __repr__(self) -> str:
        parts = []
        for monomial, coefficient in self.terms:
            factors = [atom.text for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            parts.append(("-" if coefficient < 0 else "+") + "*".join(factors))
        return "".join(parts).removeprefix("+")

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression consists of, if there is nothing more to it."""
        match self.terms:
            case (((only,), 1),):
                return only
        return None

    @cached_property
    def symbols(self) -> frozenset[str]:
        atoms = {atom for monomial, _ in self.terms for atom in monomial}
        return frozenset(a.text for a in atoms if a.kind == "symbol") | symbols(d for a in atoms for d in a.args)

    @cached_property
    def bounds(self) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, coefficient in self.terms:
            ends: Interval = coefficient, coefficient
            for atom in monomial:
                ends = _times(ends, atom.bounds)
            low, high = low + ends[0], high + ends[1]
        return low, high

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)


def symbol(name: str) -> Expr:
    return _bare(Atom(name, "symbol"))


def symbol_name(dim: Dim) -> str | None:
    """The name of a dimension that is a lone symbol."""
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.text if atom and atom.kind == "symbol" else None


def symbols(dims: Iterable[Dim]) -> frozenset[str]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, Expr)))


def constant_term(dim: Dim) -> int:
    return dict(_terms(dim)).get((), 0)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def ceildiv(a: Dim, b: Dim) -> Dim:
    return floordiv(a + b - 1, b)


@_memoised
def floordiv(a: Dim, b: Dim) -> Dim:
    """Floor division. Dividing by zero gives zero, since a size derived from nothing is empty."""
    if isinstance(b, Expr):
        exact = _exact_quotient(a, b)
        return _bare(Atom(f"(({a})//({b}))", "floordiv", (a, b))) if exact is None else exact
    if b <= 0:
        return floordiv(-a, -b) if b else 0
    if isinstance(a, int):
        return a // b
    whole = _sum((monomial, c // b) for monomial, c in a.terms)
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    common = math.gcd(b, *(c for monomial, c in rest.terms if monomial))
    if common > 1:
        return whole + floordiv(_sum((monomial, c // common) for monomial, c in rest.terms), b // common)
    for monomial, c in rest.terms:
        # (x//m + y)//b is (x + m*y)//(m*b), which keeps a chain of strided layers flat.
        if c == 1 and len(monomial) == 1 and monomial[0].kind == "floordiv":
            x, m = monomial[0].args
            if isinstance(m, int):
                return whole + floordiv(x + m * (rest - _bare(monomial[0])), m * b)
    numerator = rest if symbol_name(rest) else f"({rest})"
    atom = Atom(f"({numerator}//{b})", "floordiv", (rest, b))
    low, high = atom.bounds
    return whole + (int(low) if low == high else _bare(atom))


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims, lambda a, b: at_least(b, a))


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims, at_least)


def differ(a: Dim, b: Dim) -> Dim:
    """0 if the two are equal, and else 1."""
    return minimum(maximum(a - b, b - a), 1)


def truncdiv(a: Dim, b: Dim) -> Dim:
    """Division that rounds towards zero, by a divisor that is not negative."""
    return floordiv(maximum(a, 0), b) - floordiv(maximum(-a, 0), b)


def broadcast(*dims: Dim) -> Dim:
    """The length that these lengths broadcast to, given that they do: the one that is not 1, if there is one."""
    kept: list[Dim] = []
    for dim in dims:
        atom = dim.atom if isinstance(dim, Expr) else None
        for candidate in atom.args if atom and atom.kind == "broadcast" else (dim,):
            if not any(_absorbs(other, candidate) for other in kept):
                kept = [other for other in kept if not _absorbs(candidate, other)] + [candidate]
    if len(kept) == 1:
        return kept[0]
    kept.sort(key=str)
    return _bare(Atom(f"broadcast({','.join(map(str, kept))})", "broadcast", tuple(kept)))


def simplest(*dims: Dim) -> Dim:
    """The shortest way to write one length."""
    return min(dims, key=lambda dim: (not isinstance(dim, int), len(str(dim))))


def unstretched(dim: Dim) -> Dim:
    """The dimension if all lengths that broadcast are equal."""

    def replaced(atom: Atom) -> Dim:
        if atom.kind == "symbol":
            return _bare(atom)
        return (simplest if atom.kind == "broadcast" else _REBUILD[atom.kind])(*map(unstretched, atom.args))

    return sum(c * product(map(replaced, monomial)) for monomial, c in _terms(dim))


def bounds(dim: Dim) -> Interval:
    """An interval that holds every value that the dimension can take."""
    return dim.bounds if isinstance(dim, Expr) else (dim, dim)


@_memoised
def at_least(a: Dim, b: Dim, effort: int = 3) -> bool:
    """Whether a >= b can be proved."""
    gap = a - b
    if bounds(gap)[0] >= 0:
        return True
    for monomial, c in _terms(gap) if effort else ():
        if len(monomial) == 1 and (atom := monomial[0]).kind in ("min", "max"):
            others = gap - c * _bare(atom)
            cases = (at_least(others + c * arg, 0, effort - 1) for arg in atom.args)
            return any(cases) if (atom.kind == "max") == (c > 0) else all(cases)
    for monomial, c in _terms(gap) if effort else ():
        if len(monomial) == 1 and (atom := monomial[0]).kind == "floordiv" and isinstance(m := atom.args[1], int):
            # m * (x // m) lies between x - m + 1 and x.
            least = c * (atom.args[0] - (m - 1) * (c > 0))
            if at_least(m * (gap - c * _bare(atom)) + least, 1 - m, effort - 1):
                return True
    return False


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replace the symbols that `values` names, and keep the others."""
    if isinstance(dim, int) or not any(name in values for name in dim.symbols):
        return dim

    def replaced(atom: Atom) -> Dim:
        if atom.kind == "symbol":
            return values.get(atom.text, _bare(atom))
        return _REBUILD[atom.kind](*(substitute(arg, values) for arg in atom.args))

    return sum(c * product(map(replaced, monomial)) for monomial, c in dim.terms)


def static(dim: Dim) -> int:
    """A dimension that the caller knows to be a number."""
    assert isinstance(dim, int), f"{dim} is symbolic"
    return dim


def static_shape(shape: Iterable[Dim]) -> tuple[int, ...]:
    return tuple(map(static, shape))


def is_static(shape: Iterable[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in shape)


def show(shape: Iterable[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


_REBUILD: dict[str, Callable[..., Dim]] = {
    "product": operator.mul,
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def _absorbs(a: Dim, b: Dim) -> bool:
    """Whether a and b provably broadcast to a: b is 1 whenever a is."""
    if b in (1, a) or (isinstance(a, int) and a != 1):
        return True
    name = symbol_name(a)
    return name is not None and substitute(b, {name: 1}) == 1


def _times(left: Interval, right: Interval) -> Interval:
    ends = [a * b if a and b else 0 for a in left for b in right]
    return min(ends), max(ends)


def _bare(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Expr) else (((), dim),)


@_memoised
def _add(a: Expr, b: Dim) -> Dim:
    return _sum(a.terms + _terms(b))


@_memoised
def _multiply(a: Expr, b: Dim) -> Dim:
    counts = len(a.terms), len(_terms(b))
    if min(counts) > 1 and math.prod(counts) > MOST_TERMS:
        first, second = sorted((a, b), key=str)
        return _bare(Atom(f"(({first})*({second}))", "product", (first, second)))
    return _sum((tuple(sorted(m + n)), c * d) for m, c in a.terms for n, d in _terms(b))


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    kept = sorted(((m, c) for m, c in totals.items() if c), key=lambda term: (-len(term[0]), term[0]))
    return Expr(tuple(kept)) if kept and kept[0][0] else totals.get((), 0)


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """Polynomial long division, or None if it leaves a remainder."""
    quotient: Dim = 0
    divisor, scale = b.terms[0]
    while a != 0:
        monomial, coefficient = _terms(a)[0]
        factors = list(monomial)
        for atom in divisor:
            if atom not in factors:
                return None
            factors.remove(atom)
        if coefficient % scale:
            return None
        term = _sum([(tuple(factors), coefficient // scale)])
        quotient, a = quotient + term, a - term * b
    return quotient


def _extreme(kind: Literal["min", "max"], dims: Iterable[Dim], wins: Callable[[Dim, Dim], bool]) -> Dim:
    kept: list[Dim] = []
    for dim in dims:
        atom = dim.atom if isinstance(dim, Expr) else None
        for candidate in atom.args if atom and atom.kind == kind else (dim,):
            if not any(wins(other, candidate) for other in kept):
                kept = [other for other in kept if not wins(candidate, other)] + [candidate]
    if len(kept) == 1:
        return kept[0]
    kept.sort(key=str)
    return _bare(Atom(f"{kind}({','.join(map(str, kept))})", kind, tuple(kept)))
