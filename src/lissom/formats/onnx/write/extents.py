"""Symbolic sizes as arithmetic on the results of Shape. Each size is a vector of one element, computed once."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from onnx import TensorProto

from lissom.ir import dims
from lissom.ir.dims import Atom, Dim, Expr, Shape
from lissom.ir.dtypes import I64

if TYPE_CHECKING:
    from lissom.formats.onnx.write.emitter import OnnxEmitter


class Extents:
    def __init__(self, out: OnnxEmitter) -> None:
        self._out = out
        # The tensor, and its axis, that has a size as its length.
        self._sources: dict[Dim, tuple[str, int]] = {}
        self.known: dict[Dim, str] = {}

    def offer(self, tensor: str, shape: Shape) -> None:
        for axis, dim in enumerate(shape):
            self._sources.setdefault(dim, (tensor, axis))

    def vector(self, sizes: Iterable[Dim]) -> str:
        parts: list[str] = []
        for is_number, run in groupby(sizes, lambda dim: isinstance(dim, int)):
            alike = list(run)
            parts += [self._numbers(*alike)] if is_number else map(self.size, alike)
        if len(parts) > 1:
            return self._out.emit("Concat", *parts, axis=0)
        return parts[0] if parts else self._numbers()

    def scalar(self, dim: Dim) -> str:
        return self._out.name(np.array(dim, I64)) if isinstance(dim, int) else self._once("Squeeze", self.size(dim))

    def size(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return self._numbers(dim)
        if dim not in self.known:
            self.known[dim] = self._computed(dim)
        return self.known[dim]

    def _computed(self, dim: Expr) -> str:
        # An operand's shape is nearer than a long formula.
        for operand in self._out.node.inputs:
            if dim in operand.shape and operand in self._out.names:
                self.offer(self._out.names[operand], operand.shape)
        if dim in self._sources:
            tensor, axis = self._sources[dim]
            return self._once("Gather", self._once("Shape", tensor), self._numbers(axis))
        if dim.atom:
            return self._atom(dim.atom)
        terms = []
        for monomial, coefficient in dim.terms:
            factors = [self.size(Expr((((atom,), 1),))) for atom in monomial]
            scale = [self._numbers(coefficient)] if coefficient != 1 or not factors else []
            terms.append(reduce(partial(self._once, "Mul"), factors + scale))
        return reduce(partial(self._once, "Add"), terms)

    def _atom(self, atom: Atom) -> str:
        assert atom.kind != "symbol", f"nothing defines {atom.text}"
        if atom.kind == "floordiv":
            return self._quotient(*atom.args)
        if atom.kind == "broadcast":
            return self.size(dims.maximum(*atom.args) * dims.minimum(*atom.args, 1))
        operator = {"product": "Mul", "min": "Min", "max": "Max"}[atom.kind]
        return self._once(operator, *map(self.size, atom.args))

    def _quotient(self, a: Dim, b: Dim) -> str:
        """Floor division that gives 0 for a divisor of 0. ONNX's Div truncates, and fails on 0."""
        top, bottom = self.size(a), self.size(b)
        if not dims.at_least(b, 1):
            is_zero = self._out.emit("Cast", self._once("Equal", bottom, self.size(0)), to=TensorProto.INT64)
            top, bottom = (
                self._once("Mul", top, self._once("Sub", self.size(1), is_zero)),
                self._once("Add", bottom, is_zero),
            )
        if not (dims.at_least(a, 0) and dims.at_least(b, 0)):
            top = self._once("Sub", top, self._once("Mod", top, bottom))
        return self._out.reciprocal(bottom, I64) if top == self.size(1) else self._once("Div", top, bottom)

    def _numbers(self, *numbers: Dim) -> str:
        return self._out.name(np.array(numbers, I64))

    def _once(self, operator: str, *inputs: str) -> str:
        return self._out.emit_once(operator, 1, *inputs)[0]
