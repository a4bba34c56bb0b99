"""LLVM itself: from text to object code, and from object code to addresses in this process."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar

from lissom.codegen.target import Target, host

T = TypeVar("T")

# Less text than this takes LLVM a few tenths of a second at most, which Ctrl-C can wait for.
LONG_TEXT = 200_000
# A JIT engine keeps 8 KB of every library that it ever held, so each is left to die with its first few.
LIBRARIES_PER_ENGINE = 32

# LLVM is shared by all threads, and a fork must not catch it in use.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_library_numbers = itertools.count()
# Libraries to unload: each one's engine and resource tracker. Lists, so that both can be let go under the lock.
_dropped: deque[list[Any]] = deque()


def object_code(text: str, target: Target) -> bytes:
    def emit() -> bytes:
        with _optimised(text, target) as module:
            return bytes(_machine(target).emit_object(module))

    return _interruptibly(emit) if len(text) > LONG_TEXT else emit()


def assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as module:
        return str(_machine(target).emit_assembly(module))


class Library:
    """Object code loaded into this process. It is unloaded when this object goes."""

    def __init__(self, object_code: bytes, symbols: Sequence[str]) -> None:
        with _lock:
            _unload_dropped()
            builder, number = _binding().JITLibraryBuilder().add_object_img(object_code), next(_library_numbers)
            for symbol in symbols:
                builder.export_symbol(symbol)
            loaded = [_engine(number // LIBRARIES_PER_ENGINE)]
            loaded.append(tracker := builder.link(loaded[0], f"lissom{number}"))
        self._addresses = {symbol: int(tracker[symbol]) for symbol in symbols}
        # At exit another thread may still be running the code.
        weakref.finalize(self, _drop, loaded).atexit = False

    def address(self, symbol: str) -> int:
        return self._addresses[symbol]


def _drop(loaded: list[Any]) -> None:
    """Whichever thread collects garbage comes here, and must not have to wait for another's compilation."""
    _dropped.append(loaded)
    if _lock.acquire(blocking=False):
        try:
            _unload_dropped()
        finally:
            _lock.release()


def _unload_dropped() -> None:
    while _dropped:
        loaded = _dropped.popleft()
        loaded.pop().close()
        loaded.clear()


@contextlib.contextmanager
def _optimised(text: str, target: Target) -> Iterator[Any]:
    llvm = _binding()
    # A context never forgets a constant, so each module has its own.
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(target)
        module.data_layout = str(machine.target_data)
        module.verify()
        with (
            llvm.create_new_module_pass_manager() as passes,
            llvm.create_pipeline_tuning_options() as tuning,
            llvm.create_pass_builder(machine, tuning) as builder,
        ):
            # Kernels are written as they should run, so they need only their variables turned into registers.
            passes.add_sroa_pass()
            passes.add_sccp_pass()
            passes.add_aggressive_dce_pass()
            passes.run(module, builder)
        yield module


def _interruptibly(work: Callable[[], T]) -> T:
    """Nothing can stop LLVM. But if another thread calls it, Ctrl-C stops the waiting for it."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    from concurrent.futures import Future

    result: Future[T] = Future()

    def report() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    try:
        (helper := threading.Thread(target=report, name="lissom-llvm", daemon=True)).start()
    except RuntimeError:
        return work()
    result.exception()
    helper.join()
    return result.result()


@atexit.register
def _let_llvm_finish() -> None:
    """Exiting would destroy LLVM's globals under a thread that uses them, except after an uncaught Ctrl-C."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) or hasattr(sys, "ps1"):
        with _lock:
            pass


@cache
def _binding() -> Any:
    from llvmlite import binding

    with _lock:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
    return binding


@cache
def _machine(target: Target) -> Any:
    # The other back ends would take up memory for nothing.
    if target.triple != host().triple:
        _binding().initialize_all_targets()
        _binding().initialize_all_asmprinters()
    # On Windows llvmlite loads with RuntimeDyld, which may put constants beyond the reach of a 32-bit displacement.
    model = "large" if target.is_x86 and target.system == host().system == "windows" else "small"
    return (
        _binding()
        .Target.from_triple(target.triple)
        .create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel=model)
    )


@lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    # JITLink maps an object's sections in one piece, so its code always reaches its constants.
    return _binding().create_lljit_compiler(use_jit_link=host().system != "windows")
