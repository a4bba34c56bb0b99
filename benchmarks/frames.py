"""From a 1080p frame to boxes, beside OpenCV, ONNX Runtime and NumPy: python -m benchmarks.frames --help"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import click
import cv2
import numpy as np
from PIL import Image
from skimage import data

import lissom
from benchmarks import zoo
from benchmarks.export import EXAMPLE
from benchmarks.padding import best_rounds
from benchmarks.results import describe_hardware
from examples import detect
from lissom.checking.peers import PEERS

SIDE, GREY, COPIES = 416, 114, 12
CALIBRATION = "astronaut", "coffee", "chelsea", "rocket", "hubble_deep_field", "immunohistochemistry", "retina", "coins"
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
YOLOX = "YOLOX's letterbox of 416"
PREPARATIONS = {
    "Stretch to 224, BGR to RGB, mean and std": (lissom.Frames(order="BGR", mean=MEAN, std=STD), 224),
    "Ultralytics' letterbox of 640": (lissom.Frames("letterbox", order="BGR"), 640),
    YOLOX: (replace(detect.FRAMES, boxes=None), SIDE),
}
# A box of this score must be found by both sides. Quantising moves boxes, so there they need overlap less.
CONFIDENT, LEAST_OVERLAP = 0.5, {"float32": 0.98, "int8": 0.8}

Step = Callable[[np.ndarray], np.ndarray]


def scene() -> np.ndarray:
    """A motorcycle, in 1080p RGB."""
    return cv2.resize(data.stereo_motorcycle()[0], (1920, 1080), interpolation=cv2.INTER_CUBIC)


def save_pictures(folder: Path) -> Path:
    folder.mkdir()
    for name in CALIBRATION:
        Image.fromarray(getattr(data, name)()).save(folder / f"{name}.bmp")
    return folder


def on_new_frames(step: Step, frame: np.ndarray) -> Callable[[], np.ndarray]:
    """A call that takes copies of the frame in turn, since a camera's frames are not in the cache."""
    copies = cycle([frame.copy() for _ in range(COPIES)])
    return lambda: step(next(copies))


