"""Damaged TFLite files. One seed always gives the same one."""

import contextlib
import io
import math
import struct
import zipfile

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from lissom.formats.tflite.read.registry import REGISTRY
from lissom.formats.tflite.schema import TENSOR_TYPES
from tests.mutation.tflite_seeds import pick, valid_model

INTEGERS = [0, 0, 1, 1, -1, -1, 2, -2, 3, 4, 5, 7, -7, 64, 1000, 65536, 2**24, 2**30, 2**31 - 1, -(2**31)]
WIDE_INTEGERS = [*INTEGERS, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, -1.0, 0.5, 3.0, 1e-44, 1e-20, 1e9, 1e20, 3e38, -3e38, math.inf, -math.inf, math.nan]
LENGTHS = [0, 0, 0, 1, 1, 1, 2, 3, 5, 17, 64, -1, -2, 4096, 2**30, 2**31 - 1]
BUILTINS = [getattr(schema.BuiltinOperator, kind) for kind, found in REGISTRY.importers.items() if not found.custom]


def mutant(seed: int) -> tuple[str, bytes]:
    """What was damaged and how, and the file."""
    rng = np.random.default_rng(seed)
    model = valid_model(rng)
    tree, done = model.tree, []
    code = tree.operatorCodes[tree.subgraphs[0].operators[-1].opcodeIndex]
    kind = code.customCode or next(
        k for k, number in vars(schema.BuiltinOperator).items() if number == code.builtinCode
    )
    if rng.random() < 0.2:
        damage = pick(rng, _OF_BYTES)
        return f"{kind}: {damage.__name__}", bytes(damage(rng, bytearray(model.data)))
    wanted = pick(rng, [1, 1, 1, 2, 2, 3])
    while len(done) < wanted:
        damage = pick(rng, _OF_TREES)
        with contextlib.suppress(_NoTargetError):
            damage(rng, tree)
            done.append(damage.__name__)
    return f"{kind}: {', '.join(done)}", model.data


class _NoTargetError(Exception):
    """The model has nothing that this damage applies to."""


def _one(rng, candidates):
    if not (listed := list(candidates)):
        raise _NoTargetError
    return pick(rng, listed)


def _tensors(tree):
    return [tensor for subgraph in tree.subgraphs for tensor in subgraph.tensors]


def _operators(tree):
    return [operator for subgraph in tree.subgraphs for operator in subgraph.operators]


def _constants(tree):
    """Each tensor that has data, with its buffer."""
    held = [(x, tree.buffers[x.buffer]) for x in _tensors(tree) if 0 < x.buffer < len(tree.buffers)]
    return [(tensor, buffer) for tensor, buffer in held if buffer.data is not None]


def _edited(rng, items, values):
    """A list with one entry changed, dropped or added, or all changed, or none left."""
    items, value = list(() if items is None else items), pick(rng, values)
    at = rng.integers(len(items) or 1)
    before, after = items[:at], items[at + 1 :]
    changed = [*before, value, *after]
    return pick(rng, [*[changed] * 6, before + after, [*items, value], [value] * len(items), items[::-1], []])


def _refit(tree):
    """Give constants the bytes that their shapes ask for, so that the damage gets past the first check."""
    for tensor, buffer in _constants(tree):
        size = math.prod(tensor.shape) * TENSOR_TYPES.get(tensor.type, np.dtype("u1")).itemsize
        if 0 <= size <= 1 << 16 and not tensor.sparsity:
            buffer.data = np.resize(np.asarray(buffer.data, np.uint8), size)


def dims(rng, tree):
    tensor = _one(rng, (x for x in _tensors(tree) if x.shape or x.buffer or rng.random() < 0.3))
    tensor.shape, tensor.shapeSignature = _edited(rng, tensor.shape, LENGTHS), None
    if rng.random() < 0.8:
        _refit(tree)


def one_length_everywhere(rng, tree):
    old, new = _one(rng, (length for x in _tensors(tree) for length in x.shape)), pick(rng, LENGTHS)
    for tensor in _tensors(tree):
        tensor.shape = [new if length == old else length for length in tensor.shape]
    _refit(tree)


def open_dims(rng, tree):
    for tensor in _tensors(tree):
        tensor.shapeSignature = [pick(rng, [length, -1]) for length in tensor.shape]


def dtype(rng, tree):
    chosen, new = _one(rng, _tensors(tree)), int(rng.integers(-1, 21))
    for tensor in pick(rng, [[chosen], *[[x for x in _tensors(tree) if x.type == chosen.type]] * 2]):
        tensor.type = new
    _refit(tree)


