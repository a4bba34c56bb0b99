"""What a compilation is asked for, and the passes that it runs."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import partial

from lissom import passes
from lissom.codegen import Target
from lissom.codegen.target import host
from lissom.compiler.choose import choose, is_inline
from lissom.graph import Graph, Node, Value
from lissom.kernels.core.arithmetic import is_native
from lissom.passes import Pass
from lissom.passes.skip_padding import skip_padding, zero_padding
from lissom.passes.strings import move_to_edges
from lissom.passes.unify_sizes import assume_equal_sizes


@dataclass(frozen=True)
class Options:
    threads: int = 1
    exact: bool = False
    fallback: bool = True
    sparse: bool = True
    target: Target = field(default_factory=host)
    half: bool = False
    skip_padding: bool = False


def pipeline(options: Options) -> list[Pass]:
    """The passes between a graph as read and a graph to generate code from, by name."""
    return [*rewrites(options), *finishing(options)]


def rewrites(options: Options) -> list[Pass]:
    for_kernels = passes.for_kernels(options.exact, options.target.arch.byte_type)
    return [("assume equal sizes", assume_equal_sizes), *passes.PORTABLE, *for_kernels]


def finishing(options: Options) -> list[Pass]:
    """What follows the rewrites in a whole model, as opposed to the body of a branch or a loop."""
    zeroing: list[Pass] = [("zero padding", zero_padding)] if options.skip_padding else []
    skipping: Pass = ("skip padding", partial(skip_padding, is_trusted=options.skip_padding))
    return [*zeroing, *([] if options.exact else [skipping]), *fusions(options), ("edges", move_to_edges)]


def fusions(options: Options, varying: Container[Value] = ()) -> list[Pass]:
    """In a loop's body, what is `varying` from turn to turn is not fused with what is not."""

    def can_inline(node: Node) -> bool:
        return is_inline(node.op, [x.type for x in node.inputs])

    def can_lead(node: Node) -> bool:
        has_kernel = choose(node.op, [x.type for x in node.inputs]) is not None
        return has_kernel and not node.op.defines and len(node.outputs) == 1 and is_native(node.output.dtype)

    fuse = partial(passes.fuse, can_inline=can_inline, can_lead=can_lead, apart=varying)
    return [("fuse", fuse), ("attention", partial(passes.fuse_attention, exact=options.exact))]


def apply(transforms: Iterable[Pass], graph: Graph) -> None:
    for _, transform in transforms:
        transform(graph)
