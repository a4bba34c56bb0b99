"""From YOLOX and a folder of pictures to a quantised C library that takes camera frames and returns boxes.

    python examples/detect.py $(python -m benchmarks.zoo yolox_nano) photos/ street.jpg --board pi64

The folder needs 8 pictures or more, like those that the camera will see. A Raspberry Pi's library runs under QEMU,
which takes Debian's qemu-user, and gcc-aarch64-linux-gnu or gcc-arm-linux-gnueabihf.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

import lissom

# YOLOX was trained on BGR pixels from 0 to 255, at the top left of a grey square.
FRAMES = lissom.Frames("top-left", model_order="BGR", std=1 / 255, boxes="boxes")
STRIDES = 8, 16, 32
LEAST_SCORE, MOST_OVERLAP, MOST_BOXES = 0.3, 0.45, 100


class Board(NamedTuple):
    options: str = ""
    cc: str = "cc"
    emulator: str = ""


BOARDS = {
    "here": Board(),
    "pi64": Board(
        "--target aarch64-linux-gnu --cpu cortex-a72",
        "aarch64-linux-gnu-gcc",
        "qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu",
    ),
    "pi32": Board("--target armv7-linux-gnueabihf", "arm-linux-gnueabihf-gcc", "qemu-arm -L /usr/arm-linux-gnueabihf"),
}


def cells(height: int, width: int) -> np.ndarray:
    """The column, row and stride of the cell that each of the network's rows stands for."""
    return np.float32([(x, y, s) for s in STRIDES for y in range(height // s) for x in range(width // s)])


def detector(network: lissom.Graph) -> lissom.Graph:
    """The network with its decoding. Each row of the output is x0, y0, x1, y1, score and class."""
    g, (like,) = lissom.Graph(), network.inputs.values()
    rows, grid = network(g.input("frame", like.shape))[0], cells(*like.shape[2:])
    centres, halves = (rows[:, :2] + grid[:, :2]) * grid[:, 2:], g.exp(rows[:, 2:4]) * grid[:, 2:] / 2
    boxes, scores = g.concat([centres - halves, centres + halves], 1), rows[:, 4] * rows[:, 5:].max(1)
    kept = g.non_max_suppression(boxes, scores, MOST_OVERLAP, LEAST_SCORE, MOST_BOXES)
    classes = g.gather(rows[:, 5:], kept).argmax(1, keepdims=True).astype("float32")
    g.output("boxes", g.concat([g.gather(boxes, kept), g.gather(scores, kept)[:, None], classes], 1))
    return g


def prepare(model: Path, pictures: Path, onnx: Path) -> None:
    """Quantise the network, and write it with all that comes before and after it."""
    network = lissom.quantize(lissom.read(model), pictures, frames=FRAMES)
    lissom.write(lissom.read(detector(network), frames=FRAMES), onnx)


def build(onnx: Path, board: Board, folder: Path) -> list[str | Path]:
    """Make libdetector.so and a program around it, and give the command that runs that."""
    folder.mkdir(exist_ok=True)
    compiler = [sys.executable, "-m", "lissom", "compile", onnx, "-o", folder / "libdetector.so"]
    subprocess.run([*compiler, *board.options.split()], check=True, env=os.environ | {"CC": board.cc})
    linking = ["-I", folder, "-L", folder, "-ldetector", "-Wl,-rpath,$ORIGIN", "-o", folder / "detect"]
    subprocess.run([board.cc, "-O2", Path(__file__).with_suffix(".c"), *linking], check=True)
    return [*board.emulator.split(), folder / "detect"]


def detect(program: list[str | Path], frame: np.ndarray) -> np.ndarray:
    printed = subprocess.check_output([*program, *map(str, frame.shape[:2])], input=frame.tobytes())
    return np.array(printed.split(), np.float32).reshape(-1, 6)


def drawn(frame: np.ndarray, boxes: np.ndarray) -> Image.Image:
    pen = ImageDraw.Draw(image := Image.fromarray(frame))
    for *corners, score, label in boxes.tolist():
        pen.rectangle(corners, outline="lime", width=3)
        pen.text((corners[0] + 6, corners[1] + 4), f"class {label:.0f}: {score:.0%}", "lime", font_size=16)
    return image


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "model", "pictures", "picture":
        parser.add_argument(name, type=Path)
    parser.add_argument("--board", choices=BOARDS, action="append", default=["here"], help="run it there too")
    parser.add_argument("--out", type=Path, default=Path("detector"))
    given = parser.parse_args(arguments)

    frame = np.asarray(Image.open(given.picture).convert("RGB"))
    given.out.mkdir(parents=True, exist_ok=True)
    prepare(given.model, given.pictures, onnx := given.out / "detector.onnx")
    for name in dict.fromkeys(given.board):
        boxes = detect(build(onnx, BOARDS[name], given.out / name), frame)
        drawn(frame, boxes).save(path := given.out / f"{name}.png")
        print(f"Drew {len(boxes)} boxes in {path}")


if __name__ == "__main__":
    main()
