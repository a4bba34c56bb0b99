"""`lissom quantize`."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, get_args

import click

from lissom import CpuLayout
from lissom.calibration.frames import as_frames
from lissom.checking.agreement import is_sigmoid
from lissom.cli import options, terminal, tradeoff
from lissom.cli.outputs import model_files, spare_inputs
from lissom.cli.terminal import Report
from lissom.conversion.caveats import caveats
from lissom.conversion.files import staged
from lissom.conversion.plan import Side, plan
from lissom.conversion.writing import save, storage_for
from lissom.errors import ModelError, UnsupportedError
from lissom.formats.census import float_tensors
from lissom.formats.request import Request
from lissom.graph import Graph
from lissom.ir.frames import Frames
from lissom.loading.source import local_path, open_once
from lissom.quantizing.job import RUINED, Job, Mode, Settings
from lissom.quantizing.judge import around_selections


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
    threads: int | None,
    as_json: bool,
) -> None:
    """Make a model smaller and faster with integers, and say what that cost."""
    for option, is_given in ("--max-error", max_error is not None), ("--io", io), ("--mode static", mode == "static"):
        if is_given and calibration is None:
            raise click.UsageError(f"{option} needs --calibration")
    spare_inputs(model_files(target), source, [calibration])
    storage = storage_for(target, None, None, "dense")
    graph = plan(open_once(local_path(source)), target, Request(shapes, values), layout, None).converted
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
        report: Report = {"mode": job.mode}
        report |= comparison.report(outcome.layers)
        errors = report.get("errors", {})
        report["selections"] = selections = _after_selections(graph, errors)
        report["candidate_errors"] = {name: x for name, x in outcome.errors.items() if name not in errors}
        # Noise leaves a sigmoid all but zero, where any change is large.
        silent = [] if job.samples else [name for name, x in graph.outputs.items() if is_sigmoid(x)]
        _refuse_if_ruined({name: x for name, x in errors.items() if name not in selections + silent}, max_error, job)
    report["warnings"] = [*outcome.warnings, *caveats(graph), *tradeoff.misgivings(report, selections)]
    if selections and not job.samples:
        report["warnings"].append("without calibration data, what follows a selection is not judged: check it yourself")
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


def _after_selections(graph: Graph, errors: dict[str, float]) -> list[str]:
    """The entries for outputs whose order or length is data. One swap of two rows makes their errors large."""
    selected = around_selections(graph)[0]
    outputs = [name for name, x in graph.outputs.items() if x in selected]
    return [name for name in errors if any(name == output or name.startswith(f"{output}[") for output in outputs)]


def _refuse_if_ruined(errors: dict[str, float], max_error: float | None, job: Job) -> None:
    most = max_error or RUINED
    for name, error in errors.items():
        if not error <= most:
            data = "the held-out samples" if job.samples else "random inputs"
            refusal = ModelError(
                f"the quantised file has an error of {error:.3g} in {name!r} on {data}, where {most:g} is allowed,"
                " so nothing was written"
            )
            if not job.samples:
                refusal.add_note(
                    "Real inputs may do better, and let sensitive layers stay in float: give --calibration."
                )
            raise refusal


def _show(report: Report, target: Path) -> None:
    terminal.table(
        ["Layer", ">Inputs", ">Outputs", "Form", "Left in float"],
        ([terminal.first_of([x["name"]]), x["inputs"], x["outputs"], x["form"], x["left"]] for x in report["layers"]),
    )
    tradeoff.show(report, target, "quantised")
    if report["selections"]:
        terminal.line(f"The order or length of {terminal.first_of(report['selections'])} is data: its error misleads.")
    if report["candidate_errors"]:
        terminal.line("The result was judged by what is selected from:")
        tradeoff.show_errors(report["candidate_errors"])
