"""Lissom: an inference compiler for CPUs."""

from lissom.errors import InputError, LissomError, ModelError, UnsupportedError
from lissom.ir.padding import Padding2D, PaddingMode
from lissom.model import load
from lissom.passes.layout import CpuLayout

__all__ = [
    "CpuLayout",
    "InputError",
    "LissomError",
    "ModelError",
    "Padding2D",
    "PaddingMode",
    "UnsupportedError",
    "load",
]
