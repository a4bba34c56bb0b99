"""Graphs as text, a node a line."""

from __future__ import annotations

import re
from collections.abc import Mapping

from lissom.graph.graph import Graph
from lissom.graph.value import Value
from lissom.ir import dims


def show_graph(graph: Graph) -> str:
    names = {value: f"%{printable(name)}" for name, value in graph.inputs.items()}

    def operand(value: Value) -> str:
        if value.constant is None:
            return names[value]
        return f"<{value.type}>" if value.scalar is None else f"{value.constant.flat[0]!s}"

    lines = [f"input {names[value]}: {value.type}" for value in graph.inputs.values()]
    for number, node in enumerate(graph.nodes):
        for position, value in enumerate(node.outputs):
            names[value] = f"%{number}.{position}" if len(node.outputs) > 1 else f"%{number}"
        results = ", ".join(f"{names[value]}: {value.type}" for value in node.outputs)
        call = f"{node.op.name}({', '.join(map(operand, node.inputs))}) {node.op.describe()}".rstrip()
        lines.append(printable(f"{results} = {call}  # {node.label}" if node.origin else f"{results} = {call}"))
    lines += [f"output {printable(name)} = {operand(value)}" for name, value in graph.outputs.items()]
    return "\n".join(lines)


def as_declared(text: str, symbols: Mapping[str, str | None]) -> str:
    """Text with each symbol called what the model's file calls it. Different symbols may then read the same."""
    return re.sub(r"\w+", lambda word: symbols.get(word[0]) or word[0], text)


def printable(text: str) -> str:
    """Text from a model with its control characters escaped, so that it cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shape_advice(graph: Graph, symbols: frozenset[str] | None = None) -> str:
    """Which options would fix these symbols, or all that the inputs have."""

    def blank(dim: dims.Dim) -> str:
        return str(dim) if isinstance(dim, int) else f"<{as_declared(str(dim), graph.symbols)}>"

    options = [
        f"--shape {name}={'x'.join(map(blank, kind.shape))}"
        for name, kind in graph.signature.items()
        if (own := dims.symbols(kind.shape)) and (symbols is None or own & symbols)
    ]
    return f"pass {' '.join(options)} with numbers filled in" if options else "it depends on the data"
