"""The random generators of a model."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence

import numpy as np

from lissom.ir.dtypes import Array
from lissom.runtime import forks
from lissom.runtime.plan import Stream


class Streams:
    """All the programs of a model follow one sequence for each seeded node."""

    def __init__(self) -> None:
        self._lock, self._states = forks.lock(), dict[str, Array]()

    @contextlib.contextmanager
    def drawing(self, streams: Sequence[Stream]) -> Iterator[dict[int, Array]]:
        """Give a call the generators' states by their tensors, and keep what it makes of them unless it fails."""
        seeded = [stream for stream in streams if stream.is_seeded]
        with self._lock if seeded else contextlib.nullcontext():
            states = {stream.tensor: self._start(stream) for stream in streams}
            yield states
            self._states |= {stream.key: states[stream.tensor] for stream in seeded}

    def _start(self, stream: Stream) -> Array:
        if stream.is_seeded:
            return self._states.get(stream.key, stream.initial).copy()
        # New for each call, so that forked workers never share numbers.
        return np.frombuffer(os.urandom(stream.initial.nbytes), stream.initial.dtype).copy()
