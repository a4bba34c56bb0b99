"""What the samples show of some tensors, in memory that does not grow with their number."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lissom.calibration.flow import compiled, with_inputs, with_states
from lissom.calibration.progress import Progress
from lissom.calibration.samples import Samples, without_padding
from lissom.graph import Graph, Value
from lissom.ir import dims
from lissom.ir.dtypes import F32, Array
from lissom.quantizing.integers import Grid

# A tensor, and the axis of its channels; or None to take it as one channel.
Site: TypeAlias = tuple[Value, int | None]

# The elements that are kept of one tensor, and of all.
MOST_KEPT, MOST_KEPT_IN_ALL, FEWEST_ROWS = 1 << 20, 1 << 25, 128
# A grid is judged on no more elements of a tensor than this.
MOST_JUDGED = 1 << 18
# The shares of the extremes at which a grid may end.
REACHES = (1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4)


@dataclass(frozen=True, eq=False)
class Activations:
    """A random choice of a tensor's rows of channels, and each channel's least and greatest value in all rows."""

    rows: Array
    extremes: Array

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.extremes).all()) and len(self.rows) > 0

    def thinned(self, factors: Array | float = 1) -> Activations:
        """Enough of the rows to judge a grid by, divided by a factor for each channel."""
        return Activations(self.rows[:: -(-self.rows.size // MOST_JUDGED)] / factors, self.extremes / factors)

    def noise(self, grid: Grid) -> Array:
        """Each channel's mean squared error. The extremes count as rows: rare large values are often the signal."""
        usual, extreme = (np.einsum("ij,ij->j", d := grid.nearest(x) - x, d) for x in (self.rows, self.extremes))
        noise: Array = (usual + extreme) / (len(self.rows) + 2)
        return noise


def best_grid(tensors: Sequence[Activations], importances: Sequence[Array | float]) -> Grid:
    """The grid with the least squared error in all these tensors, whose channels count by their importances."""
    low, high = (pick(float(pick(x.extremes.flat)) for x in tensors) for pick in (min, max))

    def error(ends: tuple[float, float]) -> float:
        grid = Grid.over(*ends)
        return sum(float(np.sum(x.noise(grid) * weights)) for x, weights in zip(tensors, importances, strict=True))

    def narrowed(candidates: Sequence[tuple[float, float]]) -> tuple[float, float]:
        best, least = candidates[0], error(candidates[0])
        for ends in candidates[1:]:
            if (found := error(ends)) >= least:
                break
            best, least = ends, found
        return best

    low, high = narrowed([(low, high * reach) for reach in REACHES])
    return Grid.over(*narrowed([(low * reach, high) for reach in REACHES]) if low < 0 else (low, high))


def observe(graph: Graph, samples: Samples, sites: Collection[Site], progress: Progress) -> dict[Site, Activations]:
    """Run the float model on the samples to fit on."""
    part = with_inputs(graph, [], {f"observed {number}": x for number, (x, _) in enumerate(sites)})[0]
    for name, (_, axis) in zip(list(part.outputs), sites, strict=True):
        # Kernels hold the channels last anyway.
        part.output(name, part.outputs[name] if axis is None else part.outputs[name].move_axis(axis, -1))
    run, random, count = compiled(part), np.random.default_rng(0), len(samples.fitting)
    widths = [1 if axis is None else dims.static(x.shape[axis]) for x, axis in sites]
    kept = [[np.empty((0, width), F32)] for width in widths]
    extremes = [np.repeat(np.array([[np.inf], [-np.inf]], F32), width, 1) for width in widths]
    elements = min(MOST_KEPT, MOST_KEPT_IN_ALL // max(len(sites), 1))
    for number, feeds in enumerate(with_states(graph, samples) if graph.state else samples.fitting):
        progress("Calibrating", number, count)
        for array, width, rows, ends in zip(run(feeds).values(), widths, kept, extremes, strict=True):
            if len(seen := without_padding(array, feeds).reshape(-1, width)):
                ends[:] = np.minimum(ends[0], seen.min(0)), np.maximum(ends[1], seen.max(0))
                wanted = max(elements // width, FEWEST_ROWS)
                share = min(wanted * (number + 1) // count - wanted * number // count, len(seen))
                rows += [seen[random.choice(len(seen), share, replace=False)]] if share else []
    progress("Calibrating", count, count)
    return {
        site: Activations(np.concatenate(rows), ends) for site, rows, ends in zip(sites, kept, extremes, strict=True)
    }
