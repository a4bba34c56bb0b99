"""The arguments and options that commands share."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

import click

from lissom import CpuLayout

LAYOUTS = {"nchw-to-nhwc": CpuLayout.NCHW_TO_NHWC, "nhwc-to-nchw": CpuLayout.NHWC_TO_NCHW}

Callback = Callable[[click.Context, click.Parameter, Any], Any]


def _by_name(parse: Callable[[str], object], example: str) -> Callback:
    """Collect a repeated NAME=TEXT option into a dict. `parse` raises ValueError for text that it refuses."""

    def collect(ctx: click.Context, option: click.Parameter, assignments: tuple[str, ...]) -> dict[str, object]:
        collected: dict[str, object] = {}
        for assignment in assignments:
            try:
                name, text = assignment.split("=", 1)
                parsed = parse(text)
            except ValueError:
                raise click.BadParameter(f"expected something like {example}, not {assignment!r}") from None
            if name in collected:
                raise click.BadParameter(f"{name!r} is given twice")
            collected[name] = parsed
        return collected

    return collect


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+(x\d+)*", text):
        raise ValueError(text)
    return tuple(map(int, text.split("x")))


source = click.argument("source", metavar="MODEL")
files = click.option(
    "-i",
    "--input",
    "files",
    metavar="NAME=FILE",
    multiple=True,
    callback=_by_name(str, "image=cat.npy"),
    help="Read an input from a .npy file. Other inputs get seeded random values.",
)
shapes = click.option(
    "--shape",
    "shapes",
    metavar="NAME=SIZES",
    multiple=True,
    callback=_by_name(_shape, "input_ids=1x128"),
    help="Fix an input's sizes, as in input_ids=1x128.",
)
values = click.option(
    "--value",
    "values",
    metavar="NAME=N",
    multiple=True,
    callback=_by_name(json.loads, "sr=16000"),
    help="Make an input a constant, as in sr=16000.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many threads to use; by default, one for each available core.",
)
layout = click.option(
    "--layout",
    type=click.Choice(list(LAYOUTS)),
    callback=lambda ctx, option, name: LAYOUTS.get(name, CpuLayout.NO_CONVERSION_ON_CPU),
    help="Change the format of the model's image inputs and outputs.",
)
dense = click.option("--dense", is_flag=True, help="Multiply pruned weights as dense ones.")
exact = click.option("--exact", is_flag=True, help="Keep to the plain arithmetic.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
