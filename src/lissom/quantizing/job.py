"""One quantisation, from its arguments to the quantised graph and an account of each layer."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

import numpy as np

from lissom import passes
from lissom.calibration.error import check_max_error
from lissom.calibration.judge import Judge, worst
from lissom.calibration.layers import Layer, find_layers, has_quantised_layers, matching, with_constant_weights
from lissom.calibration.made_up import MadeUpSamples
from lissom.calibration.progress import Progress
from lissom.calibration.samples import Calibration, Samples, read_samples
from lissom.conversion.interface import Recoding, retype_interface
from lissom.errors import InputError, ModelError, UnsupportedError
from lissom.graph import Graph, Node, Value
from lissom.ir import dims
from lissom.ir.dtypes import F32, Array
from lissom.ir.pictures import Levels
from lissom.passes.nominal import nominal_sizes
from lissom.passes.widen_halves import widen
from lissom.quantizing import folding
from lissom.quantizing.dynamic import Dynamic
from lissom.quantizing.harms import harms
from lissom.quantizing.scheme import Scheme, rewritten
from lissom.quantizing.static import Static
from lissom.quantizing.tables import Table, find_tables
from lissom.quantizing.weights import BlockWeights
from lissom.quantizing.wholly_integer import WhollyInteger

Mode: TypeAlias = Literal["static", "dynamic", "weights"]

# An output that is off by this much is of no use.
RUINED = 0.5
# With no more error than this, it is not worth asking which layers cause it.
SMALL_ERROR = 0.005
# Unless an error is given, a layer stays in float if its share of the error is this many times its share of the work.
DISPROPORTION = 4
# Reading or writing an element takes about as long as this many multiply-adds.
ELEMENT_WORK = 16
TOO_SENSITIVE = "too sensitive"


@dataclass(frozen=True)
class Settings:
    mode: Mode | None = None
    bits: int = 8
    max_error: float | None = None
    skip: str | Iterable[str] = ()
    io: Literal["int8", "uint8"] | None = None


@dataclass(frozen=True)
class Account:
    name: str
    inputs: int
    outputs: int
    form: str
    # Why the layer was left in float, if it was.
    left: str | None


@dataclass(frozen=True)
class Outcome:
    graph: Graph
    layers: list[Account]
    warnings: list[str]
    # The judge's, on the held-out or made-up samples.
    errors: dict[str, float]
    # How the inputs and the outputs became integers.
    recodings: tuple[dict[str, Recoding], dict[str, Recoding]] = field(default_factory=lambda: ({}, {}))


@dataclass(frozen=True)
class Attempt:
    layers: Sequence[Layer]
    graph: Graph
    errors: dict[str, float]


class Job:
    """One run of quantising. Construction checks the arguments and all the samples, and takes over the graph."""

    def __init__(
        self, graph: Graph, settings: Settings, calibration: Calibration | None, mean: Levels = None, std: Levels = None
    ) -> None:
        self.mode, self._settings = _checked_mode(settings, calibration is not None), settings
        self._graph = graph = with_constant_weights(graph)
        widen(graph, exact=False, portable=True)
        passes.simplify(graph)
        products = (layer for layer in find_layers(graph, may_be_grouped=True) if layer.weights.dtype == F32)
        self._layers = [*(() if settings.io else find_tables(graph)), *products]
        if not self._layers:
            why = (
                "is quantised already" if has_quantised_layers(graph) else "has no layer with float32 or 16-bit weights"
            )
            raise UnsupportedError(f"nothing can be quantised: the model {why}")
        self._skipped = matching(self._layers, settings.skip)
        if settings.io and self._skipped:
            raise InputError("a wholly integer model cannot skip a layer")
        self.samples = read_samples(graph, calibration, mean, std)
        self._scheme = self._choose_scheme()
        with self._blaming_noise():
            self._judge = Judge(graph, self.samples or MadeUpSamples(graph))

    def run(self, progress: Progress) -> Outcome:
        self._scheme.fit([x for x in self._candidates() if not isinstance(x, Table)], progress)
        best = self._attempt(self._candidates())
        if self.samples and not self._settings.io:
            best = self._without_the_sensitive(best, self.samples, progress)
        self._refuse_if_ruined(best.errors)
        graph = self._judge.with_own_outputs(best.graph)
        accounts = [self._account(layer, layer in best.layers) for layer in self._layers]
        reasons = ", ".join(dict.fromkeys(str(account.left) for account in accounts))
        warnings = [] if best.layers else [f"no layer is quantised: {reasons}"]
        recodings = retype_interface(graph, self._settings.io) if self._settings.io else ({}, {})
        return Outcome(graph, accounts, warnings, best.errors, recodings)

    def _choose_scheme(self) -> Scheme:
        if self.mode == "weights":
            return BlockWeights(self._graph, self.samples, self._settings.bits)
        if self.mode == "dynamic" or not self.samples:
            return Dynamic()
        return (WhollyInteger if self._settings.io else Static)(self._graph, self.samples)

    def _candidates(self) -> list[Layer]:
        return [layer for layer in self._layers if not self._reason_to_leave(layer)]

    def _reason_to_leave(self, layer: Layer) -> str | None:
        if layer in self._skipped:
            return "skipped"
        if not np.isfinite(layer.matrix).all():
            return "not finite"
        return None if isinstance(layer, Table) else self._scheme.reason_to_leave(layer)

    def _attempt(self, layers: Sequence[Layer]) -> Attempt:
        tables = {layer.node: layer for layer in layers if isinstance(layer, Table)}
        rewrite = self._scheme.rewriter([layer for layer in layers if layer.node not in tables])
        graph = rewritten(
            self._graph, lambda x, twin: self._product(tables[x], twin) if x in tables else rewrite(x, twin)
        )
        folding.rules.apply(graph)
        with self._blaming_noise():
            return Attempt(layers, graph, self._judge.errors(graph))

    @contextmanager
    def _blaming_noise(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if self.samples:
                raise
            problem = "give calibration data, since the result cannot be judged on random inputs"
            raise InputError(f"{problem}: {str(error).removeprefix('calibration: ')}") from None

    def _product(self, layer: Layer, twin: Node) -> Value:
        return layer.rows(twin.inputs[1]) if isinstance(layer, Table) else self._scheme.product(layer, twin.inputs[0])

    def _without_the_sensitive(self, first: Attempt, samples: Samples, progress: Progress) -> Attempt:
        """An attempt that leaves in float the layers that do too much harm."""
        most, layers = self._settings.max_error, first.layers
        # Who asks for weights alone wants a small file.
        if not layers or worst(first.errors) <= (most or (RUINED if self.mode == "weights" else SMALL_ERROR)):
            return first
        harm, work = harms(self._graph, layers, self._product, self._judge, samples, progress), self._work(layers)
        disproportions = harm / (harm.sum() or 1) / (work / work.sum())
        worst_first = [layers[number] for number in np.argsort(-disproportions, kind="stable")]
        tried = {0: first}

        def without(count: int) -> Attempt:
            if count not in tried:
                tried[count] = self._attempt(worst_first[count:])
            return tried[count]

        count = 0 if most else int(np.count_nonzero(disproportions > DISPROPORTION))
        # Unless an error is given, only layers with more than their share of it are given up to save a model.
        last = len(layers) if most else int(np.count_nonzero(disproportions >= 1))
        goal = most or RUINED / 2
        if worst(without(count).errors) > goal and count < last:
            count = bisect.bisect_left(range(last), True, count + 1, key=lambda n: worst(without(n).errors) <= goal)
        return without(count)

    def _work(self, layers: Sequence[Layer]) -> Array:
        """A measure of what quantising each layer saves. A table saves only space, and counts as a mean layer."""
        sizes = nominal_sizes(self._graph)
        results = np.array([max(dims.static(dims.substitute(x.result.type.size, sizes)), 1) for x in layers], float)
        work = results * [x.depth + ELEMENT_WORK * (1 + x.channels * x.groups / x.columns) for x in layers]
        is_table = np.array([isinstance(layer, Table) for layer in layers])
        return np.where(is_table, work[~is_table].mean() if not is_table.all() else 1, work)

    def _refuse_if_ruined(self, errors: dict[str, float]) -> None:
        most = self._settings.max_error or RUINED
        data, remedy = "the held-out samples", "a maximum error keeps more in float"
        if not self.samples:
            data, remedy = "random inputs", "with calibration data, sensitive layers stay in float"
        elif self._settings.io:
            remedy = "layers cannot stay in float here"
        for name, error in errors.items():
            if not error <= most:
                found = f"an error of {error:.2g} in {name!r} on {data}, where {most:g} is allowed"
                raise ModelError(f"quantising ruins this model: it has {found}; {remedy}")

    def _account(self, layer: Layer, is_quantised: bool) -> Account:
        form = "int8 rows" if isinstance(layer, Table) else self._scheme.form_of(layer)
        left = None if is_quantised else self._reason_to_leave(layer) or TOO_SENSITIVE
        return Account(layer.node.label, layer.depth, layer.columns, "float32" if left else form, left)


def _checked_mode(settings: Settings, has_data: bool) -> Mode:
    """The mode that was asked for, or else the one that the other settings imply."""
    for name, given, choices in (
        ("mode", settings.mode, (None, *get_args(Mode))),
        ("bits", settings.bits, (8, 4)),
        ("io", settings.io, (None, "int8", "uint8")),
    ):
        if not isinstance(given, str | int | None) or given not in choices:
            raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {given!r}")
    check_max_error(settings.max_error, has_data)
    mode = settings.mode or ("weights" if settings.bits == 4 else "static" if has_data or settings.io else "dynamic")
    if mode == "static" and not has_data:
        raise InputError("static quantisation needs calibration data")
    if settings.bits == 4 and mode != "weights":
        raise InputError(f"only the mode 'weights' has 4 bits, not {mode!r}")
    if settings.io and mode != "static":
        raise InputError(f"a wholly integer model needs the mode 'static', not {mode!r}")
    return mode
