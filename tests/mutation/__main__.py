"""Try mutated files, and count how they end: python -m tests.mutation --format onnx --count 1000"""

import argparse
import contextlib
import sys
from collections import Counter, defaultdict
from pathlib import Path

from tests.mutation.campaign import files_of, trials
from tests.mutation.trial import FAULTS, SOUND


def until_interrupted(items):
    """Ctrl-C ends the run early, with the counts so far."""
    with contextlib.suppress(KeyboardInterrupt):
        yield from items


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutation", description=__doc__)
    parser.add_argument("--format", choices=["onnx", "tflite"], required=True)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first mutant; the others count up from it")
    parser.add_argument("--replay", type=int, nargs="+", metavar="SEED", help="try only these, and show every detail")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write the files that fail there")
    options = parser.parse_args()

    # As under pytest, for the seed models that other tests define.
    sys.path.append(str(Path(__file__).parents[1]))
    seeds = options.replay or range(options.seed, options.seed + options.count)
    counts, kinds = Counter(), defaultdict(list)
    for seed, description, outcome in until_interrupted(trials(options.format, seeds)):
        counts[outcome.verdict] += 1
        is_fault = outcome.verdict in FAULTS
        if is_fault or outcome.verdict == "net":
            kinds[outcome.verdict, outcome.kind].append(seed)
        if is_fault or options.replay:
            print(f"seed {seed}, {description}: {outcome.verdict}, {outcome.kind}", flush=True)
        if options.replay or (is_fault and kinds[outcome.verdict, outcome.kind] == [seed]):
            print(outcome.detail, flush=True)
        if is_fault and options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            (options.save / f"{seed}.{options.format}").write_bytes(files_of(options.format).mutant(seed)[1])
        if counts.total() % 1000 == 0:
            print(f"so far: {dict(counts)}", file=sys.stderr, flush=True)
    for (verdict, kind), found in sorted(kinds.items()):
        print(f"{len(found):5} {verdict}: {kind} (seeds {' '.join(map(str, found[:6]))})")
    print(f"{counts.total()} files: " + ", ".join(f"{counts[verdict]} {verdict}" for verdict in (*SOUND, *FAULTS)))
    return any(counts[verdict] for verdict in FAULTS)


sys.exit(main())
