"""Feeds for a command: the user's files, and seeded random values for the other inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from lissom.checking.guesses import random_feeds
from lissom.cli import terminal
from lissom.cli.inputs.files import InputFiles
from lissom.errors import InputError
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.model import TensorInfo

__all__ = ["InputFiles", "feeds_for"]


@contextmanager
def feeds_for(inputs: Sequence[TensorInfo], given: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """Complete the feeds and say what was made up. If the model then refuses them, say how to choose others."""
    made = random_feeds(inputs, given)
    if made:
        listed = ", ".join(f"{name} {array.dtype}{dims.show(array.shape)}" for name, array in made.items())
        terminal.notice(f"Using seeded random inputs: {listed}")
    try:
        yield {**given, **made}
    except InputError as error:
        if made:
            error.add_note("The random inputs are guesses: choose sizes with --shape, or contents with -i or --value.")
        raise
