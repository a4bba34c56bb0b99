"""Einstein summation as matrix products, from left to right."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from lissom import ops
from lissom.graph import build
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.guards import OpError


@dataclass(frozen=True)
class Factor:
    """A tensor with a label for each axis."""

    value: Value
    labels: tuple[str, ...]

    def sizes(self, labels: Iterable[str]) -> Shape:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def ordered(self, *labels: str) -> Value:
        return self.value.transpose(map(self.labels.index, labels))

    def expanded(self, sizes: Mapping[str, Dim]) -> Factor:
        return Factor(self.value.expand(list(map(sizes.get, self.labels, self.value.shape))), self.labels)

    def summed(self, kept: Collection[str]) -> Factor:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        labels = tuple(label for label in self.labels if label in kept)
        return Factor(build.reduce("sum", self.value, axes, keep_axes=False), labels)


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    terms, result = _parse(equation.replace(" ", ""), operands)
    total, *rest = map(_diagonal, terms)
    while rest:
        term = rest.pop(0)
        total = _contract(total, term, {*result, *(label for later in rest for label in later.labels)})
    return total.summed(result).ordered(*result)


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[Factor], tuple[str, ...]]:
    inputs, arrow, output = equation.partition("->")
    subscripts = inputs.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part) for part in (*subscripts, output)):
        raise OpError(f"cannot read the equation {equation!r}")
    if len(subscripts) != len(operands):
        raise OpError(f"the equation {equation!r} does not fit {len(operands)} operands")
    unnamed = [x.rank - len(part.replace("...", "")) for part, x in zip(subscripts, operands, strict=True)]
    terms = [Factor(x, _labels(part, count)) for part, x, count in zip(subscripts, operands, unnamed, strict=True)]
    if any(len(term.labels) != term.value.rank for term in terms):
        raise OpError(f"the equation {equation!r} does not fit ranks {[x.rank for x in operands]}")
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    result = _labels(output, max(unnamed))
    if any(letter not in inputs or output.count(letter) > 1 for letter in output.replace("...", "")):
        raise OpError(f"the result of {equation!r} must name input axes, each once")
    return terms, result


def _labels(subscript: str, unnamed: int) -> tuple[str, ...]:
    """A label for each axis. Those of an ellipsis are numbered from its end, as they broadcast."""
    before, ellipsis, after = subscript.partition("...")
    return (*before, *map(str, range(unnamed if ellipsis else 0, 0, -1)), *after)


def _diagonal(term: Factor) -> Factor:
    """Merge the axes that share a label."""
    labels, graph = tuple(dict.fromkeys(term.labels)), term.value.graph
    if labels == term.labels:
        return term
    shape = term.sizes(labels)
    for given, first in zip(term.value.shape, term.sizes(term.labels), strict=True):
        graph.checks.equal(given, first, "axes of lengths {} and {} have no diagonal")
    index = {
        label: build.arange(graph, length).reshape([length if other == label else 1 for other in labels])
        for label, length in zip(labels, shape, strict=True)
    }
    return Factor(graph.add(ops.Gather(0), term.value, *(index[label] for label in term.labels)), labels)


def _contract(a: Factor, b: Factor, needed: set[str]) -> Factor:
    """The product, summed over the labels that are not `needed`."""
    # An axis of length 1 broadcasts, so it is a factor of the other side's sum.
    shared = {x for x in a.labels if x in b.labels and 1 not in (*a.sizes([x]), *b.sizes([x]))}
    a, b = a.summed(needed | shared), b.summed(needed | shared)
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    checks = a.value.graph.checks
    if checks.general:
        common = dict(zip(inner, checks.broadcast(a.sizes(inner), b.sizes(inner)), strict=True))
        a, b = a.expanded(common), b.expanded(common)
    for one, other in zip(a.sizes(inner), b.sizes(inner), strict=True):
        checks.equal(one, other, "one label names axes of lengths {} and {}")

    def matrices(term: Factor, first: list[str], second: list[str]) -> Value:
        shape = (*term.sizes(batch), dims.product(term.sizes(first)), dims.product(term.sizes(second)))
        return term.ordered(*batch, *first, *second).reshape(shape)

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    product = left @ right if inner else left * right
    return Factor(product.reshape((*product.shape[:-2], *a.sizes(rows), *b.sizes(columns))), (*batch, *rows, *columns))
