"""Race Lissom on forests, beside other compilers and the libraries that fit them: python -m benchmarks.trees --help"""

import sys
from collections import defaultdict
from contextlib import ExitStack, closing

import click
import numpy as np

from benchmarks import tree_engines, tree_files
from benchmarks.contestant import Contestant
from benchmarks.remote import Remote
from benchmarks.results import plural
from benchmarks.tables import table
from benchmarks.tree_files import FORESTS, LARGE_FORESTS

OURS, RUNTIME, LLEAVES, TL2CGEN = "Lissom", "ONNX Runtime", "lleaves", "TL2cgen"
ENGINES = {
    OURS: tree_engines.Lissom,
    RUNTIME: tree_engines.OnnxRuntime,
    LLEAVES: tree_engines.Lleaves,
    TL2CGEN: tree_engines.TL2cgen,
    "Own library": tree_engines.Library,
}
# Each task's rows, and the unit of its times.
TASKS = {"Milliseconds for 10,000 rows": (10_000, 1e-3), "Microseconds for one row": (1, 1e-6)}
TOLERANCE = 1e-5
# A load may take this many times as long as ONNX Runtime's, and so many seconds more.
LOAD_FACTOR, LOAD_SECONDS = 2, 2


@click.command(context_settings={"show_default": True})
@click.option("--threads", "thread_counts", type=click.IntRange(min=1), multiple=True, default=(1, 2))
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="The turns that each engine gets at each task.")
@click.option("--seconds", type=float, default=0.1, help="The length of a turn.")
@click.option("--peers", default=sys.executable, help="A Python with lleaves and tl2cgen.")
def main(thread_counts: tuple[int, ...], rounds: int, seconds: float, peers: str) -> None:
    """Time five forests, and their loads. Fails if Lissom's outputs are wrong, or it loads too slowly."""
    x, faults = tree_files.samples(10_000, seed=1), []
    for threads in thread_counts:
        times = defaultdict(list)
        with ExitStack() as stack:
            started = _start(stack, threads, peers)
            for forest, (library, *_) in (FORESTS | LARGE_FORESTS).items():
                native = tree_files.folder(forest) / tree_files.NATIVE[library]
                engines = {name: engine for name, engine in started.items() if _takes(name, forest, library)}
                for engine in engines.values():
                    engine("load", native)
                for task, (rows, unit) in TASKS.items():
                    wrong = _differing(engines, x[:rows])
                    faults += [f"{forest} gives wrong outputs"] * (OURS in wrong)
                    best = _race(engines, x[:rows], rounds, seconds)
                    cells = {name: f"{t / unit:.1f}" + " (differs)" * (name in wrong) for name, t in best.items()}
                    speeds = best[RUNTIME], min(t for name, t in best.items() if name != OURS)
                    shown = [cells.get(name, "") for name in started]
                    times[task].append([forest, *shown, *(f"{t / best[OURS]:.2f}x" for t in speeds)])
        for task, rows in times.items():
            headings = ["Forest", *started, f"Speed over {RUNTIME}", "Over fastest peer"]
            print(f"### {task}, {plural(threads)}\n\n{table(headings, rows)}\n", flush=True)
    faults += _time_loads(x[:1], min(thread_counts))
    sys.exit("\n".join(faults) or 0)


def _time_loads(x: np.ndarray, threads: int) -> list[str]:
    """Print the time from import to first outputs, with an empty cache, and return the faults."""
    rows, faults = [], []
    for forest in FORESTS | LARGE_FORESTS:
        path, took = tree_files.folder(forest) / "model.onnx", []
        for engine in "lissom", "onnxruntime":
            with closing(Contestant()) as contestant:
                took.append(contestant.load(engine, path, {"X": x}, threads)[0])
        allowed = LOAD_FACTOR * took[1] + LOAD_SECONDS
        rows.append([forest, *(f"{seconds:.2f}" for seconds in (*took, allowed))])
        faults += [f"{forest} loads too slowly"] * (took[0] > allowed)
    print(f"### Seconds to load, {plural(threads)}\n\n{table(['Forest', OURS, RUNTIME, 'Allowed'], rows)}")
    return faults


def _start(stack: ExitStack, threads: int, peers: str) -> dict[str, Remote]:
    engines = {}
    for name, kind in ENGINES.items():
        try:
            python = peers if name in (LLEAVES, TL2CGEN) else sys.executable
            engines[name] = stack.enter_context(closing(Remote(python, kind, threads)))
        except ModuleNotFoundError as missing:
            print(f"Skipped {name}: {missing}", file=sys.stderr)
    return engines


def _takes(engine: str, forest: str, library: str) -> bool:
    return {LLEAVES: library == "lightgbm", TL2CGEN: forest in FORESTS}.get(engine, True)


def _differing(engines: dict[str, Remote], x: np.ndarray) -> list[str]:
    answers = {name: engine("answer", x) for name, engine in engines.items()}
    return [name for name, y in answers.items() if not np.allclose(y, answers[RUNTIME], TOLERANCE, TOLERANCE)]


def _race(engines: dict[str, Remote], x: np.ndarray, rounds: int, seconds: float) -> dict[str, float]:
    """Each engine's best round. They take turns, in an order that reverses."""
    best = dict.fromkeys(engines, np.inf)
    for number in range(rounds):
        for name in list(engines)[:: -1 if number % 2 else 1]:
            best[name] = min(best[name], engines[name]("time_calls", x, seconds))
    return best


if __name__ == "__main__":
    main()
