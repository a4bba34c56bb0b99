"""WebAssembly with SIMD128. An engine compiles it again, so registers and costs are those of the usual x86-64."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.codegen.arch.base import ROW, Architecture
from lissom.codegen.arch.dots import Dot
from lissom.codegen.lanes import reinterpreted
from lissom.codegen.values import Val
from lissom.ir.dtypes import I16, I32, U8


class Wasm32(Architecture):
    name = spellings = "wasm32"
    # These are in every engine that has SIMD128, and nothing else is used.
    baseline = examples = "mvp"
    required = given = ("simd128", "sign-ext", "nontrapping-fptoint")
    systems = {"unknown": "unknown-unknown"}  # noqa: RUF012
    index = I32
    byte_type = U8
    library_calls = "__multi3"
    is_compiled_again = True
    # An instruction adds its constant offset without wrapping, so that may not be more than the lowest address.
    lowest_address = 1 << 20
    registers = 15
    rounds_to_integers = converts_float16 = False
    # It takes the lanes apart, and gives an unsigned constant a sign on the way.
    shifts_narrow_lanes = False

    @classmethod
    def can_be(cls, cpu: str) -> bool:
        return cpu == cls.baseline

    @property
    def dots(self) -> list[Dot]:
        return [_PAIRS]

    @property
    def half_dot(self) -> Dot:
        return _PAIRS

    def widened(self, sums: Val, factor: int) -> Val:
        return _word_pairs(sums, sums.k.constant(factor, I16, sums.lanes))

    def shuffled(self, row: Val, picks: Val) -> Val:
        return Val(row.k, U8, ROW, row.k.intrinsic("wasm.swizzle", picks.type, row, picks))


def _word_pairs(a: Val, b: Val) -> Val:
    return Val(a.k, I32, 4, a.k.intrinsic("wasm.dot", "<4 x i32>", reinterpreted(a, I16), reinterpreted(b, I16)))


def _pairs(total: Val, inputs: Sequence[Val], weights: Sequence[Val]) -> Val:
    return total + _word_pairs(inputs[0], weights[0])


_PAIRS = Dot("16-bit pairs", _pairs, I16, I16, per_word=2)
