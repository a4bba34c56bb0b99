"""Passes rewrite a graph in place and keep its meaning."""

from collections.abc import Callable
from functools import partial

from lissom.graph import Graph
from lissom.ir.dtypes import U8, DType
from lissom.passes.attention import fuse_attention
from lissom.passes.centring import fuse_centring
from lissom.passes.common_subexpressions import merge_with_counts
from lissom.passes.dead_channels import remove_dead_channels
from lissom.passes.denormal_weights import zero_denormal_weights
from lissom.passes.fold_affine import fold_affine
from lissom.passes.fold_padding import fold_padding
from lissom.passes.fusion import fuse
from lissom.passes.gather_from_branches import gather_from_branches
from lissom.passes.group_norms import recognise_group_norms
from lissom.passes.hoist import hoist
from lissom.passes.layout import suit_kernels
from lissom.passes.quantized.expand import expand_quantization
from lissom.passes.quantized.integer_products import form_integer_products
from lissom.passes.quantized.lookup_tables import tabulate
from lissom.passes.quantized.quantize_early import quantize_early
from lissom.passes.quantized.scale_sums import scale_sums
from lissom.passes.recognise import recognise
from lissom.passes.reorder_linear import reorder_linear
from lissom.passes.simplify_pools import simplify_pools
from lissom.passes.slice_early import slice_early
from lissom.passes.square_roots import take_roots
from lissom.passes.strings import number_strings
from lissom.passes.text import count_from_texts
from lissom.passes.tidy import tidy
from lissom.passes.trim_windows import trim_windows
from lissom.passes.unify_sizes import unify_sizes
from lissom.passes.widen_halves import widen
from lissom.passes.widening_resizes import widen_in_resizes

Pass = tuple[str, Callable[[Graph], None]]

# These leave a graph that any format can express.
PORTABLE: list[Pass] = [
    ("unify sizes", unify_sizes),
    ("tidy", tidy),
    ("merge duplicates", merge_with_counts),
    ("recognise", recognise),
    ("fold affine", fold_affine),
    ("fold padding", fold_padding),
]


def for_kernels(exact: bool, byte_type: DType = U8) -> list[Pass]:
    """The passes that suit a portable graph to the kernels. Unless `exact`, they may reorder sums and skip zeros."""
    shortcuts: list[Pass] = [("reorder linear", reorder_linear), ("dead channels", remove_dead_channels)]
    return [
        ("gather from branches", gather_from_branches),
        ("number strings", number_strings),
        ("count from texts", count_from_texts),
        ("roots", take_roots),
        ("quantise early", quantize_early),
        ("integer products", partial(form_integer_products, byte_type=byte_type, exact=exact)),
        ("centring", fuse_centring),
        ("group norms", recognise_group_norms),
        ("widen", partial(widen, exact=exact)),
        ("layout", suit_kernels),
        ("fold padding after layout", fold_padding),
        ("trim windows", trim_windows),
        ("pools", simplify_pools),
        ("slice early", slice_early),
        *([] if exact else shortcuts),
        ("tables", partial(tabulate, exact=exact)),
        ("quantisation", partial(expand_quantization, exact=exact)),
        ("hoist", hoist),
        ("widening resizes", widen_in_resizes),
        ("fold affine again", fold_affine),
        *([] if exact else [("scale sums", scale_sums), ("denormal weights", zero_denormal_weights)]),
    ]


def simplify(graph: Graph) -> None:
    for _, transform in PORTABLE:
        transform(graph)


__all__ = ["PORTABLE", "Pass", "for_kernels", "fuse", "fuse_attention", "simplify"]