def operand(rng, tree):
    tensor, buffer = _one(rng, (each for each in _constants(tree) if each[0].type in (0, 2, 4) and len(each[1].data)))
    kind, values = {0: ("f4", FLOATS), 2: ("i4", INTEGERS), 4: ("i8", WIDE_INTEGERS)}[tensor.type]
    raw, value = np.array(buffer.data, np.uint8), np.array([pick(rng, values)], kind).view(np.uint8)
    at = rng.integers(len(raw)) // len(value) * len(value)
    changed = np.concatenate([raw[:at], value, raw[at + len(value) :]])
    buffer.data = changed if rng.random() < 0.8 else np.resize(value, len(raw))


def role(rng, tree):
    """A constant becomes an input, an input a constant, or anything a variable."""
    main = tree.subgraphs[0]
    index = _one(rng, range(len(main.tensors)))
    tensor = main.tensors[index]
    if rng.random() < 0.2:
        tensor.isVariable = not tensor.isVariable
    elif index in main.inputs:
        main.inputs.remove(index)
        tensor.buffer = len(tree.buffers)
        tree.buffers.append(schema.BufferT(data=rng.integers(0, pick(rng, [1, 2, 256]), 64, np.uint8)))
        _refit(tree)
    else:
        tensor.buffer, main.inputs = 0, [*main.inputs, index]


def buffer_bounds(rng, tree):
    tensor, buffer = _one(rng, _constants(tree))
    match rng.integers(3):
        case 0:
            buffer.data = buffer.data[: rng.integers(len(buffer.data) or 1)]
        case 1:
            buffer.offset, buffer.size = (pick(rng, WIDE_INTEGERS) % 2**64 for _ in range(2))
        case 2:
            tensor.buffer = pick(rng, INTEGERS) % 2**32


def wiring(rng, tree):
    """Indices within range make cycles, and tensors with two writers or none."""
    subgraph = pick(rng, tree.subgraphs)
    owner, side = pick(rng, [subgraph, *subgraph.operators * 3]), pick(rng, ["inputs", "inputs", "outputs"])
    side = "intermediates" if getattr(owner, "intermediates", None) and rng.random() < 0.5 else side
    indices = INTEGERS if rng.random() < 0.2 else range(-1, len(subgraph.tensors))
    setattr(owner, side, _edited(rng, getattr(owner, side), indices))


def order(rng, tree):
    subgraph = _one(rng, (each for each in tree.subgraphs if each.operators))
    subgraph.operators = _edited(rng, subgraph.operators, subgraph.operators)


def opcode(rng, tree):
    if rng.random() < 0.1:
        _one(rng, _operators(tree)).opcodeIndex = pick(rng, INTEGERS) % 2**32
    else:
        code = pick(rng, tree.operatorCodes)
        code.deprecatedBuiltinCode, code.builtinCode = 0, pick(rng, BUILTINS if rng.random() < 0.9 else INTEGERS)


def option(rng, tree):
    """A subgraph's index is an option too, and a small one makes a cycle."""
    table = _one(rng, filter(None, (x.builtinOptions or x.builtinOptions2 for x in _operators(tree))))
    field, old = _one(rng, vars(table).items())
    if isinstance(old, str) or old is None:
        raise _NoTargetError
    numbers = FLOATS if isinstance(old, float) or field == "boundaries" else pick(rng, [INTEGERS] * 3 + [WIDE_INTEGERS])
    new = _edited(rng, old, numbers) if isinstance(old, list) else pick(rng, numbers)
    setattr(table, field, new)
    try:
        table.Pack(schema.flatbuffers.Builder())
    except (TypeError, struct.error):
        setattr(table, field, old)
        raise _NoTargetError from None


def options_table(rng, tree):
    operator = _one(rng, (x for x in _operators(tree) if x.builtinOptions or x.builtinOptions2))
    field = "builtinOptionsType" if operator.builtinOptions else "builtinOptions2Type"
    setattr(operator, field, int(rng.integers(130 if operator.builtinOptions else 25)))


def custom_options(rng, tree):
    operator = _one(rng, (x for x in _operators(tree) if x.customOptions))
    raw = bytearray(operator.customOptions)
    with contextlib.suppress(Exception):
        if rng.random() < 0.7:
            entries = flexbuffers.Loads(raw)
            entries[pick(rng, list(entries))] = pick(rng, pick(rng, [WIDE_INTEGERS, WIDE_INTEGERS, FLOATS]))
            operator.customOptions = list(flexbuffers.Dumps(entries))
            return
    operator.customOptions = list(pick(rng, [truncation, flipped_bytes, flipped_bytes])(rng, raw))


