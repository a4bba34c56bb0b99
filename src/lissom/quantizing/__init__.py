"""Making a float model smaller and faster with integers."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Literal

from lissom import builder
from lissom.builder.graph import unwrap, wrap
from lissom.calibration.frames import as_frames
from lissom.calibration.progress import log_progress
from lissom.calibration.samples import Calibration
from lissom.errors import InputError
from lissom.formats.request import Request
from lissom.ir.frames import Frames
from lissom.ir.pictures import Levels
from lissom.loading.restrict import restricted
from lissom.quantizing.job import Job, Mode, Settings

__all__ = ["quantize"]


def quantize(
    graph: builder.Graph,
    calibration: Calibration | None = None,
    *,
    mode: Mode | None = None,
    bits: int = 8,
    max_error: float | None = None,
    skip: str | Iterable[str] = (),
    io: Literal["int8", "uint8"] | None = None,
    mean: Levels = None,
    std: Levels = None,
    frames: Frames | None = None,
) -> builder.Graph:
    """A new graph whose products and convolutions have integer weights. One that this would ruin is a `ModelError`.

    `calibration` is as for `prune`; `mean` and `std` go with a folder of pictures. `mode` is "static" with it and
    "dynamic" without, unless `bits=4` implies "weights". `max_error` keeps the most sensitive layers in float until
    the relative error on held-out samples is within it, and `skip` holds patterns for the names of layers to keep so.
    `io` gives a wholly integer model, whose inputs and outputs have that type. With `frames`, each picture is
    prepared as a frame will be; the result keeps its inputs.
    """
    if not isinstance(graph, builder.Graph):
        raise InputError(f"quantize takes a Graph, not {type(graph).__name__}; get one with lissom.read")
    own, settings = restricted(unwrap(graph), Request(general=True)), Settings(mode, bits, max_error, skip, io)
    outcome = Job(own, settings, as_frames(own, calibration, frames, mean, std), mean, std).run(log_progress)
    for warning in outcome.warnings:
        warnings.warn(warning, stacklevel=2)
    return wrap(outcome.graph)
