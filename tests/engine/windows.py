"""Drawing images, and windows that fit them."""

from dataclasses import dataclass

from hypothesis import strategies as st

from engine.harness import Free
from engine.strategies import each, padding_modes, widths
from lissom import ops
from lissom.graph import build
from lissom.ir.padding import Padding


@dataclass(frozen=True)
class Scene:
    window: ops.Window
    batch: int
    size: tuple[int, ...]
    channels_last: bool

    def layout(self, first, space, channels):
        return (first, *space, channels) if self.channels_last else (first, channels, *space)

    def image(self, channels):
        return self.layout(self.batch, self.size, channels)

    def filters(self, outputs, inputs):
        return self.layout(outputs, self.window.kernel, inputs)

    def padded(self, x, border):
        return build.pad(x, self.layout((0, 0), border.widths, (0, 0)), border.mode, border.value)


@st.composite
def scenes(draw, ranks=(2, 1, 2, 3), pads=(0, 4)):
    rank = draw(st.sampled_from(ranks))
    kernel = draw(each(st.integers(1, {1: 9, 2: 5, 3: 3}[rank]), rank))
    strides, dilations = (draw(each(st.sampled_from([1, 1, 2, 3]), rank)) for _ in range(2))
    window = ops.Window(kernel, strides, dilations, draw(widths(*pads, rank)))
    slack = draw(each(st.integers(0, {1: 60, 2: 24, 3: 6}[rank]), rank))
    size = [max(span - sum(pad), 2) + more for span, pad, more in zip(window.spans, window.pads, slack, strict=True)]
    batch, *size = (draw(st.sampled_from([int, int, Free]))(n) for n in (draw(st.integers(1, 2)), *size))
    return Scene(window, batch, tuple(size), draw(st.booleans()))


def borders(rank):
    return st.builds(Padding, widths(0, 5, rank), padding_modes, st.sampled_from([0, 1.5]))
