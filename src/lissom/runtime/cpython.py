"""Generated loops over Python's objects: finding and hashing strings, counting n-grams, and ZipMap's dictionaries.

In Python itself, these would take most of a classical pipeline's time. The code calls only functions of CPython's
stable ABI, and gets their addresses as data, so it suits any version. It runs while holding the interpreter, and
ctypes raises whatever error it leaves.
"""

from __future__ import annotations

import ctypes
import enum
import struct
from functools import partial
from typing import Any

from numpy import array, empty, zeros

from lissom.codegen import Emitter, Pointer, Val
from lissom.codegen.module import Module
from lissom.ir.dtypes import F32, F64, I32, I64, STRING, U8, U32, Array, DType
from lissom.ops.base import Op
from lissom.ops.keys import Find
from lissom.ops.maps import LabelRows
from lissom.ops.text import CountGrams, MurmurHash
from lissom.runtime.memory import PLAIN, address

FIND_STRINGS, HASH_STRINGS, COUNT_GRAMS, LABEL_ROWS = "find_strings", "hash_strings", "count_grams", "label_rows"
_API = (
    "PyList_New", "PyList_SetItem", "PyDict_Copy", "PyDict_GetItemWithError", "PyDict_SetItem", "PyFloat_FromDouble",
    "PyLong_AsLongLong", "PyUnicode_FromObject", "Py_DecRef", "PyGC_Disable", "PyGC_Enable",
    "PyList_GetItem", "PyList_Size", "PyErr_Occurred", "PyUnicode_AsUTF8AndSize",
)  # fmt: skip
# ctypes takes longer over each argument than a function does over a row, so they travel as one string of bytes.
_pack = struct.Struct("4q").pack


class Job(enum.IntEnum):
    """The words that tell a function what is the same in every call."""

    # From each key to its place; or one with all the labels, of which each row's starts as a copy.
    DICTIONARY = 0
    KEY_COUNT = 1
    KEYS = 2
    KEEPS_IDENTITY = 3
    # Of n-grams, whose keys are the nodes of a `Trie`: each node's dictionary or 0, its column and its weight.
    COLUMNS = 4
    WEIGHTS = 5
    WIDTH = 6
    SKIPS = 7
    IS_BINARY = 8
    SEED = 9
    API = 10


def function_for(op: Op, operands: list[DType]) -> str:
    """The name of the function that can run an operator, or nothing."""
    if isinstance(op, Find) and operands == [STRING]:
        return FIND_STRINGS
    if isinstance(op, MurmurHash) and operands == [STRING]:
        return HASH_STRINGS
    if isinstance(op, CountGrams):
        return COUNT_GRAMS
    return LABEL_ROWS if isinstance(op, LabelRows) and operands == [F32] else ""


def is_reachable() -> bool:
    """Whether CPython's functions can be called. An application that embeds Python may hide them."""
    return all(hasattr(ctypes.pythonapi, name) for name in _API)


class _Function:
    """A generated function, with the objects that it works on."""

    def __init__(self, entry: int, returns: type, dictionary: dict[Any, Any], keys: Array, **more: int) -> None:
        job = zeros(Job.API + len(_API), I64)
        for name, word in {"DICTIONARY": id(dictionary), "KEY_COUNT": len(keys), "KEYS": address(keys), **more}.items():
            job[Job[name]] = word
        job[Job.API :] = [ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value for name in _API]
        self._entry, self._job, self._owners = ctypes.PYFUNCTYPE(returns)(entry), address(job), (job, dictionary, keys)


class Finder(_Function):
    """`Find`, for strings."""

    def __init__(self, op: Find, entry: int) -> None:
        super().__init__(entry, ctypes.c_int64, op.keys.places, op.keys.array, KEEPS_IDENTITY=op.keeps_identity)

    def find(self, strings: Array, places: int) -> int:
        """Write the place of each string to this address, and return how many are no key."""
        if strings.flags.num & PLAIN != PLAIN:
            strings = strings.copy()
        unknown: int = self._entry(_pack(self._job, address(strings), strings.size, places))
        return unknown


class Hasher(_Function):
    """`MurmurHash`, for strings."""

    def __init__(self, op: MurmurHash, entry: int) -> None:
        super().__init__(entry, ctypes.c_int64, {}, empty(0), SEED=op.seed)
        self._op = op

    def hash(self, strings: Array) -> Array:
        own, hashes = (
            strings if strings.flags.num & PLAIN == PLAIN else strings.copy(),
            empty(strings.shape, self._op.dtype),
        )
        try:
            self._entry(_pack(self._job, address(own), own.size, address(hashes)))
        except UnicodeEncodeError:
            return self._op.evaluate(strings)
        return hashes


class Counter(_Function):
    """`CountGrams`, once Python has cut the texts into tokens."""

    def __init__(self, op: CountGrams, entry: int) -> None:
        self._op, trie = op, op.trie
        children = array([id(x) if x else 0 for x in trie.children], I64)
        tables = {"COLUMNS": address(trie.columns), "WEIGHTS": address(trie.weights)}
        settings = {"WIDTH": op.grams.width, "SKIPS": op.skips, "IS_BINARY": op.is_binary}
        super().__init__(entry, ctypes.c_int64, {}, children, **tables, **settings)

    def count(self, x: Array) -> Array:
        rows, totals = self._op.rows(x), zeros((len(x), self._op.grams.width), F32)
        self._entry(_pack(self._job, id(rows), len(rows), address(totals)))
        return totals


