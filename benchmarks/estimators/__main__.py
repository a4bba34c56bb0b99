"""Time each family of estimators beside ONNX Runtime: python -m benchmarks.estimators --help"""

import sys
from fnmatch import fnmatchcase
from functools import partial
from statistics import geometric_mean, median

import click

import lissom
from benchmarks.contestant import as_arrays
from benchmarks.estimators import oracles
from benchmarks.estimators.cases import all_cases
from benchmarks.estimators.fitting import USUAL, ConversionError, Fitted, fit
from benchmarks.tables import table
from lissom.cli.timing import take_turn

HEADINGS = ["Estimator", *(f"{what}, {rows}" for rows in (f"{USUAL.rows} rows", "one row") for what in ("µs", "Speed"))]


@click.command(context_settings={"show_default": True})
@click.argument("patterns", nargs=-1)
@click.option("--threads", type=click.IntRange(min=1), default=1)
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="The turns that each engine gets at each task.")
@click.option("--seconds", type=float, default=0.01, help="The length of a turn.")
def main(patterns: tuple[str, ...], threads: int, rounds: int, seconds: float) -> None:
    """Time the cases that match PATTERNS, or else each family's usual form. Fails if any is slower than the peer."""
    rows, speeds = [], {}
    for name, case in all_cases().items():
        if not (any(fnmatchcase(name, pattern) for pattern in patterns) if patterns else "-" not in name):
            continue
        try:
            fitted = fit(case, USUAL)
            peer = oracles.peer(fitted, threads)
        except (ConversionError, oracles.PeerRefusalError) as error:
            print(f"{name} is left out: {' '.join(str(error).split())[:100]}", file=sys.stderr)
            continue
        run = lissom.load(fitted.model, threads=threads, fallback=False).run
        rows.append(row := [name if _agrees(run, peer, fitted) else f"{name} (differs)"])
        for size, feeds in ("batch", fitted.feeds), ("row", fitted.first_row):
            turns = [[median(take_turn(partial(f, feeds), seconds)) for f in (run, peer)] for _ in range(rounds)]
            ours, theirs = map(min, zip(*turns, strict=True))
            speeds[f"{name}, {size}"] = theirs / ours
            row += [f"{ours * 1e6:.1f}", f"{theirs / ours:.2f}x"]
    if not speeds:
        raise click.UsageError("there is nothing to time")
    worst = min(speeds, key=speeds.get)
    print(table(HEADINGS, rows))
    print(f"\nOver ONNX Runtime: {geometric_mean(speeds.values()):.2f}x in the geometric mean.", end=" ")
    print(f"Lowest: {speeds[worst]:.2f}x on {worst}.")
    sys.exit(speeds[worst] < 1)


def _agrees(run, peer, fitted: Fitted) -> bool:
    try:
        oracles.assert_same(as_arrays(run(fitted.feeds)), as_arrays(peer(fitted.feeds)))
    except AssertionError:
        return False
    return True


if __name__ == "__main__":
    main()
