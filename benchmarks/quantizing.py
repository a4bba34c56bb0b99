"""What quantising costs and gains, beside ONNX Runtime's quantiser: python -m benchmarks.quantizing --help"""

import json
import random
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageOps
from skimage import data

import lissom
from benchmarks import samples, zoo
from benchmarks.padding import best_rounds
from benchmarks.pruning import CALIBRATION_PHOTOGRAPHS, UNSEEN_PHOTOGRAPHS, Feeds, crops, mean_cosine, sentences
from benchmarks.results import describe_hardware
from lissom.checking.peers import PEERS

CONFIDENT, FOUND, SAME_PLACE, SUPPRESSED = 0.5, 0.3, 0.8, 0.45
# The two ways in which ONNX Runtime's sums cannot saturate on a processor without VNNI.
BY_PEER = ("onnxruntime-uint8", "onnxruntime-int7")


def photographs() -> tuple[list[Feeds], list[Feeds]]:
    return list(crops(CALIBRATION_PHOTOGRAPHS, 128)), list(crops(UNSEEN_PHOTOGRAPHS, 192))


def scenes() -> tuple[list[Feeds], list[Feeds]]:
    """Crops of photographs. The unseen ones show a cat, a man with a camera, and a motorcycle."""

    def cropped(pictures: Sequence[Image.Image], count: int) -> Iterator[Feeds]:
        chance = random.Random(0)
        for number in range(count):
            picture = pictures[number % len(pictures)].convert("RGB")
            width, height = (round(length * chance.uniform(0.7, 1)) for length in picture.size)
            left, top = chance.randint(0, picture.width - width), chance.randint(0, picture.height - height)
            part = picture.crop((left, top, left + width, top + height))
            yield {"images": samples.for_yolox(ImageOps.mirror(part) if chance.random() < 0.5 else part)}

    unseen = [samples.photograph("chelsea"), samples.photograph("camera"), Image.fromarray(data.stereo_motorcycle()[0])]
    return list(cropped(list(map(samples.photograph, CALIBRATION_PHOTOGRAPHS)), 128)), list(cropped(unseen, 120))


