"""`lissom check`."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, replace

import click

from lissom.api.feeds import flatten, unbox_results
from lissom.checking.agreement import Judge, Trial
from lissom.checking.culprit import Fault, first_disputed, inner_tensors, locate, meaning, unoptimised
from lissom.checking.padding import padding_zeroer
from lissom.checking.peers import PEERS, PeerError, Tensors, first_call, reference_for
from lissom.checking.sizes import at_other_sizes, shapes_of, show_shapes
from lissom.cli import options, terminal
from lissom.cli.inputs import InputFiles, feeds_for, inputs_of
from lissom.cli.subject import Subject, graph_feeds
from lissom.cli.terminal import Report, number
from lissom.errors import LissomError
from lissom.runtime.cores import thread_count

# 1 and 2 are taken by bad input and bad usage.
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
    given = files.read(inputs := inputs_of(model), subject)
    constants = subject.constant_feeds() if peer else {}

    def compare(feeds: Tensors, actual: Tensors) -> Trial:
        own = graph_feeds(model, feeds)
        graph, feeds = unoptimised(subject.source, subject.request, subject.layout, own), {**feeds, **constants}
        expected = peer.load(subject.path(), feeds, threads)(feeds) if peer else unbox_results(meaning(graph, own))
        as_skipped = padding_zeroer(graph, own) if subject.skip_padding else dict
        trial = Trial(Judge(graph, own, first, is_half=subject.is_half), feeds, actual, as_skipped(flatten(expected)))
        if peer and trial.verdict == "differs" and peer is reference_for(subject.path()):
            # The fault may be that of the peer's optimiser.
            with contextlib.suppress(PeerError):
                plain = replace(trial, expected=as_skipped(flatten(first_call(subject.path(), feeds, optimise=False))))
                if plain.verdict != "differs":
                    terminal.notice(f"The outputs agree with those of {against} only when it is unoptimised.")
                    return plain
        return trial

    with feeds_for(inputs, given) as feeds:
        first = flatten(model.run(feeds))
    trial = compare(feeds, first)
    for resized in at_other_sizes(trial.judge.graph, feeds, given) if trial.verdict != "differs" else ():
        # The model or the peer may refuse other sizes, which are guesses.
        with contextlib.suppress(LissomError, PeerError):
            model.reset()
            if (other := compare(resized, flatten(model.run(resized)))).verdict == "differs":
                terminal.notice(f"The outputs differ at {show_shapes(shapes_of(resized))}.")
                trial = other
                break
    graph, feeds, verdict = trial.judge.graph, dict(trial.judge.feeds), trial.verdict
    choices = replace(subject.compiler_options(threads), skip_padding=False)
    fault = locate(graph, feeds, choices) if verdict == "differs" else None
    if verdict == "differs" and peer and not fault:
        inner = inner_tensors(peer, subject.path(), graph, trial.peer_feeds)
        fault = first_disputed(graph, feeds, {**trial.expected, **inner})
    report = {
        "random_inputs": [name for name in feeds if name not in given],
        "against": against,
        "verdict": verdict,
        "outputs": list(map(asdict, trial.findings)),
        "fault": fault and asdict(fault),
    }
    (terminal.print_json if as_json else _show)(report)
    raise click.exceptions.Exit(STATUS[verdict])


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
