"""Running a model and its conversion on the same inputs, and judging the difference."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

import lissom
from lissom import ops
from lissom.builder.graph import wrap
from lissom.cli import peers, terminal
from lissom.cli.agreement import TOLERANCE, deviation
from lissom.cli.inputs import InputFiles, feeds_for
from lissom.cli.outputs import flatten
from lissom.cli.subject import Subject
from lissom.conversion.grids import grid_before
from lissom.conversion.noise import NOISE_FACTOR, distance, rounding_noise
from lissom.conversion.plan import Plan
from lissom.feeds import check_feeds
from lissom.graph import Value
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
    verdicts: list[Verdict]


def self_check(
    plan: Plan, source: Path, draft: Path, files: InputFiles, values: Mapping[str, float], halved: bool
) -> SelfCheck:
    graph, subject = plan.original, Subject(str(source), values=values)
    signature = {name: kind for name, kind in graph.signature.items() if name not in graph.state}
    inputs = [_info(name, kind, graph.symbols) for name, kind in signature.items()]
    given = files.read([_in_new_order(x, plan) for x in inputs], subject)
    with feeds_for(inputs, {name: plan.inputs.in_old_order(name, array) for name, array in given.items()}) as made:
        feeds = dict(check_feeds(signature, made))
        source_engine, expected = _run_source(plan, subject, feeds)
    # An engine that refuses the source says nothing about a conversion to the same format.
    is_excused = source_engine == LISSOM and peers.format_of(source) == peers.format_of(draft)
    converted = {name: plan.inputs.converted(name, array) for name, array in feeds.items()}
    target_engine, results = _run_target(draft, converted, is_excused)
    actual = flatten({name: plan.outputs.restored(name, result) for name, result in results.items()})

    @cache
    def noise() -> dict[str, float]:
        return rounding_noise(graph, feeds, halved)

    def judge(name: str, wanted: Array) -> Verdict:
        got = actual.get(name)
        if got is None or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return Verdict(name, np.inf, False, "missing, or of another type or shape")
        got, wanted = _without_shared_nans(got, wanted)
        if (error := deviation(got, wanted)) <= TOLERANCE:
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

    return SelfCheck(source_engine, target_engine, [judge(*output) for output in flatten(expected).items()])


def _run_source(plan: Plan, subject: Subject, feeds: Mapping[str, Array]) -> tuple[str, peers.Tensors]:
    """The format's own engine is the better witness, since it shares no reader with the conversion."""
    peer = peers.reference_for(source := subject.path())
    if peer.version:
        try:
            return peer.name, peers.first_call(source, {**feeds, **subject.constant_feeds()})
        except peers.PeerError as error:
            terminal.notice(f"The source runs in Lissom, because {error}")
    return LISSOM, lissom.load(wrap(plan.original), cache=False).run(feeds)


def _run_target(draft: Path, feeds: Mapping[str, Array], is_excused: bool) -> tuple[str, peers.Tensors]:
    peer = peers.reference_for(draft)
    if not peer.version:
        terminal.notice(f"The result is checked in Lissom alone, because {peer.package} is not installed.")
    else:
        try:
            return peer.name, peers.first_call(draft, feeds)
        except peers.PeerError as error:
            if not is_excused:
                error.add_note("That is the converted model, so nothing was written.")
                raise
            terminal.notice(f"The result is checked in Lissom alone, because {peer.name} runs neither model.")
    return LISSOM, lissom.load(draft, cache=False).run(feeds)


def _is_sigmoid(x: Value) -> bool:
    return _is_sigmoid(x.operands[0]) if isinstance(x.op, ops.Reshape | ops.Transpose) else primitive(x) == "sigmoid"


def _info(name: str, kind: TensorType, symbols: Mapping[str, str | None]) -> TensorInfo:
    shape = tuple(dim if isinstance(dim, int) else as_declared(str(dim), symbols) for dim in kind.shape)
    return TensorInfo(name, kind.dtype, shape if type(kind) is TensorType else None)


def _in_new_order(x: TensorInfo, plan: Plan) -> TensorInfo:
    perm = plan.inputs.perms.get(x.name)
    return replace(x, shape=permute(x.shape, perm)) if perm and x.shape else x


def _without_shared_nans(a: Array, b: Array) -> tuple[Array, Array]:
    """Where both are NaN they agree, unless there is nothing else to go by."""
    if not dtypes.is_float(a.dtype) or (shared := np.isnan(a) & np.isnan(b)).all():
        return a, b
    return a[~shared], b[~shared]
