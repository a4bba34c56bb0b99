"""A model as an object file and a C header.

The object holds the very program that `load` would run, its weights, and a few generated functions that do what
Python does around it. Whatever needs the C library is an inline function of the header.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lissom.compiler import Options
from lissom.errors import UnsupportedError
from lissom.export import files
from lissom.export.library import Export, build
from lissom.export.tensors import read
from lissom.formats.request import Request
from lissom.passes.layout import CpuLayout


def export(source: Any, path: Path, name: str | None, request: Request, layout: CpuLayout, options: Options) -> Export:
    """Write an object or a shared library with its header, or a WebAssembly module with its JavaScript."""
    files.check_destination(path, options.target)
    if path.suffix == files.MODULE and options.threads > 1:
        raise UnsupportedError("a WebAssembly module runs on one thread, so leave --threads out")
    prefix = files.prefix_for(path, name)
    graph, scales = read(source, request, layout)
    exported = build(graph, prefix, options, scales)
    files.write(exported, path)
    return exported


__all__ = ["Export", "build", "export"]
