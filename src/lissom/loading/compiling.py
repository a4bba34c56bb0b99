"""The slow way to a build. Importing this module imports the whole compiler."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lissom.compiler import Options, compile_graph
from lissom.formats.request import Request
from lissom.graph import Graph
from lissom.graph.printer import as_declared
from lissom.graph.probes import fingerprint, probe_for
from lissom.graph.structure import Unpinned, reads_pinned
from lissom.ir.layout import CpuLayout
from lissom.ir.types import TensorType
from lissom.loading.assumptions import Assumptions
from lissom.loading.compiled import Compiled, Interface, NeedsInputs
from lissom.loading.graphs import graph_of
from lissom.runtime.pool import worker_code

log = logging.getLogger("lissom")


def compiled(source: Any, request: Request, layout: CpuLayout, options: Options) -> Compiled:
    start = time.perf_counter()
    try:
        graph = graph_of(source, request, layout)
    except Unpinned as unpinned:
        return Compiled(_interface(unpinned, unpinned.outputs), _needs(unpinned, options))
    outcome = Assumptions(dict(graph.signature), tuple(graph.checks.guards)) if request.examples else None
    has_data = reads_pinned(graph)
    plan = compile_graph(graph, options)
    log.info("compiled %d steps in %.2f s", len(plan.steps), time.perf_counter() - start)
    outputs = {name: x.type for name, x in graph.outputs.items()}
    worker = worker_code(options.target) if options.threads > 1 else b""
    return Compiled(_interface(graph, outputs), plan, outcome, worker, has_data)


def _needs(unpinned: Unpinned, options: Options) -> NeedsInputs:
    if (lineage := unpinned.lineage) is None:
        return NeedsInputs(frozenset(unpinned.values), frozenset(unpinned.shapes), str(unpinned))
    if settings := lineage.settings:
        return NeedsInputs(frozenset(settings), frozenset(), str(unpinned))
    key = fingerprint(probe := probe_for(lineage))
    probes = {key: compile_graph(probe, replace(options, threads=1))}
    return NeedsInputs(frozenset(), frozenset(), str(unpinned), probes, frozenset(lineage.values))


def _interface(known: Graph | Unpinned, outputs: Mapping[str, TensorType | None]) -> Interface:
    sizes = (dim for kind in (*known.signature.values(), *outputs.values()) if kind for dim in kind.shape)
    return Interface(
        {name: kind for name, kind in known.signature.items() if name not in known.state},
        {name: kind for name, kind in outputs.items() if name not in known.state},
        {dim: as_declared(str(dim), known.symbols) for dim in sizes if not isinstance(dim, int)},
        known.metadata,
    )
