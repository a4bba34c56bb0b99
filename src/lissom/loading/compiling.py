"""Reading and compiling a model for one request. Importing this module imports the whole compiler."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from lissom.compiler import Options, compile_graph
from lissom.formats.request import Request
from lissom.graph import Graph
from lissom.graph.printer import as_declared
from lissom.graph.probes import fingerprint, probe_for
from lissom.graph.structure import Unpinned, reads_pinned
from lissom.ir.dtypes import BOOL
from lissom.ir.layout import CpuLayout
from lissom.ir.types import TensorType
from lissom.loading.assumptions import Assumptions
from lissom.loading.compiled import Compiled, Interface, NeedsInputs
from lissom.loading.graphs import graph_of
from lissom.loading.streaming import adapt_for_streaming
from lissom.runtime.pool import worker_code
from lissom.runtime.weights import PackWriter

log = logging.getLogger("lissom")

# The most that the cache may learn of one call: the numbers in its settings, and the outcomes of its branches.
MOST_STORED_NUMBERS = 16
MOST_STORED_OUTCOMES = 4

# Opens a writer for one program's weights, given whether they may reach the disk.
Writers = Callable[[bool], AbstractContextManager[PackWriter]]


def compile_request(source: Any, request: Request, layout: CpuLayout, options: Options, writers: Writers) -> Compiled:
    start, is_storable = time.perf_counter(), _holds_only_structure(request)
    try:
        graph = graph_of(source, request, layout)
        adapt_for_streaming(graph, request)
    except Unpinned as unpinned:
        # Only the final program shows whether a pinned input is also data. Till then, a probe's weights wait in memory.
        writer = writers(True) if is_storable and not request.pinned else nullcontext(PackWriter())
        return Compiled(_interface(unpinned, unpinned.outputs), _needs(unpinned, options, writer), is_storable)
    assumptions = Assumptions(dict(graph.signature), tuple(graph.checks.guards)) if request.examples else None
    with writers(is_storable := is_storable and not reads_pinned(graph)) as weights:
        plan = compile_graph(graph, options, weights)
    log.info("compiled %d steps in %.2f s", len(plan.steps), time.perf_counter() - start)
    outputs = {name: x.type for name, x in graph.outputs.items() if name not in graph.updates}
    pool_code = worker_code(options.target) if options.threads > 1 else b""
    return Compiled(_interface(graph, outputs), plan, is_storable, assumptions, pool_code)


def _holds_only_structure(request: Request) -> bool:
    """Whether a request takes no more from a call than a few integer settings and branch outcomes. More may be data."""
    settings = [np.asarray(request.values[name]) for name in request.pinned]
    return (
        all(x.dtype.kind in "biu" for x in settings)
        and sum(x.size for x in settings) <= MOST_STORED_NUMBERS
        and all(x.dtype == BOOL for x in request.answers.values())
        and sum(x.size for x in request.answers.values()) <= MOST_STORED_OUTCOMES
    )


def _needs(unpinned: Unpinned, options: Options, writer: AbstractContextManager[PackWriter]) -> NeedsInputs:
    if (lineage := unpinned.lineage) is None:
        return NeedsInputs(frozenset(unpinned.values), frozenset(unpinned.shapes), str(unpinned))
    if settings := lineage.settings:
        return NeedsInputs(frozenset(settings), frozenset(), str(unpinned))
    key = fingerprint(probe := probe_for(lineage))
    with writer as weights:
        probes = {key: compile_graph(probe, replace(options, threads=1), weights)}
    return NeedsInputs(frozenset(), frozenset(), str(unpinned), probes, frozenset(lineage.values))


def _interface(known: Graph | Unpinned, outputs: Mapping[str, TensorType | None]) -> Interface:
    sizes = (dim for kind in (*known.signature.values(), *outputs.values()) if kind for dim in kind.shape)
    return Interface(
        {name: kind for name, kind in known.signature.items() if name not in known.state},
        {name: kind for name, kind in outputs.items() if name not in known.state},
        {dim: as_declared(str(dim), known.symbols) for dim in sizes if not isinstance(dim, int)},
        known.metadata,
    )
