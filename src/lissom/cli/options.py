"""The arguments and options that commands share."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import click

from lissom.cli.inputs import InputFiles
from lissom.cli.subject import Subject
from lissom.errors import InputError
from lissom.ir.frames import Frames
from lissom.ir.layout import LAYOUTS, CpuLayout
from lissom.ir.pictures import checked_levels

Callback: TypeAlias = Callable[[click.Context, click.Parameter, Any], Any]
Command: TypeAlias = Callable[..., None]
Decorator: TypeAlias = Callable[[Command], Command]


def refuse_peers(subject: Subject) -> None:
    if subject.has_own_interface:
        raise click.UsageError(
            "--against cannot go with --layout, --frames, --signature or --tensor:"
            " a peer would have other inputs or outputs"
        )


def _together(name: str, bundle: Any, *decorators: Decorator) -> Decorator:
    """Options that reach a command as one argument: a dataclass with a field for each."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def bundling(**arguments: Any) -> None:
            fields = {field.name: arguments.pop(field.name) for field in dataclasses.fields(bundle)}
            command(**arguments, **{name: bundle(**fields)})

        decorated: Command = bundling
        for decorator in reversed(decorators):
            decorated = decorator(decorated)
        return decorated

    return decorate


def _by_name(parse: Callable[[str], object], example: str) -> Callback:
    """Collect a repeated NAME=TEXT option into a dict. `parse` raises ValueError for text that it refuses."""

    def collect(ctx: click.Context, option: click.Parameter, assignments: tuple[str, ...]) -> dict[str, object]:
        collected: dict[str, object] = {}
        for assignment in assignments:
            try:
                name, text = assignment.split("=", 1)
                parsed = parse(text)
            except (ValueError, RecursionError):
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


# Where --mean and --std wait for --frames.
LEVELS = "lissom.levels"
FRAME_SETTINGS: dict[str, Callable[[str], Any]] = {
    "order": str.upper,
    "model-order": str.upper,
    "fill": int,
    "antialias": {"": True, "true": True, "false": False}.__getitem__,
    "size": _shape,
    "input": str,
    "boxes": str,
}


def _paths(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[tuple[str | None, str]]:
    def split(text: str) -> tuple[str | None, str]:
        name, sign, path = text.partition("=")
        if not sign or os.path.exists(text):
            sign, path = "", text
        if not path:
            raise click.BadParameter(f"expected something like image=cat.npy, not {text!r}")
        return name if sign else None, path

    return list(map(split, texts))


def _levels(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        quotients = (part.partition("/") for part in text.split(","))
        levels = tuple(float(above) / float(below if sign else 1) for above, sign, below in quotients)
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"expected something like 0.5 or 0.485,0.456,0.406, not {text!r}") from None
    try:
        checked = ctx.meta.setdefault(LEVELS, {})[option.name] = checked_levels(str(option.name), levels)
    except InputError as error:
        raise click.BadParameter(str(error)) from None
    return checked


def _frames(ctx: click.Context, option: click.Parameter, text: str | None) -> Frames | None:
    """Parse "FIT,KEY=VALUE,...". The frames take over --mean and --std, which are parsed first."""
    levels = ctx.meta.pop(LEVELS, {})
    if text is None:
        if levels.keys() - ctx.params.keys():
            raise click.UsageError("--mean and --std need --frames")
        return None
    ctx.params.update(dict.fromkeys(levels.keys() & ctx.params.keys()))
    fit, *settings = text.split(",")
    try:
        pairs = (setting.partition("=") for setting in settings)
        given = {key.replace("-", "_"): FRAME_SETTINGS[key](value) for key, _, value in pairs}
        return Frames(**{"fit": fit, **levels, **given})
    except InputError as error:
        raise click.BadParameter(str(error)) from None
    except (KeyError, ValueError):
        keys = ", ".join(FRAME_SETTINGS)
        raise click.BadParameter(f"expected something like letterbox,order=BGR with {keys}, not {text!r}") from None


shapes = click.option(
    "--shape",
    "shapes",
    metavar="NAME=SIZES",
    multiple=True,
    callback=_by_name(_shape, "input_ids=1x128"),
    help="Set an input's sizes, as in input_ids=1x128. They may differ from the file's, where its graph allows.",
)
values = click.option(
    "--value",
    "values",
    metavar="NAME=N",
    multiple=True,
    callback=_by_name(json.loads, "sr=16000"),
    help="Make an input a constant, as in sr=16000.",
)
signature = click.option("--signature", metavar="NAME", help="Use one of a TFLite file's signatures.")
layout = click.option(
    "--layout",
    type=click.Choice(list(LAYOUTS)),
    callback=lambda ctx, option, name: LAYOUTS.get(name, CpuLayout.NO_CONVERSION_ON_CPU),
    help="Change the format of the model's image inputs and outputs.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many threads to use; by default LISSOM_THREADS, or one for each physical core.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["full", "half"]),
    default="full",
    help="With half, large products run on 16-bit operands.",
)
_level = functools.partial(click.option, metavar="R,G,B", callback=_levels, is_eager=True)
_mean = functools.partial(_level, "--mean", help="Subtract this from a picture's pixels (0 to 1).")
_std = functools.partial(_level, "--std", help="Then divide them by this.")
mean, std = _mean(), _std()
# For a command that reads no pictures.
frames_mean, frames_std = _mean(expose_value=False), _std(expose_value=False)
frames = click.option(
    "--frames",
    metavar="FIT[,KEY=VALUE]",
    callback=_frames,
    help="The picture comes as uint8 frames of any size: stretch, letterbox or top-left, as in letterbox,order=BGR.",
)
calibration = click.option(
    "--calibration", metavar="PATH", help="Sample inputs: an .npz file, a folder of them, or a folder of pictures."
)
skip = click.option("--skip", metavar="PATTERN", multiple=True, help="Leave alone the layers with this in their names.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")

subject = _together(
    "subject",
    Subject,
    click.argument("source", metavar="MODEL"),
    shapes,
    values,
    click.option("--tensor", "tensors", metavar="NAME", multiple=True, help="Give this tensor, and not the outputs."),
    signature,
    layout,
    frames,
    click.option("--dense", is_flag=True, help="Multiply pruned weights as dense ones."),
    click.option("--exact", is_flag=True, help="Keep to the plain arithmetic."),
    precision,
    click.option(
        "--skip-padding", is_flag=True, help="Give zeros for the tokens that a mask hides, and save their time."
    ),
)
files = _together(
    "files",
    InputFiles,
    click.option(
        "-i",
        "--input",
        "paths",
        metavar="[NAME=]PATH",
        multiple=True,
        callback=_paths,
        help="Read inputs from .npy, .npz, .json, .pb, a test_data_set folder or a picture. Others get random values.",
    ),
    mean,
    std,
)
