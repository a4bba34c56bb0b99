"""Timing each step, and comparing it with the machine's limits."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import asdict

from lissom.checking.peers import Tensors
from lissom.cli import terminal
from lissom.cli.profile.limits import Limits
from lissom.cli.terminal import Report, number
from lissom.model import Model

RUNS = 5
COST_HEADINGS = [">ms", ">Share", ">GFLOP/s", ">Of peak", ">Of bandwidth"]


def profile_steps(model: Model, feeds: Tensors, limits: Limits) -> list[Report]:
    """Each step, in the order of running, with its median time over a few runs."""
    runs = [model.profile(feeds) for _ in range(RUNS)]
    steps: list[Report] = [
        {
            "kernel": step.kernel,
            "detail": step.detail,
            "nodes": step.nodes,
            "native": step.native,
            "flops": step.flops,
            "bytes": step.nbytes,
            "seconds": statistics.median(again.seconds for again in (step, *repeats)),
            **asdict(step._footprint),
        }
        for step, *repeats in zip(*runs, strict=False)
    ]
    return [step | shares([step], limits) for step in steps]


def total(steps: Sequence[Report], key: str) -> float:
    return float(sum(step[key] for step in steps))


def shares(steps: Sequence[Report], limits: Limits) -> Report:
    """The part of these steps' time that their arithmetic, and their bytes, would take at the machine's limits."""
    seconds, flops, nbytes = (total(steps, key) for key in ("seconds", "flops", "bytes"))
    return {
        "arithmetic_share": flops / limits.flops_per_second / seconds if flops and seconds else None,
        "bandwidth_share": nbytes / limits.bytes_per_second / seconds if nbytes and seconds else None,
    }


def by_kernel(steps: Sequence[Report]) -> dict[str, list[Report]]:
    """The steps grouped by kernel, the slowest first."""
    kernels: dict[str, list[Report]] = {}
    for step in steps:
        kernels.setdefault(step["kernel"], []).append(step)
    return dict(sorted(kernels.items(), key=lambda item: -total(item[1], "seconds")))


def costs(steps: Sequence[Report], all_seconds: float, limits: Limits) -> list[str]:
    """The cells under COST_HEADINGS."""
    seconds, flops = total(steps, "seconds"), total(steps, "flops")
    share, speed = seconds / all_seconds if all_seconds else None, flops / seconds / 1e9 if flops and seconds else None
    cells = [f"{seconds * 1e3:.3f}", number(share, ".1%"), number(speed, ".1f")]
    return cells + [number(x, ".0%") for x in shares(steps, limits).values()]


def show_steps(steps: Sequence[Report], limits: Limits) -> None:
    seconds = total(steps, "seconds")
    terminal.table(
        ["Kernel", *COST_HEADINGS, "Detail", "Source"],
        ([x["kernel"], *costs([x], seconds, limits), x["detail"], terminal.first_of(x["nodes"])] for x in steps),
    )
    terminal.table(
        ["Kernel", ">Steps", *COST_HEADINGS],
        ([kernel, len(some), *costs(some, seconds, limits)] for kernel, some in by_kernel(steps).items()),
    )
    terminal.line(
        f"Peak: {limits.flops_per_second / 1e9:.1f} GFLOP/s. Bandwidth: {limits.bytes_per_second / 1e9:.1f} GB/s."
    )
