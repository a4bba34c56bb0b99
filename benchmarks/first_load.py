"""A first load, beside another checkout's: python -m benchmarks.first_load OTHER/src"""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE, Popen

import click
import numpy as np

import lissom
from benchmarks import zoo

MODELS = ("resnet50", "minilm", "yolox_nano", "ppocr_det", "piper")

# It reports its first result with its peak memory, and then, whenever it is asked, the fastest of a few calls.
SCRIPT = """
import sys, time, numpy as np
feeds = dict(np.load(sys.argv[2]))
import lissom
model = lissom.load(sys.argv[1], threads=int(sys.argv[3]))
model.run(feeds)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")), flush=True)
for _ in sys.stdin:
    moments = [time.perf_counter()]
    while moments[-1] - moments[0] < 0.08 or len(moments) < 4:
        model.run(feeds)
        moments.append(time.perf_counter())
    time.sleep(0.01)
    print(np.diff(moments).min(), flush=True)
"""


@click.command()
@click.argument("other", metavar="OTHER_PYTHONPATH")
@click.argument("wanted", metavar="[MODEL | GROUP]...", nargs=-1)
@click.option("--threads", default=2, show_default=True)
@click.option("--rounds", default=3, show_default=True, help="The two take turns to load, and the median counts.")
@click.option("--turns", default=10, show_default=True, help="How often they take turns at calls, after each load.")
def main(other: str, wanted: tuple[str, ...], threads: int, rounds: int, turns: int) -> None:
    """Time new processes with an empty cache up to their first outputs, and then their calls."""
    sources, gains = (str(Path(lissom.__file__).parent.parent), other), []
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has its bytecode. Here a first small load writes it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(PYTHONPYCACHEPREFIX=str(Path(scratch, "bytecode")), OPENBLAS_NUM_THREADS="1")
        print("| Model | First load | The other's | Faster by | Peak | The other's | Time of a call |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for number, name in enumerate(["magika", *(zoo.names(*wanted) if wanted else MODELS)]):
            np.savez(feeds := Path(scratch, "feeds.npz"), **zoo.feeds(name))
            starts, calls = [], []
            for _ in range(rounds if number else 1):
                with contextlib.ExitStack() as stack:
                    processes = [_Process(stack, source, zoo.path(name), feeds, threads) for source in sources]
                    starts.append([(x.seconds, x.megabytes) for x in processes])
                    calls += [processes[0].call() / processes[1].call() for _ in range(turns)]
            if number:
                (load, peak), (their_load, their_peak) = np.median(starts, axis=0)
                gains.append((their_load / load, call := statistics.median(calls)))
                cells = f"{load:.2f} s | {their_load:.2f} s | {their_load / load:.2f}x"
                print(f"| {name} | {cells} | {peak:.0f} MB | {their_peak:.0f} MB | {call:.3f}x |", flush=True)
    load, call = map(statistics.geometric_mean, zip(*gains, strict=True))
    print(f"\nIn the geometric mean the first load is {load:.2f}x as fast, and a call takes {call:.3f}x as long.")


class _Process:
    def __init__(self, stack: contextlib.ExitStack, source: str, *arguments: object) -> None:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        environment = os.environ | {"PYTHONPATH": source, "LISSOM_CACHE_DIR": cache}
        command, start = [sys.executable, "-c", SCRIPT, *map(str, arguments)], time.perf_counter()
        self.process = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=environment))
        self.megabytes = int(self.process.stdout.readline()) * 1024 / 1e6
        self.seconds = time.perf_counter() - start

    def call(self) -> float:
        print(file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


if __name__ == "__main__":
    main()
