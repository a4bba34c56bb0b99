"""Conditions on sizes: settled while a graph is built where possible, else checked on every call."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lissom.errors import InputError
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape

WINDOW_TOO_LARGE = "an axis of {} cells, padding included, is smaller than the window of {}"
_MOST_RULED_OUT = 64


class OpError(Exception):
    """An operator cannot take these operands. Whoever knows the node turns this into a user's error."""


class Relation(enum.Enum):
    EQUAL = "=="
    AT_LEAST = ">="
    # Compiled as equal. If one side turns out to be 1 the call is still valid, but needs other code.
    BROADCASTS = "~"
    # Equal, or one side is 1. Only a general graph has these.
    COMPATIBLE = "~?"
    # Compiled as left >= right. If that turns out false the call is still valid, but needs other code.
    ASSUMED = ">=?"
    # As ASSUMED, for a window in its image. The graph spells no special case, so a written file needs no condition.
    FITS = "fits"
    # As ASSUMED, about data. The other code comes from reading the model again with this guess overruled.
    GUESSED = "guessed"

    def holds(self, left: int, right: int) -> bool:
        if self is Relation.COMPATIBLE:
            return left == right or 1 in (left, right)
        return left == right if self in (Relation.EQUAL, Relation.BROADCASTS) else left >= right

    def can_recompile(self, left: int, right: int) -> bool:
        return self in (Relation.ASSUMED, Relation.FITS) or (self is Relation.BROADCASTS and 1 in (left, right))


@dataclass(frozen=True)
class Guard:
    relation: Relation
    left: Dim
    right: Dim
    # What is wrong when the guard fails, with a `{}` for each side.
    complaint: str = field(compare=False)
    origin: str = field(compare=False)

    @property
    def symbols(self) -> frozenset[str]:
        return dims.symbols((self.left, self.right))

    def sides(self, sizes: Mapping[str, int]) -> tuple[int, int]:
        return dims.static(dims.substitute(self.left, sizes)), dims.static(dims.substitute(self.right, sizes))


class GuardError(InputError):
    """The sizes of a call break a guard."""

    def __init__(self, relation: Relation, origin: str, complaint: str, left: int, right: int) -> None:
        super().__init__(f"{origin}: {complaint.format(left, right)}".removeprefix(": "))
        self.can_recompile = relation.can_recompile(left, right)
        self.wrong_guess = guess_name(origin, complaint) if relation is Relation.GUESSED else None


def guess_name(origin: str, complaint: str) -> str:
    """What a guess is known by in every reading of a model."""
    return f"{origin}: {complaint}"


def check_guards(guards: Iterable[Guard], sizes: Mapping[str, int]) -> list[Guard]:
    """Check the guards whose symbols are bound, and give the others."""
    waiting = []
    for guard in guards:
        if not guard.symbols <= sizes.keys():
            waiting.append(guard)
        elif not guard.relation.holds(*(sides := guard.sides(sizes))):
            raise GuardError(guard.relation, guard.origin, guard.complaint, *sides)
    return waiting


def substituted_guards(guards: Iterable[Guard], sizes: Mapping[str, Dim]) -> Iterator[Guard]:
    """The guards that these sizes do not settle. A graph cannot be read anew, so its assumptions must hold too."""
    for guard in guards:
        left, right = dims.substitute(guard.left, sizes), dims.substitute(guard.right, sizes)
        if left == right:
            continue
        if not isinstance(left, int) or not isinstance(right, int):
            yield replace(guard, left=left, right=right)
        elif not guard.relation.holds(left, right):
            hint = " (in a Graph, only a size that is declared as 1 stretches)" if 1 in (left, right) else ""
            complaint = guard.complaint.format(left, right) + hint * guard.relation.can_recompile(left, right)
            raise InputError(f"{guard.origin}: {complaint}" if guard.origin else complaint)


