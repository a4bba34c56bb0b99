"""Small files that ask for a great deal are refused before they get it."""

import io
import tracemalloc
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import lissom
from formats.tflite.builder import SAME, Model, Subgraph, Tensor, constant, fed, op, variable, weights
from formats.tflite.compare import REFERENCE, assert_agrees
from formats.tflite.test_control import handle, initialiser, repeat
from lissom.formats.request import Request
from lissom.formats.tflite.read.reader import read

MOST_BYTES = 8 << 20
ENDLESS_WINDOW = {"padding": SAME, "stride_h": 1, "stride_w": 1, "filter_height": 1, "filter_width": 2**31 - 1}


def all_zeros(columns):
    """A sparse row with nothing stored."""
    nothing = schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT([0, 0]), 1, schema.Int32VectorT([]))
    sparsity = schema.SparsityParametersT([0, 1], [], [schema.DimensionMetadataT(0, 1), nothing])
    return Tensor(shape=(1, columns), sparsity=sparsity)


def dense_levels(length):
    """A sparse tensor that claims to store every element, and has none."""
    sparsity = schema.SparsityParametersT([0], [], [schema.DimensionMetadataT(0, length)])
    return Tensor("int8", (length,), sparsity=sparsity)


def doubling_calls(depth):
    """Each subgraph calls the next one twice."""
    model = Model(op("STABLEHLO_COMPOSITE", fed(2), decomposition_subgraph_index=1))
    for index in range(2, depth + 1):
        once = op("STABLEHLO_COMPOSITE", fed(2), decomposition_subgraph_index=index)
        model.add(Subgraph([op("STABLEHLO_COMPOSITE", once, decomposition_subgraph_index=index)]))
    model.add(Subgraph([op("NEG", fed(2))]))
    return model


def initialised_with(value):
    first = initialiser(x=value)
    return Model(op("READ_VARIABLE", handle("x"), out=value.dtype), effects=[first])


def peak_while(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


GREEDY = {
    "sparse zeros": (Model(op("ADD_N", *(all_zeros(1 << 21) for _ in range(40)))), "bytes of constants and state"),
    "state": (Model(op("ADD_N", *(variable(1 << 21) for _ in range(40)))), "bytes of constants and state"),
    "dense levels": (Model(op("DENSIFY", dense_levels(1 << 23))), "more elements than it stores"),
    "pool": (Model(op("MAX_POOL_2D", fed(1, 4, 4, 1, signature=(-1, -1, -1, 1)), **ENDLESS_WINDOW)), "a filter of"),
    "axes": (Model(op("FILL", op("FILL", [60000], 1), 0.0, out="float32")), "short list of integers"),
    "initial values": (initialised_with(op("FILL", [1 << 27], 1.0, out="float32")), "bytes of initial values"),
    "initial loop": (initialised_with(repeat(constant(2**31 - 1), lambda turn: [])[0]), "a branch or loop"),
}


@pytest.mark.parametrize("name", GREEDY)
def test_is_refused_in_little_memory(name):
    model, complaint = GREEDY[name]

    def refused():
        with pytest.raises(lissom.LissomError, match=complaint):
            read(model.data, Request())

    assert peak_while(refused) < MOST_BYTES


def test_calls_that_multiply_are_refused():
    with pytest.raises(lissom.ModelError, match="operators once its subgraphs are inlined"):
        read(doubling_calls(30).data, Request())


def test_zeros_are_not_copied_without_end():
    x = all_zeros(1 << 24)
    for _ in range(20):
        x = op("DENSIFY", x)
    with pytest.raises(lissom.ModelError, match="computed at load"):
        read(Model(x).data, Request())


def test_a_resize_is_not_folded_through_a_huge_image():
    data = Model(op("RESIZE_BILINEAR", weights(1, 1, 5000, 1), [5000, 1], align_corners=False)).data
    assert peak_while(lambda: read(data, Request())) < MOST_BYTES


def test_a_constant_is_expanded_once_for_all_calls():
    x, body = fed(1, 1 << 18), Subgraph([op("ADD", fed(1, 1 << 18), all_zeros(1 << 18))])
    for _ in range(40):
        x = op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=1)
    model = Model(x)
    model.add(body)
    assert peak_while(lambda: read(model.data, Request())) < MOST_BYTES


def test_weights_that_are_one_number_repeated_are_not_packed_at_load():
    ones = op("FILL", [2000, 3000], 1.0, out="float32")
    data, loaded = Model(op("FULLY_CONNECTED", fed(1, 3000), ones, None)).data, []
    lissom.load(Model(op("NEG", fed(2))).data, cache=False)
    assert peak_while(lambda: loaded.append(lissom.load(data, cache=False))) < MOST_BYTES
    np.testing.assert_array_equal(loaded[0](np.ones((1, 3000), "float32")), np.full((1, 2000), 3000))


def test_a_transposed_convolution_with_long_strides_gets_no_kernel_for_each_phase():
    inputs, steps = ([1, 200, 200, 2], weights(2, 3, 3, 2), fed(1, 2, 2, 2)), {"stride_h": 100, "stride_w": 100}
    model = Model(op("TRANSPOSE_CONV", *inputs, out="float32", padding=SAME, **steps))
    assert_agrees(model, kernels=REFERENCE)
    assert len(lissom.load(model.data).profile(model.feeds())) < 5


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2], ids=["deflate", "bzip2"])
def test_an_archive_that_understates_its_size_is_not_unpacked(method):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        archive.writestr("labels.txt", bytes(2 * MOST_BYTES))
        archive.getinfo("labels.txt").file_size = 10
    data = Model(op("NEG", fed(2))).data + stream.getvalue()
    assert peak_while(lambda: read(data, Request())) < MOST_BYTES
