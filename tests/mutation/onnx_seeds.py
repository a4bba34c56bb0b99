"""Valid models to damage: the onnx package's node tests, and small networks for what those leave out."""

import math
import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

LARGEST_SEED_BYTES = 100_000
HEADER = '<ir_version: 10, opset_import: ["": 21, "local": 1, "com.microsoft": 1]>'


def choose(rng):
    """A name and a model, some of whose inputs have become constants and some of whose sizes are open."""
    name, data, arrays = rng.choice(networks() if rng.random() < 0.3 else rng.choice(_node_tests()))
    model = onnx.ModelProto.FromString(data)
    kept, constant = rng.choice([(1, 1), (1, 1), (1, 1), (1, 0.7), (0, 0.6)])
    is_open = rng.random() < 0.35
    for position, declared in reversed(list(enumerate(model.graph.input))):
        if declared.name in arrays and position >= kept and rng.random() < constant:
            model.graph.initializer.append(onnx.TensorProto.FromString(arrays[declared.name]))
            del model.graph.input[position]
        elif is_open:
            for axis, dim in enumerate(declared.type.tensor_type.shape.dim):
                if rng.random() < 0.4:
                    dim.dim_param = f"n{axis}"
    return name, model


@cache
def networks():
    """Those of onnx_seeds.txt, with random values for their inputs. One named `pruned` is mostly zeros."""
    rng, seeds = np.random.default_rng(0), []
    for text in Path(__file__).with_suffix(".txt").read_text().split("\n\n"):
        model, arrays = onnx.parser.parse_model(HEADER + text), []
        for declared in model.graph.input:
            tensor = declared.type.tensor_type
            shape, dtype = (
                [dim.dim_value for dim in tensor.shape.dim],
                helper.tensor_dtype_to_np_dtype(tensor.elem_type),
            )
            numbers = rng.uniform(0.1, 3, shape) * (rng.random(shape) > 0.9 * declared.name.startswith("pruned"))
            arrays.append(np.asarray(numbers).astype(dtype))
        seeds.append(_seed(model.graph.name, model, arrays))
    return seeds


@cache
def _node_tests():
    """By first operator, so that one with many tests is not chosen more often."""
    families = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    for case in cases:
        arrays = case.data_sets[0][0]
        size = case.model.ByteSize() + sum(4 * math.prod(getattr(x, "shape", ())) for x in arrays)
        if size <= LARGEST_SEED_BYTES:
            family = "expanded" if "_expanded" in case.name else case.model.graph.node[0].op_type
            families[family].append(_seed(case.name.removeprefix("test_"), case.model, arrays))
    return list(families.values())


def _seed(name, model, arrays):
    tensors = {}
    for declared, array in zip(model.graph.input, arrays, strict=False):
        if isinstance(array, np.ndarray | np.generic):
            array = numpy_helper.from_array(np.asarray(array))
        if isinstance(array, onnx.TensorProto) and declared.type.HasField("tensor_type"):
            tensors[declared.name] = (
                array.SerializeToString() + onnx.TensorProto(name=declared.name).SerializeToString()
            )
    return name, model.SerializeToString(), tensors
