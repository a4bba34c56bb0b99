"""Passes rewrite a graph in place and keep its meaning."""

from collections.abc import Callable

from lissom.graph import Graph
from lissom.passes.affine import fold_affine
from lissom.passes.borders import fold_padding
from lissom.passes.common import merge_duplicates
from lissom.passes.fusion import fuse
from lissom.passes.layout import channels_last
from lissom.passes.pools import global_pools_to_reductions
from lissom.passes.recognise import recognise
from lissom.passes.tidy import tidy
from lissom.passes.unify import unify_sizes

Pass = tuple[str, Callable[[Graph], None]]

# These leave a graph that any format can express.
PORTABLE: list[Pass] = [
    ("unify sizes", unify_sizes),
    ("tidy", tidy),
    ("merge duplicates", merge_duplicates),
    ("recognise", recognise),
    ("fold affine", fold_affine),
    ("fold padding", fold_padding),
]

# These suit a graph to the kernels.
FOR_KERNELS: list[Pass] = [
    ("layout", channels_last),
    ("fold padding after layout", fold_padding),
    ("global pools", global_pools_to_reductions),
]


def simplify(graph: Graph) -> None:
    for _, transform in PORTABLE:
        transform(graph)


__all__ = ["FOR_KERNELS", "PORTABLE", "fuse", "simplify"]
