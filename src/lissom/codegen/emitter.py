"""Writes one LLVM function as text, behind loops, variables and vector values.

Loops are generators: `for i in k.loop(n)` runs its Python body once, to emit the loop's body, while
`for i in range(n)` unrolls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import overload

from lissom.codegen.memory import Pointer, Span
from lissom.codegen.target import Target
from lissom.codegen.values import Flag, Index, Number, Val, intrinsic_suffix, literal, llvm_type
from lissom.ir.dtypes import I64, DType


class Variable:
    """A value that changes in loops and branches. It reaches memory only between blocks, and LLVM undoes that."""

    def __init__(self, k: Emitter, initial: Val) -> None:
        self.k, self.like = k, initial
        self.slot = k.reserve(initial.type)
        self.value = initial

    @property
    def value(self) -> Val:
        if self not in self.k.current:
            self.k.current[self] = Val(
                self.k, self.like.dtype, self.like.lanes, self.k.instruction(f"load {self.like.type}, ptr {self.slot}")
            )
        return self.k.current[self]

    @value.setter
    def value(self, new: Number) -> None:
        self.k.current[self] = self.k.unify(self.like, new)[1]
        self.k.changed[self] = None

    def add_product(self, a: Val, b: Number) -> None:
        self.value = self.k.fma(a, b, self.value)


class Emitter:
    def __init__(self, target: Target) -> None:
        self.target, self.arch, self.lanes = target, target.arch, target.lanes
        self.declarations: dict[str, str] = {}
        self.current: dict[Variable, Val] = {}
        self.changed: dict[Variable, None] = {}
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._known: dict[str, str] = {}
        self._count = 0

    # Instructions

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def instruction(self, text: str) -> str:
        self._count += 1
        self._lines.append(f"{(ref := f'%v{self._count}')} = {text}")
        return ref

    def pure(self, text: str) -> str:
        """An instruction without effects, which is emitted once for each block."""
        if (ref := self._known.get(text)) is None:
            ref = self._known[text] = self.instruction(text)
        return ref

    def call(self, callee: str, returns: str, *arguments: object) -> str:
        text = f"call {returns} {callee}({', '.join(map(str, arguments))})"
        if returns != "void":
            return self.instruction(text)
        self.emit(text)
        return ""

    def intrinsic(self, name: str, returns: str, *arguments: object) -> str:
        if name not in self.declarations:
            types = (x.type if isinstance(x, Val) else str(x).split()[0] for x in arguments)
            self.declarations[name] = f"declare {returns} @llvm.{name}({', '.join(types)})"
        return self.call(f"@llvm.{name}", returns, *arguments)

    def apply(self, intrinsic: str, *operands: Number) -> Val:
        """An intrinsic whose operands and result all have one type."""
        values = self.unify(*operands)
        first = values[0]
        result = self.intrinsic(f"{intrinsic}.{self.suffix(first)}", first.type, *values)
        return Val(self, first.dtype, first.lanes, result)

    def suffix(self, value: Val) -> str:
        return intrinsic_suffix(value.dtype, value.lanes)

    # Values

    def constant(self, value: float, dtype: DType, lanes: int | None = None) -> Val:
        text = literal(value, dtype)
        return Val(self, dtype, lanes, text if lanes is None else f"splat ({llvm_type(dtype, None)} {text})")

    def iota(self, dtype: DType, lanes: int) -> Val:
        return Val(self, dtype, lanes, f"<{', '.join(str(self.constant(lane, dtype)) for lane in range(lanes))}>")

    def lift(self, number: Number, dtype: DType = I64) -> Val:
        return number if isinstance(number, Val) else self.constant(number, dtype)

    def splat(self, value: Val, lanes: int | None) -> Val:
        if value.lanes == lanes or lanes is None:
            return value
        assert value.lanes is None, f"cannot make {lanes} lanes of {value.lanes}"
        if not value.ref.startswith("%"):
            return Val(self, value.dtype, lanes, f"splat ({value})")
        kind = llvm_type(value.dtype, lanes)
        first = self.pure(f"insertelement {kind} poison, {value}, i32 0")
        spread = self.pure(f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer")
        return Val(self, value.dtype, lanes, spread)

    def vector(self, elements: Sequence[Val]) -> Val:
        result = self.constant(0, elements[0].dtype, len(elements))
        for lane, element in enumerate(elements):
            result = result.like(f"insertelement {result}, {element}, i32 {lane}")
        return result

    def unify(self, *operands: Number) -> list[Val]:
        """The operands in one type."""
        dtype, lanes, values = None, None, []
        for x in operands:
            if isinstance(x, Val):
                assert dtype is None or x.dtype is dtype or x.dtype == dtype, f"{x.dtype} beside {dtype}"
                dtype, lanes = x.dtype, lanes or x.lanes
        for x in operands:
            if not isinstance(x, Val):
                x = self.constant(x, I64 if dtype is None else dtype, lanes)
            values.append(x if x.lanes == lanes else self.splat(x, lanes))
        return values

    def variable(self, initial: Number) -> Variable:
        return Variable(self, self.lift(initial))

    def fma(self, a: Number, b: Number, c: Number) -> Val:
        """a * b + c, in one step where the target has one."""
        x, y, z = self.unify(a, b, c)
        return self.apply("fmuladd", x, y, z) if x.is_float else x * y + z

    @overload
    def select(self, condition: Val, a: Number, b: Number) -> Val: ...
    @overload
    def select(self, condition: Flag, a: Val, b: Val) -> Val: ...
    @overload
    def select(self, condition: Flag, a: Index, b: Index) -> Index: ...
    def select(self, condition: Flag, a: Number, b: Number) -> Number:
        if not isinstance(condition, Val):
            return a if condition else b
        x, y = (self.splat(operand, condition.lanes) for operand in self.unify(a, b))
        return x.like(f"select {condition}, {x}, {y}")

    def minimum(self, a: Index, b: Index) -> Index:
        """The lesser. For floats it is `b` if either is NaN, as in `maximum`."""
        return self.select(a < b, a, b)

    def maximum(self, a: Index, b: Index) -> Index:
        return self.select(a > b, a, b)

    # Control flow

    def loop(self, stop: Index, start: Index = 0, step: Index = 1) -> Iterator[Index]:
        """Count upwards. A loop that is known to run once, or never, leaves no trace."""
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and stop - start <= step:
            yield from range(start, stop, step)
            return
        is_short = all(isinstance(n, int) and abs(n) < 1 << 30 for n in (start, stop, step))
        yield from self._count_up(start, stop, step, self.arch.index if is_short else I64)

    def _count_up(self, start: Index, stop: Index, step: Index, dtype: DType) -> Iterator[Val]:
        index, body, done = self.variable(self.lift(start).to(dtype)), self._label(), self._label()
        self._branch(start < stop, body, done)
        self._begin(body)
        yield index.value.to(I64)
        index.value = index.value.binary("add nsw", self.lift(step).to(dtype))
        self._branch(index.value < self.lift(stop).to(dtype), body, done)
        self._begin(done)

    def strided_loop(self, stop: Index, start: Index, step: int, strides: Sequence[Index]) -> Iterator[list[Index]]:
        """As `loop`, but give the index times each stride, by adding. LLVM's own strength reduction is too slow.

        The products are offsets in memory, so they are only as wide as an address.
        """
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield from ([index * stride for stride in strides] for index in range(start, stop, step))
            return
        narrow = self.arch.index
        moving = [n for n, stride in enumerate(strides) if isinstance(stride, Val) or stride > 1]
        products = {n: self.variable(self.lift(start * strides[n]).to(narrow)) for n in moving}
        increments = [step * x for x in strides]
        for index in self._count_up(start, stop, step, narrow):
            yield [products[n].value.to(I64) if n in products else index * x for n, x in enumerate(strides)]
            for n, product in products.items():
                product.value += x.to(narrow) if isinstance(x := increments[n], Val) else x

    def grid(self, lengths: Sequence[Index]) -> Iterator[tuple[Index, ...]]:
        """Nested loops."""
        if not lengths:
            yield ()
            return
        for index in self.loop(lengths[0]):
            for inner in self.grid(lengths[1:]):
                yield (index, *inner)

    def spans(self, stop: Index, start: Index = 0, lanes: int | None = None) -> Iterator[Span]:
        """Cover a range with whole vectors and then, if need be, a partial one."""
        lanes = lanes or self.lanes
        left = (stop - start) % lanes
        for first in self.loop(stop - left, start, lanes):
            yield Span.whole(first, lanes)
        for _ in self.provided(left > 0):
            yield Span(stop - left, left, lanes)

    @contextmanager
    def when(self, condition: Flag) -> Iterator[None]:
        body, done = self._label(), self._label()
        self._branch(condition, body, done)
        self._begin(body)
        yield
        self._branch(True, done, done)
        self._begin(done)

    def provided(self, condition: Flag) -> Iterator[None]:
        """As `when`, for a condition that may be known now: then the body is emitted bare, or not at all."""
        if isinstance(condition, Val):
            with self.when(condition):
                yield
        elif condition:
            yield

    @contextmanager
    def while_(self, condition: Callable[[], Flag]) -> Iterator[None]:
        head, body, done = self._label(), self._label(), self._label()
        self._branch(True, head, head)
        self._begin(head)
        self._branch(condition(), body, done)
        self._begin(body)
        yield
        self._branch(True, head, head)
        self._begin(done)

    def barrier(self) -> None:
        """Keep LLVM from moving instructions across this point. The processor sees nothing of it."""
        if not self.arch.is_compiled_again:
            self.emit('fence syncscope("singlethread") seq_cst')

    def settle(self, values: Iterable[Val]) -> None:
        """A barrier by which these values are computed. LLVM would put that off, and spill their operands."""
        self.declarations["fake.use"] = "declare void @llvm.fake.use(...)"
        for value in () if self.arch.is_compiled_again else values:
            self.emit(f"call void (...) @llvm.fake.use({value})")
        self.barrier()

    def leave(self, result: Index | None = None) -> None:
        """Return from the function."""
        self.emit("ret void" if result is None else f"ret {self.lift(result)}")
        self.changed.clear()
        self._begin(self._label())

    # The function as a whole

    def reserve(self, kind: str) -> str:
        """Room on the stack."""
        with self.prologue():
            return self.instruction(f"alloca {kind}")

    def local(self, dtype: DType, count: int) -> Pointer:
        return Pointer(self, dtype, self.reserve(f"[{count * dtype.itemsize} x i8], align {self.target.vector_bytes}"))

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """Emit straight-line code at the function's start, so that its values can be used anywhere."""
        outer = self._lines, self._known
        self._lines, self._known = self._prologue, {}
        yield
        self._lines, self._known = outer

    def body(self) -> str:
        """The function's text, which must have left by every path."""
        return "\n".join(["{", *self._prologue, *self._lines, "unreachable", "}"])

    def _label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def _branch(self, condition: Flag, then: str, otherwise: str) -> None:
        for variable in self.changed:
            self.emit(f"store {self.current[variable]}, ptr {variable.slot}")
        self.changed.clear()
        if isinstance(condition, Val):
            self.emit(f"br {condition}, label %{then}, label %{otherwise}")
        else:
            self.emit(f"br label %{then if condition else otherwise}")

    def _begin(self, label: str) -> None:
        self.emit(f"{label}:")
        self.current.clear()
        self._known.clear()
