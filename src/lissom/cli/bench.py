"""`lissom bench`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click
import numpy as np

import lissom
from lissom.check import unoptimised
from lissom.cli import options, terminal
from lissom.cli.agreement import TOLERANCE, gaps, is_quantized, mean_distance, output_steps, worst_deviation
from lissom.cli.containers import flatten
from lissom.cli.inputs import constant_feeds, feeds_for, read_arrays
from lissom.cli.limits import Limits, measure_limits
from lissom.cli.peers import PEERS, Peer, PeerError, Runner, Tensors, plain_for
from lissom.cli.terminal import Report, number
from lissom.cli.timing import take_turn, wait_until_idle
from lissom.formats import Request
from lissom.model import Model
from lissom.runtime.cores import thread_count

ROUNDS = 4
TURN_SECONDS = 0.5
PROFILE_RUNS = 5
PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99}


def _peers(ctx: click.Context, option: click.Parameter, names: str | None) -> list[Peer]:
    try:
        return [PEERS[name] for name in dict.fromkeys(names.split(","))] if names else []
    except KeyError as unknown:
        raise click.BadParameter(f"{unknown} is not one of {', '.join(PEERS)}") from None


@click.command()
@options.source
@options.files
@options.shapes
@options.values
@options.threads
@options.layout
@options.dense
@options.exact
@click.option("--profile", is_flag=True, help="Show each kernel's time, and its share of the machine's limits.")
@click.option("--against", "peers", metavar="PEERS", callback=_peers, help=f"Also time any of {','.join(PEERS)}.")
@options.as_json
def bench(
    source: str,
    files: dict[str, str],
    shapes: dict[str, tuple[int, ...]],
    values: dict[str, float],
    threads: int | None,
    layout: lissom.CpuLayout,
    dense: bool,
    exact: bool,
    profile: bool,
    peers: list[Peer],
    as_json: bool,
) -> None:
    """Measure a model's latency."""
    if peers and layout != lissom.CpuLayout.NO_CONVERSION_ON_CPU:
        raise click.UsageError("--against cannot go with --layout: the other engines would not take the same inputs")
    given, threads = read_arrays(files), thread_count(threads)
    start = time.perf_counter()
    model = lissom.load(
        source, threads=threads, shapes=shapes, values=values, layout=layout, sparse=not dense, exact=exact
    )
    with feeds_for(model.inputs, given) as feeds:
        model.run(feeds)
    report: Report = {
        "random_inputs": [name for name in feeds if name not in given],
        "threads": threads,
        "load_seconds": time.perf_counter() - start,
    }
    peer_feeds = feeds | constant_feeds(source, values) if peers else feeds
    runners, report["skipped"] = _load_peers(peers, Path(source), peer_feeds, threads)
    engines = {"lissom": (model.run, feeds)} | {name: (run, peer_feeds) for name, run in runners.items()}
    outputs = {name: flatten(run(given)) for name, (run, given) in engines.items()}
    verdicts = _compare(outputs)
    if runners and is_quantized(graph := unoptimised(source, Request(shapes, values), layout, feeds)):
        _compare_quantized(verdicts, outputs, Path(source), peer_feeds, output_steps(graph))
    report["engines"] = [timing | verdicts[timing["name"]] for timing in _race(engines)]
    if profile:
        limits = measure_limits(threads)
        report |= {"limits": asdict(limits), "profile": _profile(model, feeds, limits)}
    (terminal.print_json if as_json else _show)(report)


def _load_peers(
    peers: Sequence[Peer], path: Path, feeds: Tensors, threads: int
) -> tuple[dict[str, Runner], dict[str, str]]:
    """The peers that run the model, and why the others do not."""
    runners, skipped = {}, {}
    for peer in peers:
        try:
            runners[peer.name] = peer.load(path, feeds, threads)
        except PeerError as error:
            skipped[peer.name] = str(error)
            terminal.notice(f"Skipped: {error}")
    return runners, skipped


