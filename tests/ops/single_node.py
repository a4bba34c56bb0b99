"""Models of one ONNX node, run by Lissom and by ONNX Runtime."""

import numpy as np
from onnx import helper, numpy_helper

import lissom
from formats.onnx.models import array, assert_same, onnx_runtime, run


class Fixed:
    """An operand that the model holds as an initializer."""

    def __init__(self, data):
        self.data = array(data)


def single_node(operator, *operands, outputs=1, opset=22, ml_opset=3, domain="", **attributes):
    """The model and its feeds. The first axis of each feed is symbolic; None stands for an operand left out."""
    names = ["" if x is None else f"x{place}" for place, x in enumerate(operands)]
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    feeds = {name: array(x) for name, x in given.items() if not isinstance(x, Fixed)}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]][: x.ndim])
        for name, x in feeds.items()
    ]
    results = [f"y{place}" for place in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        operator,
        inputs,
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x.data, name) for name, x in given.items() if isinstance(x, Fixed)],
    )
    opsets = map(helper.make_opsetid, ("", "com.microsoft", "ai.onnx.ml"), (opset, 1, ml_opset))
    return helper.make_model(graph, ir_version=10, opset_imports=list(opsets)), feeds


def compiled(*arguments, **attributes):
    proto, feeds = single_node(*arguments, **attributes)
    return list(lissom.load(proto, threads=1, fallback=False).run(feeds).values())


def interpreted(*arguments, **attributes):
    proto, feeds = single_node(*arguments, **attributes)
    return run(proto, **feeds)


def agrees(*arguments, by=interpreted, **attributes):
    proto, feeds = single_node(*arguments, **attributes)
    assert_same(by(*arguments, **attributes), onnx_runtime(proto, **feeds))


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)
