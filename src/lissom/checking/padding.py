"""What another engine's outputs should be for a model that was loaded with `skip_padding`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lissom.checking.culprit import meaning
from lissom.checking.peers import Tensors
from lissom.compiler.pipeline import Options, apply, rewrites
from lissom.graph import Graph
from lissom.ir.dtypes import Array
from lissom.passes.skip_padding import real_tokens


def padding_zeroer(graph: Graph, feeds: Tensors) -> Callable[[Tensors], dict[str, Array]]:
    """A function that puts zeros into outputs at the positions that these feeds mask."""
    apply(rewrites(Options()), copy := graph.copy())
    flags = meaning(copy.extract({}, real_tokens(copy)), feeds)
    return lambda outputs: {
        name: np.where(flags[name], x, np.zeros((), x.dtype)) if name in flags else x for name, x in outputs.items()
    }