class Labeller(_Function):
    """`LabelRows`, for float32."""

    def __init__(self, op: LabelRows, entry: int) -> None:
        labels = op.labels.array.astype(object)
        # The very same objects are its keys, which a dictionary finds without comparing them.
        super().__init__(entry, ctypes.py_object, dict.fromkeys(labels[op.labels.distinct[1]]), labels)

    def label(self, scores: Array) -> Array:
        """The scores must be dense."""
        box = empty((), STRING)
        box[()] = self._entry(_pack(self._job, address(scores), len(scores), 0))
        return box


def add_function(module: Module, name: str) -> None:
    adders = {
        FIND_STRINGS: _add_find_strings,
        HASH_STRINGS: _add_hash_strings,
        COUNT_GRAMS: _add_count_grams,
        LABEL_ROWS: _add_label_rows,
    }
    adders[name](module)


def _add_find_strings(module: Module) -> None:
    """Define `find_strings(job, strings, count, places)`, which gives how many of the strings are no key."""
    k = Emitter(module.target)
    arguments = Pointer(k, I64, "%arguments")
    job, strings, places = ((arguments + n).follow(I64) for n in (0, 1, 3))
    call, unknown = partial(_call, k, job), k.variable(0)
    for i in k.loop(arguments[2]):
        # A subclass's own `__hash__` could lie, fail, or let another thread free the strings. A plain str's cannot.
        string = call("PyUnicode_FromObject", "i64", strings[i])
        with k.when(string.equals(0)):
            k.leave(unknown.value)
        place = call("PyDict_GetItemWithError", "i64", job[Job.DICTIONARY], string)
        call("Py_DecRef", "void", string)
        with k.when(place.differs(0)):
            places[i] = call("PyLong_AsLongLong", "i64", place)
        with k.when(place.equals(0)):
            places[i] = k.select(job[Job.KEEPS_IDENTITY].differs(0), 0 - strings[i], job[Job.KEY_COUNT])
            unknown.value += 1
    k.leave(unknown.value)
    module.export(FIND_STRINGS, "i64", "ptr %arguments", k)


def _add_hash_strings(module: Module) -> None:
    """Define `hash_strings(job, strings, count, hashes)`."""
    k = Emitter(module.target)
    arguments, size = Pointer(k, I64, "%arguments"), k.local(I64, 1)
    job, strings, hashes = ((arguments + n).follow(dtype) for n, dtype in ((0, I64), (1, I64), (3, U32)))
    start = k.local(I64, 1)

    def scrambled(word: Val) -> Val:
        word *= 0xCC9E2D51
        return (word << 15 | word >> 17) * 0x1B873593

    for i in k.loop(arguments[2]):
        start[0] = _call(k, job, "PyUnicode_AsUTF8AndSize", "i64", strings[i], size.address)
        with k.when(start[0].equals(0)):
            k.leave(0)
        text, length = start.follow(U8), size[0]
        state, tail = k.variable(job[Job.SEED].to(U32)), k.variable(k.lift(0, U32))
        for place in k.loop(length & -4, step=4):
            mixed = state.value ^ scrambled((text + place).word(U32))
            state.value = (mixed << 13 | mixed >> 19) * 5 + 0xE6546B64
        for back in k.loop(length & 3):
            tail.value = tail.value << 8 | text[length - 1 - back].to(U32)
        mixed = state.value ^ scrambled(tail.value) ^ length.to(U32)
        mixed = (mixed ^ mixed >> 16) * 0x85EBCA6B
        mixed = (mixed ^ mixed >> 13) * 0xC2B2AE35
        hashes[i] = mixed ^ mixed >> 16
    k.leave(0)
    module.export(HASH_STRINGS, "i64", "ptr %arguments", k)


def _add_count_grams(module: Module) -> None:
    """Define `count_grams(job, rows, count, totals)`, for a list of lists of tokens. The totals start as zeros."""
    k = Emitter(module.target)
    arguments = Pointer(k, I64, "%arguments")
    job, rows, first_totals = arguments.follow(I64), arguments[1], (arguments + 3).follow(F32)
    children, columns = (job + Job.KEYS).follow(I64), (job + Job.COLUMNS).follow(I64)
    call, weights = partial(_call, k, job), (job + Job.WEIGHTS).follow(F32)
    for row in k.loop(arguments[2]):
        tokens = call("PyList_GetItem", "i64", rows, k.lift(row))
        length, totals = call("PyList_Size", "i64", tokens), first_totals + row * job[Job.WIDTH]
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
    module.export(COUNT_GRAMS, "i64", "ptr %arguments", k)


def _add_label_rows(module: Module) -> None:
    """Define `label_rows(job, scores, rows)`, which gives a new list, or null after an error."""
    k = Emitter(module.target)
    arguments = Pointer(k, I64, "%arguments")
    job, scores, rows = arguments.follow(I64), (arguments + 1).follow(F32), arguments[2]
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
    module.export(LABEL_ROWS, "i64", "ptr %arguments", k)


def _call(k: Emitter, job: Pointer, name: str, returns: str, *arguments: Val) -> Val:
    function = (job + Job.API + _API.index(name)).follow(U8)
    return Val(k, I32 if returns == "i32" else I64, None, k.call(function.ref, returns, *arguments))
