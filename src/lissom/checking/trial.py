"""Judging a compiled model's outputs against NumPy's or a peer's, and finding what is to blame."""

from __future__ import annotations

import contextlib
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lissom.checking.agreement import Judge, agrees, worst_deviation
from lissom.checking.culprit import Fault, first_disputed, has_nan, locate, named_tensors
from lissom.checking.peers import Peer, PeerError, Tensors, format_of
from lissom.compiler import Options
from lissom.ir.dtypes import Array

# Worst last.
VERDICTS = ("agrees", "inconclusive", "differs")


@dataclass(frozen=True)
class Finding:
    name: str
    verdict: str
    deviation: float
    remark: str


@dataclass(frozen=True)
class Trial:
    """Both results for one set of inputs."""

    judge: Judge
    peer_feeds: Tensors
    actual: Tensors
    expected: Tensors

    @cached_property
    def findings(self) -> list[Finding]:
        return [self._finding(name, array) for name, array in self.actual.items()]

    @property
    def verdict(self) -> str:
        return max((finding.verdict for finding in self.findings), key=VERDICTS.index, default="inconclusive")

    def fault(self, options: Options, peer: Peer | None, path: Path) -> Fault | None:
        """The first node that the compiler gets wrong, or else that the peer computes differently."""
        graph, feeds = self.judge.graph, self.judge.feeds
        if (fault := locate(graph, feeds, options, _agree)) or not peer:
            return fault
        return first_disputed(graph, feeds, {**self.expected, **self._inner_tensors(peer, path)}, _agree)

    def _finding(self, name: str, actual: Array) -> Finding:
        judged, output = self.judge(name, actual, self.expected.get(name)), self.judge.graph.outputs.get(name)
        if not judged.agrees:
            verdict, remark = "differs", "NaN" if has_nan(actual) else ""
        elif not agrees(judged.error):
            verdict, remark = "agrees", "within its rounding noise"
        elif not actual.size:
            verdict, remark = "agrees" if any(x.size for x in self.actual.values()) else "inconclusive", "empty"
        elif (output and output.constant is not None) or (actual.size > 1 and np.all(actual == actual.ravel()[:1])):
            verdict, remark = "inconclusive", "constant"
        else:
            verdict, remark = "agrees", ""
        return Finding(name, verdict, judged.error, remark)

    def _inner_tensors(self, peer: Peer, path: Path) -> Tensors:
        """The peer's results for every node, where it can be made to show them."""
        if format_of(path) == "ONNX":
            from lissom.formats.onnx.expose import write_with_outputs

            with tempfile.TemporaryDirectory() as folder, contextlib.suppress(PeerError):
                write_with_outputs(path, named_tensors(self.judge.graph), exposed := Path(folder, "model.onnx"))
                return peer.load(exposed, self.peer_feeds, 1)(self.peer_feeds)
        return {}


def _agree(actual: Tensors, expected: Tensors) -> bool:
    return agrees(worst_deviation(actual, expected))
