"""Damaged ONNX files, each decided by a seed. A mutation returns something true if it found a thing to damage."""

import math
import random

import numpy as np
import onnx
import onnx.reference.ops.aionnxml  # Slow to import, so that no child should have to.
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tests.mutation import onnx_seeds
from tests.mutation.trial import DATA_FILE, DATA_FILE_BYTES

INTEGERS = (0, 0, 1, -1, -1, 2, -2, 3, 5, -7, 17, 65, 1000, 1 << 16, 10**6, -(10**6), 10**8, 2**31 - 1, 2**31, -(2**31))
INTEGERS += (2**32 + 1, 1 << 40, 1 << 62, 2**63 - 1, -(2**63))
FLOATS = (0.0, -0.0, -1.0, 0.5, 1e-3, 1e-30, 1e-45, 1e3, 1e6, 1e10, 1e30, -1e30, np.inf, -np.inf, np.nan)
WORDS = (
    b"",
    b"\xff\xfe",
    b"SAME_LOWER",
    b"VALID",
    b"reflect",
    b"wrap",
    b"cubic",
    b"reverse",
    b"max",
    b"...i,ii->",
    b"{}",
)
DTYPES = (
    *sorted(helper.get_all_tensor_dtypes()),
    0,
    99,
    *[TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING] * 2,
)
MUTATIONS = []


def mutant(seed):
    rng = random.Random(seed)
    name, model = onnx_seeds.choose(rng)
    if (chance := rng.random()) < 0.15:
        damage = truncated if chance < 0.02 else flipped_bytes
        return f"{name}, {damage.__name__}", bytes(damage(rng, bytearray(model.SerializeToString())))
    names, wanted = [], rng.choice([1, 1, 1, 1, 2, 2, 3])
    while len(names) < wanted:
        mutation = rng.choice(MUTATIONS)
        if mutation(rng, model):
            names.append(mutation.__name__)
    return f"{name}, {' and '.join(names)}", model.SerializeToString()


def truncated(rng, data):
    return data[: rng.randrange(len(data))]


def flipped_bytes(rng, data):
    # The nodes come first and the declarations last. Most of what lies between is weights.
    for _ in range(rng.choice([1, 1, 2, 4])):
        data[rng.randrange(min(len(data), 400)) * rng.choice([1, -1])] ^= rng.choice([1 << rng.randrange(8), 255])
    return data


def mutation(weight, targets):
    """Register a function that damages one of the things that `targets` finds in a model."""

    def register(damage):
        def mutate(rng, model):
            found = list(targets(model))
            return bool(found) and damage(rng, model, rng.choice(found)) is not False

        mutate.__name__ = damage.__name__
        MUTATIONS.extend([mutate] * weight)

    return register


def nodes(model):
    found = [node for owner in (model.graph, *model.functions) for node in owner.node]
    for node in found:
        found += [inner for attribute in node.attribute for inner in attribute.g.node]
    return found


def attributes(model):
    return [attribute for node in nodes(model) for attribute in node.attribute]


def tensors(model):
    return [*model.graph.initializer, *(attribute.t for attribute in attributes(model) if attribute.HasField("t"))]


def intact_tensors(model):
    return [tensor for tensor in tensors(model) if _array(tensor) is not None]


def inputs(model):
    return [x.type.tensor_type for x in model.graph.input if x.type.HasField("tensor_type")]


@mutation(6, inputs)
def wrong_input_dims(rng, model, declared):
    shape = _other_list(rng, [dim.dim_value for dim in declared.shape.dim], INTEGERS)
    declared.shape.CopyFrom(helper.make_tensor_type_proto(1, shape).tensor_type.shape)


@mutation(3, inputs)
def wrong_input_dtype(rng, model, declared):
    declared.elem_type = rng.choice(DTYPES)


@mutation(6, inputs)
def wrong_dtype_throughout(rng, model, declared):
    old, new = declared.elem_type, rng.choice(sorted(helper.get_all_tensor_dtypes()))
    for other in inputs(model):
        other.elem_type = new if other.elem_type == old else other.elem_type
    for tensor in intact_tensors(model):
        if tensor.data_type == old:
            _store(tensor, _array(tensor), new)


@mutation(12, lambda model: [dim.dim_value for declared in inputs(model) for dim in declared.shape.dim])
def resized_throughout(rng, model, old):
    """This keeps the model consistent, so that it reaches the compiler. Vast constants are made by an Expand."""
    new = rng.choice([0, 0, 0, 1, 1, 2, 3, 7, 33, 1000, 1 << 16, 10**8, 1 << 33])
    for dim in (dim for declared in inputs(model) for dim in declared.shape.dim if dim.dim_value == old):
        dim.dim_value = new
    for tensor in model.graph.initializer[:]:
        if old not in tensor.dims or (array := _array(tensor)) is None or not array.size:
            continue
        name, shape = tensor.name, [new if dim == old else dim for dim in tensor.dims]
        is_vast = math.prod(max(dim, 1) for dim in shape) > 10**5
        _store(tensor, np.resize(array, () if is_vast else shape), tensor.data_type)
        if is_vast:
            tensor.name += " fill"
            model.graph.initializer.append(numpy_helper.from_array(np.array(shape), f"{name} shape"))
            model.graph.node.append(helper.make_node("Expand", [tensor.name, f"{name} shape"], [name]))


