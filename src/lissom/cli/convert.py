"""`lissom convert`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

import lissom
from lissom.checking.conversion import check_conversion, in_new_order, source_inputs
from lissom.checking.sizes import show_shapes
from lissom.cli import options, terminal
from lissom.cli.inputs import InputFiles, feeds_for
from lissom.cli.outputs import model_files, spare_inputs
from lissom.cli.subject import Subject
from lissom.cli.terminal import Report, number
from lissom.conversion.caveats import caveats
from lissom.conversion.files import staged
from lissom.conversion.interface import IO_TYPES
from lissom.conversion.plan import plan
from lissom.conversion.writing import save, storage_for
from lissom.formats.census import count_operators
from lissom.formats.files import Files
from lissom.loading.source import local_path, open_once


@click.command()
@click.argument("source", metavar="IN")
@click.argument("target", metavar="OUT", type=click.Path(path_type=Path))
@options.layout
@options.frames
@options.shapes
@options.values
@options.signature
@options.files
@click.option("--io", type=click.Choice(IO_TYPES), help="The type of a quantised model's inputs and outputs.")
@click.option("--opset", type=int, metavar="N", help="ONNX's opset; by default 20, or the nearest that will do.")
@click.option("--weights", type=click.Choice(["float16"]), help="Store float32 weights in half the space.")
@click.option("--store", type=click.Choice(["dense", "sparse"]), default="dense", help="How to store pruned weights.")
@options.as_json
def convert(
    source: str,
    target: Path,
    layout: lissom.CpuLayout,
    frames: lissom.Frames | None,
    shapes: dict[str, tuple[int, ...]],
    values: dict[str, float],
    signature: str | None,
    files: InputFiles,
    io: str | None,
    opset: int | None,
    weights: str | None,
    store: str,
    as_json: bool,
) -> None:
    """Write a model as ONNX or TFLite, by OUT's suffix, and check the result."""
    storage = storage_for(target, opset, weights, store)
    spare_inputs(model_files(target), source, (path for _, path in files.paths))
    opened = open_once(path := local_path(source))
    subject = Subject(str(path), shapes, values, signature=signature, frames=frames)
    with staged(target) as draft:
        conversion = plan(opened, target, subject.request, layout, io)
        save(conversion.converted, draft, storage)
        inputs = source_inputs(conversion.original)
        given = files.read([in_new_order(x, conversion) for x in inputs], subject)
        given = {name: conversion.inputs.in_old_order(name, array) for name, array in given.items()}
        constants, halve = subject.constant_feeds(), storage.halve_weights
        with feeds_for(inputs, given) as feeds:
            check = check_conversion(conversion, path, draft, feeds, given, constants, halve, terminal.notice)
        report = {
            "source": _census(opened, check.source_engine),
            "target": _census(open_once(draft), check.target_engine),
            "shapes": check.shapes,
            "outputs": list(map(asdict, check.verdicts)),
        }
        (terminal.print_json if as_json else _show)(report)
        if wrong := [repr(verdict.output) for verdict in check.verdicts if not verdict.agrees]:
            where = f"{', '.join(wrong)} (inputs: {show_shapes(check.shapes[-1])})"
            raise lissom.LissomError(f"the two models disagree on {where}, so nothing was written")
        written = sorted(draft.parent.iterdir())
        size = sum(file.stat().st_size for file in written)
    for caveat in caveats(conversion.original):
        terminal.notice(f"Warning: {caveat}")
    terminal.notice(f"Wrote {' and '.join(str(target.with_name(file.name)) for file in written)}: {size:,} bytes")


def _census(model: Files, engine: str) -> Report:
    counts = count_operators(model)
    return {
        "engine": engine,
        "operators": dict(counts.most_common()),
        "transposes": counts["Transpose"] + counts["TRANSPOSE"],
    }


def _show(report: Report) -> None:
    sides = {"Source": report["source"], "Result": report["target"]}
    terminal.table(
        ["Model", "Run in", ">Operators", ">Transposes"],
        (
            [name, side["engine"], Counter(side["operators"]).total(), side["transposes"]]
            for name, side in sides.items()
        ),
    )
    terminal.table(["Operator in the result", ">Count"], report["target"]["operators"].items())
    for shapes in report["shapes"][1:]:
        terminal.line(f"Also checked at {show_shapes(shapes)}")
    terminal.table(
        ["Output", ">Error", "Verdict"],
        (
            [x["output"], number(x["error"], ".2g"), f"{'agrees' if x['agrees'] else 'DIFFERS'}: {x['rule']}"]
            for x in report["outputs"]
        ),
    )
