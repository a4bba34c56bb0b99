"""The names of a classifier's classes, and its top five."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lissom.cli import terminal
from lissom.cli.inputs.numbers import parse_json
from lissom.cli.terminal import Report
from lissom.errors import InputError
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import Array

TOP = 5
# What label files made for TensorFlow call the class that they put first.
BACKGROUND = ("background", "dummy", "???")


def read_labels(path: str) -> list[str]:
    """A label for each line, blank ones too; or for each class of a .json file."""
    try:
        data = Path(path).read_bytes()
        if path.lower().endswith(".json"):
            labels = _from_json(parse_json(data))
        else:
            text = data.decode(json.detect_encoding(data))
            labels = re.split(r"\r*\n|\r", text.rstrip())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not {error.encoding.upper()}; save the file as UTF-8") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    labels = [" ".join(label.split()) for label in labels]
    if not any(labels):
        raise InputError(f"{path}: it holds no label")
    return labels


def top_classes(outputs: Mapping[str, Array], lines: Sequence[str]) -> dict[str, list[list[Report]]]:
    """For each output that has a score for each label, the best classes of each item in the batch."""
    scores = {name: rows for name, array in outputs.items() if (rows := _rows(array)) is not None}
    named = [line for line in lines if line]
    # A blank line is a class without a name if the count says so, and otherwise only spacing.
    readings = [lines, named, *([named[1:]] if named[0].strip("_").lower() in BACKGROUND else [])]
    for labels in readings:
        if fitting := {name: rows for name, rows in scores.items() if rows.shape[1] == len(labels)}:
            if len(labels) < len(named):
                terminal.notice(f"The model has no class for the first label, {named[0]!r}.")
            elif len(labels) > len(named):
                terminal.notice(f"Each blank label counts as a class; the first is class {labels.index('')}.")
            return {name: [_best(row, labels) for row in rows] for name, rows in fitting.items()}
    shapes = ", ".join(f"{name!r} {dims.show(array.shape)}" for name, array in outputs.items())
    error = InputError(f"there are {len(named)} labels, but no output has that many scores: {shapes}")
    counts = {rows.shape[1] for rows in scores.values()}
    if len(named) + 1 in counts:
        error.add_note('If the model\'s first class is the background, put a line "background" first.')
    if len(named) - 1 in counts:
        error.add_note(f"If {named[0]!r} is a heading or a background class, remove that line.")
    raise error


def _from_json(content: Any) -> list[str]:
    """The labels in a list, in an object keyed by class number, or in a Hugging Face config.json."""
    if isinstance(content, dict):
        numbered = content.get("id2label", content)
        if isinstance(numbered, dict) and numbered.keys() == set(map(str, range(len(numbered)))):
            content = [numbered[str(number)] for number in range(len(numbered))]
    if not isinstance(content, list) or not all(isinstance(label, str) for label in content):
        raise InputError('labels in JSON are a list of strings, or an object of them with the keys "0", "1" and so on')
    return content


def _rows(array: Array) -> Array | None:
    """The scores as [batch, classes], if they have that shape apart from axes of length 1."""
    if not array.ndim or not (dtypes.is_float(array.dtype) or dtypes.is_integer(array.dtype)):
        return None
    array = array[None] if array.ndim == 1 else array
    long = [length for length in array.shape[1:] if length != 1] or [1]
    return dtypes.widened(array).reshape(len(array), *long) if len(long) == 1 else None


def _best(scores: Array, labels: Sequence[str]) -> list[Report]:
    order = np.argsort(-scores.astype(np.float64), kind="stable")[:TOP].tolist()
    return [{"class": number, "label": labels[number], "score": scores[number].item()} for number in order]
