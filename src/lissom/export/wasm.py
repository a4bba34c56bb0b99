"""An export as a WebAssembly module, and the JavaScript that runs it."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from urllib.parse import quote

from lissom.codegen.arch.wasm32 import Wasm32
from lissom.errors import UnsupportedError
from lissom.export.library import Export
from lissom.export.tensors import Port

SUFFIXES = ".mjs", ".d.mts"
PAGE_BYTES = 1 << 16
# Engines refuse a larger module.
MOST_MODULE_BYTES = 1 << 30
# The stack comes first, so that no address in use is below the lowest, and an overflow traps.
STACK_BYTES = 2 * Wasm32.lowest_address
# The custom section that tells the JavaScript about the model. Its number changes with the interface.
SECTION = b"lissom.1"


def linked(exported: Export, object_file: Path) -> Path:
    module, nbytes = object_file.with_suffix(".wasm"), object_file.stat().st_size
    if nbytes > MOST_MODULE_BYTES:
        raise UnsupportedError(f"a WebAssembly module holds at most {MOST_MODULE_BYTES} bytes, not {nbytes}")
    pages = (STACK_BYTES + nbytes) // PAGE_BYTES + 2
    memory = [
        "--import-memory",
        f"--initial-memory={pages * PAGE_BYTES}",
        "--stack-first",
        f"-zstack-size={STACK_BYTES}",
    ]
    command = [
        "wasm-ld",
        "--no-entry",
        "--export-dynamic",
        *memory,
        "-o",
        f"{module}",
        f"{object_file}",
    ]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise UnsupportedError(
            f"cannot run wasm-ld ({error}); install LLVM's linker, which is packaged as lld"
        ) from None
    if result.returncode:
        raise UnsupportedError(f"wasm-ld could not link the module\n{result.stderr.strip()}")
    description = {
        "prefix": exported.prefix,
        "pages": pages,
        "contextBytes": 8 * exported.context.words,
        "inputs": [_described(exported, port) for port in exported.context.inputs],
        "outputs": [_described(exported, port) for port in exported.context.outputs],
    }
    with module.open("ab") as file:
        file.write(b"\0" + _sized(_sized(SECTION) + json.dumps(description).encode()))
    return module


def scripts(exported: Export, module_name: str) -> list[str]:
    """The ES module and its types."""
    script, types = (resources.files(__package__).joinpath(f"net{x}").read_text("ascii") for x in SUFFIXES)
    inputs, outputs = _members(exported.context.inputs, "Feed"), _members(exported.context.outputs, "Tensor")
    return [
        script.replace("./net.wasm", f"./{quote(module_name, errors='surrogateescape')}"),
        f"{types}\nexport interface Inputs {{\n{inputs}}}\n\nexport interface Outputs {{\n{outputs}}}\n",
    ]


def _described(exported: Export, port: Port) -> dict[str, object]:
    shape = [n if isinstance(n, int) else None for n in port.type.shape]
    found: dict[str, object] = {"name": port.name, "dtype": port.type.dtype.name, "array": _array(port), "shape": shape}
    if port.role == "output" and port.name in exported.labels:
        found["labels"] = exported.labels[port.name]
    if scale := exported.scales.get((port.role, port.name)):
        found |= {"scale": float(scale.scale), "zeroPoint": int(scale.zero)}
    return found


def _array(port: Port) -> str:
    """The typed array that holds a tensor. Short floats go as their bits."""
    name = port.type.dtype.name
    name = {"bool": "uint8", "float16": "uint16", "bfloat16": "uint16"}.get(name, name)
    return f"{'Big' * name.endswith('int64')}{name.title()}Array"


def _members(ports: Iterable[Port], kind: str) -> str:
    return "".join(f"  {json.dumps(port.name)}: {kind}<{_array(port)}>;\n" for port in ports)


def _sized(content: bytes) -> bytes:
    """Bytes behind their count, which is five bytes of LEB128."""
    return bytes(len(content) >> shift & 0x7F | 0x80 * (shift < 28) for shift in range(0, 35, 7)) + content
