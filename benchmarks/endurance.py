"""Memory and threads before and after many loads and many calls, on Linux: python -m benchmarks.endurance"""

import gc
import itertools
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import onnx

import lissom

WIDTH = 1024
ROWS = (1, 1, 1, 40, 7, 7, 0, 200)


@dataclass(frozen=True)
class Usage:
    kilobytes: int
    threads: int
    mappings: int
    files: int

    @classmethod
    def now(cls) -> "Usage":
        gc.collect()
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        mappings = len(Path("/proc/self/maps").read_text().splitlines())
        return cls(
            int(status["RssAnon"].split()[0]), int(status["Threads"]), mappings, len(os.listdir("/proc/self/fd"))
        )


def network(number: int) -> bytes:
    """Each has weights of its own, and a constant of its own in its code."""
    proto = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        net (float[n, {WIDTH}] x) => (y) {{
            c = Constant<value_float = {number}.5>() m = Min(x, c) y = Mul(m, w)
        }}""")
    weights = np.random.default_rng(number).standard_normal(WIDTH, np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return proto.SerializeToString()


def trials() -> dict[str, Callable[[], object]]:
    """One turn of each."""
    numbers, same = itertools.count(1), network(0)
    batches = itertools.cycle([np.ones((rows, WIDTH), np.float32) for rows in ROWS])
    model = lissom.load(same, threads=2, cache=True)
    return {
        "Compile, run and drop": lambda: lissom.load(network(next(numbers)), threads=2, cache=False)(next(batches)),
        "Load from the cache, run and drop": lambda: lissom.load(same, threads=2, cache="require")(next(batches)),
        "Run, on changing shapes": lambda: model(next(batches)),
    }


def endure(turn: Callable[[], object], times: int) -> tuple[Usage, Usage]:
    """A tenth as many turns come first, in which caches fill."""
    usages = []
    for count in (max(times // 10, len(ROWS)), times):
        for _ in range(count):
            turn()
        usages.append(Usage.now())
    return usages[0], usages[1]


@click.command()
@click.option("--models", default=500, show_default=True)
@click.option("--runs", default=100_000, show_default=True)
def main(models: int, runs: int) -> None:
    click.echo("| Work | Times | Memory, MB | Threads | Mappings | Open files |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LISSOM_CACHE_DIR"] = folder
        for (name, turn), times in zip(trials().items(), (models, models, runs), strict=True):
            a, b = endure(turn, times)
            click.echo(
                f"| {name} | {times:,} | {a.kilobytes / 1e3:.1f} to {b.kilobytes / 1e3:.1f} "
                f"| {a.threads} to {b.threads} | {a.mappings} to {b.mappings} | {a.files} to {b.files} |"
            )


if __name__ == "__main__":
    main()