def _compare(outputs: Mapping[str, Tensors]) -> dict[str, Report]:
    deviations = {name: worst_deviation(outputs[name], outputs["lissom"]) for name in outputs if name != "lissom"}
    return {"lissom": {}} | {name: {"deviation": x, "agrees": x <= TOLERANCE} for name, x in deviations.items()}


def _compare_quantized(
    verdicts: dict[str, Report], outputs: Mapping[str, Tensors], path: Path, feeds: Tensors, steps: Mapping[str, float]
) -> None:
    """Add each engine's distance from the reference result. A peer also agrees if Lissom is about as near to that."""
    try:
        reference = [flatten(plain_for(path).load(path, feeds, threads=1)(feeds))]
    except PeerError as error:
        terminal.notice(f"This quantised model has no reference result: {error}")
        return
    for engine, verdict in verdicts.items():
        theirs = [outputs[engine]]
        verdict["distance"] = max(mean_distance(theirs, reference, name) for name in reference[0])
        if engine != "lissom":
            verdict["agrees"] |= all(x.share <= 1 for x in gaps([outputs["lissom"]], theirs, reference, steps).values())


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


def _profile(model: Model, feeds: Tensors, limits: Limits) -> list[Report]:
    """Each step, in the order of running, with its median time over a few runs."""
    runs = [model.profile(feeds) for _ in range(PROFILE_RUNS)]
    steps: list[Report] = [
        {
            "kernel": step.kernel,
            "detail": step.detail,
            "nodes": step.nodes,
            "native": step.native,
            "flops": step.flops,
            "bytes": step.nbytes,
            "seconds": statistics.median(again.seconds for again in (step, *repeats)),
        }
        for step, *repeats in zip(*runs, strict=False)
    ]
    return [step | _shares([step], limits) for step in steps]


def _shares(steps: Sequence[Report], limits: Limits) -> Report:
    """The part of these steps' time that their arithmetic, and their bytes, would take at the machine's limits."""
    seconds, flops, nbytes = (sum(step[key] for step in steps) for key in ("seconds", "flops", "bytes"))
    return {
        "arithmetic_share": flops / limits.flops_per_second / seconds if flops and seconds else None,
        "bandwidth_share": nbytes / limits.bytes_per_second / seconds if nbytes and seconds else None,
    }


def _show(report: Report) -> None:
    if "profile" in report:
        _show_profile(report["profile"], Limits(**report["limits"]))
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


def _show_profile(steps: Sequence[Report], limits: Limits) -> None:
    total = sum(step["seconds"] for step in steps)

    def costs(some: Sequence[Report]) -> list[str]:
        seconds, flops = sum(step["seconds"] for step in some), sum(step["flops"] for step in some)
        speed = flops / seconds / 1e9 if flops and seconds else None
        cells = [f"{seconds * 1e3:.3f}", number(seconds / total if total else None, ".1%"), number(speed, ".1f")]
        return cells + [number(share, ".0%") for share in _shares(some, limits).values()]

    kernels: dict[str, list[Report]] = {}
    for step in steps:
        kernels.setdefault(step["kernel"], []).append(step)
    slowest_first = sorted(kernels.items(), key=lambda item: -sum(step["seconds"] for step in item[1]))
    headings = [">ms", ">Share", ">GFLOP/s", ">Of peak", ">Of bandwidth"]
    terminal.table(
        ["Kernel", *headings, "Detail", "Source"],
        ([step["kernel"], *costs([step]), step["detail"], terminal.first_of(step["nodes"])] for step in steps),
    )
    terminal.table(
        ["Kernel", ">Steps", *headings],
        ([kernel, len(some), *costs(some)] for kernel, some in slowest_first),
    )
    terminal.line(
        f"Peak: {limits.flops_per_second / 1e9:.1f} GFLOP/s. Bandwidth: {limits.bytes_per_second / 1e9:.1f} GB/s."
    )