class Checks:
    """Collects the conditions that type rules and importers state: each is proved, refused or kept as a guard."""

    def __init__(self, general: bool = False) -> None:
        # A general graph assumes nothing about open sizes, as suits a file, which cannot be compiled anew for a call.
        self.general = general
        self.guards: dict[Guard, None] = {}
        self.origin = ""
        # The sizes of one call, for branches to follow.
        self.examples: dict[str, int] = {}
        # The symbols that fixing the inputs' shapes would leave open: counts, measured sizes, a loop's turn.
        self.data_symbols: set[str] = set()
        # The least value that the guards so far allow each symbol, as a window does for its image.
        self._least: dict[str, int] = {}
        # The lengths of tensors. None is negative, though its formula may not show that.
        self.lengths: set[Dim] = set()

    def proves(self, left: Dim, right: Dim) -> bool:
        """Whether left >= right in every call that passes the guards so far."""
        if left - right in self.lengths or dims.at_least(left, right):
            return True
        shifted = {name: dims.symbol(name) + self._least.get(name, 0) for name in dims.symbols((left, right))}
        return dims.at_least(dims.substitute(left - right, shifted), 0)

    def is_data(self, *sizes: Dim) -> bool:
        return not self.data_symbols.isdisjoint(dims.symbols(sizes))

    def may_assume_about(self, *sizes: Dim) -> bool:
        """Whether a wrong assumption about these sizes could be cured by compiling again for a call's shapes."""
        return not self.general and not self.is_data(*sizes)

    def require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise OpError(complaint)

    def equal(self, left: Dim, right: Dim, complaint: str) -> Dim:
        """Require two sizes to be equal, and return the simpler."""
        if left == right:
            return left
        if dims.at_least(left, right + 1) or dims.at_least(right, left + 1):
            raise OpError(complaint.format(left, right))
        self._guard(Relation.EQUAL, left, right, complaint)
        return dims.simplest(left, right)

    def at_least(self, left: Dim, right: Dim, complaint: str) -> None:
        if not dims.at_least(left, right):
            if dims.at_least(right, left + 1):
                raise OpError(complaint.format(left, right))
            self._guard(Relation.AT_LEAST, left, right, complaint)
            self._learn_least(left - right)

    def guess(self, left: Dim, right: Dim, complaint: str) -> None:
        self._guard(Relation.GUESSED, left, right, complaint)

    def decide(self, left: Dim, right: Dim, likely: bool) -> bool:
        """Whether left >= right. If that is open, go on as is `likely`; a call that differs is compiled anew."""
        if self.proves(left, right):
            return True
        if dims.at_least(right, left + 1):
            return False
        assert not self.is_data(left, right), f"nothing can be assumed about {left} and {right}"
        larger, smaller = (left, right) if likely else (right, left + 1)
        self._guard(Relation.ASSUMED, larger, smaller, "a size of {} was assumed to be at least {}")
        return likely

    def fits(self, length: Dim, span: Dim) -> bool:
        """Whether a window fits an axis. If that is open, go on as if it does; a smaller image is compiled anew.

        If the length is data, a smaller one is an error.
        """
        if dims.at_least(span, length + 1):
            return False
        if not dims.at_least(length, span):
            self._guard(
                Relation.AT_LEAST if self.is_data(length, span) else Relation.FITS, length, span, WINDOW_TOO_LARGE
            )
        return True

    def can_assume(self, left: Dim, right: Dim) -> bool:
        """Whether a shortcut that needs left >= right may be taken. Data and general graphs need proof."""
        return self.decide(left, right, True) if self.may_assume_about(left, right) else self.proves(left, right)

    def broadcast(self, *shapes: Sequence[Dim]) -> Shape:
        """NumPy's broadcasting, where only a literal 1 stretches unless the graph is general."""
        rank = max(map(len, shapes))
        result: list[Dim] = [1] * rank
        for shape in shapes:
            for axis, dim in enumerate(shape, rank - len(shape)):
                if result[axis] == 1:
                    result[axis] = dim
                elif dim not in (1, result[axis]):
                    if dims.is_static((dim, result[axis])):
                        raise OpError(f"shapes {' and '.join(map(dims.show, shapes))} do not broadcast")
                    relation = Relation.COMPATIBLE if self.general else Relation.BROADCASTS
                    self._guard(relation, result[axis], dim, "sizes {} and {} do not broadcast")
                    result[axis] = (dims.broadcast if self.general else dims.simplest)(result[axis], dim)
        return tuple(result)

    def _learn_least(self, gap: Dim) -> None:
        """Rule out the first few values of a lone symbol that make `gap` negative."""
        if len(names := dims.symbols([gap])) == 1:
            (name,) = names
            least = self._least.get(name, 0)
            while least < _MOST_RULED_OUT and dims.static(dims.substitute(gap, {name: least})) < 0:
                least += 1
            self._least[name] = least

    def _guard(self, relation: Relation, left: Dim, right: Dim, complaint: str) -> None:
        self.guards.setdefault(Guard(relation, left, right, complaint, self.origin))
