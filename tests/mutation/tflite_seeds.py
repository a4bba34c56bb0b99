"""Small valid TFLite models to damage: those that the reader's tests compare with LiteRT, and a few more."""

import copy
import struct

from ai_edge_litert import schema_py_generated as schema

from formats.tflite import drawn
from formats.tflite import test_arithmetic as arithmetic
from formats.tflite import test_control as control
from formats.tflite import test_detection as detection
from formats.tflite import test_files as files
from formats.tflite import test_layers as layers
from formats.tflite import test_movement as movement
from formats.tflite import test_quantized as quantized
from formats.tflite import test_recurrent as recurrent
from formats.tflite.builder import RELU, SAME, Model, Tensor, fed, op, weights

F, I32 = "float32", "int32"
STEPS = {"padding": SAME, "stride_h": 1, "stride_w": 1}
SPARSE_LAYOUTS = [
    ([0, 1], (1, 1), [1]),
    ([1, 0], (1, 1), [0, 1]),
    ([0, 1, 2], (1, 4), [1]),
    ([1, 0, 3, 2], (3, 2), [1]),
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _among(*lists):
    outputs = [each for listed in lists for each in listed]
    return lambda rng: pick(rng, outputs)


def _drawn(rng):
    make, dtypes = pick(rng, list(drawn.CASES.values()))
    return make(drawn.Draw(pick(rng, dtypes), rng.integers(99)))


def _sparse(rng):
    stored = files.sparse(files.pruned(pick(rng, [F, "float16"])), *pick(rng, SPARSE_LAYOUTS))
    dense = op("DENSIFY", stored)
    return op("FULLY_CONNECTED", fed(3, 8), dense if stored.dtype == F else op("DEQUANTIZE", dense, out=F), None)


def _network(rng):
    if rng.random() < 0.5:
        return files.network()
    x = op("CONV_2D", op("PAD", fed(1, 5, 5, 3), [[0, 0], [1, 1], [1, 1], [0, 0]]), weights(4, 3, 3, 3), None, **STEPS)
    y = op("DEPTHWISE_CONV_2D", x, weights(1, 3, 3, 4), weights(4), fused_activation_function=RELU, **STEPS)
    pooled = op("AVERAGE_POOL_2D", op("ADD", x, y), filter_height=2, filter_width=2, **STEPS)
    features = op("MEAN", pooled, [1, 2], keep_dims=False)
    return op("SOFTMAX", op("FULLY_CONNECTED", features, weights(5, 4), weights(5)), beta=1.0)


def _control(rng):
    def step(turn, x, matrix):
        return [op("TANH", op("FULLY_CONNECTED", x, matrix, None)), matrix]

    match rng.integers(4):
        case 0:
            arms = (lambda a, b, kind=kind: [op(kind, a, b)] for kind in ("ADD", "MUL"))
            return control.either(control.coin(), *arms, fed(2, 3), weights(2, 3))
        case 1:
            return control.repeat(op("MINIMUM", control.turns(), 3), step, fed(2, 3), weights(3, 3))
        case 2:
            body = control.function(lambda x: [op("MUL", op("TANH", x), x)], fed(2, 3))
            return op("STABLEHLO_COMPOSITE", fed(2, 3), name="example.gate", decomposition_subgraph_index=body)
    return control.delay_line()


def _custom(rng):
    boxes = fed(30, 4), fed(30), 5, 0.25, 0.2
    match rng.integers(6):
        case 0 | 1:
            return detection.detector(nms_score_threshold=0.1, use_regular_nms=bool(rng.integers(2)))
        case 2:
            inputs, options = (fed(1, 4, 3, 2), weights(5, 2, 2, 2), weights(5)), struct.pack("<3i", 1, 2, 2)
            return op("Convolution2DTransposeBias", *inputs, custom=options, out=Tensor(shape=(1, 8, 6, 5)))
        case 3:
            return op("NON_MAX_SUPPRESSION_V4", *boxes, out=[I32, I32])
        case 4:
            return op("NON_MAX_SUPPRESSION_V5", *boxes, 0.5, out=[I32, F, I32])
    kind = pick(rng, ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"])
    return op(kind, fed(2, 4), 3, out=I32, seed=1) if kind == "MULTINOMIAL" else op(kind, [2, 3], out=F, seed=1)


_MOVEMENT = _among(movement.SHAPES, movement.REORDERINGS, movement.CUTS, movement.INDEXING, movement.GENERAL_FORMS)
_FAMILIES = [
    *[_among(arithmetic.POINTWISE, arithmetic.CONVERSIONS, arithmetic.REDUCTIONS)] * 3,
    *[_MOVEMENT] * 4,
    *[_among(layers.LAYERS)] * 2,
    *[_among(quantized.ARITHMETIC, quantized.EXACT, quantized.HYBRID)] * 2,
    _among(movement.GENERAL_FORMS),
    _among(recurrent.LAYERS),
    *(_drawn, _sparse, _network, _control, _control, _custom),
]


def valid_model(rng):
    """A file as objects, free to edit, with a signature and metadata."""
    made = pick(rng, _FAMILIES)(rng)
    model = made if isinstance(made, Model) else Model(made)
    tree = model.tree = copy.deepcopy(model.tree)
    main = tree.subgraphs[0]
    # Operands whose values matter are more use as constants, which can be damaged.
    for index, tensor in zip(list(main.inputs), model.inputs.values(), strict=True):
        if tensor.array is not None and rng.random() < 0.6:
            main.inputs.remove(index)
            main.tensors[index].buffer = len(tree.buffers)
            tree.buffers.append(schema.BufferT(data=list(tensor.array.tobytes())))
    sides = ([schema.TensorMapT(f"alias{index}", index) for index in side] for side in (main.inputs, main.outputs))
    tree.signatureDefs = [schema.SignatureDefT(*sides, "serving_default", 0)]
    tree.metadata = [schema.MetadataT("author", len(tree.buffers))]
    tree.buffers.append(schema.BufferT(data=list(b"nobody")))
    return model
