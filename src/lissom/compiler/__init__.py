"""From a graph to a plan: picks kernels, lays out memory, and assembles one program."""

from lissom.compiler.assemble import Options, compile_graph

__all__ = ["Options", "compile_graph"]
