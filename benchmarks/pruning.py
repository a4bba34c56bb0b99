"""What one-shot pruning costs, and what it gains: python -m benchmarks.pruning --help"""

import itertools
import json
import random
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics

import click
import numpy as np

import lissom
from benchmarks import samples, zoo
from benchmarks.chart import COLOURS, FAINT, _text
from benchmarks.padding import best_rounds
from benchmarks.results import describe_hardware
from lissom.checking.agreement import TOLERANCE, worst_deviation
from lissom.checking.peers import PEERS

METHODS = ("calibrated", "magnitude")
PERCENTAGES = (50, 70, 80, 90)
LENGTH = 128
CALIBRATION_PHOTOGRAPHS = (
    *("astronaut", "coffee", "hubble_deep_field", "immunohistochemistry", "retina"),
    *("brick", "coins", "grass", "gravel", "text"),
)
UNSEEN_PHOTOGRAPHS = ("chelsea", "rocket", "camera")
# For minilm, calibrated, at 50%.
LEAST_COSINE, LEAST_SPEED, MOST_SECONDS = 0.93, 1.5, 180

Feeds = dict[str, np.ndarray]


def sentences() -> tuple[list[Feeds], list[Feeds]]:
    """Prose from Python's help topics: 512 sentences to calibrate on, and 256 others."""
    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    found = {sentence for paragraph in paragraphs for sentence in re.split(r"(?<=\.) (?=[A-Z])", paragraph)}
    prose = sorted(s for s in found if re.fullmatch(r"[A-Z][^=>|*]{40,400}\.", s))
    random.Random(0).shuffle(prose)
    batch = samples.for_bert(prose[:768], LENGTH)
    lengths = batch["attention_mask"].sum(1)
    feeds = [{name: array[None, row, :length] for name, array in batch.items()} for row, length in enumerate(lengths)]
    return feeds[:512], feeds[512:]


def crops(names: Sequence[str], count: int) -> Iterator[Feeds]:
    photographs, chance = [samples.photograph(name).convert("RGB") for name in names], random.Random(0)
    for number in range(count):
        picture = photographs[number % len(names)]
        side = round(min(picture.size) * chance.uniform(0.5, 1))
        left, top = (chance.randint(0, length - side) for length in picture.size)
        pixels = samples.for_imagenet(picture.crop((left, top, left + side, top + side)))
        yield {"pixels": pixels[..., ::-1].copy() if chance.random() < 0.5 else pixels}


def pictures() -> tuple[list[Feeds], list[Feeds]]:
    return list(crops(CALIBRATION_PHOTOGRAPHS, 256)), list(crops(UNSEEN_PHOTOGRAPHS, 96))


@dataclass(frozen=True)
class Subject:
    data: Callable[[], tuple[list[Feeds], list[Feeds]]]
    vector: Callable[[np.ndarray], np.ndarray]
    compared: str


SUBJECTS = {
    "minilm": Subject(sentences, lambda output: output[0].mean(0), "mean-pooled embeddings"),
    "resnet18": Subject(pictures, lambda output: output[0], "logits"),
}


def vectors(name: str, model: Path, unseen: Sequence[Feeds]) -> np.ndarray:
    """The outputs as ONNX Runtime computes them, so that the measured quality does not depend on Lissom."""
    run = PEERS["onnxruntime"].load(model, unseen[0], 1)
    return np.stack([SUBJECTS[name].vector(*run(feeds).values()) for feeds in unseen])


def mean_cosine(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.mean((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)))


@click.group(context_settings={"show_default": True})
def main() -> None:
    """Run `quality` once, and then `speed` on a quiet machine."""


