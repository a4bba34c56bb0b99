"""`lissom check`."""

from __future__ import annotations

import contextlib
import math
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import click
import numpy as np

from lissom.api.feeds import unbox_results
from lissom.checking.agreement import TOLERANCE, deviation, is_quantized, worst_deviation
from lissom.checking.culprit import Fault, first_disputed, has_nan, locate, meaning, named_tensors, unoptimised
from lissom.checking.peers import PEERS, Peer, PeerError, Tensors, first_call, format_of, reference_for
from lissom.cli import options, terminal
from lissom.cli.inputs import InputFiles, feeds_for
from lissom.cli.outputs import flatten
from lissom.cli.sizes import at_other_sizes, show_shapes
from lissom.cli.subject import Subject, graph_feeds
from lissom.cli.terminal import Report, number
from lissom.compiler import Options
from lissom.conversion.noise import NOISE_FACTOR, distance, rounding_noise
from lissom.errors import LissomError
from lissom.graph import Graph
from lissom.ir.dtypes import Array
from lissom.runtime.cores import thread_count

# Worst last. 1 and 2 are taken by bad input and bad usage.
STATUS = {"agrees": 0, "inconclusive": 4, "differs": 3}
BLAME = {
    "pass": "The pass {culprit!r} changes its result.",
    "kernel": "The passes keep its result; the kernel {culprit!r} does not.",
    "model": "It gives NaN in plain NumPy too: look at the inputs and the weights.",
    "meaning": "The compiled code agrees with plain NumPy; Lissom and {against} read the model differently.",
}


@dataclass(frozen=True)
class _Trial:
    """Both results for one set of inputs."""

    graph: Graph
    feeds: dict[str, Array]
    peer_feeds: Tensors
    actual: Tensors
    expected: Tensors
    # The results at the first sizes, which say how large each output usually is.
    usual: Tensors

    @cached_property
    def outputs(self) -> list[Report]:
        actual, expected = self.actual, self.expected
        folded = {name for name, x in self.graph.outputs.items() if x.constant is not None}
        outputs = [
            _compare(name, x, expected.get(name), self.usual.get(name), name in folded) for name, x in actual.items()
        ]
        if differing := [output for output in outputs if output["verdict"] == "differs" and output["name"] in expected]:
            # A quantised network amplifies a difference of one step.
            noise = rounding_noise(self.graph, self.feeds, halve_weights=False) if is_quantized(self.graph) else {}
            for output in differing:
                if distance(actual[name := output["name"]], expected[name]) < NOISE_FACTOR * noise.get(name, 0):
                    output |= {"verdict": "agrees", "remark": "within its rounding noise"}
        if not any(x.size for x in actual.values()):
            return [
                output | {"verdict": "inconclusive"} if output["remark"] == "empty" else output for output in outputs
            ]
        return outputs

    @property
    def verdict(self) -> str:
        return str(max((output["verdict"] for output in self.outputs), key=list(STATUS).index, default="inconclusive"))


