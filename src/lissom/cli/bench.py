"""`lissom bench`."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click
import numpy as np

from lissom.api.feeds import flatten
from lissom.checking.agreement import agrees, is_quantized, mean_distance, output_steps, peer_gaps, worst_deviation
from lissom.checking.culprit import unoptimised
from lissom.checking.padding import padding_zeroer
from lissom.checking.peers import PEERS, Peer, PeerError, Runner, Tensors, plain_for
from lissom.cli import bench_decoder, options, terminal
from lissom.cli.inputs import InputFiles, feeds_for, inputs_of
from lissom.cli.outputs import check_target
from lissom.cli.profile.limits import Limits, measure_limits
from lissom.cli.profile.page import write_page
from lissom.cli.profile.steps import profile_steps, show_steps
from lissom.cli.subject import Subject, graph_feeds
from lissom.cli.terminal import Report, number
from lissom.cli.timing import take_turn, wait_until_idle
from lissom.decoding.decoder import is_decoder
from lissom.formats import Request
from lissom.runtime.cores import thread_count

ROUNDS = 4
TURN_SECONDS = 0.5
PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99}


def _peers(ctx: click.Context, option: click.Parameter, names: str | None) -> list[Peer]:
    try:
        return [PEERS[name] for name in dict.fromkeys(names.split(","))] if names else []
    except KeyError as unknown:
        raise click.BadParameter(f"{unknown} is not one of {', '.join(PEERS)}") from None


@click.command()
@options.files
@options.subject
@options.threads
@click.option("--profile", is_flag=True, help="Show each kernel's time, and its share of the machine's limits.")
@click.option(
    "--html", "page", metavar="FILE", type=click.Path(path_type=Path), help="Write the profile as a web page too."
)
@click.option("--against", "peers", metavar="PEERS", callback=_peers, help=f"Also time any of {','.join(PEERS)}.")
@click.option(
    "--context",
    "contexts",
    type=click.IntRange(min=1),
    metavar="N",
    multiple=True,
    help="Time a decoder's prompt of N tokens, and the token after it.",
)
@options.as_json
def bench(
    subject: Subject,
    files: InputFiles,
    threads: int | None,
    profile: bool,
    page: Path | None,
    peers: list[Peer],
    contexts: tuple[int, ...],
    as_json: bool,
) -> None:
    """Measure a model's latency."""
    if peers:
        options.refuse_peers(subject)
    if contexts and (peers or subject.has_own_interface):
        raise click.UsageError("--context cannot go with --against, --layout, --signature or --tensor")
    if page is not None:
        check_target(page, (".html", ".htm"), subject.source, (path for _, path in files.paths))
    threads, start = thread_count(threads), time.perf_counter()
    names_a_call = peers or files.paths or subject.shapes or subject.values or subject.has_own_interface
    if contexts or (not names_a_call and is_decoder(subject.source)):
        report = bench_decoder.measure(subject, files, threads, contexts, ROUNDS * TURN_SECONDS / 2, profile, page)
        (terminal.print_json if as_json else bench_decoder.show)(report)
    else:
        report = _measure(subject, files, threads, peers, start, profile, page)
        (terminal.print_json if as_json else _show)(report)
    if page is not None:
        terminal.notice(f"Wrote {page}")


def _measure(
    subject: Subject,
    files: InputFiles,
    threads: int,
    peers: Sequence[Peer],
    start: float,
    profile: bool,
    page: Path | None,
) -> Report:
    model = subject.load(threads)
    loading = time.perf_counter() - start
    given = files.read(inputs := inputs_of(model), subject)
    with feeds_for(inputs, given) as feeds:
        start = time.perf_counter()
        model.run(feeds)
    report: Report = {
        "random_inputs": [name for name in feeds if name not in given],
        "threads": threads,
        "load_seconds": loading + time.perf_counter() - start,
    }
    peer_feeds = feeds | subject.constant_feeds() if peers else feeds
    runners, report["skipped"] = _load_peers(peers, subject, peer_feeds, threads)
    engines = {"lissom": (model.run, feeds)} | {name: (run, peer_feeds) for name, run in runners.items()}
    outputs = {name: flatten(run(given)) for name, (run, given) in engines.items()}
    request, own = Request(subject.shapes, subject.values), graph_feeds(model, feeds)
    graph = unoptimised(subject.source, request, subject.layout, own) if runners else None
    as_skipped = padding_zeroer(graph, own) if graph is not None and subject.skip_padding else dict
    outputs |= {name: as_skipped(outputs[name]) for name in runners}
    verdicts = _compare(outputs, subject.is_half)
    if graph is not None and is_quantized(graph):
        _compare_quantized(verdicts, outputs, subject.path(), peer_feeds, output_steps(graph), as_skipped)
    report["engines"] = [timing | verdicts[timing["name"]] for timing in _race(engines)]
    if profile or page:
        limits = measure_limits(threads)
        report |= {"limits": asdict(limits), "profile": profile_steps(model, feeds, limits)}
    if page is not None:
        write_page(page, subject.source, feeds, report)
    return report