folder_option = click.option("--folder", type=Path, default="build/pruning", help="For the pruned files and figures.")


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SUBJECTS)))
@click.option("--method", "methods", type=click.Choice(METHODS), multiple=True, default=METHODS)
@click.option("--zeros", "percentages", type=click.IntRange(1, 99), multiple=True, default=PERCENTAGES)
@folder_option
def quality(names: Sequence[str], methods: Sequence[str], percentages: Sequence[int], folder: Path) -> None:
    """Prune, and compare the outputs on unseen samples: a minute for each calibrated file that the folder lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    click.echo("| Model | Method | Zeros | Mean cosine | Same top class | CPU seconds |\n|---|---|--:|--:|--:|--:|")
    for name in names or SUBJECTS:
        calibration, unseen = SUBJECTS[name].data()
        dense = cache(partial(vectors, name, zoo.path(name), unseen))
        for method, percentage in itertools.product(methods, percentages):
            file = folder / f"{name}_{method}_{percentage}.onnx"
            if not (figures := file.with_suffix(".json")).exists():
                graph, start = lissom.read(zoo.path(name)), time.process_time()
                with warnings.catch_warnings(action="ignore"):
                    pruned = lissom.prune(graph, percentage / 100, calibration if method == "calibrated" else None)
                row = {"method": method, "zeros": percentage, "file": file.name, "seconds": time.process_time() - start}
                lissom.write(pruned, file)
                ours = vectors(name, file, unseen)
                row |= {"cosine": mean_cosine(ours, dense()), "same": np.mean(ours.argmax(1) == dense().argmax(1))}
                figures.write_text(json.dumps(row))
            row = json.loads(figures.read_text())
            same = f"{row['same']:.0%}" if SUBJECTS[name].compared == "logits" else ""
            click.echo(f"| {name} | {method} | {percentage}% | {row['cosine']:.3f} | {same} | {row['seconds']:.0f} |")


@main.command()
@folder_option
@click.option("--threads", type=click.IntRange(min=1), default=1)
@click.option("--rounds", type=click.IntRange(min=1), default=6, help="Turns that each engine gets.")
@click.option("--seconds", type=click.FloatRange(min=0), default=0.1, help="Length of a turn; 3 calls at least.")
@click.option("--chart", type=Path, default="build/pruning.svg")
def speed(folder: Path, threads: int, rounds: int, seconds: float, chart: Path) -> None:
    """Time the pruned files beside the peers on the originals, and draw the chart. Fails if a bar is missed."""
    if missing := [name for name in SUBJECTS if not (folder / f"{name}_calibrated_50.json").exists()]:
        raise click.ClickException(f"{folder} has no figures for {', '.join(missing)}: run `quality` first")
    click.echo(f"{describe_hardware()}; threads: {threads}\n")
    click.echo("| Model | Method | Zeros | Mean cosine | ms | Speed over fastest peer |\n|---|---|--:|--:|--:|--:|")
    results = {}
    for name in SUBJECTS:
        rows = [{"method": "dense", "zeros": 0, "cosine": 1.0, "file": str(zoo.path(name).absolute())}]
        rows += [json.loads(figures.read_text()) for figures in sorted(folder.glob(f"{name}_*.json"))]
        feeds, peers = zoo.feeds(name), [p for p in PEERS.values() if p.version and p.reads(zoo.path(name))]
        runs = {peer.name: peer.load(zoo.path(name), feeds, threads) for peer in peers}
        for file in (row["file"] for row in rows):
            runs[file] = lissom.load(folder / file, threads=threads).run
            if (
                worst_deviation(runs[file](feeds), PEERS["onnxruntime"].load(folder / file, feeds, 1)(feeds))
                > TOLERANCE
            ):
                raise click.ClickException(f"Lissom and ONNX Runtime disagree on {file}")
        ms = best_rounds({key: partial(run, feeds) for key, run in runs.items()}, rounds, seconds)
        fastest = min((peer.name for peer in peers), key=ms.get)
        click.echo(f"| {name} | dense, in {fastest} | 0% | 1.000 | {ms[fastest]:.1f} | 1.00x |")
        results[name] = [row | {"ms": ms[row["file"]], "speed": ms[fastest] / ms[row["file"]]} for row in rows]
        for row in results[name]:
            click.echo("| {} | {method} | {zeros}% | {cosine:.3f} | {ms:.1f} | {speed:.2f}x |".format(name, **row))
    chart.parent.mkdir(parents=True, exist_ok=True)
    chart.write_text(svg(results, threads))
    bar = next(row for row in results["minilm"] if (row["method"], row["zeros"]) == ("calibrated", 50))
    if bar["cosine"] < LEAST_COSINE or bar["speed"] < LEAST_SPEED or bar["seconds"] > MOST_SECONDS:
        wanted = f"a cosine of {LEAST_COSINE}, {LEAST_SPEED}x and {MOST_SECONDS} s"
        raise click.ClickException(f"minilm at 50% misses one of {wanted}")


def svg(results: Mapping[str, Sequence[dict]], threads: int) -> str:
    width, height = 760, 420
    shapes = [
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(16, 26, "Mean cosine to the dense model's outputs, against speed; points show the zeros", size=16),
        _text(16, 44, f"{describe_hardware()}; threads: {threads}", colour=FAINT),
        *(_text(50 + 120 * i, 68, f"\N{EM DASH} {method}", colour=COLOURS[i]) for i, method in enumerate(METHODS)),
    ]
    for position, (name, rows) in enumerate(results.items()):
        shapes += _panel(name, rows, left=50 + 375 * position, right=360 + 375 * position, top=120, bottom=370)
    frame = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])


def _panel(name: str, rows: Sequence[dict], left: int, right: int, top: int, bottom: int) -> Iterator[str]:
    speeds = [1, *(row["speed"] for row in rows)]
    low, high = np.floor(2 * min(speeds)) / 2, np.floor(2 * max(speeds) + 1) / 2
    x, y = partial(np.interp, xp=(low, high), fp=(left, right)), partial(np.interp, xp=(0, 1), fp=(bottom, top))
    yield _text(left, top - 24, f"{name}: {SUBJECTS[name].compared}", size=14)
    yield _text((left + right) / 2, bottom + 38, "speed over the dense model's fastest peer", 12, FAINT, "middle")
    for level in np.linspace(0, 1, 6):
        yield f'<path d="M{left} {y(level):.1f}H{right}" stroke="#dddddd"/>'
        yield _text(left - 8, y(level) + 4, f"{level:.1f}", anchor="end")
    for tick in np.arange(low, high + 0.25, 0.5):
        yield _text(x(tick), bottom + 18, f"{tick:g}x", size=11, anchor="middle")
    for method, colour, lift in zip(METHODS, COLOURS, (-7, 15), strict=False):
        line = [(x(row["speed"]), y(row["cosine"]), row["zeros"]) for row in rows if row["method"] in ("dense", method)]
        points = " ".join(f"{across:.1f},{down:.1f}" for across, down, _ in line)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for across, down, zeros in line[1:]:
            yield f'<circle cx="{across:.1f}" cy="{down:.1f}" r="3" fill="{colour}"/>'
            yield _text(across, down + lift, f"{zeros}%", size=10, colour=colour, anchor="middle")


if __name__ == "__main__":
    main()