def preparers(frames: lissom.Frames, frame: np.ndarray, side: int) -> Iterator[Step]:
    """Several ways to the same NCHW picture with OpenCV, all in buffers that are made and padded once."""
    ratio, whole = side / max(frame.shape[:2]), round if frames.fit == "letterbox" else int
    height, width = (side if frames.fit == "stretch" else whole(n * ratio) for n in frame.shape[:2])
    top, left = ((side - n) // 2 * (frames.fit == "letterbox") for n in (height, width))
    swaps = (frames.order or "RGB") != frames.model_order
    mean, scale = np.float32(frames.mean or 0) * 255, 1 / (np.float32(frames.std or 1) * 255)
    canvas, picture = np.full((side, side, 3), GREY, np.uint8), np.empty((1, 3, side, side), np.float32)
    picture[0] = ((canvas - mean) * scale).transpose(2, 0, 1)
    small, inside = (
        canvas[top : top + height, left : left + width],
        picture[0, :, top : top + height, left:][..., :width],
    )
    tables = ((np.arange(256, dtype=np.float32)[:, None, None] - mean) * scale * np.ones(3, np.float32)).T.copy()
    blob = cv2.dnn.Image2BlobParams()
    blob.scalefactor, blob.mean = (tuple(np.broadcast_to(x, 3).tolist()) for x in (scale, mean))
    blob.swapRB = swaps

    def by_blob(frame: np.ndarray) -> np.ndarray:
        cv2.resize(frame, (width, height), small)
        return cv2.dnn.blobFromImageWithParams(canvas, blob)

    def by_tables(frame: np.ndarray) -> np.ndarray:
        for channel, plane in enumerate(cv2.split(cv2.resize(frame, (width, height)))[:: -1 if swaps else 1]):
            cv2.LUT(plane, tables[channel], inside[channel])
        return picture

    def by_numpy(frame: np.ndarray) -> np.ndarray:
        for channel, plane in enumerate(cv2.split(cv2.resize(frame, (width, height)))[:: -1 if swaps else 1]):
            inside[channel] = plane
        if mean.any():
            np.subtract(inside, mean.reshape(-1, 1, 1), out=inside)
        if (scale != 1).any():
            np.multiply(inside, scale.reshape(-1, 1, 1), out=inside)
        return picture

    yield from (by_blob, by_tables, by_numpy)


def preparing(frames: lissom.Frames, frame: np.ndarray, side: int, threads: int) -> tuple[Step, Step]:
    """Lissom's way to the picture and OpenCV's fastest, which must agree to within one level."""
    g = lissom.Graph()
    g.output(g.input("x", [1, 3, side, side]))
    ours, ways = lissom.load(g, frames=frames, threads=threads), list(preparers(frames, frame, side))
    for way in ways:
        levels = np.abs(ours(frame) - way(frame)) * 255 * np.reshape(frames.std or 1, (-1, 1, 1))
        if not levels.max() <= 1:
            raise click.ClickException(f"{frames} is {levels.max():.2f} levels from OpenCV's picture")
    times = best_rounds({way: on_new_frames(way, frame) for way in ways}, 3, 0.02)
    return ours, min(ways, key=times.get)


def peer_detector(network: Path, prepare: Step, frame: np.ndarray, threads: int) -> Step:
    run, grid = PEERS["onnxruntime"].load(network, {"images": prepare(frame)}, threads), detect.cells(SIDE, SIDE)

    def find(frame: np.ndarray) -> np.ndarray:
        rows = run({"images": prepare(frame)})["output"][0]
        # No score exceeds its objectness, so few rows need decoding.
        rows, cells = rows[likely := rows[:, 4] > detect.LEAST_SCORE], grid[likely]
        scores, sizes = rows[:, 4] * rows[:, 5:].max(1), np.exp(rows[:, 2:4]) * cells[:, 2:]
        starts = (rows[:, :2] + cells[:, :2]) * cells[:, 2:] - sizes / 2
        kept = list(cv2.dnn.NMSBoxes(np.hstack([starts, sizes]), scores, detect.LEAST_SCORE, detect.MOST_OVERLAP))
        corners = np.hstack([starts, starts + sizes])[kept] * max(frame.shape) / SIDE
        return np.column_stack([corners.clip(0, frame.shape[1::-1] * 2), scores[kept], rows[kept, 5:].argmax(1)])

    return find


def least_overlap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The worst intersection over union of a confident box on either side with the other's nearest of its class."""
    a, b = ours[:, None], theirs[None]
    shared = (np.minimum(a[..., 2:4], b[..., 2:4]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    areas = sum((x[..., 2:4] - x[..., :2]).prod(-1) for x in (a, b))
    overlaps = shared / (areas - shared) * (a[..., 5] == b[..., 5])
    found = [*overlaps.max(1, initial=0)[ours[:, 4] > CONFIDENT], *overlaps.max(0, initial=0)[theirs[:, 4] > CONFIDENT]]
    return float(min(found, default=0))


def in_c(onnx: Path, frame: np.ndarray, threads: int, runs: int) -> tuple[np.ndarray, float]:
    """The exported detector's boxes, and the milliseconds of its fastest run."""
    folder = onnx.parent
    compiler = [sys.executable, "-m", "lissom", "compile", onnx, "-o", folder / "net.o", "--threads", str(threads)]
    subprocess.run(compiler, stdout=subprocess.DEVNULL, check=True)
    subprocess.run(["cc", "-O2", "-I.", EXAMPLE, "net.o", "-pthread", "-o", "example"], cwd=folder, check=True)
    frame.tofile(folder / "frame")
    arguments = ["./example", "-n", str(runs), f"frame:{'x'.join(map(str, frame.shape))}", "boxes"]
    seconds = float(subprocess.check_output(arguments, cwd=folder).split()[-2])
    return np.fromfile(folder / "boxes", np.float32).reshape(-1, 6), 1e3 * seconds


def detectors(frame: np.ndarray, prepare: Step, folder: Path, threads: int) -> Iterator[tuple[str, Path, Step, Step]]:
    """For each precision: the whole detector's file, that file as Lissom loads it, and the peers' detector."""
    network = lissom.read(original := zoo.path("yolox_nano"))
    quantised = lissom.quantize(network, save_pictures(folder / "pictures"), frames=detect.FRAMES)
    lissom.write(quantised, small := folder / "network.onnx")
    for precision, graph, path in ("float32", network, original), ("int8", quantised, small):
        lissom.write(lissom.read(detect.detector(graph), frames=detect.FRAMES), whole := folder / f"{precision}.onnx")
        yield precision, whole, lissom.load(whole, threads=threads), peer_detector(path, prepare, frame, threads)


@click.command(context_settings={"show_default": True})
@click.option("--threads", type=click.IntRange(min=1), default=1)
@click.option("--rounds", type=click.IntRange(min=1), default=6, help="Turns that each side gets.")
@click.option("--seconds", type=click.FloatRange(min=0), default=0.15, help="Length of a turn; 3 calls at least.")
def main(threads: int, rounds: int, seconds: float) -> None:
    """Time the preparation of a frame alone, and then all of examples/detect.py."""
    cv2.setNumThreads(threads)
    frame, pairs, notes = scene(), {}, dict.fromkeys(PREPARATIONS, "within one level")
    for task, (frames, side) in PREPARATIONS.items():
        pairs[task] = preparing(frames, frame, side, threads)
    with tempfile.TemporaryDirectory() as folder:
        found = {name: rest for name, *rest in detectors(frame, pairs[YOLOX][1], Path(folder), threads)}
        expected = found["float32"][2](frame)
        for precision, (_, *pair) in found.items():
            overlaps = [least_overlap(step(frame), expected) for step in pair]
            note = "boxes overlap the peers' float ones by {:.3f} and {:.3f}".format(*overlaps)
            if min(overlaps) < LEAST_OVERLAP[precision]:
                raise click.ClickException(f"in {precision}, {note}")
            task = f"yolox_nano in {precision}, frame to boxes"
            pairs[task], notes[task] = pair, note
        file, in_python, _ = found["int8"]
        boxes, fastest = in_c(file, frame, threads, 10 * rounds)
    if not np.array_equal(boxes, in_python(frame)):
        raise click.ClickException("the C library gives other boxes")
    calls = {(task, n): on_new_frames(step, frame) for task, pair in pairs.items() for n, step in enumerate(pair)}
    times = best_rounds(calls, rounds, seconds)

    click.echo(f"{describe_hardware()}; threads: {threads}; OpenCV {cv2.__version__}\n")
    click.echo("| From a 1920x1080 frame | Lissom, ms | OpenCV, ONNX Runtime and NumPy, ms | Speed | Checked |")
    click.echo("|---|--:|--:|--:|---|")
    for task, note in notes.items():
        own, other = times[task, 0], times[task, 1]
        click.echo(f"| {task} | {own:.3f} | {other:.3f} | {other / own:.2f}x | {note} |")
    click.echo(
        f"\nIn C, the int8 detector gives the same bits, and its fastest run on one frame took {fastest:.3f} ms."
    )


if __name__ == "__main__":
    main()
