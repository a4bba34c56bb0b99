"""Samples from a folder of pictures, prepared by the very code that will prepare frames."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lissom.calibration.folders import sample_files
from lissom.calibration.samples import Calibration, Feeds, picture_in
from lissom.errors import InputError
from lissom.graph import Graph
from lissom.graph.grids import grid_after
from lissom.ir.dtypes import U8
from lissom.ir.frames import Frames, checked_frames
from lissom.ir.pictures import Levels
from lissom.lowerings.frames import FrameInput
from lissom.model import load


def as_frames(
    graph: Graph, calibration: Calibration | None, frames: Frames | None, *levels: Levels
) -> Calibration | None:
    """The calibration data, with each picture taken as a frame if there are `frames`, which replace the `levels`."""
    if (frames := checked_frames(frames)) is None:
        return calibration
    if any(x is not None for x in levels):
        raise InputError("with frames, give the mean and the std to Frames")
    is_folder = isinstance(calibration, str | os.PathLike) and os.path.isdir(calibration)
    if not is_folder or not (files := sample_files(Path(str(calibration)), ())[1]):
        raise InputError("frames are for calibration on a folder of pictures")
    target, front = FrameInput.find(frames, graph.required_inputs, graph.symbols), Graph()
    frame, find_grid = front.input(target.name, U8, target.frame_shape), partial(grid_after, graph.inputs[target.name])
    front.output(target.name, target.picture(frame, target.affine, find_grid))
    return _samples(front, files, target)


def _samples(front: Graph, files: list[Path], target: FrameInput) -> Iterator[Feeds]:
    model = load(front)
    for file in files:
        yield model.run({target.name: picture_in(file).frame(target.order)})
