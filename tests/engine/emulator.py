"""Running a graph on the other architecture: it is exported, linked, and handed to a C program under QEMU."""

import atexit
import itertools
import struct
import subprocess
import tempfile
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from engine.fences import Fence
from engine.toolchain import OTHER, call
from lissom import InputError
from lissom.compiler import Options
from lissom.export import build
from lissom.graph import Graph

MOST_THREADS = 16

_numbers = itertools.count()


class Emulated:
    def __init__(self, graph, options):
        self.exported, self.options = build(graph, "net", options, {}), options
        self.plan = self.exported.context.plan

    @cached_property
    def library(self):
        object_file, library = _folder() / "net.o", _folder() / f"net{next(_numbers)}.so"
        with object_file.open("wb") as file:
            self.exported.write_object(file)
        call(OTHER.cc(), "-shared", "-nostdlib", "-Wl,--no-undefined", object_file, "-o", library)
        return library

    def run(self, arrays, fence):
        context, cpu = self.exported.context, dict([OTHER.usual, OTHER.oldest])[self.options.target.cpu]
        request = [fence is Fence.AFTER, bytes(self.library) + b"\0", 8 * context.words, self.options.threads]
        for array in arrays:
            request += [np.array(array.shape, np.int64).tobytes(), array.tobytes()]
        server = _server(cpu)
        for item in request:
            server.stdin.write(
                struct.pack("q", len(item)) + item if isinstance(item, bytes) else struct.pack("q", item)
            )
        server.stdin.flush()

        def number():
            if len(data := server.stdout.read(8)) < 8:
                _server.cache_clear()
                raise AssertionError(f"the emulated program ended with {server.wait()}")
            return struct.unpack("q", data)[0]

        if number():
            raise InputError(server.stdout.read(number()).decode())
        results = []
        for port in context.outputs:
            shape = np.frombuffer(server.stdout.read(number()), np.int64)
            results.append(np.frombuffer(server.stdout.read(number()), port.type.dtype).reshape(shape).copy())
        return results


@cache
def _folder():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return Path(folder.name)


@cache
def _program():
    """Any model's header will do for the thread pool in it."""
    options = Options(threads=MOST_THREADS, target=OTHER.target(None))
    (_folder() / "net.h").write_text(build(Graph(), "net", options, {}).header)
    source, program = Path(__file__).with_suffix(".c"), _folder() / "emulator"
    call(OTHER.cc(), "-O1", "-I", _folder(), source, "-pthread", "-ldl", "-o", program)
    return program


@cache
def _server(cpu):
    server = subprocess.Popen([*OTHER.qemu(cpu), _program()], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(server.communicate)
    return server
