"""Heat spreading from a hot spot on a plate, with three kinds of border.

python examples/heat.py [PICTURE.png]
"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import lissom
from lissom import PaddingMode

SIDE, STEPS = 65, (0, 60, 240, 720)
# The share of the difference from each neighbour that flows in one step. Above 1/4 the scheme is unstable.
RATE = 0.2
LAPLACIAN = np.float32([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
BORDERS = (PaddingMode.PERIODIC, PaddingMode.ANTI_PERIODIC, PaddingMode.CLAMP_TO_EDGE)

ZOOM, GAP, LABEL_WIDTH, HEADING_HEIGHT = 2, 8, 130, 28
COLD, HOT = np.array([33, 102, 172]), np.array([200, 40, 30])


def diffusion(border: PaddingMode) -> lissom.Graph:
    """One step in time, for a plate of any size."""
    g = lissom.Graph()
    heat = g.input("heat", ["height", "width"])
    flow = g.conv2d(heat[None, None], LAPLACIAN[None, None], padding=1, mode=border)
    g.output("next", heat + RATE * flow[0, 0])
    return g


def numpy_step(heat: np.ndarray, border: PaddingMode) -> np.ndarray:
    def neighbours(rows: np.ndarray) -> np.ndarray:
        # The first and last rows of a periodic plate are the same place, so the row beyond is the second.
        before, after = {
            PaddingMode.PERIODIC: (rows[-2], rows[1]),
            PaddingMode.ANTI_PERIODIC: (-rows[-2], -rows[1]),
            PaddingMode.CLAMP_TO_EDGE: (rows[0], rows[-1]),
        }[border]
        return np.vstack([before, rows[:-1]]) + np.vstack([rows[1:], after])

    return heat + RATE * (neighbours(heat) + neighbours(heat.T).T - 4 * heat)


def simulate(border: PaddingMode) -> list[np.ndarray]:
    """The plate after each of STEPS, checked against NumPy."""
    step = lissom.load(diffusion(border))
    rows, columns = np.ogrid[:SIDE, :SIDE]
    heat = (np.hypot(rows - 14, columns - 53) < 8).astype(np.float32)
    expected, plates = heat.astype(np.float64), []
    for time in range(STEPS[-1] + 1):
        if time in STEPS:
            np.testing.assert_allclose(heat, expected, atol=1e-5)
            plates.append(heat)
        heat, expected = step(heat), numpy_step(expected, border)
    return plates


def coloured(heat: np.ndarray) -> Image.Image:
    """Red above zero and blue below, scaled to the plate's own extreme."""
    strength = np.sqrt(np.abs(heat) / np.abs(heat).max())[..., None]
    pixels = 245 + strength * (np.where(heat[..., None] < 0, COLD, HOT) - 245)
    return Image.fromarray(pixels.astype(np.uint8).repeat(ZOOM, 0).repeat(ZOOM, 1))


def draw(histories: dict[PaddingMode, list[np.ndarray]]) -> Image.Image:
    pitch, font = SIDE * ZOOM + GAP, ImageFont.load_default(14)
    picture = Image.new("RGB", (LABEL_WIDTH + len(STEPS) * pitch, HEADING_HEIGHT + len(histories) * pitch), "white")
    pen = ImageDraw.Draw(picture)
    for column, time in enumerate(STEPS):
        pen.text((LABEL_WIDTH + column * pitch, GAP), f"step {time}", "black", font)
    for row, (border, plates) in enumerate(histories.items()):
        top = HEADING_HEIGHT + row * pitch
        pen.text((GAP, top + SIDE * ZOOM // 2 - GAP), border.name.lower(), "black", font)
        for column, heat in enumerate(plates):
            picture.paste(coloured(heat), (LABEL_WIDTH + column * pitch, top))
    return picture


def main(path: str = "heat.png") -> None:
    draw({border: simulate(border) for border in BORDERS}).save(path)
    print(f"All {len(BORDERS)} borders agree with NumPy over {STEPS[-1]} steps. Wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
