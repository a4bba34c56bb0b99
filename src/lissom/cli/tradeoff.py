"""What `prune` and `quantize` share: progress, and the report on what the written file gained and what it cost."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import rich.progress
from rich.console import Console

import lissom
from lissom.builder.graph import wrap
from lissom.calibration.decisions import decided
from lissom.calibration.error import output_errors
from lissom.calibration.made_up import MadeUpSamples
from lissom.calibration.progress import Progress
from lissom.calibration.samples import Feeds, Samples
from lissom.cli import terminal
from lissom.cli.terminal import Report, number
from lissom.cli.timing import take_turn
from lissom.conversion.files import staged
from lissom.conversion.plan import Side
from lissom.conversion.writing import save
from lissom.errors import InputError
from lissom.formats.storage import WriteOptions
from lissom.graph import Graph
from lissom.loading.source import data_locations, local_path, open_once
from lissom.runtime.cores import thread_count

ROUNDS = 4
TURN_SECONDS = 0.25
# An output that is off by this much is seldom of any use.
LARGE_ERROR = 0.5
# A speed below this is more than the noise of timing.
SLOWER = 0.85
MOST_ERRORS_SHOWN = 12


def rehearse(graph: Graph, target: Path, storage: WriteOptions) -> None:
    """Find out before the long work whether its result can be written."""
    with staged(target, is_rehearsal=True) as draft:
        save(graph.copy(), draft, storage)


@contextmanager
def progress() -> Iterator[Progress]:
    """A bar on a terminal, and otherwise a line for each quarter."""
    console = Console(stderr=True)

    def show(title: str, done: int, total: int) -> None:
        if console.is_terminal:
            bar.update(task, description=title, completed=done, total=total, visible=True)
        elif done == 0 or 4 * done // total > 4 * (done - 1) // total:
            terminal.notice(f"{title}: {done} of {total}")

    columns = "{task.description}", rich.progress.BarColumn(), rich.progress.MofNCompleteColumn()
    with rich.progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", visible=False)
        yield show


@dataclass(frozen=True)
class Comparison:
    """A written file, as its users will load it, beside the graph that it was made from."""

    source: str
    original: Graph
    draft: Path
    samples: Samples | None
    threads: int | None
    # How the file's inputs and outputs stand for the original's.
    inputs: Side = field(default_factory=Side)
    outputs: Side = field(default_factory=Side)

    def report(self, layers: Iterable[Any], judged: Mapping[str, float]) -> Report:
        """The layers' accounts, both sizes, and the errors and times if there are inputs to measure them on.

        `judged` has the errors that the job went by.
        """
        report: Report = {
            "layers": list(map(asdict, layers)),
            "calibration_samples": len(self.samples.fitting) if self.samples else 0,
            "held_out_samples": len(self.samples.held_out) if self.samples else 0,
            "before_bytes": _size_with_weights(local_path(self.source)),
            "after_bytes": _size_with_weights(self.draft),
            "threads": thread_count(self.threads),
        }
        try:
            report |= self._measured()
        except InputError as error:
            if self.samples:
                raise
            terminal.notice(f"Speed and error are not measured, since random inputs do not fit: {error}")
        errors, unstable = report.get("errors", {}), decided(self.original)
        outputs = [name for name, x in self.original.outputs.items() if x in unstable]
        report["selections"] = [name for name in errors if any(name == x or name.startswith(f"{x}[") for x in outputs)]
        return report | {"candidate_errors": {name: x for name, x in judged.items() if name not in errors}}

    def _measured(self) -> Report:
        sources = wrap(self.original), self.draft
        before, after = (lissom.load(source, threads=self.threads, cache=False) for source in sources)

        def run_file(feeds: Feeds) -> dict[str, Any]:
            return {name: self.outputs.restored(name, x) for name, x in after.run(self._for_file(feeds)).items()}

        def run_original(feeds: Feeds) -> dict[str, Any]:
            return {name: x for name, x in before.run(feeds).items() if name not in samples.internal_outputs}

        samples = self.samples or MadeUpSamples(self.original)
        actual, expected = map(samples.held_out_results, (run_file, run_original))
        errors, feeds = output_errors(samples.held_out, actual, expected), next(iter(samples.held_out))
        calls = partial(before.run, feeds), partial(after.run, self._for_file(feeds))
        rounds = [[statistics.median(take_turn(call, TURN_SECONDS)) for call in calls] for _ in range(ROUNDS)]
        old, new = map(min, zip(*rounds, strict=True))
        return {"errors": errors, "before_ms": 1e3 * old, "after_ms": 1e3 * new, "speed": old / new}

    def _for_file(self, feeds: Feeds) -> Feeds:
        return {name: self.inputs.converted(name, array) for name, array in feeds.items()}


def misgivings(report: Report) -> Iterator[str]:
    """Warnings about the errors and the speed. The judge's errors stand for those that mislead."""
    judged = report["candidate_errors"]
    errors = {name: x for name, x in report.get("errors", {}).items() if not (judged and name in report["selections"])}
    for name, error in (errors | judged).items():
        if not error <= LARGE_ERROR:
            yield f"output {name!r} has an error of {error:.2f}: check the model on your task before you use it"
    if report.get("speed", 1) < SLOWER:
        yield f"the result takes {1 / report['speed']:.1f} times as long as the original"


def show(report: Report, target: Path, done: str) -> None:
    """What follows the table of layers. `done` is what was done to them."""
    layers = report["layers"]
    terminal.line(f"Wrote {target}, with {sum(not layer['left'] for layer in layers)} of {len(layers)} layers {done}.")
    old, new = report["before_bytes"], report["after_bytes"]
    terminal.line(f"Size: {new / old:.0%} ({old:,} bytes before, {new:,} after)")
    if "errors" not in report:
        return
    times = f"{number(report['before_ms'])} ms before, {number(report['after_ms'])} ms after"
    terminal.line(f"Measured speed: {report['speed']:.2f}x ({times}; threads: {report['threads']})")
    held, fitted = report["held_out_samples"], report["calibration_samples"]
    data = f"{held} of {held + fitted} samples, held out" if held else "random inputs, which may be unlike real ones"
    terminal.line(f"Error on {data}:")
    _show_errors(report["errors"])
    terminal.line(
        f"An error is |{done} - original| / |original| for floats, and otherwise the share of values that differ."
    )
    if report["selections"]:
        terminal.line(f"The error of {terminal.first_of(report['selections'])} misleads: it follows a selection.")
    if report["candidate_errors"]:
        terminal.line("The result was judged by these:")
        _show_errors(report["candidate_errors"])


def _show_errors(errors: dict[str, float]) -> None:
    """The errors in order: of many, only the first, which is the main output's, and the largest."""
    ranked = [*list(errors)[:1], *sorted(list(errors)[1:], key=errors.__getitem__, reverse=True)]
    for name in sorted(ranked[:MOST_ERRORS_SHOWN], key=list(errors).index):
        terminal.line(f"  {name}: {number(errors[name])}")
    if rest := ranked[MOST_ERRORS_SHOWN:]:
        terminal.line(f"  {len(rest)} more: at most {number(errors[rest[0]])}")


def _size_with_weights(path: Path) -> int:
    beside = (path.parent / location for location in set(data_locations(open_once(path))))
    linked = (file if file.exists() else path.resolve().parent / file.relative_to(path.parent) for file in beside)
    return sum(file.stat().st_size for file in (path, *linked))
