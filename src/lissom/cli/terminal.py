"""Printing. Names come from models, so every string is shown as text: no markup, no control characters."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lissom.cli import PIPE_CLOSED
from lissom.graph.printer import printable

# What a command found, in the form that --json prints.
Report: TypeAlias = dict[str, Any]

# Output to a file or a pipe is not folded.
UNLIMITED_WIDTH = 10_000
# TFLite converters join the names of everything that they fuse.
LONGEST_LABEL = 60
# What steers a terminal or reorders its text: all control characters but the tab and the line feed.
_STEERING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def line(text: str) -> None:
    _echo(printable(text))


def prose(text: str) -> None:
    """A piece of running text, which keeps its lines, its spaces and what joins its emoji."""
    _echo(_STEERING.sub(lambda found: printable(found[0]), text), end="")


def notice(text: str) -> None:
    """A remark beside the report. It goes to stderr, which keeps --json parsable."""
    _echo(printable(text), err=True)


def explanation(error: Exception) -> str:
    """An error and its notes. Further lines are indented, so that a name with a newline cannot pose as a message."""
    first, *others = (str(error) or type(error).__name__).split("\n")
    indented = (other if other.startswith("  ") else f"  {other}" for other in others)
    return "\n".join(map(printable, [first, *indented, *getattr(error, "__notes__", ())]))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A heading that starts with ">" has its column aligned right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(heading.lstrip(">"), justify="right" if heading[0] == ">" else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = UNLIMITED_WIDTH
    with console.capture() as capture:
        console.print(grid)
    _echo(capture.get())


def print_json(report: Report) -> None:
    _echo(json.dumps(_finite(report), indent=2, allow_nan=False, default=str))


def number(value: float | None, form: str = ".4g") -> str:
    return "" if value is None else format(value, form)


def first_of(labels: Sequence[str]) -> str:
    """A long list, short enough for a cell."""
    first = labels[0] if labels else ""
    if len(first) > LONGEST_LABEL:
        first = first[:LONGEST_LABEL] + "..."
    return f"{first} and {len(labels) - 1} more" if len(labels) > 1 else first


def _echo(text: str, err: bool = False, end: str = "\n") -> None:
    try:
        click.echo(text + end, nl=False, err=err)
    except BrokenPipeError:
        # As an OSError it could be taken for a failure to write some file.
        raise SystemExit(PIPE_CLOSED) from None


def _finite(thing: object) -> object:
    """The data with None for each NaN and infinity, which JSON lacks."""
    if isinstance(thing, dict):
        return {key: _finite(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [_finite(item) for item in thing]
    return None if isinstance(thing, float) and not math.isfinite(thing) else thing
