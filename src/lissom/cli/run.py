"""`lissom run`."""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np

from lissom.api.feeds import flatten
from lissom.cli import options, terminal
from lissom.cli.inputs import InputFiles, feeds_for, inputs_of
from lissom.cli.labels import read_labels, top_classes
from lissom.cli.outputs import check_target, plain, write_npz
from lissom.cli.subject import Subject
from lissom.cli.terminal import Report, number
from lissom.ir import dims
from lissom.ir.dtypes import Array

SHOWN_VALUES = 4


@click.command()
@options.files
@click.option("--labels", metavar="FILE", help="Show the top five classes, with the names in this file.")
@click.option(
    "-o",
    "--output",
    "target",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Write the outputs to a .npz file.",
)
@options.subject
@options.threads
@options.as_json
def run(
    subject: Subject, files: InputFiles, labels: str | None, target: Path | None, threads: int | None, as_json: bool
) -> None:
    """Run a model once and summarise its outputs."""
    if target is not None:
        check_target(target, (".npz",), subject.source, [labels, *(path for _, path in files.paths)])
    classes = None if labels is None else read_labels(labels)
    model = subject.load(threads)
    given = files.read(inputs := inputs_of(model), subject)
    with feeds_for(inputs, given) as feeds:
        outputs = flatten(results := model.run(feeds))
    if target is not None:
        write_npz(target, outputs | flatten(results, scores_apart=True))
    tops = top_classes(outputs, classes) if classes else {}
    report = {
        "random_inputs": [name for name in feeds if name not in given],
        "outputs": [_summary(name, x) | ({"top": tops[name]} if name in tops else {}) for name, x in outputs.items()],
    }
    (terminal.print_json if as_json else _show)(report)


def _summary(name: str, array: Array) -> Report:
    summary: Report = {"name": name, "dtype": str(array.dtype), "shape": array.shape}
    flat = plain(array).ravel()
    summary |= {"first": flat[:SHOWN_VALUES].tolist(), "min": None, "mean": None, "max": None}
    if flat.size and flat.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            summary |= {"min": flat.min().item(), "mean": flat.mean(dtype=np.float64).item(), "max": flat.max().item()}
    return summary


def _show(report: Report) -> None:
    def cell(value: object) -> str:
        return number(value) if value is None or isinstance(value, float) else str(value)

    terminal.table(
        ["Output", "Type", ">Min", ">Mean", ">Max", "First values"],
        (
            [
                x["name"],
                x["dtype"] + dims.show(x["shape"]),
                *(cell(x[statistic]) for statistic in ("min", "mean", "max")),
                " ".join(map(cell, x["first"])),
            ]
            for x in report["outputs"]
        ),
    )
    for x in report["outputs"]:
        for item, top in enumerate(x.get("top", ())):
            terminal.line(f"Top classes of {x['name']}{f'[{item}]' * (len(x['top']) > 1)}:")
            terminal.table([">Class", ">Score", "Label"], ([c["class"], cell(c["score"]), c["label"]] for c in top))
