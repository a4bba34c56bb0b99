"""`lissom prune`."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click
import rich.progress
from rich.console import Console

import lissom
from lissom.builder.graph import wrap
from lissom.calibration.error import output_errors
from lissom.calibration.progress import Progress
from lissom.calibration.samples import Feeds, Samples
from lissom.cli import options, terminal
from lissom.cli.inputs import feeds_for
from lissom.cli.outputs import model_files, spare_inputs
from lissom.cli.terminal import Report, number
from lissom.cli.timing import take_turn
from lissom.conversion.caveats import caveats
from lissom.conversion.files import staged
from lissom.conversion.plan import read_portable
from lissom.conversion.writing import save, storage_for, with_inputs_for
from lissom.errors import InputError
from lissom.formats.request import Request
from lissom.model import Model
from lissom.pruning.job import Job
from lissom.runtime.cores import thread_count

ROUNDS = 4
TURN_SECONDS = 0.25
# An output that is off by this much is seldom of any use.
LARGE_ERROR = 0.5
# A speed below this is more than the noise of timing.
SLOWER = 0.85


def _block(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is not None and not re.fullmatch(r"[1-9]\d{0,8}x[1-9]\d{0,8}", text):
        raise click.BadParameter(f"expected something like 4x1, not {text!r}")
    return None if text is None else tuple(map(int, text.split("x")))


@click.command()
@click.argument("source", metavar="IN")
@click.argument("target", metavar="OUT", type=click.Path(path_type=Path, dir_okay=False, readable=False))
@click.option("--sparsity", type=float, metavar="S", help="The share of zeros in each pruned layer, such as 0.5.")
@click.option("--max-error", type=float, metavar="E", help="In its place: the most speed within this relative error.")
@options.calibration
@options.mean
@options.std
@click.option("--block", metavar="OUTPUTSxINPUTS", callback=_block, help="Prune in blocks, such as 4x1.")
@options.skip
@click.option("--store", type=click.Choice(["dense", "sparse"]), default="dense", help="How OUT holds the weights.")
@options.shapes
@options.values
@options.threads
@options.as_json
def prune(
    source: str,
    target: Path,
    sparsity: float | None,
    max_error: float | None,
    calibration: str | None,
    mean: tuple[float, ...] | None,
    std: tuple[float, ...] | None,
    block: tuple[int, ...] | None,
    skip: tuple[str, ...],
    store: str,
    shapes: dict[str, tuple[int, ...]],
    values: dict[str, float],
    threads: int | None,
    as_json: bool,
) -> None:
    """Make a model faster by setting weights to zero, and say what that cost."""
    if (sparsity is None) == (max_error is None):
        raise click.UsageError("give either --sparsity or --max-error")
    if max_error is not None and calibration is None:
        raise click.UsageError("--max-error needs --calibration")
    spare_inputs(model_files(target), source, [calibration])
    storage = storage_for(target, None, None, store)
    graph = with_inputs_for(target, read_portable(source, Request(shapes, values)))
    job = Job(graph.copy(), sparsity, calibration, block, skip, max_error, mean, std)
    # Find out before the long work whether its result can be written.
    with staged(target, is_rehearsal=True) as draft:
        save(graph.copy(), draft, storage)
    with _progress() as progress:
        outcome = job.run(progress)

    report: Report = {
        "layers": [asdict(layer) for layer in outcome.layers],
        "calibration_samples": len(job.samples.fitting) if job.samples else 0,
        "held_out_samples": len(job.samples.held_out) if job.samples else 0,
        "threads": thread_count(threads),
    }
    # What is measured is the file, as its users will load it, and it does not appear without its report.
    with staged(target) as draft:
        save(outcome.graph, draft, storage)
        before, after = (lissom.load(model, threads=threads, cache=False) for model in (wrap(graph), draft))
        report |= _measure(before, after, job.samples)
    report["warnings"] = [*outcome.warnings, *caveats(graph), *_misgivings(report)]
    if as_json:
        terminal.print_json(report)
    else:
        _show(report, target)
    for warning in report["warnings"]:
        terminal.notice(f"Warning: {warning}")


@contextmanager
def _progress() -> Iterator[Progress]:
    """A bar on a terminal, and otherwise a line for each quarter."""
    console = Console(stderr=True)

    def show(title: str, done: int, total: int) -> None:
        if console.is_terminal:
            bar.update(task, description=title, completed=done, total=total, visible=True)
        elif done == 0 or 4 * done // total > 4 * (done - 1) // total:
            terminal.notice(f"{title}: {done} of {total} layers")

    columns = "{task.description}", rich.progress.BarColumn(), rich.progress.MofNCompleteColumn(), "layers"
    with rich.progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", visible=False)
        yield show


def _measure(before: Model, after: Model, samples: Samples | None) -> Report:
    if samples:
        results = (samples.held_out_results(model.run) for model in (after, before))
        errors = output_errors(samples.held_out, *results)
        return {"errors": errors} | _times(before, after, next(iter(samples.held_out)))
    try:
        with feeds_for(before.inputs, {}) as feeds:
            errors = output_errors([feeds], [after.run(feeds)], [before.run(feeds)])
            return {"errors": errors} | _times(before, after, feeds)
    except InputError as error:
        terminal.notice(f"Speed and error are not measured, since random inputs do not fit: {error}")
        return {}


def _times(before: Model, after: Model, feeds: Feeds) -> Report:
    rounds = [
        [statistics.median(take_turn(partial(model.run, feeds), TURN_SECONDS)) for model in (before, after)]
        for _ in range(ROUNDS)
    ]
    dense, pruned = map(min, zip(*rounds, strict=True))
    return {"before_ms": 1e3 * dense, "after_ms": 1e3 * pruned, "speed": dense / pruned}


def _misgivings(report: Report) -> Iterator[str]:
    for name, error in report.get("errors", {}).items():
        if not error <= LARGE_ERROR:
            yield f"output {name!r} has an error of {error:.2f}: check the model on your task before you use it"
    if report.get("speed", 1) < SLOWER:
        yield f"the result takes {1 / report['speed']:.1f} times as long as the original"


def _show(report: Report, target: Path) -> None:
    layers = report["layers"]
    terminal.table(
        ["Layer", ">Inputs", ">Outputs", ">Zeros", ">Estimated speed", "Left as it was"],
        (
            [terminal.first_of([name]), inputs, outputs, f"{zeros:.0%}", f"{speed:.2f}x", left]
            for name, inputs, outputs, zeros, speed, left in (layer.values() for layer in layers)
        ),
    )
    terminal.line(f"Wrote {target}, with {sum(not layer['left'] for layer in layers)} of {len(layers)} layers pruned.")
    if "errors" not in report:
        return
    times = f"{number(report['before_ms'])} ms before, {number(report['after_ms'])} ms after"
    terminal.line(f"Measured speed: {report['speed']:.2f}x ({times}; threads: {report['threads']})")
    held, fitted = report["held_out_samples"], report["calibration_samples"]
    data = f"{held} of {held + fitted} samples, held out" if held else "random inputs, which may be unlike real ones"
    terminal.line(f"Error on {data}:")
    for name, error in report["errors"].items():
        terminal.line(f"  {name}: {number(error)}")
    terminal.line(
        "An error is |pruned - original| / |original| for floats, and otherwise the share of values that differ."
    )
