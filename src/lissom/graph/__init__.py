"""Graphs of operators: building, rewriting, printing and interpreting them."""

from lissom.graph.graph import Graph
from lissom.graph.value import Node, Operand, Value, pointwise

__all__ = ["Graph", "Node", "Operand", "Value", "pointwise"]
