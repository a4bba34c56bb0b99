"""What classical models need beyond the fallback."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lissom.formats.onnx.registry import Context, importer
from lissom.graph import Value
from lissom.ir.dtypes import I64
from lissom.ir.types import MapType, Outline, SequenceType
from lissom.ops import containers


@importer("ZipMap", domain="ai.onnx.ml")
def zip_map(
    scores: Value, *, node: Context, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Value:
    labels, rows = classlabels_int64s or classlabels_strings, scores.with_rank(2)
    node.require(rows.rank == 2, f"expected a row of scores for each sample, not {scores.type}")
    node.graph.checks.equal(rows.shape[1], len(labels), "{} scores do not fit {} labels")
    maps = SequenceType(
        content=MapType(key=I64 if classlabels_int64s else np.dtype(object), content=Outline(scores.dtype, ()))
    )
    return node.graph.add(containers.LabelRows(maps, tuple(labels)), rows)
