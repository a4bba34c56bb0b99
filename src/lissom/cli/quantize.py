"""`lissom quantize`."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, get_args

import click

from lissom import CpuLayout
from lissom.calibration.frames import as_frames
from lissom.cli import options, terminal, tradeoff
from lissom.cli.outputs import model_files, spare_inputs
from lissom.cli.terminal import Report
from lissom.conversion.caveats import caveats
from lissom.conversion.files import staged
from lissom.conversion.plan import Side, plan
from lissom.conversion.writing import save, storage_for
from lissom.errors import UnsupportedError
from lissom.formats.census import float_tensors
from lissom.formats.request import Request
from lissom.ir.frames import Frames
from lissom.loading.source import local_path, open_once
from lissom.quantizing.job import Job, Mode, Settings


@click.command()
@click.argument("source", metavar="IN")
@click.argument("target", metavar="OUT", type=click.Path(path_type=Path, dir_okay=False, readable=False))
@options.calibration
@options.mean
@options.std
@options.frames
@click.option("--mode", type=click.Choice(get_args(Mode)), help="By default static with samples, and dynamic without.")
@click.option("--bits", type=click.Choice([8, 4]), default=8, help="The weights' width; 4 implies --mode weights.")
@click.option("--max-error", type=float, metavar="E", help="Keep layers in float until the relative error is within E.")
@options.skip
@click.option("--io", type=click.Choice(["int8", "uint8"]), help="Make a wholly integer model, with this interface.")
@options.layout
@options.shapes
@options.values
@options.signature
@options.threads
@options.as_json
def quantize(
    source: str,
    target: Path,
    calibration: str | None,
    mean: tuple[float, ...] | None,
    std: tuple[float, ...] | None,
    frames: Frames | None,
    mode: Mode | None,
    bits: int,
    max_error: float | None,
    skip: tuple[str, ...],
    io: Literal["int8", "uint8"] | None,
    layout: CpuLayout,
    shapes: dict[str, tuple[int, ...]],
    values: dict[str, float],
    signature: str | None,
    threads: int | None,
    as_json: bool,
) -> None:
    """Make a model smaller and faster with integers, and say what that cost."""
    for option, is_given in ("--max-error", max_error is not None), ("--io", io), ("--mode static", mode == "static"):
        if is_given and calibration is None:
            raise click.UsageError(f"{option} needs --calibration")
    spare_inputs(model_files(target), source, [calibration])
    storage = storage_for(target, None, None, "dense")
    request = Request(shapes, values, signature=signature)
    graph = plan(open_once(local_path(source)), target, request, layout, None).converted
    job = Job(graph.copy(), Settings(mode, bits, max_error, skip, io), as_frames(graph, calibration, frames), mean, std)
    tradeoff.rehearse(graph, target, storage)
    with tradeoff.progress() as progress:
        outcome = job.run(progress)

    with staged(target) as draft:
        save(outcome.graph, draft, storage)
        if io:
            _refuse_floats(draft)
        inputs, outputs = (Side(recodings=recodings) for recodings in outcome.recodings)
        comparison = tradeoff.Comparison(source, graph, draft, job.samples, threads, inputs, outputs)
        report: Report = {"mode": job.mode, **comparison.report(outcome.layers, outcome.errors)}
    report["warnings"] = [*outcome.warnings, *caveats(graph), *tradeoff.misgivings(report)]
    if as_json:
        terminal.print_json(report)
    else:
        _show(report, target)
    for warning in report["warnings"]:
        terminal.notice(f"Warning: {warning}")


def _refuse_floats(draft: Path) -> None:
    """Raise if a TFLite file is not wholly integer. ONNX spells its integer operators with floats in between."""
    if (files := open_once(draft)).is_tflite and (found := next(float_tensors(files), None)):
        tensor, operator = found
        raise UnsupportedError(
            f"no wholly integer model is possible: tensor {tensor!r} stays float for TFLite's {operator},"
            " so nothing was written"
        )


def _show(report: Report, target: Path) -> None:
    terminal.table(
        ["Layer", ">Inputs", ">Outputs", "Form", "Left in float"],
        ([terminal.first_of([x["name"]]), x["inputs"], x["outputs"], x["form"], x["left"]] for x in report["layers"]),
    )
    tradeoff.show(report, target, "quantised")
