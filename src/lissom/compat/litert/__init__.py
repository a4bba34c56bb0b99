"""LiteRT's Python interface: `from lissom.compat.litert import Interpreter`, or `install()` for libraries."""

from __future__ import annotations

import sys as _sys
import typing as _typing

from lissom.compat import load_options as _load_options
from lissom.compat import registering as _registering
from lissom.compat.litert import errors as _errors
from lissom.compat.litert import interpreter as _interpreter
from lissom.compat.litert.interpreter import Interpreter, OpResolverType, SignatureRunner

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "install", "load_delegate"]


def install(**options: _typing.Any) -> None:
    """Make this module stand in for LiteRT's `interpreter` module, under its new name and its old one.

    The options are those of `lissom.load` that leave a model's tensors as they are. They hold for later interpreters.
    """
    checked = _load_options.checked(options)
    if refused := [name for name, value in checked.items() if value and name not in _interpreter.DEFAULTS]:
        served = ", ".join(_interpreter.DEFAULTS)
        raise _errors.BadValueError(f"an Interpreter shows the file's own tensors, so takes {served}, not {refused[0]}")
    _interpreter.installed = checked
    names = ("ai_edge_litert.interpreter", "tflite_runtime.interpreter")
    _registering.register(dict.fromkeys(names, _sys.modules[__name__]))


def load_delegate(library: str, options: object = None) -> _typing.NoReturn:
    """Fails as on a machine without the device, since that is how programs choose their model for the CPU."""
    raise _errors.NoDelegateError(f"Lissom runs on the CPU, and cannot use the delegate {library}")
