"""Generated loops over Python's objects: finding strings, counting n-grams, and building ZipMap's dictionaries.

In Python itself, these would take most of a classical pipeline's time. The code calls only functions of CPython's
stable ABI, and gets their addresses as data, so it suits any version. It runs while holding the interpreter, and
ctypes raises whatever error it leaves.
"""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lissom.codegen import Emitter, Pointer, Val
from lissom.codegen.module import Module
from lissom.ir.dtypes import F32, F64, I32, I64, STRING, U8, Array, DType
from lissom.ops.base import Op
from lissom.ops.keys import Find
from lissom.ops.maps import LabelRows
from lissom.ops.text import CountGrams
from lissom.runtime.memory import address, plain

FIND_STRINGS, COUNT_GRAMS, LABEL_ROWS = "find_strings", "count_grams", "label_rows"
_API = (
    "PyList_New", "PyList_SetItem", "PyDict_Copy", "PyDict_GetItemWithError", "PyDict_SetItem", "PyFloat_FromDouble",
    "PyLong_AsLongLong", "Py_DecRef", "PyErr_Occurred", "PyGC_Disable", "PyGC_Enable", "PyList_GetItem", "PyList_Size",
)  # fmt: skip


class Job(enum.IntEnum):
    """The words that tell a function everything. ctypes takes longer over each argument than it does over a row."""

    OPERAND = 0
    # Of the operand's strings, or of its rows.
    COUNT = 1
    RESULT = 2
    # From each key to its place; or one with all the labels, of which each row's starts as a copy.
    DICTIONARY = 3
    KEY_COUNT = 4
    KEYS = 5
    # Of n-grams, whose keys are the nodes of a `Trie`: each node's dictionary or 0, its column and its weight.
    COLUMNS = 6
    WEIGHTS = 7
    WIDTH = 8
    SKIPS = 9
    IS_BINARY = 10
    API = 11


# An enum's members are slow to look up.
_OPERAND, _COUNT, _RESULT = int(Job.OPERAND), int(Job.COUNT), int(Job.RESULT)
_JobWords = ctypes.c_int64 * (Job.API + len(_API))


def function_for(op: Op, operands: list[DType]) -> str:
    """The name of the function that can run an operator, or nothing."""
    if isinstance(op, Find) and operands == [STRING]:
        return FIND_STRINGS
    if isinstance(op, CountGrams):
        return COUNT_GRAMS
    return LABEL_ROWS if isinstance(op, LabelRows) and operands == [F32] else ""


def is_reachable() -> bool:
    """Whether CPython's functions can be called. An application that embeds Python may hide them."""
    return all(hasattr(ctypes.pythonapi, name) for name in _API)


class _Function:
    """A generated function, with the objects that it works on."""

    def __init__(self, entry: int, returns: type, dictionary: dict[Any, Any], keys: Array) -> None:
        self._entry, self._owners = ctypes.PYFUNCTYPE(returns)(entry), (dictionary, keys)
        api = (ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0 for name in _API)
        self._blank_job = _JobWords(0, 0, 0, id(dictionary), len(keys), address(keys))
        self._blank_job[Job.API :] = list(api)

    def _job(self, count: int, result: int = 0) -> tuple[Any, Callable[[], Any]]:
        """A job that lacks only its operand, and the call that does it."""
        job = _JobWords.from_buffer_copy(self._blank_job)
        job[_COUNT], job[_RESULT] = count, result
        return job, partial(self._entry, ctypes.byref(job))


class Finder(_Function):
    """`Find`, for strings."""

    def __init__(self, op: Find, entry: int) -> None:
        super().__init__(entry, ctypes.c_int64, op.keys.places, op.keys.array)
        self._op = op

    def bind(self, shape: tuple[int, ...]) -> Callable[[Array], Array]:
        """The operator's meaning for one caller's strings of this shape. Each call overwrites the last one's result."""
        places = np.empty(shape, I64)
        job, count_unknown = self._job(places.size, address(places))

        def find(strings: Array) -> Array:
            job[_OPERAND] = address(strings := plain(strings))
            return self._op.evaluate(strings) if count_unknown() and self._op.complaint else places

        return find


class Counter(_Function):
    """`CountGrams`, once Python has cut the texts into tokens."""

    def __init__(self, op: CountGrams, entry: int) -> None:
        self._op, trie = op, op.trie
        super().__init__(entry, ctypes.c_int64, {}, np.array([id(x) if x else 0 for x in trie.children], I64))
        tables = address(trie.columns), address(trie.weights)
        self._blank_job[Job.COLUMNS : Job.API] = [*tables, op.grams.width, op.skips, op.is_binary]

    def bind(self, shape: tuple[int, ...]) -> Callable[[Array], Array]:
        """The operator's meaning for one caller's operand of this shape."""
        (job, count_grams), result_shape = self._job(shape[0]), (shape[0], self._op.grams.width)

        def count(x: Array) -> Array:
            rows, totals = self._op.rows(x), np.zeros(result_shape, F32)
            job[_OPERAND], job[_RESULT] = id(rows), address(totals)
            count_grams()
            return totals

        return count


