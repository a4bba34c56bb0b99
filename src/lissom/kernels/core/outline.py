"""Telling that two kernels will be equal before either is written."""

from __future__ import annotations

import io
import pickle
from types import FunctionType
from typing import Any

from lissom.kernels.core.view import Buffer
from lissom.runtime.weights import Pack, Weight


class Outline(pickle.Pickler):
    """A kernel's operands without the identities and contents of their buffers.

    A kernel is written from a copy made of the outline, so equal outlines must give equal code. Pickling is only the
    quickest way to walk dataclasses: the bytes are never stored.
    """

    def __init__(self, operands: object) -> None:
        super().__init__(text := io.BytesIO())
        self.buffers: dict[Buffer, int] = {}
        self._functions: list[FunctionType] = []
        # Without the memo, equal objects give equal bytes whether or not they are the same object.
        self.fast = True
        self.dump(operands)
        self.key = text.getvalue(), tuple(self._functions)

    def persistent_id(self, thing: Any) -> Any:
        if type(thing) is Buffer:
            return self.buffers.setdefault(thing, len(self.buffers)), thing.nbytes, thing.external, thing.is_constant
        if type(thing) is FunctionType:
            self._functions.append(thing)
            return len(self._functions) - 1
        return None

    def copy(self) -> tuple[Any, list[Buffer]]:
        """The operands with blank buffers, and those in the order of `buffers`."""
        blanks, (text, functions) = dict[int, Buffer](), self.key

        class Reader(pickle.Unpickler):
            def persistent_load(self, outlined: Any) -> Any:
                if isinstance(outlined, int):
                    return functions[outlined]
                number, nbytes, external, is_constant = outlined
                weight = Weight("", Pack(), 0, 0) if is_constant else None
                return blanks.setdefault(number, Buffer(nbytes, external=external, weight=weight))

        return Reader(io.BytesIO(text)).load(), list(blanks.values())
