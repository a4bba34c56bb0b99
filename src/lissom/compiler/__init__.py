"""From a graph to a plan: picks kernels, lays out memory, and assembles one program."""

from lissom.compiler.assemble import compile_graph
from lissom.compiler.pipeline import Options

__all__ = ["Options", "compile_graph"]
