"""Running a model and its conversion on the same inputs, and judging the difference."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from lissom import builder
from lissom.api.feeds import check_feeds, flatten, unbox_results
from lissom.builder.graph import wrap
from lissom.checking import peers
from lissom.checking.agreement import Judge, Verdict
from lissom.checking.guesses import described
from lissom.checking.peers import Runner, Tensors
from lissom.checking.sizes import at_other_sizes, shapes_of, show_shapes
from lissom.conversion.plan import Conversion
from lissom.errors import InputError
from lissom.graph import Graph
from lissom.graph.printer import as_declared
from lissom.ir.types import TensorType, permute
from lissom.model import TensorInfo, load

LISSOM = "lissom"
Notice: TypeAlias = Callable[[str], None]
# An engine's name, a function that runs a model in it, and its results for the first feeds.
Engine: TypeAlias = tuple[str, Runner, Tensors]


@dataclass(frozen=True)
class ConversionCheck:
    source_engine: str
    target_engine: str
    # The inputs' shapes in each trial, and each output's worst verdict in any.
    shapes: list[dict[str, tuple[int, ...]]]
    verdicts: list[Verdict]


def source_inputs(graph: Graph) -> list[TensorInfo]:
    """The inputs that a graph must be fed."""
    kinds, symbols = graph.required_inputs, graph.symbols

    def shape(kind: TensorType) -> tuple[int | str, ...]:
        return tuple(dim if isinstance(dim, int) else as_declared(str(dim), symbols) for dim in kind.shape)

    def info(name: str, kind: TensorType) -> TensorInfo:
        readers = (node.op for node in graph.inputs[name].uses if node)
        return described(TensorInfo(name, kind.dtype, shape(kind) if type(kind) is TensorType else None), kind, readers)

    return [info(name, kind) for name, kind in kinds.items()]


def in_new_order(x: TensorInfo, plan: Conversion) -> TensorInfo:
    """An input with its axes in the order of the converted model."""
    perm = plan.inputs.perms.get(x.name)
    return replace(x, shape=permute(x.shape, perm)) if perm and x.shape else x


def check_conversion(
    plan: Conversion,
    source: Path,
    draft: Path,
    feeds: Tensors,
    given: Collection[str],
    constants: Tensors,
    halve_weights: bool,
    notice: Notice,
) -> ConversionCheck:
    """Compare the two models at several sizes, up to the first at which they disagree.

    The `feeds` are the source's, and the user has `given` some of them. Its engine takes the `constants` too.
    """
    graph = plan.original
    first = unbox_results(check_feeds(graph.required_inputs, feeds))
    source_engine, run_source, expected = _source_engine(plan, source, first, constants, notice)
    # An engine that refuses the source says nothing about a conversion to the same format.
    is_refused = source_engine == LISSOM and not plan.has_own_interface
    is_excused = is_refused and peers.format_of(source) == peers.format_of(draft)
    target_engine, run_target, results = _target_engine(draft, _converted(plan, first), is_excused, notice)
    usual = flatten(expected)

    def compare(feeds: Tensors, results: Tensors, expected: Tensors) -> list[Verdict]:
        actual = flatten({name: plan.outputs.restored(name, result) for name, result in results.items()})
        own = check_feeds(graph.required_inputs, feeds)
        judge = Judge(graph, own, usual, is_conversion=True, halve_weights=halve_weights)

        def against(expected: Tensors) -> list[Verdict]:
            return [judge(name, actual.get(name), array) for name, array in flatten(expected).items()]

        verdicts = against(expected)
        if source_engine != LISSOM and not all(x.agrees for x in verdicts):
            # The fault may be that of the engine's optimiser, or of its saturating int8 kernels.
            with contextlib.suppress(peers.PeerError):
                plain = peers.first_call(source, {**feeds, **constants}, optimise=False)
                if all(x.agrees for x in against(plain)):
                    notice(f"The result agrees with the source as {source_engine} runs it unoptimised.")
                    return against(plain)
        return verdicts

    tried, trials = [first], [compare(first, results, expected)]
    for feeds in at_other_sizes(graph, first, given):
        if not all(x.agrees for x in trials[-1]):
            break
        try:
            expected = run_source(feeds)
        except (peers.PeerError, InputError):
            # Sizes that the source refuses are no concern of the result's.
            continue
        tried.append(feeds)
        trials.append(compare(feeds, run_target(_converted(plan, feeds)), expected))
    ranked = sorted((verdict for trial in trials for verdict in trial), key=lambda x: (not x.agrees, x.error))
    worst = {verdict.output: verdict for verdict in (*trials[0], *ranked)}
    return ConversionCheck(source_engine, target_engine, list(map(shapes_of, tried)), list(worst.values()))


def _source_engine(plan: Conversion, source: Path, feeds: Tensors, constants: Tensors, notice: Notice) -> Engine:
    """The format's own engine, which shares no reader with the conversion, or else Lissom."""

    def in_peer(feeds: Tensors) -> Tensors:
        try:
            return peers.first_call(source, {**feeds, **constants})
        except peers.PeerError:
            return peers.first_call(source, {**feeds, **constants}, optimise=False)

    peer = peers.reference_for(source)
    if peer.version and not plan.has_own_interface:
        try:
            return peer.name, in_peer, in_peer(feeds)
        except peers.PeerError as error:
            notice(f"The source runs in Lissom, because {error}")
    return _in_lissom(wrap(plan.original), feeds)


def _target_engine(draft: Path, feeds: Tensors, is_excused: bool, notice: Notice) -> Engine:
    def in_peer(feeds: Tensors) -> Tensors:
        try:
            return peers.first_call(draft, feeds)
        except peers.PeerError as error:
            error.add_note(f"That is the converted model, at {show_shapes(shapes_of(feeds))}, so nothing was written.")
            raise

    peer = peers.reference_for(draft)
    if not peer.version:
        notice(f"The result is checked in Lissom alone, because {peer.package} is not installed.")
    else:
        try:
            return peer.name, in_peer, in_peer(feeds)
        except peers.PeerError:
            if not is_excused:
                raise
            notice(f"The result is checked in Lissom alone, because {peer.name} runs neither model.")
    return _in_lissom(draft, feeds)


def _in_lissom(source: Path | builder.Graph, feeds: Tensors) -> Engine:
    model = load(source, cache=False)

    def first_call(feeds: Tensors) -> Tensors:
        model.reset()
        return model.run(feeds)

    return LISSOM, first_call, first_call(feeds)


def _converted(plan: Conversion, feeds: Tensors) -> Tensors:
    return {name: plan.inputs.converted(name, array) for name, array in feeds.items()}
