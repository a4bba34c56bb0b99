"""Race Lissom against every installed peer: python -m benchmarks.race --help"""

import math
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import metadata
from pathlib import Path

import click
import numpy as np

import lissom
from benchmarks import chart, tables, zoo
from benchmarks.contestant import Contestant, EngineError
from benchmarks.results import Entry, Results, describe_hardware
from lissom.checking.agreement import is_quantized, output_steps, peer_gaps, worst_deviation
from lissom.checking.culprit import unoptimised
from lissom.checking.peers import PEERS, VARIANTS, Tensors, plain_for, reference_for
from lissom.formats import Request


@click.command(context_settings={"show_default": True})
@click.argument("wanted", metavar="[MODEL | GROUP]...", nargs=-1)
@click.option("--threads", "thread_counts", type=click.IntRange(min=1), multiple=True, default=(1, 2))
@click.option("--rounds", type=click.IntRange(min=1), default=4, help="Turns that each engine gets.")
@click.option("--seconds", type=click.FloatRange(min=0), default=0.2, help="Length of a turn; 3 calls at least.")
@click.option("--precision", type=click.Choice(["half"]), help="Lissom's. The peers keep to float32.")
@click.option("--out", type=Path, default="build/race", help="Where to write, less the .json, .md and .svg.")
def main(
    wanted: tuple[str, ...],
    thread_counts: tuple[int, ...],
    rounds: int,
    seconds: float,
    precision: str | None,
    out: Path,
) -> None:
    """Race the zoo's models, by default the dense group. Fails if Lissom gives wrong outputs, or none."""
    try:
        models = {name: (zoo.path(name), zoo.feeds(name)) for name in zoo.names(*wanted or ["dense"])}
    except zoo.ZooError as error:
        raise click.ClickException(str(error)) from None
    results = Results(" ".join(["python -m benchmarks.race", *sys.argv[1:]]), describe_hardware(), _versions())
    out.parent.mkdir(parents=True, exist_ok=True)
    for name, (path, feeds) in models.items():
        results.file_bytes[name] = path.stat().st_size
        options = zoo.options(name) | ({"precision": precision} if precision else {})
        results.entries += race(name, path, feeds, sorted(set(thread_counts)), rounds, seconds, **options)
        results.save(Path(f"{out}.json"))
        speeds = (results.speed(name, threads) for threads in results.thread_counts)
        click.echo(f"{name}: {', '.join(f'{speed:.2f}x' if speed else 'no result' for speed in speeds)}", err=True)
    Path(f"{out}.svg").write_text(chart.svg(results))
    Path(f"{out}.md").write_text(tables.markdown(results))
    click.echo(tables.markdown(results))
    sys.exit(0 if all(entry.agrees for entry in results.entries if entry.engine == "lissom") else 1)


def race(
    model: str, path: Path, feeds: Tensors, thread_counts: Sequence[int], rounds: int, seconds: float, **options: object
) -> list[Entry]:
    """Load every engine at every thread count, then let them take turns, so that drift touches all alike.

    `options` go to `lissom.load`.
    """
    steps = quantized_steps(path, feeds)
    peers = [*PEERS.values(), *([VARIANTS["onnxruntime-exact"]] if steps else [])]
    engines = ["lissom", *(peer.name for peer in peers if peer.version and peer.reads(path))]
    samples = _real_inputs(model, feeds) if steps else []
    halved = "lissom" if options.get("precision") == "half" else None
    entries = [
        Entry(model, engine, threads, is_half=engine == halved) for threads in thread_counts for engine in engines
    ]
    with ExitStack() as stack:
        field, outputs = [], []
        for entry in entries:
            contestant = stack.enter_context(closing(Contestant()))
            with _noting_failure(entry):
                entry.load_seconds, result = contestant.load(entry.engine, path, dict(feeds), entry.threads, **options)
                if options.get("skip_padding"):
                    result = _unpadded(result, feeds["attention_mask"], must_be_zero=entry.engine == "lissom")
                outputs.append((entry, contestant.answer(samples) if steps else [result]))
                field.append((entry, contestant))
        usual = next((answers for entry, answers in outputs if entry.engine == reference_for(path).name), None)
        expected = _reference_results(path, feeds, samples) if steps else usual
        for entry, answers in outputs if usual and expected else ():
            _judge(entry, answers, usual, expected, steps)
        for _ in range(rounds):
            for entry, contestant in field:
                with _noting_failure(entry):
                    entry.rounds.append(contestant.take_turn(seconds))
                    entry.peak_bytes = contestant.peak_bytes()
            # Nobody always follows the same engine.
            field.reverse()
    return entries


def quantized_steps(path: Path, feeds: Tensors) -> dict[str, float]:
    """The step of each output of a quantised model. Empty for any other, and for one that Lissom cannot read."""
    try:
        graph = unoptimised(path, Request(), lissom.CpuLayout.NO_CONVERSION_ON_CPU, feeds)
    except lissom.LissomError:
        return {}
    return output_steps(graph) if is_quantized(graph) else {}


def _unpadded(outputs: Tensors, mask: np.ndarray, must_be_zero: bool) -> Tensors:
    """The outputs, less the masked positions of those that have one for each token."""
    of_tokens = {name: array for name, array in outputs.items() if array.shape[: mask.ndim] == mask.shape}
    for name, array in of_tokens.items():
        if must_be_zero and array[mask == 0].any():
            raise EngineError(f"{name} is not zero at the masked positions")
    return {**outputs, **{name: array[mask != 0] for name, array in of_tokens.items()}}


def _real_inputs(model: str, feeds: Tensors) -> list[Tensors]:
    if model not in zoo.MODELS:
        return [dict(feeds)]
    from benchmarks import real_inputs

    return real_inputs.of(model)


def _reference_results(path: Path, feeds: Tensors, samples: list[Tensors]) -> list[Tensors] | None:
    with closing(Contestant()) as plain, suppress(EngineError):
        plain.load(plain_for(path).name, path, dict(feeds), 1)
        return plain.answer(samples)
    return None


def _judge(
    entry: Entry, answers: list[Tensors], usual: list[Tensors], expected: list[Tensors], steps: Mapping[str, float]
) -> None:
    """Record an engine's distance from `expected`. `usual` is the reference engine's fast path."""
    deviation = max(map(worst_deviation, answers, expected))
    entry.deviation = deviation if math.isfinite(deviation) else None
    if steps:
        worst = max(peer_gaps(answers, usual, expected, steps).values(), key=lambda gap: gap.share)
        if math.isfinite(worst.distance + worst.allowed):
            entry.distance, entry.allowed = worst.distance, worst.allowed


@contextmanager
def _noting_failure(entry: Entry) -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        entry.error = entry.error or str(error)


def _versions() -> dict[str, str]:
    for peer in PEERS.values():
        if not peer.version:
            click.echo(f"{peer.name} is not installed, and stays out of the race", err=True)
    peers = {peer.name: peer.version for peer in PEERS.values() if peer.version}
    own = {package: metadata.version(package) for package in ("lissom", "llvmlite", "numpy")}
    return own | peers | {"Python": platform.python_version()}


if __name__ == "__main__":
    main()
