"""`lissom run`."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping

import click
import numpy as np

import lissom
from lissom.cli import options, terminal
from lissom.cli.containers import flatten
from lissom.cli.inputs import feeds_for, read_arrays
from lissom.cli.terminal import Report, number
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import Array

SHOWN_VALUES = 4


@click.command()
@options.source
@options.files
@click.option("-o", "--output", "target", metavar="FILE", help="Write the outputs to a .npz file.")
@options.shapes
@options.values
@options.threads
@options.layout
@options.dense
@options.exact
@options.as_json
def run(
    source: str,
    files: dict[str, str],
    target: str | None,
    shapes: dict[str, tuple[int, ...]],
    values: dict[str, float],
    threads: int | None,
    layout: lissom.CpuLayout,
    dense: bool,
    exact: bool,
    as_json: bool,
) -> None:
    """Run a model once and summarise its outputs."""
    given = read_arrays(files)
    model = lissom.load(
        source, threads=threads, shapes=shapes, values=values, layout=layout, sparse=not dense, exact=exact
    )
    with feeds_for(model.inputs, given) as feeds:
        outputs = flatten(model.run(feeds))
    if target is not None:
        _write_npz(target, outputs)
    report = {
        "random_inputs": [name for name in feeds if name not in given],
        "outputs": [_summary(name, array) for name, array in outputs.items()],
    }
    (terminal.print_json if as_json else _show)(report)


def _summary(name: str, array: Array) -> Report:
    wide = array.astype(np.float64) if dtypes.is_float(array.dtype) else array
    summary: Report = {"name": name, "dtype": str(array.dtype), "shape": array.shape}
    summary |= {"first": wide.flat[:SHOWN_VALUES].tolist(), "min": None, "mean": None, "max": None}
    if wide.size and wide.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            summary |= {"min": wide.min().item(), "mean": wide.mean().item(), "max": wide.max().item()}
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


def _write_npz(path: str, arrays: Mapping[str, Array]) -> None:
    """As numpy.savez, which takes names as keyword arguments and so trips over an output called "file"."""
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array.astype(str) if array.dtype.hasobject else array)
    except OSError as error:
        raise click.FileError(path, error.strerror) from None
