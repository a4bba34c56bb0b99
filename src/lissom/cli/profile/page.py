"""A profile as one web page, which fetches nothing and runs no script."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path

from lissom.checking.peers import Tensors
from lissom.cli import terminal
from lissom.cli.inputs import show_feed
from lissom.cli.profile.drawing import Box, drawing
from lissom.cli.profile.limits import Limits
from lissom.cli.profile.markup import Bar, Markup, chart, meter, round_up, table, tag
from lissom.cli.profile.steps import COST_HEADINGS, RUNS, by_kernel, costs, shares, total
from lissom.cli.terminal import Report, number
from lissom.codegen.target import host

HEAD = """<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""
# The slowest kernels have a colour each, and the others share one.
COLOURS = 7
MOST_INPUTS = 6


def write_page(path: Path, source: str, feeds: Tensors, report: Report) -> None:
    # The package holds both writers, which take long to import.
    from lissom.conversion.files import staged

    name, page = os.path.basename(source), _Page(report)
    style = Markup(resources.files(__package__).joinpath("page.css").read_text("ascii"))
    head = tag("head", Markup(HEAD), tag("title", f"{name}: Lissom profile"), tag("style", style))
    parts = page.kernels, page.graph, page.peak, page.sparsity, page.arena, page.listing
    body = tag("body", tag("h1", name), *page.summary(feeds), *(tag("section", *part()) for part in parts))
    with staged(path) as draft:
        draft.write_text(f"<!DOCTYPE html>\n{tag('html', head, body, lang='en').text}\n", "utf-8")


