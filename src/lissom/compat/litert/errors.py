"""Lissom's errors, which are also the built-in ones that code written for LiteRT catches."""

from __future__ import annotations

from lissom.errors import InputError, LissomError, ModelError, UnsupportedError


class BadValueError(InputError, ValueError): ...


class BadCallError(InputError, RuntimeError): ...


class BadModelError(ModelError, ValueError, RuntimeError): ...


class NotServedError(UnsupportedError, ValueError, RuntimeError): ...


class NoDelegateError(NotServedError, OSError): ...


def translated(error: LissomError) -> LissomError:
    kinds = {ModelError: BadModelError, UnsupportedError: NotServedError}
    return next((new for old, new in kinds.items() if isinstance(error, old)), BadCallError)(*error.args)
