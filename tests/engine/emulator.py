"""Running a graph on another architecture: it is exported, linked, and handed to a C program under QEMU, or to Node."""

import atexit
import itertools
import json
import struct
import subprocess
import tempfile
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from engine.fences import Fence
from engine.toolchain import ARCHITECTURES, call, tool
from lissom import InputError
from lissom.compiler import Options
from lissom.export import build, wasm
from lissom.graph import Graph

MOST_THREADS = 16

_numbers = itertools.count()


class Emulated:
    def __init__(self, graph, options):
        self.exported, self.options = build(graph, "net", options, {}), options
        self.plan, self.architecture = self.exported.context.plan, ARCHITECTURES[options.target.arch.name]

    def write_object(self):
        with (object_file := _folder() / f"net{next(_numbers)}.o").open("wb") as file:
            self.exported.write_object(file)
        return object_file

    @cached_property
    def library(self):
        library = (object_file := self.write_object()).with_suffix(".so")
        call(self.architecture.cc(), "-shared", "-nostdlib", "-Wl,--no-undefined", object_file, "-o", library)
        return library

    def send(self, request):
        """Have the model answer a request. Returns a function that reads so many bytes of the reply."""
        architecture = self.architecture
        cpus = dict(filter(None, [architecture.usual, architecture.oldest, architecture.newest]))
        server = _server(architecture, cpus[self.options.target.cpu])
        server.stdin.write(_encoded(bytes(self.library) + b"\0") + request)
        server.stdin.flush()

        def read(count):
            if len(data := server.stdout.read(count)) < count:
                _server.cache_clear()
                raise AssertionError(f"the emulated program ended with {server.wait()}")
            return data

        return read

    def run(self, arrays, fence):
        context = self.exported.context
        request = [fence is Fence.AFTER, 8 * context.words, self.options.threads]
        for array in arrays:
            request += [np.array(array.shape, np.int64).tobytes(), array.tobytes()]
        read = self.send(b"".join(map(_encoded, request)))

        def number():
            return struct.unpack("q", read(8))[0]

        if number():
            raise InputError(read(number()).decode())
        results = []
        for port in context.outputs:
            shape = np.frombuffer(read(number()), np.int64)
            results.append(np.frombuffer(read(number()), port.type.dtype).reshape(shape).copy())
        return results


class InNode(Emulated):
    """It has no fences, and one thread does all the tasks."""

    @cached_property
    def library(self):
        tool("wasm-ld", "lld")
        return wasm.linked(self.exported, self.write_object())

    def run(self, arrays, fence):
        inputs = [{"shape": x.shape, "hex": x.tobytes().hex()} for x in arrays]
        _node().stdin.write(json.dumps({"path": str(self.library), "inputs": inputs}).encode() + b"\n")
        _node().stdin.flush()
        reply = json.loads(_node().stdout.readline())
        if "error" in reply:
            raise (InputError if reply["error"] == "LissomError" else AssertionError)(reply["message"])
        results = zip(self.exported.context.outputs, reply["outputs"], strict=True)
        return [np.frombuffer(bytearray.fromhex(x["hex"]), port.type.dtype).reshape(x["shape"]) for port, x in results]


def emulated(graph, options):
    return (InNode if options.target.arch.name == "wasm32" else Emulated)(graph, options)


def _encoded(item):
    return struct.pack("q", len(item)) + item if isinstance(item, bytes) else struct.pack("q", item)


@cache
def _folder():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return Path(folder.name)


@cache
def _program(architecture):
    """Any model's header will do for the thread pool in it."""
    options = Options(threads=MOST_THREADS, target=architecture.target(None))
    (_folder() / "net.h").write_text(build(Graph(), "net", options, {}).header)
    source, program = Path(__file__).with_suffix(".c"), _folder() / architecture.name
    call(architecture.cc(), "-O1", "-I", _folder(), source, "-pthread", "-ldl", "-o", program)
    return program


@cache
def _server(architecture, cpu):
    return _started(*architecture.qemu(cpu), _program(architecture))


@cache
def _node():
    return _started(
        tool("node", "nodejs"), Path(__file__).with_suffix(".mjs"), Path(wasm.__file__).with_name("net.mjs")
    )


def _started(*command):
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(server.communicate)
    return server
