"""The arithmetic that LLVM leaves to a compiler's run-time library on 32-bit targets, so that objects need none.

Floats come and go as their bits, which is how Arm's run-time ABI passes them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from lissom.codegen import Emitter, Val
from lissom.codegen.module import Module
from lissom.ir.dtypes import F32, F64, I32, I64, U32, U64, DType

# Dividing float64s is exact for integers of 32 bits.
_LOW, _HIGH = (1 << 32) - 1, 2.0**32


def add_routines(module: Module) -> None:
    arch = module.target.arch
    for text in arch.routines():
        module.define(text)
    for name, (routine, dtypes) in _ROUTINES.items():
        if arch.library_calls and name.startswith(arch.library_calls):
            k = Emitter(module.target)
            operands = [Val(k, dtype, None, f"%x{number}") for number, dtype in enumerate(dtypes)]
            results = routine(*operands)
            kind, packed = f"{{{', '.join(x.type for x in results)}}}", "poison"
            for number, x in enumerate(results):
                packed = k.pure(f"insertvalue {kind} {packed}, {x}, {number}")
            k.emit(f"ret {kind} {packed}")
            module.export(name, kind, ", ".join(map(str, operands)), k)


def _whole(x: Val, dtype: DType) -> Val:
    """A float as a 32-bit integer, in one instruction. `Val.to` would go by way of 64 bits."""
    return x.like(f"fpto{'s' if dtype.kind == 'i' else 'u'}i {x} to i32", dtype)


def _divide_32(a: Val, b: Val) -> tuple[Val, Val]:
    quotient = _whole(a.to(F64) / b.to(F64), a.dtype)
    return quotient, a - quotient * b


def _divide_unsigned(a: Val, b: Val) -> tuple[Val, Val]:
    k = a.k
    quotient, left = k.variable(a & 0), k.variable(a)
    with k.when((a | b) <= _LOW):
        quotient.value = (a.to(U32) // b.to(U32)).to(U64)
        left.value = a - quotient.value * b
    with k.when((a | b) > _LOW):
        for turn in k.loop(64):
            bit = (63 - k.lift(turn)).to(U64)
            fits = left.value >> bit >= b
            left.value -= k.select(fits, b << bit, 0)
            quotient.value |= fits.to(U64) << bit
    return quotient.value, left.value


def _divide_signed(a: Val, b: Val) -> tuple[Val, Val]:
    quotient, left = _divide_unsigned(*(_negated_if(x < 0, x).to(U64) for x in (a, b)))
    return _negated_if((a ^ b) < 0, quotient), _negated_if(a < 0, left)


def _negated_if(condition: Val, x: Val) -> Val:
    return x.k.select(condition, -x, x)


def _to_float(dtype: DType, x: Val) -> tuple[Val]:
    high = (x >> 32).to(I32 if x.dtype == I64 else U32).to(F64)
    if dtype == F32:
        # Where a float64 would round already, the last bits become one, so that rounding twice makes no false tie.
        x = x.k.select(x.k.apply("fabs", high) < 2.0**20, x, (x | (x & 0x7FF) + 0x7FF) >> 11 << 11)
    return ((high * _HIGH + x.to(U32).to(F64)).to(dtype).bits_as(np.dtype(f"u{dtype.itemsize}")),)


def _to_integer(dtype: DType, bits: Val) -> tuple[Val]:
    x = bits.bits_as(dtype).to(F64)
    size = x.k.apply("fabs", x)
    high = _whole(size * (1 / _HIGH), U32)
    low = _whole(size - high.to(F64) * _HIGH, U32)
    return (_negated_if(x < 0, high.to(U64) << 32 | low.to(U64)),)


def _multiply_128(a: Val, a_high: Val, b: Val, b_high: Val) -> tuple[Val, Val]:
    lower = (a >> 32) * (b & _LOW) + ((a & _LOW) * (b & _LOW) >> 32)
    upper = (a & _LOW) * (b >> 32) + (lower & _LOW)
    return a * b, (a >> 32) * (b >> 32) + (lower >> 32) + (upper >> 32) + a * b_high + a_high * b


_ROUTINES: dict[str, tuple[Callable[..., tuple[Val, ...]], list[DType]]] = {
    "__aeabi_idiv": (_divide_32, [I32, I32]),
    "__aeabi_idivmod": (_divide_32, [I32, I32]),
    "__aeabi_uidiv": (_divide_32, [U32, U32]),
    "__aeabi_uidivmod": (_divide_32, [U32, U32]),
    "__aeabi_ldivmod": (_divide_signed, [I64, I64]),
    "__aeabi_uldivmod": (_divide_unsigned, [U64, U64]),
    "__aeabi_l2f": (partial(_to_float, F32), [I64]),
    "__aeabi_l2d": (partial(_to_float, F64), [I64]),
    "__aeabi_ul2f": (partial(_to_float, F32), [U64]),
    "__aeabi_ul2d": (partial(_to_float, F64), [U64]),
    "__aeabi_f2lz": (partial(_to_integer, F32), [U32]),
    "__aeabi_d2lz": (partial(_to_integer, F64), [U64]),
    "__aeabi_f2ulz": (partial(_to_integer, F32), [U32]),
    "__aeabi_d2ulz": (partial(_to_integer, F64), [U64]),
    "__multi3": (_multiply_128, [U64] * 4),
}