@mutation(2, tensors)
def wrong_tensor_header(rng, model, tensor):
    if rng.random() < 0.5:
        tensor.dims[:] = _other_list(rng, tensor.dims, INTEGERS)
    else:
        tensor.data_type = rng.choice(DTYPES)


@mutation(1, tensors)
def short_buffer(rng, model, tensor):
    tensor.raw_data = tensor.raw_data[: rng.randint(0, len(tensor.raw_data))][:-1]


@mutation(6, intact_tensors)
def reshaped_constant(rng, model, tensor):
    shape = [abs(dim) for dim in _other_list(rng, tensor.dims, (0, 1, 2, 3, 7))][:40]
    if math.prod(max(dim, 1) for dim in shape) > 10**5 or not _array(tensor).size:
        return False
    return _store(tensor, np.resize(_array(tensor), shape), tensor.data_type)


@mutation(3, intact_tensors)
def retyped_constant(rng, model, tensor):
    _store(tensor, _array(tensor), rng.choice(sorted(helper.get_all_tensor_dtypes())))


@mutation(12, intact_tensors)
def absurd_constant(rng, model, tensor):
    array = _array(tensor)
    number = rng.choice(INTEGERS if array.dtype.kind in "iub" else FLOATS)
    array = array.astype(object)
    array[np.unravel_index(rng.randrange(array.size), array.shape) if array.size and rng.random() < 0.7 else ...] = (
        number
    )
    _store(tensor, np.array(array.tolist()).reshape(array.shape), tensor.data_type)


@mutation(12, attributes)
def absurd_attribute(rng, model, attribute):
    if rng.random() < 0.08:
        attribute.type = rng.choice(AttributeProto.AttributeType.values())
    _spoil(rng, attribute)


@mutation(6, nodes)
def added_attribute(rng, model, node):
    known = (
        onnx.defs.get_schema(node.op_type, node.domain).attributes if onnx.defs.has(node.op_type, node.domain) else {}
    )
    if not (absent := sorted(known.keys() - {attribute.name for attribute in node.attribute})):
        return False
    name = rng.choice(absent)
    attribute = node.attribute.add(name=name, type=int(known[name].type))
    if attribute.type == AttributeProto.INTS:
        attribute.ints[:] = [1] * (4 if name == "pads" else 2)
    return _spoil(rng, attribute)


@mutation(1, lambda model: [node for node in nodes(model) if node.attribute])
def missing_attribute(rng, model, node):
    del node.attribute[rng.randrange(len(node.attribute))]


@mutation(4, nodes)
def bad_reference(rng, model, node):
    """Among the names are those of the node's own results and of later ones, which make cycles."""
    names = ["", "nowhere", *(name for other in nodes(model) for name in (*other.input, *other.output))]
    references = rng.choice([node.input, node.input, node.output])
    place = rng.randint(0, len(references))
    references[:] = [*references[:place], *rng.sample(names, rng.choice([0, 1, 1])), *references[place + 1 :]]


@mutation(3, nodes)
def other_operator(rng, model, node):
    schema = rng.choice(sorted(onnx.defs.get_all_schemas(), key=lambda schema: schema.name))
    if schema.min_input > len(node.input):
        return False
    node.op_type, node.domain = schema.name, schema.domain
    return node.ClearField("attribute")


@mutation(2, lambda model: model.opset_import)
def wrong_opset(rng, model, opset):
    opset.version = rng.choice([*range(1, 20), 0, -1, 1000, 1 << 40])


@mutation(2, lambda model: [tensor for tensor in model.graph.initializer if _array(tensor) is not None])
def bad_sparse_tensor(rng, model, tensor):
    array, values = _array(tensor), TensorProto(name=tensor.name)
    places, shape = np.flatnonzero(array.astype(bool)), list(array.shape)
    _store(values, array.ravel()[places], tensor.data_type)
    indices = np.argwhere(array.astype(bool)) if rng.random() < 0.5 else places
    if (chance := rng.random()) < 0.4 and indices.size:
        indices.flat[rng.randrange(indices.size)] = rng.choice(INTEGERS)
    elif chance < 0.8:
        shape = _other_list(rng, shape, INTEGERS)
    else:
        indices = rng.choice([indices[1:], indices[::-1], indices.astype(np.float32), indices[None]])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), shape))
    model.graph.initializer.remove(tensor)


