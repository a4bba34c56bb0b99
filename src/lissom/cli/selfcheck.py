"""Running a model and its conversion on the same inputs, and judging the difference."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

import lissom
from lissom import ops
from lissom.api.feeds import check_feeds
from lissom.builder.graph import wrap
from lissom.checking import peers
from lissom.checking.agreement import TOLERANCE, deviation
from lissom.checking.peers import Runner, Tensors
from lissom.cli import terminal
from lissom.cli.inputs import InputFiles, feeds_for
from lissom.cli.outputs import flatten
from lissom.cli.sizes import at_other_sizes, show_shapes
from lissom.cli.subject import Subject
from lissom.conversion.grids import grid_before
from lissom.conversion.noise import NOISE_FACTOR, distance, rounding_noise
from lissom.conversion.plan import Conversion
from lissom.errors import InputError
from lissom.graph import Graph, Value
from lissom.graph.printer import as_declared
from lissom.ir import dtypes
from lissom.ir.dtypes import Array
from lissom.ir.types import TensorType, permute
from lissom.model import TensorInfo
from lissom.passes.rules import primitive

# Engines approximate a sigmoid to this absolute error, however small its value.
SIGMOID_ACCURACY = 1e-6
LISSOM = "lissom"


@dataclass(frozen=True)
class Verdict:
    output: str
    # The largest difference, as a share of the largest magnitude.
    error: float
    agrees: bool
    rule: str


@dataclass(frozen=True)
class SelfCheck:
    source_engine: str
    target_engine: str
    # The inputs' shapes in each trial, and each output's worst verdict in any.
    shapes: list[dict[str, tuple[int, ...]]]
    verdicts: list[Verdict]


def self_check(
    plan: Conversion, source: Path, draft: Path, files: InputFiles, values: Mapping[str, float], halved: bool
) -> SelfCheck:
    """Compare the two models at several sizes, up to the first at which they disagree."""
    graph, subject = plan.original, Subject(str(source), values=values)
    inputs = [_info(name, kind, graph.symbols) for name, kind in graph.required_inputs.items()]
    given = files.read([_in_new_order(x, plan) for x in inputs], subject)
    constants = subject.constant_feeds()
    with feeds_for(inputs, {name: plan.inputs.in_old_order(name, array) for name, array in given.items()}) as made:
        first = dict(check_feeds(graph.required_inputs, made))
        source_engine, run_source, expected = _source_engine(plan, source, first, constants)
    # An engine that refuses the source says nothing about a conversion to the same format.
    is_excused = source_engine == LISSOM and peers.format_of(source) == peers.format_of(draft)
    target_engine, run_target, results = _target_engine(draft, _converted(plan, first), is_excused)

    usual = flatten(expected)

    def compare(feeds: Tensors, results: Tensors, expected: Tensors) -> list[Verdict]:
        actual = flatten({name: plan.outputs.restored(name, result) for name, result in results.items()})
        verdicts = _judge(graph, feeds, actual, expected, usual, halved)
        if source_engine != LISSOM and not _all_agree(verdicts):
            # The fault may be that of the engine's optimiser, or of its saturating int8 kernels.
            with contextlib.suppress(peers.PeerError):
                plain = peers.first_call(source, {**feeds, **constants}, optimise=False)
                if _all_agree(again := _judge(graph, feeds, actual, plain, usual, halved)):
                    terminal.notice(f"The result agrees with the source as {source_engine} runs it unoptimised.")
                    return again
        return verdicts

    tried, trials = [first], [compare(first, results, expected)]
    for feeds in at_other_sizes(graph, first, given):
        if not _all_agree(trials[-1]):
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
    return SelfCheck(source_engine, target_engine, list(map(_shapes, tried)), list(worst.values()))


def _judge(
    graph: Graph, feeds: Tensors, actual: Tensors, expected: Tensors, usual: Tensors, halved: bool
) -> list[Verdict]:
    @cache
    def noise() -> dict[str, float]:
        return rounding_noise(graph, feeds, halved)

    def judge(name: str, wanted: Array) -> Verdict:
        got = actual.get(name)
        if got is None or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return Verdict(name, np.inf, False, "missing, or of another type or shape")
        got, wanted = _without_shared_nans(got, wanted)
        if (error := deviation(got, wanted, usual.get(name))) <= TOLERANCE:
            return Verdict(name, error, True, f"within {TOLERANCE:g}")
        if name in graph.outputs and got.dtype.kind not in "OSU":
            gap, output = np.abs(got.astype(float) - wanted).max(), graph.outputs[name]
            # Half a step more allows for the rounding of the floats themselves.
            if (grid := grid_before(output)) and gap < 1.5 * (grid.scale if dtypes.is_float(got.dtype) else 1):
                return Verdict(name, error, True, "within one step")
            if _is_sigmoid(output) and gap <= SIGMOID_ACCURACY:
                return Verdict(name, error, True, "all but zero in both; a real input (-i) would tell more")
        if not noise().get(name, 0) > 0:
            return Verdict(name, error, False, f"beyond {TOLERANCE:g}")
        ratio = distance(got, wanted) / noise()[name]
        return Verdict(
            name, error, ratio <= NOISE_FACTOR, f"{ratio:.2f} times the rounding noise, of {NOISE_FACTOR} allowed"
        )

    return [judge(*output) for output in flatten(expected).items()]


def _source_engine(plan: Conversion, source: Path, feeds: Tensors, constants: Tensors) -> tuple[str, Runner, Tensors]:
    """The engine that runs the source, a function that does so, and its results for these feeds.

    The format's own engine is the better witness, since it shares no reader with the conversion.
    """

    def in_peer(feeds: Tensors) -> Tensors:
        try:
            return peers.first_call(source, {**feeds, **constants})
        except peers.PeerError:
            return peers.first_call(source, {**feeds, **constants}, optimise=False)

    peer = peers.reference_for(source)
    if peer.version:
        try:
            return peer.name, in_peer, in_peer(feeds)
        except peers.PeerError as error:
            terminal.notice(f"The source runs in Lissom, because {error}")
    run = _in_lissom(wrap(plan.original))
    return LISSOM, run, run(feeds)


def _target_engine(draft: Path, feeds: Tensors, is_excused: bool) -> tuple[str, Runner, Tensors]:
    def in_peer(feeds: Tensors) -> Tensors:
        try:
            return peers.first_call(draft, feeds)
        except peers.PeerError as error:
            error.add_note(f"That is the converted model, at {show_shapes(_shapes(feeds))}, so nothing was written.")
            raise

    peer = peers.reference_for(draft)
    if not peer.version:
        terminal.notice(f"The result is checked in Lissom alone, because {peer.package} is not installed.")
    else:
        try:
            return peer.name, in_peer, in_peer(feeds)
        except peers.PeerError:
            if not is_excused:
                raise
            terminal.notice(f"The result is checked in Lissom alone, because {peer.name} runs neither model.")
    run = _in_lissom(draft)
    return LISSOM, run, run(feeds)


def _in_lissom(source: Path | lissom.Graph) -> Runner:
    model = lissom.load(source, cache=False)

    def first_call(feeds: Tensors) -> Tensors:
        model.reset()
        return model.run(feeds)

    return first_call


def _converted(plan: Conversion, feeds: Tensors) -> Tensors:
    return {name: plan.inputs.converted(name, array) for name, array in feeds.items()}


def _shapes(feeds: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(array) for name, array in feeds.items()}


def _all_agree(verdicts: list[Verdict]) -> bool:
    return all(verdict.agrees for verdict in verdicts)


def _is_sigmoid(x: Value) -> bool:
    return _is_sigmoid(x.operands[0]) if isinstance(x.op, ops.Reshape | ops.Transpose) else primitive(x) == "sigmoid"


def _info(name: str, kind: TensorType, symbols: Mapping[str, str | None]) -> TensorInfo:
    shape = tuple(dim if isinstance(dim, int) else as_declared(str(dim), symbols) for dim in kind.shape)
    return TensorInfo(name, kind.dtype, shape if type(kind) is TensorType else None)


def _in_new_order(x: TensorInfo, plan: Conversion) -> TensorInfo:
    perm = plan.inputs.perms.get(x.name)
    return replace(x, shape=permute(x.shape, perm)) if perm and x.shape else x


def _without_shared_nans(a: Array, b: Array) -> tuple[Array, Array]:
    """Where both are NaN they agree, unless there is nothing else to go by."""
    if not dtypes.is_float(a.dtype) or (shared := np.isnan(a) & np.isnan(b)).all():
        return a, b
    return a[~shared], b[~shared]