class Labeller(_Function):
    """`LabelRows`, for float32."""

    def __init__(self, op: LabelRows, entry: int) -> None:
        labels = op.labels.array.astype(object)
        # The very same objects are its keys, which a dictionary finds without comparing them.
        super().__init__(entry, ctypes.py_object, dict.fromkeys(labels[op.labels.distinct[1]]), labels)

    def bind(self, shape: tuple[int, ...]) -> Callable[[Array], Array]:
        """The operator's meaning for one caller's dense scores of this shape."""
        job, label_rows = self._job(shape[0])

        def label(scores: Array) -> Array:
            job[_OPERAND], box = address(scores), np.empty((), STRING)
            box[()] = label_rows()
            return box

        return label


def add_function(module: Module, name: str) -> None:
    {FIND_STRINGS: _add_find_strings, COUNT_GRAMS: _add_count_grams, LABEL_ROWS: _add_label_rows}[name](module)


def _add_find_strings(module: Module) -> None:
    """Define `find_strings(job)`, which gives how many of the strings are no key."""
    k = Emitter(module.target)
    job = Pointer(k, I64, "%job")
    strings, places = (job + Job.OPERAND).follow(I64), (job + Job.RESULT).follow(I64)
    call, unknown = partial(_call, k, job), k.variable(0)
    for i in k.loop(job[Job.COUNT]):
        place = call("PyDict_GetItemWithError", "i64", job[Job.DICTIONARY], strings[i])
        with k.when(place.differs(0)):
            places[i] = call("PyLong_AsLongLong", "i64", place)
        with k.when(place.equals(0)):
            places[i], unknown.value = job[Job.KEY_COUNT], unknown.value + 1
            with k.when(call("PyErr_Occurred", "i64").differs(0)):
                k.leave(unknown.value)
    k.leave(unknown.value)
    module.export(FIND_STRINGS, "i64", "ptr %job", k)


def _add_count_grams(module: Module) -> None:
    """Define `count_grams(job)`, whose operand is a list of lists of tokens, and whose result starts as zeros."""
    k = Emitter(module.target)
    job = Pointer(k, I64, "%job")
    children, columns = (job + Job.KEYS).follow(I64), (job + Job.COLUMNS).follow(I64)
    call, weights = partial(_call, k, job), (job + Job.WEIGHTS).follow(F32)
    for row in k.loop(job[Job.COUNT]):
        tokens = call("PyList_GetItem", "i64", job[Job.OPERAND], k.lift(row))
        length, totals = call("PyList_Size", "i64", tokens), (job + Job.RESULT).follow(F32) + row * job[Job.WIDTH]
        for skipped, start in k.grid([k.minimum(job[Job.SKIPS], length) + 1, length]):
            place, below = k.variable(start), k.variable(children[0])
            with k.while_(lambda: below.value.differs(0) & (place.value < length)):
                token = call("PyList_GetItem", "i64", tokens, place.value)
                found, below.value = call("PyDict_GetItemWithError", "i64", below.value, token), 0
                with k.when(found.equals(0)), k.when(call("PyErr_Occurred", "i64").differs(0)):
                    k.leave(0)
                with k.when(found.differs(0)):
                    node = call("PyLong_AsLongLong", "i64", found)
                    below.value, column = children[node], columns[node]
                    # A single token counts once, and not for each number of skips.
                    with k.when((column >= 0) & ((place.value > start) | k.lift(skipped).equals(0))):
                        totals[column] = k.select(job[Job.IS_BINARY].differs(0), 0, totals[column]) + weights[node]
                place.value += skipped + 1
    k.leave(0)
    module.export(COUNT_GRAMS, "i64", "ptr %job", k)


def _add_label_rows(module: Module) -> None:
    """Define `label_rows(job)`, which gives a new list, or null after an error."""
    k = Emitter(module.target)
    job = Pointer(k, I64, "%job")
    scores, rows = (job + Job.OPERAND).follow(F32), job[Job.COUNT]
    call, labels, columns = partial(_call, k, job), (job + Job.KEYS).follow(I64), job[Job.KEY_COUNT]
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
        labelled = call("PyDict_Copy", "i64", job[Job.DICTIONARY])
        give_up_if(labelled.equals(0))
        call("PyList_SetItem", "i32", result, k.lift(row), labelled)
        for column in k.loop(columns):
            score = call("PyFloat_FromDouble", "i64", scores[row * columns + column].to(F64))
            give_up_if(score.equals(0))
            status = call("PyDict_SetItem", "i32", labelled, labels[column], score)
            call("Py_DecRef", "void", score)
            give_up_if(status.differs(0))
    leave(result)
    module.export(LABEL_ROWS, "i64", "ptr %job", k)


def _call(k: Emitter, job: Pointer, name: str, returns: str, *arguments: Val) -> Val:
    function = (job + Job.API + _API.index(name)).follow(U8)
    return Val(k, I32 if returns == "i32" else I64, None, k.call(function.ref, returns, *arguments))
