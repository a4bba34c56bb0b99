"""Lissom: an inference compiler for CPUs."""

import importlib as _importlib
import typing as _typing

from lissom.errors import FallbackWarning, InputError, LissomError, ModelError, UnsupportedError

__version__ = "0.1.0"

__all__ = [
    "CpuLayout",
    "FallbackWarning",
    "Frames",
    "Graph",
    "InputError",
    "Layout",
    "LissomError",
    "ModelError",
    "Padding2D",
    "PaddingMode",
    "Tensor",
    "UnsupportedError",
    "convert_layout",
    "load",
    "load_decoder",
    "pad",
    "prune",
    "quantize",
    "read",
    "write",
]

# The compiler takes long to import, so each name brings in its module on first use.
_HOMES = {
    "CpuLayout": "ir.layout",
    "Frames": "ir.frames",
    "Graph": "builder",
    "Layout": "tensor",
    "Padding2D": "ir.padding",
    "PaddingMode": "ir.padding",
    "Tensor": "tensor",
    "convert_layout": "api.graphs",
    "load": "model",
    "load_decoder": "decoding",
    "pad": "api.padding",
    "prune": "pruning",
    "quantize": "quantizing",
    "read": "api.graphs",
    "write": "conversion",
}

if _typing.TYPE_CHECKING:
    from lissom.api.graphs import convert_layout, read
    from lissom.api.padding import pad
    from lissom.builder import Graph
    from lissom.conversion import write
    from lissom.decoding import load_decoder
    from lissom.ir.frames import Frames
    from lissom.ir.layout import CpuLayout
    from lissom.ir.padding import Padding2D, PaddingMode
    from lissom.model import load
    from lissom.pruning import prune
    from lissom.quantizing import quantize
    from lissom.tensor import Layout, Tensor
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lissom' has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"lissom.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
