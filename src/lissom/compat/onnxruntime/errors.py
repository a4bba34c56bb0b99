"""ONNX Runtime's exceptions. What is raised is Lissom's error, and also each that ONNX Runtime may raise for it."""

# The names are not ours to choose.
# ruff: noqa: N818

from __future__ import annotations

from lissom.errors import InputError, LissomError, ModelError, UnsupportedError


class EngineError(LissomError): ...


class EPFail(LissomError): ...


class Fail(LissomError): ...


class InvalidArgument(LissomError): ...


class InvalidGraph(LissomError): ...


class InvalidProtobuf(LissomError): ...


class NoModel(LissomError): ...


class NoSuchFile(ModelError): ...


class NotImplemented(LissomError): ...


class RuntimeException(LissomError): ...


class BadCallError(InputError, InvalidArgument, Fail, RuntimeException, ValueError, RuntimeError): ...


class BadModelError(ModelError, InvalidProtobuf, InvalidGraph, InvalidArgument, Fail): ...


class NotServedError(UnsupportedError, NotImplemented, InvalidGraph, Fail, RuntimeError): ...


def translated(error: LissomError) -> LissomError:
    kinds = {InputError: BadCallError, ModelError: BadModelError, UnsupportedError: NotServedError}
    return next((new for old, new in kinds.items() if isinstance(error, old)), Fail)(*error.args)