def quantisation(rng, tree):
    tensor = _one(rng, (x for x in _tensors(tree) if x.quantization or rng.random() < 0.1))
    given = tensor.quantization = tensor.quantization or schema.QuantizationParametersT(scale=[0.1], zeroPoint=[0])
    match rng.integers(7):
        case 0 | 1 | 2:
            given.scale = _edited(rng, given.scale, FLOATS)
        case 3:
            given.zeroPoint = _edited(rng, given.zeroPoint, WIDE_INTEGERS)
        case 4 | 5:
            given.quantizedDimension, count = pick(rng, INTEGERS), pick(rng, [len(given.scale), *range(2, 6)])
            given.scale, given.zeroPoint = rng.random(count).tolist(), rng.integers(0, 2, count).tolist()
        case 6:
            tensor.quantization = None


def sparsity(rng, tree):
    given = _one(rng, (x.sparsity for x in _tensors(tree) if x.sparsity and x.sparsity.dimMetadata))
    level = pick(rng, given.dimMetadata)
    match pick(rng, ["traversalOrder", "blockMap", "dimMetadata", "format", "denseSize", *["Segments", "Indices"] * 2]):
        case "traversalOrder" | "blockMap" as field:
            setattr(given, field, _edited(rng, getattr(given, field), INTEGERS))
        case "dimMetadata":
            given.dimMetadata = _edited(rng, given.dimMetadata, given.dimMetadata)
        case "format" | "denseSize" as field:
            setattr(level, field, pick(rng, INTEGERS if field == "denseSize" else [0, 1, 2]))
        case field:
            level = _one(rng, (each for each in given.dimMetadata if each.arraySegments))
            values = _edited(rng, getattr(level, f"array{field}").values, INTEGERS)
            setattr(level, f"array{field}", schema.Int32VectorT(values))
            setattr(level, f"array{field}Type", pick(rng, [1, 1, 1, 1, 0, 2, 3, 9]))


def labels(rng, tree):
    """Signatures, metadata and names."""
    signature, number = tree.signatureDefs[0], pick(rng, INTEGERS) % 2**32
    name = pick(rng, [None, "", "t0", "state:0", "{}{0}%s", '"\n\\\0', b"\xff\xfe", "tflite.signatures"])
    owner, field, value = pick(
        rng,
        [
            (signature, "subgraphIndex", number),
            (signature, "signatureKey", name),
            (_one(rng, signature.inputs + signature.outputs), "tensorIndex", number),
            (tree.metadata[0], "buffer", number),
            (tree.metadata[0], "name", name),
            *[(_one(rng, _tensors(tree)), "name", name)] * 3,
        ],
    )
    setattr(owner, field, value)


def truncation(rng, data):
    return data[: rng.integers(len(data))]


def flipped_bytes(rng, data):
    for at in rng.integers(len(data), size=pick(rng, [1, 1, 2, 4, 16])):
        data[at] = pick(rng, [data[at] ^ 1 << int(rng.integers(8)), 0, 1, 127, 128, 255])
    return data


def huge_length(rng, data):
    """Small words are mostly the lengths of vectors."""
    words = np.frombuffer(data, "<u4", len(data) // 4)
    words[pick(rng, np.flatnonzero((words > 0) & (words < 9)))] = pick(rng, [64, 2**16, 2**28, 2**31 - 1, 2**32 - 1])
    return data


def aliased_offsets(rng, data):
    """Point some offsets at what another one points at."""
    words = np.frombuffer(data, "<u4", len(data) // 4)
    targets = np.arange(len(words)) * 4 + words
    offsets = np.flatnonzero((words > 0) & (words % 4 == 0) & (targets < len(data)))
    for at in rng.choice(offsets, pick(rng, [1, 1, 2, 8])):
        words[at] = (targets[pick(rng, offsets)] - 4 * at) % 2**32
    return data


def damaged_archive(rng, data):
    stream, member = io.BytesIO(), zipfile.ZipInfo("labels.txt")
    method = pick(rng, [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(member, "cat\ndog\n" * 9, method)
    return data + flipped_bytes(rng, bytearray(stream.getvalue()))


_OF_BYTES = [truncation, *[flipped_bytes] * 4, huge_length, aliased_offsets, damaged_archive]
# Those that few models offer a target for are listed more often.
_OF_TREES = [
    *[dims, operand, option, quantisation] * 5,
    *[one_length_everywhere, dtype, wiring] * 3,
    *[open_dims, role, opcode] * 2,
    *[sparsity, custom_options] * 20,
    *(buffer_bounds, order, options_table, labels),
]