def same_top_class(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> float:
    return float(np.mean([a.argmax() == b.argmax() for a, b in zip(ours, theirs, strict=True)]))


def embeddings_cosine(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> float:
    return mean_cosine(*(np.stack([tokens[0].mean(0) for tokens in outputs]) for outputs in (ours, theirs)))


def detections(output: np.ndarray, least: float) -> list[tuple[int, np.ndarray]]:
    """YOLOX's classes and corners, after suppression."""
    cells = np.array([(x, y, step) for step in (8, 16, 32) for y, x in np.ndindex(416 // step, 416 // step)])
    scores, found = output[0, :, 4] * output[0, :, 5:].max(1), []
    for anchor in sorted(np.flatnonzero(scores > least), key=lambda anchor: -scores[anchor]):
        row, (*cell, step) = output[0, anchor], cells[anchor]
        centre, size, label = (row[:2] + cell) * step, np.exp(row[2:4]) * step, int(row[5:].argmax())
        box = np.concatenate([centre - size / 2, centre + size / 2])
        if not any(other == label and overlap(box, corners) > SUPPRESSED for other, corners in found):
            found.append((label, box))
    return found


def overlap(a: np.ndarray, b: np.ndarray) -> float:
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def detections_kept(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> float:
    kept = []
    for output, original in zip(ours, theirs, strict=True):
        found = detections(output, FOUND)
        for label, box in detections(original, CONFIDENT):
            kept.append(any(other == label and overlap(box, corners) >= SAME_PLACE for other, corners in found))
    return float(np.mean(kept))


@dataclass(frozen=True)
class Subject:
    data: Callable[[], tuple[list[Feeds], list[Feeds]]]
    quality: Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], float]
    measure: str
    methods: tuple[str, ...] = ("half", "static", *BY_PEER)


SUBJECTS = {
    "resnet50": Subject(photographs, same_top_class, "Same top class"),
    "yolox_nano": Subject(scenes, detections_kept, "Detections kept"),
    "minilm": Subject(
        sentences,
        embeddings_cosine,
        "Mean cosine",
        ("half", "static", "dynamic", *BY_PEER, "pruned", "pruned-static"),
    ),
}


def make(name: str, method: str, calibration: list[Feeds], folder: Path) -> Path:
    """The model's file for a method, made unless the folder has it."""
    source, target = zoo.path(name), folder / f"{name}_{method}.onnx"
    if method == "half" or target.exists():
        return source if method == "half" else target
    if method in BY_PEER:
        quantize_by_peer(source, target, calibration, is_signed=method == BY_PEER[1])
    elif method == "pruned":
        lissom.write(lissom.prune(lissom.read(source), 0.5, calibration), target)
    else:
        graph = lissom.read(make(name, "pruned", calibration, folder) if method == "pruned-static" else source)
        lissom.write(lissom.quantize(graph, None if method == "dynamic" else calibration), target)
    return target


def quantize_by_peer(source: Path, target: Path, calibration: list[Feeds], is_signed: bool) -> None:
    """As ONNX Runtime's manual advises: dynamic for transformers, else static for each channel, after preprocessing."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        pending = iter(calibration)

        def get_next(self) -> Feeds | None:
            return next(self.pending, None)

    kind = quantization.QuantType.QInt8 if is_signed else quantization.QuantType.QUInt8
    options = {"per_channel": True, "weight_type": kind, "reduce_range": is_signed}
    if "attention_mask" in calibration[0]:
        quantization.quantize_dynamic(source, target, **options)
    else:
        lissom.write(lissom.read(source), simple := target.with_suffix(".simple.onnx"))
        quantization.quantize_static(simple, target, Reader(), activation_type=quantization.QuantType.QUInt8, **options)
        simple.unlink()


def outputs(path: Path, unseen: Sequence[Feeds], is_half: bool = False) -> list[np.ndarray]:
    """As ONNX Runtime computes them by default, so that the quality of a file does not depend on Lissom."""
    run = lissom.load(path, precision="half").run if is_half else PEERS["onnxruntime"].load(path, unseen[0], 1)
    return [next(iter(run(feeds).values())) for feeds in unseen]


@click.group(context_settings={"show_default": True})
def main() -> None:
    """Run `quality` once, and then `speed` on a quiet machine."""


names_argument = click.argument("names", nargs=-1, type=click.Choice(list(SUBJECTS)))
folder_option = click.option("--folder", type=Path, default="build/quantizing", help="For the files and figures.")


@main.command()
@names_argument
@folder_option
@click.option("--method", "methods", multiple=True, help="By default, all that suit each model.")
def quality(names: Sequence[str], methods: Sequence[str], folder: Path) -> None:
    """Make the files that the folder lacks, and compare their outputs with the float model's on unseen samples."""
    folder.mkdir(parents=True, exist_ok=True)
    click.echo("| Model | Method | Measure | Quality | MB | CPU seconds |\n|---|---|---|--:|--:|--:|")
    for name in names or SUBJECTS:
        subject, (calibration, unseen), expected = SUBJECTS[name], SUBJECTS[name].data(), None
        for method in methods or subject.methods:
            if not (figures := folder / f"{name}_{method}.json").exists():
                expected, start = expected or outputs(zoo.path(name), unseen), time.process_time()
                with warnings.catch_warnings(action="ignore"):
                    file = make(name, method, calibration, folder)
                row = {"file": str(file.absolute()), "seconds": time.process_time() - start}
                row["quality"] = subject.quality(outputs(file, unseen, method == "half"), expected)
                figures.write_text(json.dumps(row))
            row = json.loads(figures.read_text())
            size = Path(row["file"]).stat().st_size / 1e6
            click.echo(
                f"| {name} | {method} | {subject.measure} | {row['quality']:.3f} | {size:.1f} | {row['seconds']:.0f} |"
            )


@main.command()
@names_argument
@folder_option
@click.option("--threads", type=click.IntRange(min=1), default=1)
@click.option("--rounds", type=click.IntRange(min=1), default=6, help="Turns that each file gets.")
def speed(names: Sequence[str], folder: Path, threads: int, rounds: int) -> None:
    """Time the files in Lissom, beside the float model."""
    click.echo(f"{describe_hardware()}; threads: {threads}\n")
    click.echo("| Model | Method | Quality | ms | Speed over float |\n|---|---|--:|--:|--:|")
    for name in names or SUBJECTS:
        rows = {"float": {"file": zoo.path(name), "quality": 1}}
        found = ((method, folder / f"{name}_{method}.json") for method in SUBJECTS[name].methods)
        rows |= {method: json.loads(figures.read_text()) for method, figures in found if figures.exists()}
        models = {
            method: lissom.load(row["file"], threads=threads, precision="half" if method == "half" else "full")
            for method, row in rows.items()
        }
        ms = best_rounds({method: partial(model.run, zoo.feeds(name)) for method, model in models.items()}, rounds, 0.1)
        for method, row in rows.items():
            click.echo(
                f"| {name} | {method} | {row['quality']:.3f} | {ms[method]:.1f} | {ms['float'] / ms[method]:.2f}x |"
            )


if __name__ == "__main__":
    main()