@mutation(1, tensors)
def bad_external_data(rng, model, tensor):
    places = [DATA_FILE] * 6 + ["missing.bin", f"../{DATA_FILE}", "/nowhere/data.bin", "", ".", "a\0b", "x" * 5000]
    numbers = [0, 0, 1, DATA_FILE_BYTES - 1, len(tensor.raw_data), -1, 1 << 63, "many"]
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=rng.choice(places))
    for key in rng.sample(["offset", "length"], rng.randint(0, 2)):
        tensor.external_data.add(key=key, value=str(rng.choice(numbers)))


@mutation(1, lambda model: model.graph.node)
def buried_in_functions(rng, model, node):
    """Each function calls the next once or twice. The last may call the first."""
    depth, calls = rng.choice([(1, 1), (3, 2), (30, 1), (40, 2), (200, 1)])
    operands, results = sorted(set(node.input) - {""}), list(node.output)

    def call(level, suffix=""):
        return helper.make_node(f"F{level}", operands, [name + suffix for name in results], domain="buried")

    for level in range(depth):
        body = [call(level + 1)] if level < depth - 1 else [rng.choice([node, node, call(0)])]
        if calls == 2 and results:
            body = [call(level + 1, "'"), call(level + 1, "''")] if level < depth - 1 else body
            body += [helper.make_node("Add", [f"{x}'", f"{x}''"], [x]) for x in results if level < depth - 1]
        model.functions.append(helper.make_function("buried", f"F{level}", operands, results, body, model.opset_import))
    node.CopyFrom(call(0))


@mutation(1, lambda model: model.graph.node)
def buried_in_control_flow(rng, model, node):
    # Twice would be too deep for protobuf to build.
    if any(tensor.name == "once" for tensor in model.graph.initializer):
        return False
    results, inner = [helper.make_empty_tensor_value_info(name) for name in node.output], node
    kind = rng.choice(["If", "Loop"])
    for _ in range(rng.choice([1, 2, 8, 20])):
        if kind == "If":
            other = helper.make_graph([node], "else", [], results)
            arms = {"then_branch": helper.make_graph([inner], "then", [], results), "else_branch": other}
            inner = helper.make_node("If", ["yes"], node.output, **arms)
        else:
            turn, going = map(helper.make_empty_tensor_value_info, ["turn", "going"])
            body = helper.make_graph([inner], "body", [turn, going], [going, *results])
            inner = helper.make_node("Loop", ["once", "yes"], node.output, body=body)
    node.CopyFrom(inner)
    model.graph.initializer.extend(map(numpy_helper.from_array, [np.array(True), np.array(1)], ["yes", "once"]))
    return True


def _other_list(rng, items, choices):
    items, chance = list(items), rng.random()
    if chance < 0.55 and items:
        place = rng.randrange(len(items))
        near = items[place] + rng.choice([-1, 1]) if abs(items[place]) < 1 << 62 else 0
        items[place] = near if rng.random() < 0.25 else rng.choice(choices)
        return items
    extra = rng.choice(choices)
    return rng.choice(
        [[], items[1:], items[:-1], items[::-1], [*items, extra], [1, *items], [extra] * len(items), [1] * 70]
    )


def _spoil(rng, attribute):
    match attribute.type:
        case AttributeProto.INT:
            attribute.i = rng.choice(INTEGERS)
        case AttributeProto.FLOAT:
            attribute.f = rng.choice(FLOATS)
        case AttributeProto.STRING:
            attribute.s = rng.choice([*WORDS, attribute.s[1:], attribute.s * 2])
        case AttributeProto.INTS:
            attribute.ints[:] = _other_list(rng, attribute.ints, INTEGERS)
        case AttributeProto.FLOATS:
            attribute.floats[:] = _other_list(rng, attribute.floats, FLOATS)
        case AttributeProto.STRINGS:
            attribute.strings[:] = [*attribute.strings[1:], *rng.sample(WORDS, rng.randint(0, 2))]
        case AttributeProto.GRAPH:
            del rng.choice([attribute.g.input, attribute.g.output, attribute.g.node])[-1:]


def _array(tensor):
    """None if an earlier mutation has spoilt the tensor."""
    if tensor.data_location == TensorProto.EXTERNAL or len(tensor.dims) > 32 or max(tensor.dims, default=0) > 10**5:
        return None
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, MemoryError):
        return None


def _store(tensor, array, code):
    if code == TensorProto.STRING:
        array = np.full(array.shape, "1", object)
    else:
        with np.errstate(all="ignore"):
            numbers = np.ones(array.shape) if array.dtype.hasobject else array
            numbers = numbers if numbers.dtype.kind in "iub" else np.real(numbers).astype(np.float32)
            dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
            array = numbers.astype(dtype if dtype.kind in "iub" else np.float32).astype(dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
