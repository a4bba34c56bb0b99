"""Operators that move elements, against LiteRT."""

import pytest

from formats.tflite.builder import Subgraph, Tensor, constant, fed, given, op, weights
from formats.tflite.compare import assert_agrees, kind_of

F, I32 = "float32", "int32"


def ids(*shape, below):
    return fed(*shape, dtype=I32, span=(0, below - 1))


def strided(begin, end, strides, **masks):
    return op("STRIDED_SLICE", fed(4, 5, 6), begin, end, strides, **{"offset": False} | masks)


def body(kind):
    """The subgraph that combines two scalars. Without a kind, it takes the second."""
    a, b = fed(), fed()
    return Subgraph([op(kind, a, b) if kind else b], [a, b])


def general_scatter(kind, rows):
    axes = {"update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0, 1]}
    inputs = fed(4, 5), given(rows), fed(3, 2)
    return op("STABLEHLO_SCATTER", *inputs, index_vector_dim=1, update_computation_subgraph_index=body(kind), **axes)


def general_pool(kind, first, base):
    window = {"window_dimensions": [2, 3], "window_strides": [1, 2], "window_dilations": [2, 1]}
    options = {"base_dilations": base, "padding": [1, 0, -1, 2], "body_subgraph_index": body(kind)}
    return op("STABLEHLO_REDUCE_WINDOW", fed(5, 7), first, **window, **options)


SHAPES = [
    op("SHAPE", fed(2, 3, 4), out=I32, out_type=2),
    op("SHAPE", fed(2, 3, 4), out="int64", out_type=4),
    op("RANK", fed(2, 3, 4), out=I32),
    op("BROADCAST_ARGS", [2, 1, 4], [3, 1]),
    op("RESHAPE", fed(2, 3, 4), [4, -1]),
    op("RESHAPE", fed(2, 3, 4), new_shape=[-1, 2, 2]),
    op("RESHAPE", fed(1, 1), new_shape=[0]),
    *(op("EXPAND_DIMS", fed(2, 3), axis) for axis in (0, -1, [1])),
    *(op("SQUEEZE", fed(1, 3, 1, 2), squeeze_dims=axes) for axes in ([], [-2])),
    op("BROADCAST_TO", fed(3, 1), [2, 3, 4]),
    op("TILE", fed(2, 3), [3, 2]),
    op("FILL", [2, 3], fed(), out=F),
    op("ZEROS_LIKE", fed(2, 3)),
    *(op("RANGE", *bounds) for bounds in [(2, 11, 3), (5, -4, -2), (0.5, 2.1, 0.25)]),
    op("RANGE", 2, given(7), 2),
    op("RESHAPE", op("FILL", op("ABS", given([2, -3])), 1.5, out=F), [-1]),
    *(op("ONE_HOT", given([[0, 3], [-1, 4]]), 4, 2.5, -1.0, out=F, axis=axis) for axis in (-1, 0, 1)),
    op("MATRIX_DIAG", fed(2, 3)),
    *(op("MATRIX_SET_DIAG", fed(2, *matrix), fed(2, 3)) for matrix in [(3, 5), (5, 3)]),
]

REORDERINGS = [
    op("TRANSPOSE", fed(2, 3, 4), [2, 0, -2]),
    *(op("CONCATENATION", fed(2, 3), weights(2, 3), fed(2, 3), axis=axis) for axis in (0, -1)),
    *(op("PACK", fed(2, 3), fed(2, 3), axis=axis, values_count=2) for axis in (0, 1, -1)),
    *(op("REVERSE_V2", fed(2, 3, 4), axes) for axes in ([-1], [0, 1])),
    op("REVERSE_SEQUENCE", fed(5, 2, 3), given([5, 0, 3]), seq_dim=0, batch_dim=2),
    op("PAD", fed(2, 3), [[1, 0], [2, 3]]),
    *(op("PADV2", fed(2, 3), [[1, 0], [2, 3]], fill) for fill in (-1.5, fed(1))),
    *(op("MIRROR_PAD", fed(3, 4), [[2, 1], [0, 3]], mode=mode) for mode in (0, 1)),
    op("DILATE", fed(2, 3, 4), [3, 1, 2], 0.5),
    op("DEPTH_TO_SPACE", fed(2, 2, 3, 12), block_size=2),
    op("SPACE_TO_DEPTH", fed(2, 4, 6, 3), block_size=2),
    op("SPACE_TO_BATCH_ND", fed(2, 5, 4, 3), [2, 3], [[1, 0], [0, 2]]),
    op("SPACE_TO_BATCH_ND", fed(2, 5, 3), [3], [[1, 0]]),
    op("BATCH_TO_SPACE_ND", fed(12, 3, 2, 3), [2, 3], [[1, 0], [0, 2]]),
    op("BATCH_TO_SPACE_ND", fed(6, 2, 3), [3], [[1, 1]]),
]

CUTS = [
    op("SLICE", fed(4, 5, 6), [1, 0, 2], [2, -1, -1]),
    op("SLICE", fed(4, 5), op("PACK", given(1), 0, axis=0, values_count=2), [2, -1]),
    strided([1, -4, 0], [3, 99, -1], [1, 2, 3]),
    strided([3, 0, -1], [0, 0, -99], [-2, -1, -1], begin_mask=2, end_mask=2),
    strided([-1, 1], [0, 3], [1, 1], shrink_axis_mask=1),
    strided([1, 0, 2], [2, 0, 3], [1, 1, 1], shrink_axis_mask=5, end_mask=2),
    strided([0, 1], [0, 4], [1, 2], ellipsis_mask=1),
    strided([1, 0, 0, 2], [3, 0, 0, 5], [1, 1, 1, 1], ellipsis_mask=2, new_axis_mask=4),
    strided([0, 1], [0, 3], [1, 1], new_axis_mask=1),
    strided([1, 2, 0], [2, 2, 4], [1, 1, 1], offset=True),
    strided([3, 0, 0], [1, 5, 6], [1, 1, 1]),
    op("SPLIT", -1, fed(2, 6), out=[F] * 3, num_splits=3),
    op("SPLIT_V", fed(7, 2), [2, -1, 1], 0, out=[F] * 3, num_splits=3),
    *(op("UNPACK", fed(3, 2, 3), out=[F] * 3, num=3, axis=axis) for axis in (0, -1)),
]

INDEXING = [
    *(op("GATHER", fed(4, 5, 4), ids(2, 3, below=4), axis=axis) for axis in (0, 1, -1)),
    op("GATHER", fed(4, 5), 2, axis=1),
    *(op("GATHER", fed(2, 4, 5, 4), ids(2, 3, below=4), axis=axis, batch_dims=1) for axis in (1, 3)),
    op("GATHER", fed(2, 3, 5), ids(2, 3, 4, below=5), axis=2, batch_dims=-1),
    *(op("GATHER_ND", fed(4, 5, 4), ids(2, 3, depth, below=4)) for depth in (1, 3)),
    op("DYNAMIC_UPDATE_SLICE", fed(4, 5), fed(2, 5, signature=(-1, -1)), given([1, 0], signature=(-1,))),
    op("EMBEDDING_LOOKUP", ids(5, below=4), weights(4, 2, 3), out=F),
    op("SCATTER_ND", given([[1], [3], [1]]), fed(3, 2), [4, 2], out=F),
    op("SPARSE_TO_DENSE", given([[0, 1], [2, 0]]), [3, 2], fed(2), -1.0, out=F, validate_indices=True),
    op("SPARSE_TO_DENSE", given([0, 3]), [5], 2.0, 0.0, out=F, validate_indices=False),
    *(op("DYNAMIC_UPDATE_SLICE", fed(4, 5, 3), fed(4, 2, 3), given(at)) for at in ([0, 1, 0], [2, 9, -1])),
    op("DYNAMIC_UPDATE_SLICE", fed(4, 5), fed(2, 2), given([-3, 2])),
    op("SEGMENT_SUM", fed(5, 2), given([0, 0, 1, 2, 2])),
    *(
        op(kind, fed(5, 2), given([2, 0, -1, 2, 0]), 4)
        for kind in ("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
    ),
    op("WHERE", fed(3, 4, dtype="bool"), out="int64"),
    op("WHERE", given([0.0, 2.0, 0.0, -1.0]), out="int64"),
    op("UNIQUE", given([5, 1, 5, 9, 1, 0]), out=[I32, I32], idx_out_type=2),
]

GENERAL_FORMS = [
    op("STABLEHLO_PAD", fed(3, 4), 0.5, edge_padding_low=[1, -2], edge_padding_high=[-1, 3], interior_padding=[0, 2]),
    op(
        "STABLEHLO_GATHER",
        fed(3, 4, 2),
        given([[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [9, 2]]], "int64"),
        out=Tensor(shape=(2, 3, 2, 2)),
        offset_dims=[2, 3],
        collapsed_slice_dims=[0],
        start_index_map=[1, 0],
        index_vector_dim=2,
        slice_sizes=[1, 2, 2],
    ),
    general_scatter("STABLEHLO_ADD", [[0, 1], [3, 3], [0, 2]]),
    general_scatter("STABLEHLO_MAXIMUM", [[0, 1], [7, 0], [2, 2]]),
    general_scatter(None, [[0, 1], [3, 3], [2, 0]]),
    general_pool("STABLEHLO_ADD", 0.0, [1, 1]),
    general_pool("STABLEHLO_MAXIMUM", 0.5, [2, 1]),
    op("REDUCE_WINDOW", fed(5, 7), 1.0, *(constant(x, "int64") for x in ([2, 3], [1, 2], [2, 1])), reduce_function=2),
]


@pytest.mark.parametrize("outputs", SHAPES + REORDERINGS + CUTS + INDEXING + GENERAL_FORMS, ids=kind_of)
def test_agrees_with_litert(outputs):
    assert_agrees(outputs)
