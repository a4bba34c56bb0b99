"""A graph drawn in rows from top to bottom, after Sugiyama's method."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lissom.cli.profile.markup import Markup, tag

# In pixels.
BOX_WIDTH, BOX_HEIGHT, WIRE_WIDTH, ROW_HEIGHT, GAP = 200, 34, 2, 52, 12
# As many as fit in a box.
MOST_LETTERS = 29
# A wide drawing shrinks to the page as far as this, and then scrolls.
SMALLEST_SCALE = 0.65


@dataclass(frozen=True)
class Box:
    title: str
    caption: str
    # From 0 to 1.
    heat: float
    # What hovering shows, and where a click leads.
    hint: str
    link: str
    # The keys of earlier boxes.
    sources: Sequence[int]


def drawing(boxes: Mapping[int, Box]) -> Markup:
    """The boxes as SVG. A result that skips rows passes them as one wire, however many boxes read it."""
    ranks, last_use = _ranks(boxes), dict[int, int]()
    for key, box in boxes.items():
        last_use |= {source: max(last_use.get(source, 0), ranks[key]) for source in box.sources}
    rows = defaultdict(list)
    for key, rank in ranks.items():
        for row in range(rank, last_use.get(key, rank + 1)):
            rows[row].append(key)

    lines, shapes, above, widest = list[str](), list[Markup](), dict[int, float](), 0
    for row, keys in sorted(rows.items()):
        parents = {key: [above[x] for x in (boxes[key].sources if ranks[key] == row else [key])] for key in keys}
        # Ordering a row by where its lines come from avoids most crossings.
        keys.sort(key=lambda key: statistics.fmean(parents[key] or [0]))
        widths = [GAP + (BOX_WIDTH if ranks[key] == row else WIRE_WIDTH) for key in keys]
        ends, whole, top = itertools.accumulate(widths), sum(widths), row * ROW_HEIGHT
        above = {key: end - (width + whole) / 2 for key, end, width in zip(keys, ends, widths, strict=True)}
        for key, x in above.items():
            lines += (_curve(start, x, top) for start in parents[key])
            if ranks[key] == row:
                shapes.append(_shape(boxes[key], x, top))
            else:
                lines.append(f"M{x} {top}v{BOX_HEIGHT}")
        widest = max(widest, whole)
    height = (max(rows, default=0) + 1) * ROW_HEIGHT
    view = f"{-widest / 2} {(BOX_HEIGHT - ROW_HEIGHT) / 2} {widest} {height}"
    style = f"max-width:{widest}px;min-width:{SMALLEST_SCALE * widest:.0f}px"
    return tag("div", tag("svg", tag("path", d="".join(lines)), *shapes, viewBox=view, style=style), class_="graph")


def _ranks(boxes: Mapping[int, Box]) -> dict[int, int]:
    """Each box's row: below its sources, and just above its first reader unless that would lengthen several lines."""
    ranks, lowest = dict[int, int](), dict[int, int]()
    for key, box in boxes.items():
        ranks[key] = max((ranks[source] + 1 for source in box.sources), default=0)
    for key, box in reversed(list(boxes.items())):
        if len(box.sources) <= 1:
            ranks[key] = lowest.get(key, ranks[key])
        lowest |= {source: min(lowest.get(source, ranks[key]), ranks[key] - 1) for source in box.sources}
    return ranks


def _curve(start: float, end: float, top: int) -> str:
    bottom_above = top - ROW_HEIGHT + BOX_HEIGHT
    middle = (bottom_above + top) / 2
    return f"M{start} {bottom_above}C{start} {middle} {end} {middle} {end} {top}"


def _shape(box: Box, middle: float, top: int) -> Markup:
    # A name's end tells it from its neighbours.
    caption = box.caption if len(box.caption) <= MOST_LETTERS else f"…{box.caption[1 - MOST_LETTERS :]}"
    size = {"width": str(BOX_WIDTH), "height": str(BOX_HEIGHT)}
    return tag(
        "a",
        tag("title", box.hint),
        tag("rect", x=str(-BOX_WIDTH / 2), rx="5", fill_opacity=f"{box.heat:.2f}", **size),
        tag("text", box.title, y="14"),
        tag("text", caption, y="28", class_="caption"),
        href=box.link,
        tabindex="-1",
        transform=f"translate({middle} {top})",
    )
