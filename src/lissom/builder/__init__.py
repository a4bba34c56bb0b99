"""The graph as users see it: something to build by hand, print, convert and load."""

from lissom.builder.graph import Graph

__all__ = ["Graph"]
