"""The few things that each architecture spells in its own way."""

from __future__ import annotations

import numpy as np

from lissom.codegen.emitter import Emitter
from lissom.codegen.values import Val
from lissom.ir.dtypes import I32, I64, U64


def pause(k: Emitter) -> None:
    """Tell the core that this is a waiting loop."""
    if k.target.is_x86:
        k.intrinsic("x86.sse2.pause", "void")
    else:
        k.intrinsic("aarch64.hint", "void", "i32 1")


def ticks(k: Emitter) -> Val:
    """A counter that advances at a steady rate, and takes a few nanoseconds to read."""
    return Val(k, U64, None, k.intrinsic("readcyclecounter" if k.target.is_x86 else "readsteadycounter", "i64"))


def float_mode(k: Emitter) -> Val:
    """This thread's floating-point control word."""
    if not k.target.is_x86:
        return Val(k, I64, None, k.intrinsic("aarch64.get.fpcr", "i64"))
    word = k.local(I32, 1)
    k.intrinsic("x86.sse.stmxcsr", "void", word)
    return word[0].to(I64)


def set_float_mode(k: Emitter, mode: Val) -> None:
    if k.target.is_x86:
        word = k.local(I32, 1)
        word[0] = mode.to(I32)
        k.intrinsic("x86.sse.ldmxcsr", "void", word)
    else:
        k.intrinsic("aarch64.set.fpcr", "void", mode)


def with_denormals(mode: Val) -> Val:
    """A control word without the bits that flush denormals to zero."""
    return mode & ~(0x8040 if mode.k.target.is_x86 else 1 << 24)


def rounded(intrinsic: str, x: Val) -> Val:
    """LLVM's floor, ceil, trunc or roundeven. Before SSE4.1, it would call the C library for them."""
    k = x.k
    if not k.target.is_x86 or k.target.has("sse4.1"):
        return k.apply(intrinsic, x)
    # From here on every float is whole, so adding it rounds the fraction away.
    size, whole = k.apply("fabs", x), 2.0 ** np.finfo(x.dtype).nmant
    nearest = k.apply("copysign", k.select(size < whole, size + whole - whole, size), x)
    if intrinsic == "floor":
        nearest = k.select(nearest > x, nearest - 1, nearest)
    elif intrinsic == "ceil":
        nearest = k.select(nearest < x, nearest + 1, nearest)
    elif intrinsic == "trunc":
        above = k.apply("fabs", nearest)
        nearest = k.select(above > size, above - 1, above)
    return k.apply("copysign", nearest, x)