def _load_peers(
    peers: Sequence[Peer], subject: Subject, feeds: Tensors, threads: int
) -> tuple[dict[str, Runner], dict[str, str]]:
    """A runner for each peer that loads the model, and the reason for each that does not."""
    runners, skipped = {}, {}
    for peer in peers:
        try:
            runners[peer.name] = peer.load(subject.path(), feeds, threads)
        except PeerError as error:
            skipped[peer.name] = str(error)
            terminal.notice(f"Skipped: {error}")
    return runners, skipped


def _compare(outputs: Mapping[str, Tensors], is_half: bool) -> dict[str, Report]:
    deviations = {name: worst_deviation(outputs[name], outputs["lissom"]) for name in outputs if name != "lissom"}
    return {"lissom": {}} | {
        name: {"deviation": x, "agrees": agrees(x, is_half=is_half)} for name, x in deviations.items()
    }


def _compare_quantized(
    verdicts: dict[str, Report],
    outputs: Mapping[str, Tensors],
    path: Path,
    feeds: Tensors,
    steps: Mapping[str, float],
    as_skipped: Callable[[Tensors], Tensors],
) -> None:
    """Add each engine's distance from the reference result. A peer also agrees if Lissom is about as near to that."""
    try:
        reference = [as_skipped(flatten(plain_for(path).load(path, feeds, threads=1)(feeds)))]
    except PeerError as error:
        terminal.notice(f"This quantised model has no reference result: {error}")
        return
    for engine, verdict in verdicts.items():
        theirs = [outputs[engine]]
        verdict["distance"] = max(mean_distance(theirs, reference, name) for name in reference[0])
        if engine != "lissom":
            gaps = peer_gaps([outputs["lissom"]], theirs, reference, steps)
            verdict["agrees"] |= all(agrees(verdict["deviation"], gap) for gap in gaps.values())


def _race(engines: Mapping[str, tuple[Runner, Tensors]]) -> list[Report]:
    wait_until_idle()
    latencies: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(ROUNDS):
        for name, (run, feeds) in engines.items():
            latencies[name] += take_turn(partial(run, feeds), TURN_SECONDS)
    return [
        {
            "name": name,
            "runs": len(seconds),
            "seconds": {label: float(np.percentile(seconds, share)) for label, share in PERCENTILES.items()},
        }
        for name, seconds in latencies.items()
    ]


def _show(report: Report) -> None:
    if "profile" in report:
        show_steps(report["profile"], Limits(**report["limits"]))
    terminal.line(f"Load and first run: {report['load_seconds']:.2f} s. Threads: {report['threads']}.")
    own, *peers = report["engines"]
    headings = ["Engine", ">Runs", *(f">{label} ms" for label in PERCENTILES)]
    rows = [[x["name"], x["runs"], *(number(s * 1e3) for s in x["seconds"].values())] for x in (own, *peers)]
    if "distance" in own:
        headings.append(">From reference")
        for row, engine in zip(rows, report["engines"], strict=True):
            row.append(f"{engine['distance']:.2g}")
    if peers:
        headings += [">Lissom's speed", "Outputs"]
    for row, peer in zip(rows[1:], peers, strict=True):
        speed = peer["seconds"]["p50"] / own["seconds"]["p50"]
        row += [f"{speed:.2f}x", "agree" if peer["agrees"] else f"differ by {peer['deviation']:.1e}"]
    terminal.table(headings, rows)
    if "distance" in own:
        terminal.line("The model is quantised, so outputs agree if Lissom's are about as near the reference result.")
