"""Making a dense model faster by setting weights to zero, without training."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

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
from lissom.pruning.job import Job

__all__ = ["prune"]


def prune(
    graph: builder.Graph,
    sparsity: float | None = None,
    calibration: Calibration | None = None,
    block: tuple[int, int] | None = None,
    *,
    skip: str | Iterable[str] = (),
    max_error: float | None = None,
    mean: Levels = None,
    std: Levels = None,
    frames: Frames | None = None,
) -> builder.Graph:
    """A new graph with a share `sparsity` of zeros in each product and convolution that they make faster.

    `calibration` is an iterable of feeds, arrays of stacked samples by name, an .npz file, a folder of those, or a
    folder of pictures, which `mean` and `std` normalise. The weights that remain are refitted on it; without it, the
    smallest weights go. `block` is (outputs, inputs), and `skip` holds patterns for the names of layers to leave alone.
    `max_error`, in place of `sparsity`, chooses each layer's sparsity for the most speed within that relative error on
    held-out samples. With `frames`, each picture is prepared as a frame will be.
    """
    if not isinstance(graph, builder.Graph):
        raise InputError(f"prune takes a Graph, not {type(graph).__name__}; get one with lissom.read")
    own = restricted(unwrap(graph), Request(general=True))
    job = Job(own, sparsity, as_frames(own, calibration, frames, mean, std), block, skip, max_error, mean, std)
    outcome = job.run(log_progress)
    for warning in outcome.warnings:
        warnings.warn(warning, stacklevel=2)
    return wrap(outcome.graph)
