"""All that a least-squares fit needs to know of a layer's inputs and targets, in memory of a fixed size."""

from __future__ import annotations

import numpy as np

from lissom.ir.dtypes import F32, F64, Array

# Rows are multiplied in batches of about this many.
BATCH = 1024
# A fit holds a few square matrices of this side, of 1 GiB each.
DEEPEST = 16384


class Moments:
    def __init__(self, depth: int, columns: int) -> None:
        self.rows = 0
        self._waiting: list[tuple[Array, Array]] = []
        self._waiting_rows = 0
        # Sums are taken about the first batch's means, which keeps float32 from cancelling.
        self._x_origin, self._y_origin = np.zeros(depth, F32), np.zeros(columns, F32)
        self._x, self._y = np.zeros(depth, F64), np.zeros(columns, F64)
        self._xx, self._xy = np.zeros((depth, depth), F32), np.zeros((depth, columns), F32)

    def add(self, x: Array, y: Array) -> None:
        self._waiting.append((x, y))
        self._waiting_rows += len(x)
        if self._waiting_rows >= BATCH:
            self.flush()

    def flush(self) -> None:
        if not self._waiting_rows:
            return
        x, y = (np.concatenate(parts, dtype=F32) for parts in zip(*self._waiting, strict=True))
        self._waiting, self._waiting_rows = [], 0
        with np.errstate(all="ignore"):
            if not self.rows:
                self._x_origin, self._y_origin = x.mean(0), y.mean(0)
            x -= self._x_origin
            y -= self._y_origin
            self._x += x.sum(0)
            self._y += y.sum(0)
            self._xx += x.T @ x
            self._xy += x.T @ y
        self.rows += len(x)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._xx).all() and np.isfinite(self._xy).all())

    def means(self, columns: slice) -> tuple[Array, Array]:
        return self._x_origin + self._x / self.rows, (self._y_origin + self._y / self.rows)[columns]

    def products(self, columns: slice, centred: bool) -> tuple[Array, Array]:
        """The means of x'x and x'y, or the covariances."""
        x, y = (self._x / self.rows).astype(F32), (self._y[columns] / self.rows).astype(F32)
        xx, xy = self._xx / self.rows - np.outer(x, x), self._xy[:, columns] / self.rows - np.outer(x, y)
        if not centred:
            x, y = (mean.astype(F32) for mean in self.means(columns))
            xx += np.outer(x, x)
            xy += np.outer(x, y)
        return xx, xy