@click.command()
@options.files
@options.subject
@options.threads
@click.option("--against", type=click.Choice(["numpy", *PEERS]), default="numpy", help="What to compare with.")
@options.as_json
def check(subject: Subject, files: InputFiles, threads: int | None, against: str, as_json: bool) -> None:
    """Compare a compiled model with plain NumPy or another engine.

    If they differ, find what is to blame. The exit status is 0 if the outputs agree, 3 if one differs,
    and 4 if one is constant and so proves nothing.
    """
    peer, threads = PEERS.get(against), thread_count(threads)
    if peer:
        options.refuse_peers(subject)
    model = subject.load(threads)
    given = files.read(model.inputs, subject)
    constants = subject.constant_feeds() if peer else {}

    def compare(feeds: Tensors, actual: Tensors) -> _Trial:
        own = graph_feeds(model, feeds)
        graph, feeds = unoptimised(subject.source, subject.request, subject.layout, own), {**feeds, **constants}
        expected = peer.load(subject.path(), feeds, threads)(feeds) if peer else unbox_results(meaning(graph, own))
        trial = _Trial(graph, own, feeds, actual, flatten(expected), first)
        if peer and trial.verdict == "differs" and peer is reference_for(subject.path()):
            # The fault may be that of the peer's optimiser.
            with contextlib.suppress(PeerError):
                plain = replace(trial, expected=flatten(first_call(subject.path(), feeds, optimise=False)))
                if plain.verdict != "differs":
                    terminal.notice(f"The outputs agree with those of {against} only when it is unoptimised.")
                    return plain
        return trial

    with feeds_for(model.inputs, given) as feeds:
        first = flatten(model.run(feeds))
    trial = compare(feeds, first)
    for resized in at_other_sizes(trial.graph, feeds, given) if trial.verdict != "differs" else ():
        # The model or the peer may refuse other sizes, which are guesses.
        with contextlib.suppress(LissomError, PeerError):
            model.reset()
            if (other := compare(resized, flatten(model.run(resized)))).verdict == "differs":
                terminal.notice(f"The outputs differ at {show_shapes({n: np.shape(x) for n, x in resized.items()})}.")
                trial = other
                break
    graph, feeds, verdict = trial.graph, trial.feeds, trial.verdict
    choices = Options(threads, subject.exact, sparse=not subject.dense)
    fault = locate(graph, feeds, choices, _agree) if verdict == "differs" else None
    if verdict == "differs" and peer and not fault:
        theirs = {**trial.expected, **_inner_tensors(peer, subject.path(), graph, trial.peer_feeds)}
        fault = first_disputed(graph, feeds, theirs, _agree)
    report = {
        "random_inputs": [name for name in feeds if name not in given],
        "against": against,
        "verdict": verdict,
        "outputs": trial.outputs,
        "fault": fault and asdict(fault),
    }
    (terminal.print_json if as_json else _show)(report)
    raise click.exceptions.Exit(STATUS[verdict])


def _agree(actual: Tensors, expected: Tensors) -> bool:
    return worst_deviation(actual, expected) <= TOLERANCE


def _compare(name: str, actual: Array, expected: Array | None, usual: Array | None, is_folded: bool) -> Report:
    gap = math.inf if expected is None else deviation(actual, expected, usual)
    if gap > TOLERANCE:
        verdict, remark = "differs", "NaN" if has_nan(actual) else ""
    elif not actual.size:
        verdict, remark = "agrees", "empty"
    elif is_folded or (actual.size != 1 and np.all(actual.ravel() == actual.ravel()[:1])):
        verdict, remark = "inconclusive", "constant"
    else:
        verdict, remark = "agrees", ""
    return {"name": name, "verdict": verdict, "deviation": gap, "remark": remark}


def _inner_tensors(peer: Peer, path: Path, graph: Graph, feeds: Tensors) -> Tensors:
    """The peer's results for every node, where it can be made to show them."""
    if format_of(path) == "ONNX":
        from lissom.formats.onnx.expose import write_with_outputs

        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(PeerError):
            write_with_outputs(path, named_tensors(graph), exposed := Path(folder, "model.onnx"))
            return peer.load(exposed, feeds, 1)(feeds)
    return {}


def _show(report: Report) -> None:
    terminal.table(
        ["Output", f">Deviation from {report['against']}", "Verdict", "Remark"],
        ([x["name"], number(x["deviation"], ".2g"), x["verdict"], x["remark"]] for x in report["outputs"]),
    )
    if report["fault"]:
        fault = Fault(**report["fault"])
        terminal.line(f"The first node to diverge is {fault.node}.")
        terminal.line(BLAME[fault.kind].format(culprit=fault.culprit, against=report["against"]))
    elif report["verdict"] == "differs":
        terminal.line("No single node is to blame.")
    elif report["verdict"] == "inconclusive":
        terminal.line("A constant output proves nothing: give real inputs with -i.")
