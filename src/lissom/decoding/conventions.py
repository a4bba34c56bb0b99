"""Telling a decoder's tokens, masks, positions and caches by the names that exporters give them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from lissom.errors import UnsupportedError
from lissom.formats.request import Declared

# `past_key_values.0.key` and `present.0.key` differ only in this, as do `past_key_0` and `present_key_0`.
TENSE = re.compile(r"(past|present)(?:_key_values?(?![a-z]))?")
CROSS_ATTENTION = re.compile(r"encoder|cross")
# A merged file's switch between its first and its later calls.
BRANCH = "use_cache_branch"
KEPT_LOGITS = "num_logits_to_keep", "logits_to_keep"
CACHE_POSITION = "cache_position"


class Padding(Enum):
    """How rows of different lengths can take a step together."""

    # They cannot: positions follow from the cache's length.
    NONE = auto()
    # The mask hides the start of a short row, and positions are an input.
    LEFT = auto()
    # GroupQueryAttention counts the ones in each row of the mask, and writes after that many entries.
    RIGHT = auto()


@dataclass(frozen=True)
class Roles:
    """What a decoder's inputs and outputs are for."""

    tokens: str
    logits: str
    mask: str | None
    positions: str | None
    # The inputs for the keys and values of earlier tokens, by the outputs that extend them.
    cache: dict[str, str]
    # Likewise for cross-attention. The first call computes these, and they never change.
    cross: dict[str, str]
    # The inputs that a stream is given, and whether each has a row for each of the stream's.
    fixed: dict[str, bool]
    # Inputs that are the same for all calls.
    values: dict[str, int]
    is_merged: bool
    padding: Padding
    # Whether the rotary embedding changes with a call's total length, as in LongRoPE. Chunks would change the result.
    rescales: bool


def find_roles(name: str, headers: Sequence[Mapping[str, Any]], genai: Mapping[str, Any], rescales: bool) -> Roles:
    """The roles in one file, or in the files of the first and the later calls. `genai` may rename them."""
    inputs = {x: shape for header in headers for x, _, shape in header["inputs"]}
    outputs = [x for header in headers for x, _, _ in header["outputs"]]

    def first(names: Any, *usual: str) -> str | None:
        return next((x for x in (genai.get(usual[0]), *usual) if isinstance(x, str) and x in names), None)

    def refuse(reason: str) -> UnsupportedError:
        return UnsupportedError(f"{name} is not a decoder with a key-value cache: {reason}")

    if not (tokens := first(inputs, "input_ids", "decoder_input_ids")):
        raise refuse(f"it has no input 'input_ids', but {_some(list(inputs))}")
    if not (logits := first(outputs, "logits")):
        raise refuse(f"it has no output 'logits', but {_some(outputs)}")
    presents = _by_slot(outputs, "present", genai)
    if not (pasts := _by_slot(list(inputs), "past", genai)):
        raise refuse("it has no input such as 'past_key_values.0.key'; export it with its past")
    has_first_call = BRANCH in inputs or len(headers) > 1
    cache, cross = dict[str, str](), dict[str, str]()
    for slot, past in pasts.items():
        if CROSS_ATTENTION.search(past):
            # Where no call computes it, it is the caller's to give.
            if has_first_call and slot in presents:
                cross[presents[slot]] = past
        elif slot not in presents:
            raise refuse(f"no output extends its input {past!r}")
        elif len(shape := inputs[past] or []) != 4 or isinstance(shape[2], int):
            raise refuse(f"{past!r} has shape {list(shape)}, not [batch, heads, any length, size]")
        else:
            cache[presents[slot]] = past
    if not cache:
        raise refuse("it has no cache for self-attention")
    mask, positions = first(inputs, "attention_mask", "decoder_attention_mask"), first(inputs, "position_ids")
    for x, rank in (tokens, 2), (mask, 2), (positions, 2), (CACHE_POSITION, 1):
        if x in inputs and len(inputs[x] or []) != rank:
            raise refuse(f"{x!r} has shape {inputs[x]}, not [{'batch, ' * (rank > 1)}length]")
    values = {x: 1 for x in KEPT_LOGITS if x in inputs}
    known = {tokens, mask, positions, BRANCH, CACHE_POSITION, *values, *cache.values(), *cross.values()}
    fixed = {x: _has_rows(shape, inputs[tokens][0]) for x, shape in inputs.items() if x not in known}
    operators, is_merged = set(headers[-1]["operators"]), BRANCH in inputs
    # The builder picks its table of rotations with an If.
    if rescales := rescales or (operators >= {"GroupQueryAttention", "If"} and not is_merged):
        padding = Padding.NONE
    elif "GroupQueryAttention" in operators:
        padding = Padding.RIGHT if mask and CACHE_POSITION not in inputs else Padding.NONE
    else:
        padding = Padding.LEFT if mask and positions else Padding.NONE
    return Roles(tokens, logits, mask, positions, cache, cross, fixed, values, is_merged, padding, rescales)


def _by_slot(names: Sequence[str], tense: str, genai: Mapping[str, Any]) -> dict[str, str]:
    """The names of the past or of the present, by what the two of a pair have in common."""
    slots = {}
    for name in names:
        for kind in "key", "value":
            before, mark, after = str(genai.get(f"{tense}_{kind}_names")).partition("%d")
            if mark and (layer := re.fullmatch(rf"{re.escape(before)}(\d+){re.escape(after)}", name)):
                slots[f".{layer[1]}.{kind}"] = name
                break
        else:
            if (found := TENSE.search(name)) and found[1] == tense:
                slots[TENSE.sub("", name, count=1)] = name
    return slots


def _has_rows(shape: Sequence[Declared] | None, batch: Declared) -> bool:
    """Whether an input's first axis is the batch. Not all files give that one name."""
    return bool(shape and (shape[0] == batch or (len(shape) > 1 and not isinstance(shape[0], int))))


def _some(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most} more" if names[most:] else "") or "none"
