"""`LabelRows` by generated code that calls CPython. Building its dictionaries is most of a light classifier's time.

The code knows only functions of the stable ABI, and gets their addresses as data, so it suits any version of Python.
"""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable
from functools import partial
from typing import Any

from lissom.codegen import Emitter, Pointer, Val
from lissom.codegen.module import Module
from lissom.ir.dtypes import F32, F64, I32, I64, U8, Array
from lissom.ops.keys import Keys
from lissom.runtime.memory import address

SYMBOL = "label_rows"
_FUNCTIONS = (
    "PyList_New", "PyList_SetItem", "PyDict_Copy", "PyDict_SetItem", "PyFloat_FromDouble", "Py_DecRef",
    "PyGC_Disable", "PyGC_Enable",
)  # fmt: skip
# It holds the interpreter, and raises whatever error the code has left.
_ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object)


class Job(enum.IntEnum):
    """The words that describe one matrix."""

    SCORES = 0
    ROWS = 1
    COLUMNS = 2
    # A dictionary that has all the labels, of which each row's starts as a copy.
    BLANK = 3
    # The label of each column.
    LABELS = 4
    FUNCTIONS = 5


class Labeller:
    def __init__(self, labels: Keys, entry: int) -> None:
        self._labels, self._entry = labels.array.astype(object), _ENTRY(entry)
        # The very same objects, which a dictionary finds without comparing them.
        self._blank = dict.fromkeys(self._labels[labels.distinct[1]])
        functions = (ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value for name in _FUNCTIONS)
        self._words: tuple[Any, ...] = (len(labels), id(self._blank), address(self._labels), *functions)

    @staticmethod
    def is_possible() -> bool:
        """An application that embeds Python may hide its functions."""
        return all(hasattr(ctypes.pythonapi, name) for name in _FUNCTIONS)

    def bind(self, scores: Array) -> Callable[[], Any]:
        """A function that labels what a dense float32 matrix holds by then."""
        job: Any = (ctypes.c_int64 * (Job.COLUMNS + len(self._words)))(address(scores), len(scores), *self._words)
        job.owners = self, scores
        return partial(self._entry, ctypes.byref(job))


def add_label_rows(module: Module) -> None:
    """Define `label_rows(job)`, which gives a new list, or null if Python has raised an error."""
    k = Emitter(module.target)
    job = Pointer(k, I64, "%job")
    scores, labels = (job + Job.SCORES).follow(F32), (job + Job.LABELS).follow(I64)
    rows, columns, blank = job[Job.ROWS], job[Job.COLUMNS], job[Job.BLANK]

    def call(name: str, returns: str, *arguments: Val) -> Val:
        function = (job + Job.FUNCTIONS + _FUNCTIONS.index(name)).follow(U8)
        return Val(k, I32 if returns == "i32" else I64, None, k.call(function.ref, returns, *arguments))

    # None of this is garbage, and no finaliser may meet the list before it is full.
    was_collecting = call("PyGC_Disable", "i32")
    result = call("PyList_New", "i64", rows)

    def leave(value: Val | int) -> None:
        with k.when(was_collecting.differs(0)):
            call("PyGC_Enable", "i32")
        k.leave(value)

    def give_up_if(has_failed: Val) -> None:
        with k.when(has_failed):
            call("Py_DecRef", "void", result)
            leave(0)

    give_up_if(result.equals(0))
    for row in k.loop(rows):
        labelled = call("PyDict_Copy", "i64", blank)
        give_up_if(labelled.equals(0))
        call("PyList_SetItem", "i32", result, k.lift(row), labelled)
        for column in k.loop(columns):
            score = call("PyFloat_FromDouble", "i64", scores[row * columns + column].to(F64))
            give_up_if(score.equals(0))
            status = call("PyDict_SetItem", "i32", labelled, labels[column], score)
            call("Py_DecRef", "void", score)
            give_up_if(status.differs(0))
    leave(result)
    module.export(SYMBOL, "i64", "ptr %job", k)
