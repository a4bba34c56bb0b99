"""Filling in header.h, which is written for a model named net."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from importlib import resources

import numpy as np

from lissom.codegen import Target
from lissom.export.context import ContextLayout, Status, Word
from lissom.export.cpu_check import needs_hwcaps
from lissom.export.labels import Labels
from lissom.export.tensors import DTYPES, Scales
from lissom.graph.printer import as_declared


def header(
    context: ContextLayout,
    prefix: str,
    target: Target,
    scales: Scales,
    labels: Labels,
    symbols: Mapping[str, str | None],
) -> str:
    macro = prefix.upper()
    text = resources.files(__package__).joinpath("header.h").read_text("ascii")
    # Lines between `@if word and word` and `@end` are kept if the words hold. These do not nest.
    holds = {"hwcaps": needs_hwcaps(target), "threads": context.threads > 1, "windows": target.system == "windows"}
    holds |= {f"not {word}": not truth for word, truth in holds.items()}
    section = re.compile(r"(?ms)^@if ([a-z ]+)\n(.*?)^@end\n")
    text = section.sub(lambda part: part[2] * all(holds[word] for word in part[1].split(" and ")), text)
    text = re.sub(r"\b(net|NET)_", lambda start: f"{prefix if start[1] == 'net' else macro}_", text)
    # The object keeps pointers and sizes in words of 64 bits, so narrower ones are padded.
    numbers, is_narrow = itertools.count(), target.arch.index.itemsize < 8
    text = re.sub("@pad@", lambda _: f" uint32_t pad{next(numbers)}_;" * is_narrow, text)
    fields = {
        "target": f"{target.cpu} ({target.triple})",
        "constants": "\n".join(_constants(context, macro, scales, labels, symbols)),
        "dtypes": ",\n".join(f"    {macro}_{name.upper()} = {number}" for name, number in DTYPES.items()),
        "words": context.words - Word.USABLE,
        **{status.name: status.value for status in Status},
    }
    return re.sub(r"@(\w+)@", lambda field: str(fields[field[1]]), text)


def _constants(
    context: ContextLayout, macro: str, scales: Scales, labels: Labels, symbols: Mapping[str, str | None]
) -> Iterator[str]:
    def define(name: str, value: object) -> str:
        return f"#define {macro}_{name} {value}"

    yield define("INPUT_COUNT", len(context.inputs))
    yield define("OUTPUT_COUNT", len(context.outputs))
    yield define("MAX_THREADS", context.threads)
    yield define("STATE_BYTES", sum(array.nbytes for array in context.plan.state.values()))
    if isinstance(context.arena_bytes, int):
        yield define("ARENA_BYTES", context.arena_bytes)
    for port in context.ports:
        stem, shape = f"{port.role.upper()}_{port.index}", as_declared(str(list(port.type.shape)), symbols)
        yield f'\n/* {port.role.title()} {port.index}, "{_escaped(port.name)}": {port.type.dtype}{_escaped(shape)} */'
        if isinstance(port.type.nbytes, int):
            yield define(f"{stem}_BYTES", port.type.nbytes)
        elif context.is_from_data(port) and isinstance(most := context.bounds.upper(port.type.nbytes), int):
            yield define(f"{stem}_CAPACITY", most)
        if port.role == "output" and port.name in labels:
            yield define(f"{stem}_LABELS", len(labels[port.name]))
        if scale := scales.get((port.role, port.name)):
            yield define(f"{stem}_SCALE", f"{np.float32(scale.scale):.8e}f")
            yield define(f"{stem}_ZERO_POINT", f"({scale.zero})")


def _escaped(text: str) -> str:
    """Text from the model, in ASCII that cannot end or open a comment, continue a line or form a trigraph."""
    unsafe = r"""[^ -~]|[\\"]|(?<=\?)\?|(?<=/)\*|(?<=\*)/"""
    return re.sub(unsafe, lambda c: "".join(f"\\{byte:03o}" for byte in c[0].encode(errors="surrogatepass")), text)