class _Page:
    def __init__(self, report: Report) -> None:
        self.report, self.steps, self.limits = report, report["profile"], Limits(**report["limits"])
        self.seconds, self.groups = total(self.steps, "seconds"), by_kernel(self.steps)
        self.colours = {kernel: f"k{min(rank, COLOURS)}" for rank, kernel in enumerate(self.groups)}

    def summary(self, feeds: Tensors) -> Iterator[Markup]:
        threads, (own, *peers) = self.report["threads"], self.report["engines"]
        inputs = [f"{name} {show_feed(x)}" for name, x in feeds.items()]
        shown = ", ".join(inputs[:MOST_INPUTS]) + f" and {len(inputs) - MOST_INPUTS} more" * (len(inputs) > MOST_INPUTS)
        yield tag("p", f"Lissom on {host().cpu}, {threads} thread{'s' * (threads > 1)}. Inputs: {shown or 'none'}.")
        weights = total(self.steps, "weights")
        figures = [
            (_time(own["seconds"]["p50"]), f"median of {own['runs']:,} calls"),
            *(
                (_time(peer["seconds"]["p50"]), peer["name"] + ", which differs" * (not peer["agrees"]))
                for peer in peers
            ),
            (number(shares(self.steps, self.limits)["arithmetic_share"], ".0%"), "of measured peak"),
            (number(total(self.steps, "zeros") / weights if weights else None, ".0%"), "of weights are zero"),
            (_size(max((step["arena_bytes"] for step in self.steps), default=0)), "arena"),
            (_time(self.report["load_seconds"]), "load and first run"),
        ]
        yield tag("div", *(tag("div", tag("b", x), caption) for x, caption in figures if x), class_="figures")

    def kernels(self) -> Iterator[Markup]:
        yield tag("h2", "Time per kernel")
        yield tag(
            "p",
            f"Each step is timed alone, as the median of {RUNS} runs. Together they take {_time(self.seconds)}, "
            "which includes the cost of timing them.",
        )
        longest = max((total(some, "seconds") for some in self.groups.values()), default=0) or 1
        rows = (
            [
                self._kernel(kernel),
                meter(total(some, "seconds") / longest, self.colours[kernel]),
                len(some),
                *costs(some, self.seconds, self.limits),
            ]
            for kernel, some in self.groups.items()
        )
        yield table(["Kernel", "Time", ">Steps", *COST_HEADINGS], rows)

    def graph(self) -> Iterator[Markup]:
        yield tag("h2", "Graph of fused steps")
        slowest = max((step["seconds"] for step in self.steps), default=0)
        yield tag(
            "p",
            "Data flows downwards, from the steps that write a buffer to those that read it. The colour is a step's "
            "time: 0 ",
            tag("i", class_="heat"),
            f" {_time(slowest)}",
        )
        # Steps that only work out sizes or jump would float unconnected.
        shown = (place for place, step in enumerate(self.steps) if step["bytes"] or not step["native"])
        read = (place for step in self.steps for place in step["sources"])
        joined = (place for place, step in enumerate(self.steps) if step["sources"])
        yield drawing({place: self._box(place + 1, slowest) for place in sorted({*shown, *read, *joined})})

    def peak(self) -> Iterator[Markup]:
        yield tag("h2", "Share of the machine's peak")
        yield tag(
            "p",
            f"The peak (dashed) is {self.limits.flops_per_second / 1e9:,.1f} GFLOP/s, measured in this run with "
            "float32 multiply-adds in registers, on as many threads. Sparse, Winograd and integer kernels can pass "
            "100%, since they are credited with the operations of the dense, direct float32 algorithm. "
            "Each bar is a step, as wide as its time.",
        )
        highest = max([1, *(step["arithmetic_share"] or 0 for step in self.steps)])
        bars = self._bars(lambda step: step["arithmetic_share"] or 0, lambda share: f"{share:.0%} of peak")
        yield chart(bars, round_up(highest), "{:.0%}".format, self._times(), mark=1)

    def sparsity(self) -> Iterator[Markup]:
        yield tag("h2", "Sparsity per layer")
        layers = {n: step for n, step in enumerate(self.steps, 1) if step["weights"]}
        weights, zeros = (total(self.steps, key) for key in ("weights", "zeros"))
        if not zeros:
            yield tag(
                "p", f"None of the {weights:,.0f} weights is zero." if weights else "No step multiplies by weights."
            )
            return
        yield tag(
            "p",
            f"{zeros:,.0f} of {weights:,.0f} weights are zero, not counting dead channels that the compiler removed. "
            "Each bar is a step that multiplies by weights; its detail says whether it skips their zeros.",
        )
        bars = [
            self._bar(n, 1, x["zeros"] / x["weights"], f"{x['zeros'] / x['weights']:.1%} of {x['weights']:,} weights")
            for n, x in layers.items()
        ]
        yield chart(bars, 1, "{:.0%}".format, [f"step {min(layers)}", f"step {max(layers)}"])

    def arena(self) -> Iterator[Markup]:
        yield tag("h2", "Arena over time")
        if not (size := max((step["arena_bytes"] for step in self.steps), default=0)):
            yield tag("p", "The steps need no memory besides the inputs, outputs and weights.")
            return
        yield tag(
            "p",
            f"Intermediate tensors and scratch take turns in an arena of {_size(size)}, shown pale. At most "
            f"{_size(max(step['live_bytes'] for step in self.steps))} is in use at once. Inputs, outputs, weights and "
            "the tensors of steps that run in NumPy lie outside it.",
        )
        bars = self._bars(lambda step: step["live_bytes"], lambda live: f"{_size(live)} in use", backdrop="arena_bytes")
        yield chart(bars, round_up(size), _size, self._times())

    def listing(self) -> Iterator[Markup]:
        yield tag("h2", "Steps")
        yield tag(
            "p",
            f"The bandwidth is {self.limits.bytes_per_second / 1e9:,.1f} GB/s, measured by reading from main memory. "
            "A step can pass 100% of it when its data is in a cache.",
        )
        rows = (
            [
                n,
                self._kernel(step["kernel"]),
                *costs([step], self.seconds, self.limits),
                number(step["zeros"] / step["weights"] if step["weights"] else None, ".0%"),
                _size(step["live_bytes"]) if step["native"] else "",
                tag("div", tag("div", terminal.first_of(step["nodes"])), tag("small", step["detail"])),
            ]
            for n, step in enumerate(self.steps, 1)
        )
        yield table([">Step", "Kernel", *COST_HEADINGS, ">Zeros", ">In use", "Source"], rows, anchor="step")

    def _kernel(self, kernel: str) -> Markup:
        return tag("span", tag("i", class_=f"swatch {self.colours[kernel]}"), kernel)

    def _bars(self, height: Callable[[Report], float], say: Callable[[float], str], backdrop: str = "") -> list[Bar]:
        """Every step along the axis of time."""
        return [
            self._bar(n, step["seconds"], height(step), say(height(step)), step.get(backdrop, 0))
            for n, step in enumerate(self.steps, 1)
        ]

    def _bar(self, n: int, width: float, height: float, remark: str, backdrop: float = 0) -> Bar:
        step = self.steps[n - 1]
        hint = f"Step {n}, {step['kernel']}: {remark}, {_time(step['seconds'])}. {terminal.first_of(step['nodes'])}"
        return Bar(width, height, self.colours[step["kernel"]], hint, f"#step{n}", backdrop)

    def _box(self, n: int, slowest: float) -> Box:
        step = self.steps[n - 1]
        title, name = f"{step['kernel']}, {_time(step['seconds'])}", next(iter(step["nodes"]), "")
        hint = f"Step {n}, {title}: {step['detail']}. {terminal.first_of(step['nodes'])}"
        return Box(title, name, step["seconds"] / (slowest or 1), hint, f"#step{n}", step["sources"])

    def _times(self) -> list[str]:
        return ["0", _time(self.seconds / 2), _time(self.seconds)]


def _time(seconds: float) -> str:
    return _in_units(seconds * 1e6, ["µs", "ms", "s"])


def _size(nbytes: float) -> str:
    return _in_units(nbytes, ["B", "kB", "MB", "GB"])


def _in_units(x: float, units: list[str]) -> str:
    """Format x in the largest unit that fits, where each is a thousand of the one before."""
    return _in_units(x / 1000, units[1:]) if x >= 999.5 and units[1:] else f"{float(f'{x:.3g}'):g} {units[0]}"
