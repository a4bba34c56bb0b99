"""Operators on strings. They stay Python's objects: NumPy's own strings drop trailing NULs."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import ml_dtypes
import numpy as np

from lissom.formats.onnx.routines.routine import Routine, open_shape, require, routine
from lissom.ir import dtypes
from lissom.ir.dtypes import BOOL, F64, I64, STRING, Array, DType
from lissom.ir.types import Outline, TensorType
from lissom.ops import re2
from lissom.ops.text import RECASE


def _mapped(function: Callable[..., object], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _strings(*operands: TensorType) -> None:
    for x in operands:
        require(type(x) is TensorType and x.dtype.hasobject, f"expected strings, not {x}")


def to_text(number: float) -> str:
    if isinstance(number, int):
        return f"{number:d}"
    return "NaN" if math.isnan(number) else f"{number:.8g}".replace("inf", "INF")


def from_text(text: str, dtype: DType) -> float:
    """Parse a number. An integer ends where the digits do, so "100.5" is 100."""
    if dtypes.is_float(dtype):
        return float(text)
    return int(digits[0] if (digits := re.match(r"\s*[-+]?[0-9]+", text)) else text)


@routine("Cast")
@dataclass(kw_only=True)
class Cast(Routine):
    """To and from strings. Other casts are core operators."""

    to: DType
    saturate: bool = True
    round_mode: str = "up"

    def results(self, x: TensorType) -> list[Outline]:
        return [Outline(self.to, open_shape(x.rank))]

    def __call__(self, x: Array) -> list[Array]:
        if self.to.hasobject:
            return [_mapped(to_text, x.astype(F64) if dtypes.is_float(x.dtype) else x)]
        numbers = _mapped(lambda text: from_text(text, self.to), x)
        if not dtypes.is_float(self.to):
            return [np.asarray(numbers % 2**64, np.uint64)]
        is_saturating = self.saturate and self.to.itemsize == 1
        largest = float(ml_dtypes.finfo(self.to).max) if is_saturating else math.inf  # type: ignore[no-untyped-call]
        return [numbers.astype(F64).clip(-largest, largest)]


@routine("StringConcat")
@dataclass(kw_only=True)
class StringConcat(Routine):
    def results(self, a: TensorType, b: TensorType) -> list[Outline]:
        _strings(a, b)
        return [Outline(STRING, open_shape(max(a.rank, b.rank)))]

    def __call__(self, a: Array, b: Array) -> list[Array]:
        return [_mapped(str.__add__, a, b)]


@routine("StringSplit")
@dataclass(kw_only=True)
class StringSplit(Routine):
    delimiter: str = ""
    maxsplit: int = -1

    def results(self, x: TensorType) -> list[Outline]:
        _strings(x)
        return [Outline(STRING, open_shape(x.rank + 1)), Outline(I64, open_shape(x.rank))]

    def __call__(self, x: Array) -> list[Array]:
        rows = [self._parts(text) for text in x.flat]
        width = max(map(len, rows), default=0)
        padded = np.array([row + [""] * (width - len(row)) for row in rows], STRING)
        return [padded.reshape(*x.shape, width), np.reshape([len(row) for row in rows], x.shape)]

    def _parts(self, text: str) -> list[str]:
        if not self.delimiter:
            return text.strip().split(None, self.maxsplit)
        return text.split(self.delimiter, self.maxsplit) if text else []


@routine("StringNormalizer")
@dataclass(kw_only=True)
class StringNormalizer(Routine):
    """Drops stop words and changes case, by Unicode's rules for single characters and whatever the locale."""

    case_change_action: Literal["NONE", "LOWER", "UPPER"] = "NONE"
    is_case_sensitive: bool = False
    locale: str = ""
    stopwords: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.dropped = set(map(self._compared, self.stopwords))

    def results(self, x: TensorType) -> list[Outline]:
        _strings(x)
        require(x.rank in (1, 2), f"expected one row of strings, not {x}")
        return [Outline(STRING, (*[1] * (x.rank - 1), None))]

    def __call__(self, x: Array) -> list[Array]:
        require(x.size == x.shape[-1], f"expected one row of strings, not {len(x)}")
        recase = RECASE.get(self.case_change_action, str)
        kept = [recase(word) for word in x.flat if self._compared(word) not in self.dropped]
        return [np.array(kept or [""], STRING, ndmin=x.ndim)]

    def _compared(self, word: str) -> str:
        return word if self.is_case_sensitive else RECASE["LOWER"](word)


@routine("RegexFullMatch")
@dataclass(kw_only=True)
class RegexFullMatch(Routine):
    pattern: str

    def __post_init__(self) -> None:
        self.regex = re2.compiled(self.pattern)

    def results(self, x: TensorType) -> list[Outline]:
        _strings(x)
        return [Outline(BOOL, open_shape(x.rank))]

    def __call__(self, x: Array) -> list[Array]:
        return [_mapped(lambda text: self.regex.fullmatch(text) is not None, x)]
