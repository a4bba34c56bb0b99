"""HTML in which every string is text, unless it was made here."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from lissom.graph.printer import printable


@dataclass(frozen=True)
class Markup:
    text: str


def tag(name: str, *children: object, **attributes: str) -> Markup:
    """An element. Write `class_` for class."""
    opening = "".join(f' {key.rstrip("_").replace("_", "-")}="{_escaped(text)}"' for key, text in attributes.items())
    content = "".join(child.text if isinstance(child, Markup) else _escaped(str(child)) for child in children)
    return Markup(f"<{name}{opening}>{content}</{name}>")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], anchor: str = "") -> Markup:
    """A heading that starts with ">" has its column aligned right. Rows are linked to as `anchor` and their number."""
    classes = ["number" if heading.startswith(">") else heading.lower() for heading in headings]

    def cells(name: str, row: Iterable[object]) -> list[Markup]:
        return [tag(name, cell, class_=kind) for cell, kind in zip(row, classes, strict=True)]

    head = tag("tr", *cells("th", (heading.lstrip(">") for heading in headings)))
    body = (tag("tr", *cells("td", row), **{"id": f"{anchor}{n}"} if anchor else {}) for n, row in enumerate(rows, 1))
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="scroll")


def meter(share: float, colour: str) -> Markup:
    return tag("div", tag("div", class_=colour, style=f"width:{share:.2%}"), class_="meter")


@dataclass(frozen=True)
class Bar:
    width: float
    height: float
    # The CSS classes that paint it, what hovering shows, and where a click leads.
    colour: str
    hint: str
    link: str
    # A paler bar behind it.
    backdrop: float = 0


def chart(
    bars: Sequence[Bar], top: float, y_label: Callable[[float], str], x_labels: Sequence[str], mark: float = 0
) -> Markup:
    """Bars side by side, with a dashed line at the height `mark`. The labels of x are spread evenly."""
    whole = sum(bar.width for bar in bars) or 1

    def column(bar: Bar) -> Markup:
        layers = [(bar.backdrop, "backdrop"), (bar.height, bar.colour)]
        boxes = (tag("i", class_=colour, style=f"height:{y / top:.2%}") for y, colour in layers if y)
        return tag("a", *boxes, href=bar.link, title=bar.hint, tabindex="-1", style=f"width:{bar.width / whole:.4%}")

    line = [tag("div", class_="mark", style=f"height:{mark / top:.2%}")] if mark else []
    return tag(
        "div",
        tag("div", *(tag("span", y_label(top * part)) for part in (1, 0.5, 0)), class_="y"),
        tag("div", *map(column, bars), *line, class_="plot"),
        tag("div", *(tag("span", label) for label in x_labels), class_="x"),
        class_="chart",
    )


def round_up(x: float) -> float:
    """Round up to a round number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(x))
    return next(power * n for n in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if power * n >= x)


def _escaped(text: str) -> str:
    return html.escape(printable(text))
