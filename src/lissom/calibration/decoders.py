"""The inputs that a language model's samples may leave out: those that follow from the tokens of a first call."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lissom.decoding.conventions import BRANCH, CACHE_POSITION, Roles, find_roles
from lissom.errors import UnsupportedError
from lissom.graph import Graph
from lissom.ir.dtypes import Array


class ImpliedInputs:
    """A decoder's empty caches, mask, positions and switches. Any other model has none."""

    def __init__(self, graph: Graph) -> None:
        """The graph's sizes must be unified, since files leave the size of a head open."""
        self._inputs, self._roles = {name: graph.inputs[name].type for name in graph.required_inputs}, _roles(graph)
        self.names: set[str] = set()
        # The outputs that only feed the next call.
        self.caches: set[str] = set()
        if roles := self._roles:
            self.caches = {*roles.cache, *roles.cross}
            self.names = self._inputs.keys() - {roles.tokens, *roles.fixed}

    def completed(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """The feeds, with the implied inputs that they lack."""
        if not (roles := self._roles) or self.names <= feeds.keys():
            return dict(feeds)
        batch, count = feeds[roles.tokens].shape
        past = max((feeds[name].shape[2] for name in roles.cache.values() if name in feeds), default=0)
        mask = feeds.get(roles.mask or "", np.ones((batch, past + count)))
        implied = {
            roles.mask: mask,
            roles.positions: np.maximum(np.cumsum(mask != 0, 1) - 1, 0)[:, -count:],
            CACHE_POSITION: np.arange(past, past + count),
        }
        for name, value in (dict.fromkeys(roles.values, count) | {BRANCH: past > 0}).items():
            if name in self.names:
                implied[name] = np.full([1] * self._inputs[name].rank, value)
        for name in (*roles.cache.values(), *roles.cross.values()):
            _, heads, _, size = self._inputs[name].shape
            implied[name] = np.empty([batch, *(n if isinstance(n, int) else 0 for n in (heads, 0, size))])
        return {
            name: feeds[name] if name in feeds else implied[name].astype(kind.dtype)
            for name, kind in self._inputs.items()
        }


def _roles(graph: Graph) -> Roles | None:
    """The roles of a decoder's inputs, or None for another kind of model."""
    inputs = [
        (name, kind.dtype, [n if isinstance(n, int) else str(n) for n in kind.shape])
        for name, kind in graph.required_inputs.items()
    ]
    header = {"inputs": inputs, "outputs": [(name, None, None) for name in graph.outputs], "operators": ()}
    try:
        return find_roles("the model", [header], {}, rescales=False)
    except UnsupportedError:
        return None
