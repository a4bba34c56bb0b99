"""`lissom prune`."""

from __future__ import annotations

import re
from pathlib import Path

import click

from lissom.calibration.frames import as_frames
from lissom.cli import options, terminal, tradeoff
from lissom.cli.outputs import model_files, spare_inputs
from lissom.cli.terminal import Report
from lissom.conversion.caveats import caveats
from lissom.conversion.files import staged
from lissom.conversion.plan import read_portable
from lissom.conversion.writing import save, storage_for, with_inputs_for
from lissom.formats.request import Request
from lissom.ir.frames import Frames
from lissom.pruning.job import Job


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
@options.frames
@click.option("--block", metavar="OUTPUTSxINPUTS", callback=_block, help="Prune in blocks, such as 4x1.")
@options.skip
@click.option("--store", type=click.Choice(["dense", "sparse"]), default="dense", help="How OUT holds the weights.")
@options.shapes
@options.values
@options.signature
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
    frames: Frames | None,
    block: tuple[int, ...] | None,
    skip: tuple[str, ...],
    store: str,
    shapes: dict[str, tuple[int, ...]],
    values: dict[str, float],
    signature: str | None,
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
    graph = with_inputs_for(target, read_portable(source, Request(shapes, values, signature=signature)))
    job = Job(graph.copy(), sparsity, as_frames(graph, calibration, frames), block, skip, max_error, mean, std)
    tradeoff.rehearse(graph, target, storage)
    with tradeoff.progress() as progress:
        outcome = job.run(progress)

    # The file does not appear without its report.
    with staged(target) as draft:
        save(outcome.graph, draft, storage)
        report = tradeoff.Comparison(source, graph, draft, job.samples, threads).report(outcome.layers, outcome.errors)
    report["warnings"] = [*outcome.warnings, *caveats(graph), *tradeoff.misgivings(report)]
    if as_json:
        terminal.print_json(report)
    else:
        _show(report, target)
    for warning in report["warnings"]:
        terminal.notice(f"Warning: {warning}")


def _show(report: Report, target: Path) -> None:
    layers = report["layers"]
    terminal.table(
        ["Layer", ">Inputs", ">Outputs", ">Zeros", ">Estimated speed", "Left as it was"],
        (
            [terminal.first_of([name]), inputs, outputs, f"{zeros:.0%}", f"{speed:.2f}x", left]
            for name, inputs, outputs, zeros, speed, left in (layer.values() for layer in layers)
        ),
    )
    tradeoff.show(report, target, "pruned")
