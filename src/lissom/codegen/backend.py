"""LLVM's back end: from text to object code.

Run as a script, this file is a worker process. So it imports nothing of Lissom, and nothing but llvmlite.
"""

from __future__ import annotations

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Iterator
from functools import cache
from typing import IO, Any

_LENGTH_BYTES = 8


@cache
def binding() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def machine(triple: str, cpu: str, features: str, code_model: str) -> Any:
    llvm = binding()
    # The other back ends would take up memory for nothing.
    if triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # A position-independent WebAssembly module would import its own address.
    reloc = "static" if triple.startswith("wasm") else "pic"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=2, reloc=reloc, codemodel=code_model
    )


@contextlib.contextmanager
def optimised(text: str, machine: Any) -> Iterator[Any]:
    llvm = binding()
    # A context never forgets a constant, so each module has its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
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


def object_code(text: str, machine: Any) -> bytes:
    with optimised(text, machine) as module:
        return bytes(machine.emit_object(module))


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_LENGTH_BYTES) + message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    header = pipe.read(_LENGTH_BYTES)
    # Whatever else is written to a pipe by mistake reads as an enormous length.
    if len(header) < _LENGTH_BYTES or header[0] or len(message := pipe.read(size := int.from_bytes(header))) < size:
        raise EOFError
    return message


def _serve(llvmlite_folder: str, *target: str) -> None:
    """Answer each text on the standard input with its object code."""
    texts: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        # The pipe closes when the parent dies, and that must end even a compilation under way.
        try:
            while True:
                texts.put(receive(sys.stdin.buffer))
        finally:
            os._exit(0)

    sys.path.append(llvmlite_folder)
    # Loop strength reduction takes half of LLVM's time, and hot loops do their own. The option holds for a
    # whole process, where Numba would see it, so only workers set it.
    binding().set_option("lissom", "-disable-lsr")
    # On Windows, a library that asks about the standard input as it loads would wait for the thread that reads it.
    threading.Thread(target=listen, daemon=True).start()
    while True:
        send(sys.stdout.buffer, object_code(texts.get().decode(), machine(*target)))


if __name__ == "__main__":
    try:
        _serve(*sys.argv[1:])
    finally:
        # The parent meets the same error when it compiles the text itself.
        os._exit(1)
