"""The options of `lissom.load`, for programs that reach it through another engine's interface."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from lissom.api.arguments import checked_outputs, checked_shapes, checked_values, is_half
from lissom.errors import InputError
from lissom.ir.frames import checked_frames
from lissom.ir.layout import CpuLayout, cpu_layout
from lissom.ir.padding import whole_number
from lissom.loading.loader import checked_use

# ONNX Runtime's own entries spell truth as "0" and "1".
_TRUTHS = {"1": True, "true": True, "0": False, "false": False}


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the options, checked as far as that needs no model."""
    if unknown := [name for name in options if name not in _CHECKS]:
        raise InputError(f"Lissom has no option {unknown[0]!r}; it has {', '.join(_CHECKS)}")
    result = {name: _CHECKS[name](value) for name, value in options.items()}
    is_half(result.get("precision", "full"), result.get("exact", False))
    return result


def overridden(options: Mapping[str, Any], by: Mapping[str, Any]) -> dict[str, Any]:
    """Both sets of options. The second wins, also where one asks for half precision and the other for exactness."""
    result = dict(options)
    if by.get("exact") and "precision" in result:
        result["precision"] = "full"
    if by.get("precision") == "half" and "exact" in result:
        result["exact"] = False
    return {**result, **by}


def parsed(name: str, text: str) -> dict[str, Any]:
    """One option, from its text."""
    value: Any = text
    if not isinstance(text, str):
        raise InputError(f"the entry for {name} must be text, not {text!r}")
    if name in ("sparse", "exact", "skip_padding", "fallback", "cache"):
        value = _TRUTHS.get(text.lower(), text)
    elif name in ("threads", "layout") and text.isdecimal():
        value = int(text)
    elif name == "layout":
        value = CpuLayout.__members__.get(text, text)
    elif name in ("shapes", "values") or (name == "outputs" and text.startswith("[")):
        try:
            value = json.loads(text)
        except ValueError as error:
            raise InputError(f"{name} must be JSON, not {text!r}: {error}") from None
    return checked({name: value})


def _truth(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return value


def _signature(key: Any) -> str | None:
    if key is not None and not isinstance(key, str):
        raise InputError(f"signature must be a name, not {key!r}")
    return key


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "threads": lambda count: None if count is None else whole_number(count, "threads", 1),
    "shapes": checked_shapes,
    "values": checked_values,
    "outputs": checked_outputs,
    "signature": _signature,
    "layout": cpu_layout,
    "frames": checked_frames,
    "sparse": partial(_truth, "sparse"),
    "exact": partial(_truth, "exact"),
    "precision": lambda precision: "half" if is_half(precision) else "full",
    "skip_padding": partial(_truth, "skip_padding"),
    "fallback": partial(_truth, "fallback"),
    "cache": checked_use,
}
