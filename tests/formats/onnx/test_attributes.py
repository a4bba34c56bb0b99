from collections.abc import Sequence
from typing import Literal

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from formats.onnx.models import model
from lissom.errors import ModelError, UnsupportedError
from lissom.formats import read
from lissom.formats.onnx.attributes import Attributes, Int8, Int16, Int32, Int64, ISize, SparseTensor, Subgraph, USize
from lissom.formats.onnx.tensors import TensorReader
from lissom.ir.dtypes import Array, DType
from lissom.ir.guards import OpError

EYE = np.eye(2, dtype=np.float32)
SPARSE_EYE = helper.make_sparse_tensor(
    numpy_helper.from_array(np.ones(2, np.float32)), numpy_helper.from_array(np.array([0, 3])), [2, 2]
)
GRAPH = helper.make_graph([], "body", [], [])


def read_as(annotation, stored):
    return Attributes([helper.make_attribute("a", stored)], TensorReader()).read("a", annotation)


@pytest.mark.parametrize(
    ("annotation", "stored", "expected"),
    [
        (bytes, b"\xff", b"\xff"),
        (str, "é", "é"),
        (bool, 1, True),
        (float, 0.5, 0.5),
        (int, -3, -3),
        (Literal["up", "down"], "down", "down"),
        (DType, TensorProto.INT8, np.dtype(np.int8)),
        (Array, numpy_helper.from_array(EYE), EYE),
        (SparseTensor, SPARSE_EYE, EYE),
        (Subgraph, GRAPH, GRAPH),
    ],
)
def test_each_kind_reads_as_scalar_optional_and_list(annotation, stored, expected):
    np.testing.assert_equal(read_as(annotation, stored), expected)
    np.testing.assert_equal(read_as(annotation | None, stored), expected)
    np.testing.assert_equal(read_as(Sequence[annotation], [stored, stored]), (expected, expected))


@pytest.mark.parametrize(
    ("annotation", "low", "high"),
    [(bool, 0, 1), (Int8, -128, 127), (Int16, -32768, 32767), (Int32, -(2**31), 2**31 - 1)],
)
def test_integers_are_range_checked(annotation, low, high):
    assert read_as(Sequence[annotation], [low, high]) == (low, high)
    for outside in (low - 1, high + 1):
        with pytest.raises(OpError, match=f"attribute 'a': {outside} is out of range"):
            read_as(annotation, outside)


def test_the_widest_integers():
    assert read_as(Int64, -(2**63)) == read_as(ISize, -(2**63)) == -(2**63)
    assert read_as(USize, 2**63 - 1) == 2**63 - 1
    with pytest.raises(OpError, match="usize"):
        read_as(USize, -1)


@pytest.mark.parametrize(
    ("node", "error", "message"),
    [
        ("Concat(x, x)", ModelError, "Concat 'y': attribute 'axis' is required"),
        ("Concat<axis=0.5>(x, x)", ModelError, "Concat 'y': attribute 'axis': expected INT, not FLOAT"),
        ("Gemm<transA=2>(x, x)", ModelError, "Gemm 'y': attribute 'transA': 2 is out of range for a bool"),
        ("Cast<to=99>(x)", ModelError, "Cast 'y': attribute 'to': 99 is not an element type"),
        ('Gelu<approximate="erf">(x)', ModelError, "expected one of 'none', 'tanh', not 'erf'"),
        ("Flatten<axis=0, axis=1>(x)", ModelError, "attribute 'axis' is given twice"),
        ("Relu<leak=0.1>(x)", UnsupportedError, "Relu 'y': attribute 'leak' is not supported"),
        ("Add(x)", ModelError, r"Add 'y': input 1 \(b\) is required"),
        ("Relu(x, x)", ModelError, "Relu 'y': expected at most 1 inputs, not 2"),
    ],
)
def test_errors_name_node_operator_and_attribute(node, error, message):
    with pytest.raises(error, match=message):
        read(model(f"y = {node}", "float[2, 2] x"))
