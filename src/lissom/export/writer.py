"""Writing the functions of the C interface, which any processor of the architecture can run, and their messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lissom.codegen import Emitter, Flag, Index, Pointer, Span, Val
from lissom.codegen.module import Module
from lissom.codegen.target import describe
from lissom.codegen.values import scalar_type
from lissom.export.context import MESSAGE_BYTES, ContextLayout, Status, Word
from lissom.graph.printer import printable
from lissom.ir.dtypes import I32, I64, U8, U64

# In a message, the bytes that stand for its two numbers.
FIRST, SECOND = "\x01", "\x02"
LONGEST_NUMBER = len(str(-(1 << 63)))
LONGEST_SUBJECT = 200


class Function(Emitter):
    """A function whose first parameter is the context."""

    def __init__(self, writer: FunctionWriter) -> None:
        super().__init__(writer.baseline)
        self.writer, self.context = writer, Pointer(self, I64, "%context")

    def integer(self, parameter: str) -> Val:
        """A parameter that is C's int."""
        return Val(self, I32, None, parameter).to(I64)

    def size(self, parameter: str) -> Val:
        """A parameter that is C's size_t."""
        return Val(self, self.writer.size_t, None, parameter).to(I64)

    def text(self, text: str) -> Pointer:
        return Pointer(self, U8, "@texts") + self.writer.offset_of(text)

    def one_of(self, table: str, texts: Sequence[str], index: Val) -> Pointer:
        offsets = self.writer.module.table(table, "i32", list(map(self.writer.offset_of, texts)))
        return Pointer(self, U8, "@texts") + Pointer(self, I32, offsets)[index].to(I64)

    def give(self, status: Index) -> None:
        self.leave(self.lift(int(status) if isinstance(status, int) else status).to(I32))

    def give_address(self, pointer: Pointer) -> None:
        self.emit(f"ret {pointer}")
        self._begin(self._label())

    def fail_if(self, condition: Flag, status: Status, message: str | Pointer, *numbers: Index) -> None:
        with self.when(condition):
            text = self.text(message) if isinstance(message, str) else message
            self.call("@complain", "void", self.context, text, *map(self.lift, (*numbers, 0, 0)[:2]))
            self.give(status)

    def fail_if_too_large(self, status: Status, *nbytes: Val) -> None:
        for x in nbytes:
            self.fail_if(x > self.arch.most_bytes, status, self.writer.too_large)

    def copy(self, source: Pointer, destination: Pointer, nbytes: Index) -> None:
        lanes = self.target.vector_bytes
        whole = nbytes - nbytes % lanes
        for start in self.loop(whole, step=lanes):
            destination.store(Span.whole(start, lanes), source.vector(start, lanes))
        for byte in self.loop(nbytes, whole):
            destination[byte] = source[byte]


class FunctionWriter:
    def __init__(self, module: Module, prefix: str) -> None:
        self.module, self.prefix = module, prefix
        arch = module.target.arch
        self.baseline = describe(module.target.triple, arch.baseline, ",".join(f"+{x}" for x in arch.required))
        # C's size_t, and how a parameter of that type starts.
        self.size_t, self.size = np.dtype(f"u{arch.index.itemsize}"), scalar_type(arch.index)
        self.too_large = f"these shapes need more memory than {8 * arch.index.itemsize} bits can count"
        self._texts, self._offsets = bytearray(), dict[str, int]()

    @contextmanager
    def function(self, name: str, returns: str, *parameters: str) -> Iterator[Function]:
        yield (k := Function(self))
        self.module.export(f"{self.prefix}_{name}", returns, ", ".join(["ptr %context", *parameters]), k)

    def offset_of(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = len(self._texts)
            self._texts += text.replace("\0", r"\x00").encode(errors="backslashreplace") + b"\0"
        return self._offsets[text]

    def add_texts(self) -> None:
        self.module.table("texts", "i8", list(self._texts))

    def add_complain(self, layout: ContextLayout) -> None:
        """Define `complain(context, text, first, second)`, which spells a message out in the context."""
        k = Function(self)
        text, message = Pointer(k, U8, "%text"), (k.context + layout.message).of(U8)
        read, written = k.variable(0), k.variable(0)

        def write(byte: Index) -> None:
            message[written.value] = byte
            written.value += 1

        with k.while_(lambda: text[read.value].differs(0) & (written.value < MESSAGE_BYTES - LONGEST_NUMBER)):
            byte = text[read.value]
            read.value += 1
            with k.when(byte > ord(SECOND)):
                write(byte)
            with k.when(byte <= ord(SECOND)):
                number = k.select(byte.equals(ord(FIRST)), *(Val(k, I64, None, x) for x in ("%first", "%second")))
                with k.when(number < 0):
                    write(ord("-"))
                size, place = k.select(number < 0, -number, number).to(U64), k.variable(k.constant(1, U64))
                with k.while_(lambda: size // place.value >= 10):
                    place.value *= 10
                with k.while_(lambda: place.value > 0):
                    write((size // place.value % 10).to(U8) + ord("0"))
                    place.value //= 10
        write(0)
        (k.context + Word.ERROR).point_to(message)
        k.leave()
        self.module.export("complain", "void", "ptr %context, ptr %text, i64 %first, i64 %second", k)


def about(subject: object, complaint: str) -> str:
    """A message about something that the model names. The complaint has a `{}` for each number."""
    shown = printable(str(subject))
    shown = shown if len(shown) <= LONGEST_SUBJECT else f"{shown[:LONGEST_SUBJECT]}..."
    return f"{shown}: {printable(complaint).format(FIRST, SECOND)}".removeprefix(": ")
