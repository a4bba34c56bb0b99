"""The model that a command works on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lissom.api.arguments import Precision, is_half
from lissom.api.feeds import check_feed
from lissom.decoding import Decoder, load_decoder
from lissom.formats.request import Request
from lissom.ir.dtypes import Array
from lissom.ir.frames import Frames
from lissom.ir.layout import CpuLayout
from lissom.ir.types import ContainerType
from lissom.loading.source import local_path
from lissom.model import Model, interface, load

if TYPE_CHECKING:
    from lissom.compiler import Options


@dataclass(frozen=True)
class Subject:
    """A model, and the options that say how to load it."""

    source: str
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    tensors: tuple[str, ...] = ()
    signature: str | None = None
    layout: CpuLayout = CpuLayout.NO_CONVERSION_ON_CPU
    dense: bool = False
    exact: bool = False
    precision: Precision = "full"
    skip_padding: bool = False
    frames: Frames | None = None

    @property
    def is_half(self) -> bool:
        return is_half(self.precision, self.exact)

    @property
    def request(self) -> Request:
        return Request(
            self.shapes, self.values, list(self.tensors) or None, self.signature, exact=self.exact, frames=self.frames
        )

    @property
    def has_own_interface(self) -> bool:
        """Whether another engine would find other inputs or outputs in the same file."""
        return (
            bool(self.tensors or self.frames)
            or self.signature is not None
            or self.layout is not CpuLayout.NO_CONVERSION_ON_CPU
        )

    def compiler_options(self, threads: int) -> Options:
        from lissom.compiler import Options

        return Options(threads, self.exact, sparse=not self.dense, half=self.is_half, skip_padding=self.skip_padding)

    def path(self) -> Path:
        return local_path(self.source)

    def load(self, threads: int | None) -> Model:
        return load(
            self.source,
            threads=threads,
            shapes=self.shapes,
            values=self.values,
            outputs=self.tensors or None,
            signature=self.signature,
            layout=self.layout,
            frames=self.frames,
            sparse=not self.dense,
            exact=self.exact,
            precision=self.precision,
            skip_padding=self.skip_padding,
        )

    def load_decoder(self, threads: int | None) -> Decoder:
        return load_decoder(
            self.source,
            threads,
            shapes=self.shapes,
            values=self.values,
            sparse=not self.dense,
            exact=self.exact,
            precision=self.precision,
        )

    def constant_feeds(self) -> dict[str, Array]:
        """The --value options as feeds, which is how peers take them."""
        inputs = load(self.source, signature=self.signature).inputs if self.values else ()
        declared = [x for x in inputs if x.name in self.values]
        return {x.name: np.array(self.values[x.name], x.dtype, ndmin=len(x.shape or ())) for x in declared}


def graph_feeds(model: Model, feeds: Mapping[str, Array]) -> dict[str, Array]:
    """The feeds as the model's graph takes them."""
    kinds = interface(model).inputs
    return {
        name: check_feed(name, kinds[name], x) if isinstance(kinds[name], ContainerType) else x
        for name, x in feeds.items()
    }
