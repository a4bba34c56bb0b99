"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from lissom.formats.onnx.attributes import Subgraph, USize
from lissom.formats.onnx.read.registry import AnyValue, Context, importer
from lissom.graph import Value, build, conditions, control
from lissom.graph.control import Body
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL, I64


@importer("If")
def if_(condition: Value, *, node: Context, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Value]:
    node.require(condition.dtype == BOOL, f"a condition must be bool, not {condition.dtype}")
    arms = [partial(node.scope.inline, arm, ()) for arm in (then_branch, else_branch)]
    return conditions.choose(condition, lambda holds: arms[not holds](), lambda: control.branch(condition, *arms))


@importer("Loop")
def loop(limit: Value | None, start: Value | None, *states: AnyValue, node: Context, body: Subgraph) -> Sequence[Value]:
    """A Loop. Its body's condition counts even without an initial one, as in ONNX Runtime: `break` exports so."""
    node.require(len(body.input) >= 2, "the body must take a counter and a condition")
    # Exporters declare these two as scalars or as vectors of one element.
    turn_rank, going_rank = (min(len(declared.type.tensor_type.shape.dim), 1) for declared in body.input[:2])

    def step(inner: Body, arguments: Sequence[Value]) -> Sequence[Value]:
        # The condition is true whenever the body runs.
        turn, _, *current = arguments
        going = inner.graph.constant(True).with_rank(going_rank)
        return node.scope.inline(body, [turn.with_rank(turn_rank), going, *current], inner)

    most = limit.cast(I64) if limit else node.graph.constant(np.iinfo(I64).max, I64)
    return control.loop(most, start or node.graph.constant(True), states, step)


@importer("Scan", since=8)
def scan_8(
    lengths: Value | None,
    *inputs: Value,
    node: Context,
    body: Subgraph,
    num_scan_inputs: USize,
    directions: Sequence[bool] = (),
) -> Sequence[Value]:
    """Scan in opset 8, where every input and output has a batch axis."""
    if lengths:
        node.refuse("sequence_lens")
    node.require(0 < num_scan_inputs <= len(inputs), f"cannot scan {num_scan_inputs} of {len(inputs)} inputs")

    def one_sample(batch: Body, rows: Sequence[Value]) -> Sequence[Value]:
        def one_step(inner: Body, arguments: Sequence[Value]) -> Sequence[Value]:
            return node.scope.within(batch).inline(body, arguments, inner)

        return _scan(rows[:-num_scan_inputs], rows[-num_scan_inputs:], directions, one_step)

    return _scan([], inputs, (), one_sample)


@importer("Scan", since=9)
def scan(
    *inputs: Value,
    node: Context,
    body: Subgraph,
    num_scan_inputs: USize,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[bool] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[bool] = (),
) -> Sequence[Value]:
    node.require(0 < num_scan_inputs <= len(inputs), f"cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    states, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = scan_input_axes or [0] * len(scanned)
    sources = [x.move_axis(axis, 0) for x, axis in zip(scanned, axes, strict=True)]
    results = _scan(states, sources, scan_input_directions, lambda inner, args: node.scope.inline(body, args, inner))
    stacks = _directed(results[len(states) :], scan_output_directions)
    axes = scan_output_axes or [0] * len(stacks)
    return [*results[: len(states)], *(x.move_axis(0, axis) for x, axis in zip(stacks, axes, strict=True))]


def _scan(
    states: Sequence[Value],
    sources: Sequence[Value],
    backwards: Sequence[bool],
    step: Callable[[Body, Sequence[Value]], Sequence[Value]],
) -> list[Value]:
    """Loop over the first axis of the sources. `step` gets the states and one row of each source."""
    graph, sources = sources[0].graph, _directed(sources, backwards)
    length: Dim = sources[0].shape[sources[0].axis(0)]
    for source in sources:
        length = graph.checks.equal(length, source.shape[source.axis(0)], "cannot scan {} rows beside {}")

    def turn(inner: Body, arguments: Sequence[Value]) -> Sequence[Value]:
        index, going, *current = arguments
        return [going, *step(inner, [*current, *(build.gather(inner.capture(x), index, 0) for x in sources)])]

    results = control.loop(graph.sizes([length]), graph.constant(True), states, turn)
    return [*results[: len(states)], *(x.reshape((length, *x.shape[1:])) for x in results[len(states) :])]


def _directed(stacks: Sequence[Value], backwards: Sequence[bool]) -> list[Value]:
    flips = backwards or [False] * len(stacks)
    return [build.slice_axis(x, 0, None, None, -1) if flip else x for x, flip in zip(stacks, flips, strict=True)]
