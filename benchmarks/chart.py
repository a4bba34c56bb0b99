"""Lissom's speed over the fastest peer, as an SVG bar chart.

python -m benchmarks.chart RESULTS.json > chart.svg
"""

import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from statistics import geometric_mean

from benchmarks.results import Results, plural

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 170, 60, 78, 34
BAR, GAP = 13, 10
COLOURS = ("#1f6fb2", "#e08a1e", "#3b9467", "#8a5fb0")
INK, FAINT = "#222222", "#666666"


def svg(results: Results) -> str:
    series = {threads: results.speeds(threads) for threads in results.thread_counts}
    for speeds in filter(None, series.values()):
        speeds["geometric mean"] = geometric_mean(speeds.values())
    rows = [*results.models, "geometric mean"]
    height = TOP + len(rows) * (len(series) * BAR + GAP) + BOTTOM
    shapes = [
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        _text(16, 26, "Lissom's speed over the fastest peer (longer is better)", size=16),
        _text(16, 44, results.hardware, colour=FAINT),
        *_plot(rows, series, bottom=height - BOTTOM),
    ]
    frame = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])


def _plot(rows: list[str], series: dict[int, dict[str, float]], bottom: int) -> Iterator[str]:
    unit = (WIDTH - LEFT - RIGHT) / max([1.0, *(speed for speeds in series.values() for speed in speeds.values())])
    pitch = len(series) * BAR + GAP
    yield _text(LEFT + unit, bottom + 16, "fastest peer", colour=FAINT, anchor="middle")
    for row, name in enumerate(rows):
        yield _text(LEFT - 8, TOP + row * pitch + (pitch - GAP) / 2 + 4, name, anchor="end")
    for position, (threads, speeds) in enumerate(series.items()):
        colour = COLOURS[position % len(COLOURS)]
        yield _bar(LEFT + 100 * position, TOP - 23, BAR, colour)
        yield _text(LEFT + 100 * position + BAR + 5, TOP - 13, plural(threads))
        for row, name in enumerate(rows):
            y, length = TOP + row * pitch + position * BAR, speeds.get(name, 0) * unit
            yield _bar(LEFT, y, length, colour)
            yield _text(LEFT + length + 5, y + 10, f"{speeds[name]:.2f}x" if name in speeds else "no result", size=11)
    yield f'<path d="M{LEFT + unit:.1f} {TOP - 4}V{bottom}" stroke="{FAINT}" stroke-dasharray="4 3"/>'


def _bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR - 1}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, size: int = 12, colour: str = INK, anchor: str = "start") -> str:
    style = f'font-size="{size}" fill="{colour}" text-anchor="{anchor}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.stdout.write(svg(Results.read(Path(sys.argv[1]))))
