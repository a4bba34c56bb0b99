"""What a compilation is asked for, and the passes that it runs."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field

from lissom import passes
from lissom.codegen import Target
from lissom.codegen.arch.dots import byte_type
from lissom.codegen.target import host
from lissom.compiler.choose import choose, is_inline
from lissom.graph import Graph, Node
from lissom.kernels.core.arithmetic import is_native
from lissom.passes.unify_sizes import assume_equal_sizes


@dataclass(frozen=True)
class Options:
    threads: int = 1
    exact: bool = False
    fallback: bool = True
    sparse: bool = True
    target: Target = field(default_factory=host)


# Gives the nodes of a loop's body that must run on each turn. They are not fused with the others.
Varying = Callable[[Graph], Container[Node]]


def optimise(graph: Graph, options: Options, varying: Varying = lambda graph: ()) -> None:
    for _, transform in pipeline(options, varying):
        transform(graph)


def pipeline(options: Options, varying: Varying = lambda graph: ()) -> list[tuple[str, Callable[[Graph], None]]]:
    """The passes between a graph as read and a graph to generate code from, by name."""

    def can_inline(node: Node) -> bool:
        return is_inline(node.op, [x.type for x in node.inputs], options.target)

    def can_lead(node: Node) -> bool:
        has_kernel = choose(node.op, [x.type for x in node.inputs]) is not None
        return has_kernel and not node.op.defines and len(node.outputs) == 1 and is_native(node.output.dtype)

    return [
        ("assume equal sizes", assume_equal_sizes),
        *passes.PORTABLE,
        *passes.for_kernels(options.exact, byte_type(options.target)),
        ("fuse", lambda graph: passes.fuse(graph, can_inline, can_lead, varying(graph))),
        ("attention", passes.fuse_attention),
    ]
