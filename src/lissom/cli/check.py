"""`lissom check`."""

from __future__ import annotations

import contextlib
import math
import tempfile
from dataclasses import asdict
from pathlib import Path

import click
import numpy as np

from lissom.check import Fault, first_disputed, has_nan, locate, meaning, named_tensors, unoptimised
from lissom.cli import options, terminal
from lissom.cli.agreement import TOLERANCE, deviation, is_quantized, worst_deviation
from lissom.cli.inputs import InputFiles, feeds_for
from lissom.cli.outputs import flatten
from lissom.cli.peers import PEERS, Peer, PeerError, Tensors, format_of
from lissom.cli.subject import Subject, graph_feeds
from lissom.cli.terminal import Report, number
from lissom.compiler import Options
from lissom.conversion.noise import NOISE_FACTOR, distance, rounding_noise
from lissom.feeds import unbox_results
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
    with feeds_for(model.inputs, given) as feeds:
        actual = flatten(model.run(feeds))
    peer_feeds, feeds = feeds | subject.constant_feeds() if peer else feeds, graph_feeds(model, feeds)
    graph = unoptimised(subject.source, subject.request, subject.layout, feeds)
    expected = flatten(
        peer.load(subject.path(), peer_feeds, threads)(peer_feeds) if peer else unbox_results(meaning(graph, feeds))
    )

    folded = {name for name, x in graph.outputs.items() if x.constant is not None}
    outputs = [_compare(name, array, expected.get(name), name in folded) for name, array in actual.items()]
    if differing := [output for output in outputs if output["verdict"] == "differs" and output["name"] in expected]:
        # A quantised network amplifies a difference of one step.
        noise = rounding_noise(graph, feeds, halve_weights=False) if is_quantized(graph) else {}
        for output in differing:
            if distance(actual[name := output["name"]], expected[name]) < NOISE_FACTOR * noise.get(name, 0):
                output |= {"verdict": "agrees", "remark": "within its rounding noise"}
    verdict = max((output["verdict"] for output in outputs), key=list(STATUS).index, default="inconclusive")
    choices = Options(threads, subject.exact, sparse=not subject.dense)
    fault = locate(graph, feeds, choices, _agree) if verdict == "differs" else None
    if verdict == "differs" and peer and not fault:
        theirs = {**expected, **_inner_tensors(peer, subject.path(), graph, peer_feeds)}
        fault = first_disputed(graph, feeds, theirs, _agree)
    report = {
        "random_inputs": [name for name in feeds if name not in given],
        "against": against,
        "verdict": verdict,
        "outputs": outputs,
        "fault": fault and asdict(fault),
    }
    (terminal.print_json if as_json else _show)(report)
    raise click.exceptions.Exit(STATUS[verdict])


def _agree(actual: Tensors, expected: Tensors) -> bool:
    return worst_deviation(actual, expected) <= TOLERANCE


def _compare(name: str, actual: Array, expected: Array | None, is_folded: bool) -> Report:
    gap = math.inf if expected is None else deviation(actual, expected)
    if gap > TOLERANCE:
        verdict, remark = "differs", "NaN" if has_nan(actual) else ""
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
