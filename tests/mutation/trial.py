"""Trying a damaged file in a child process, under caps on time and memory, and saying how that ended."""

import faulthandler
import gc
import importlib
import json
import math
import os
import pkgutil
import re
import resource
import signal
import tempfile
import traceback
import warnings
import zlib
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import lissom
from lissom.ir.guards import OpError
from lissom.runtime.program import Program
from tests.engine import fences

# Processor time, since the machine may be busy. The clock only catches a child that sleeps.
CPU_SECONDS = 10
WALL_SECONDS = 300
LOOP_SECONDS, MANY_TURNS = 2, 10_000
# Address space beyond the parent's.
MEMORY_BYTES = 2 << 30
LARGEST_FEED, LARGEST_BUFFER_BYTES = 1 << 20, 1 << 28
# This lies beside every file, for ONNX's external data to name.
DATA_FILE, DATA_FILE_BYTES = "weights.bin", 4096

# "net" is a LissomError too, but one made by a catch-all from an exception that no check foresaw.
# "endless" is a run that was in a Loop of very many turns, as the file asks, until it was interrupted.
SOUND = ("result", "error", "net", "endless")
FAULTS = ("exception", "signal", "hang", "memory")


class Outcome(NamedTuple):
    verdict: str
    # What faults of one kind have in common.
    kind: str = ""
    detail: str = ""


def warm_up(files):
    """Import what these files need and use it once, so that no child has to."""
    for name in ("formats.onnx", "formats.tflite", "compiler", "kernels", "passes", "cache", "loading"):
        package = importlib.import_module(f"lissom.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for data in files:
        if attempt(data).verdict == "result":
            with _on_disk(data) as path:
                _use(path, lambda stage: None)
    # A collection in a child would copy every page.
    gc.freeze()


def attempt(data):
    with (
        _on_disk(data) as path,
        tempfile.TemporaryFile("w+") as report,
        tempfile.TemporaryFile("w+", errors="replace") as log,
    ):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if not child:
            try:
                _confine(log)
                json.dump(_judge(path), report)
                report.flush()
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        report.seek(0), log.seek(0)
        if text := report.read():
            return Outcome(*json.loads(text))
        stack = log.read()
        frame = re.search(r'lissom/(\S+)", line \d+ in (\w+)', stack)
        name = signal.Signals(-status).name if status < 0 else f"exit {status}"
        verdict = "hang" if name in ("SIGPROF", "SIGALRM") else "signal"
        return Outcome(verdict, f"{name} in {':'.join(frame.groups()) if frame else '?'}", stack)


@contextmanager
def _on_disk(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, DATA_FILE).write_bytes(bytes(DATA_FILE_BYTES))
        Path(folder, "model").write_bytes(data)
        yield Path(folder, "model")


def _confine(log):
    os.dup2(log.fileno(), 2)
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + MEMORY_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(log)
    for alarm in (signal.SIGPROF, signal.SIGALRM):
        signal.signal(alarm, signal.SIG_DFL)
        faulthandler.register(alarm, log, chain=True)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.alarm(WALL_SECONDS)
    signal.signal(signal.SIGVTALRM, _interrupt_loop)
    signal.setitimer(signal.ITIMER_VIRTUAL, LOOP_SECONDS, LOOP_SECONDS)


def _interrupt_loop(number, innermost):
    frames = (frame for frame, _ in traceback.walk_stack(innermost))
    calls = (frame.f_locals["frame"].symbols() for frame in frames if frame.f_code is Program.execute.__code__)
    if any(name.startswith("turn") and size > MANY_TURNS for symbols in calls for name, size in symbols.items()):
        raise KeyboardInterrupt


def _judge(path):
    stages = []
    try:
        _use(path, stages.append)
    except KeyboardInterrupt:
        return Outcome("endless")
    except BaseException as error:
        chain = [error]
        while earlier := chain[-1].__cause__ or chain[-1].__context__:
            chain.append(earlier)
        detail = f"in {stages[-1]}\n" + "".join(traceback.format_exception(error, limit=-12))
        # A run may need more memory than there is, and say so. The loader must not even ask.
        starved = next((link for link in chain if isinstance(link, MemoryError)), None)
        if starved and (stages[-1] != "run" or not isinstance(error, lissom.LissomError)):
            return Outcome("memory", _kind(starved), detail)
        if not isinstance(error, lissom.LissomError):
            return Outcome("exception", _kind(error), detail)
        for cause in (link.__cause__ for link in chain):
            if cause and not isinstance(cause, lissom.LissomError | OpError | MemoryError):
                return Outcome("net", _kind(cause), detail)
        return Outcome("error", f"{type(error).__name__} in {stages[-1]}", str(error))
    return Outcome("result", stages[-1])


def _kind(error):
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/lissom/" in frame.filename]
    place = f"{frames[-1].filename.rpartition('/lissom/')[2]}:{frames[-1].name}" if frames else "?"
    return f"{type(error).__name__} in {place}"


def _use(path, announce):
    announce("load")
    # With `exact`, other code reads TFLite's quantised operators. Half of the files take it.
    data = path.read_bytes()
    exact = data[4:8] == b"TFL3" and zlib.crc32(data) % 2 == 0
    model = lissom.load(path, threads=1, cache=False, exact=exact)
    announce("read")
    # Unlike `load`, this refuses a graph whose structure depends on an input.
    try:
        lissom.read(path)
    except lissom.UnsupportedError as error:
        if error.__cause__:
            raise
    if (feeds := _feeds(model)) is not None:
        announce("run")
        # A stray access just outside a feed, an output or the arena then ends in a signal.
        fence = fences.Fence.BEFORE if zlib.crc32(data) % 8 < 2 else fences.Fence.AFTER
        with fence.around_runtime(), mock.patch.object(fences, "MOST_BYTES", LARGEST_BUFFER_BYTES):
            model.run({name: x if x.dtype.hasobject else fence.copy(x) for name, x in feeds.items()})


def _feeds(model):
    """None if the model asks for containers, or for more than is quickly made."""
    rng, feeds = np.random.default_rng(0), {}
    for x in model.inputs:
        if x.shape is None:
            return None
        shape = [2 if isinstance(dim, str) else dim for dim in x.shape]
        if math.prod(max(dim, 1) for dim in shape) > LARGEST_FEED:
            return None
        numbers = rng.uniform(0, 3, shape)
        feeds[x.name] = numbers.astype(str).astype(object) if x.dtype.hasobject else numbers.astype(x.dtype)
    return feeds
