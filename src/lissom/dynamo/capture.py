"""Turning one of Dynamo's graphs into an ONNX model whose inputs include its weights.

Tensors cross with their axes in the order of their memory, so channels_last and transposed ones are not copied.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar, is_symbolic

from lissom.dynamo.outputs import Outputs, example
from lissom.dynamo.tensors import Order
from lissom.errors import UnsupportedError
from lissom.formats.pytorch.exporting import quietly, translate
from lissom.formats.pytorch.refusals import calls

_ASSERTIONS = (torch._assert_async, torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg)


@dataclass(frozen=True)
class Input:
    name: str
    # Which of a call's arguments it is.
    place: int
    # None for an integer.
    order: Order | None
    is_weight: bool


@dataclass(frozen=True)
class Capture:
    # None if there is nothing to compute.
    onnx: bytes | None
    inputs: list[Input]
    # The tensors that the graph holds itself. They follow a call's arguments.
    attributes: list[Any]
    # The dtype and order of each computed tensor.
    computed: list[tuple[Any, Order]]
    outputs: Outputs


def capture(module: Any) -> Capture:
    """Translate a graph, or raise an `UnsupportedError` that says why it must run in PyTorch."""
    graph = copy.deepcopy(module.graph)
    attributes = _lift_attributes(graph, module)
    arguments, (results,) = graph.find_nodes(op="placeholder"), graph.output_node().args
    _check_graph(graph, arguments, results)
    outputs = Outputs(arguments, results, [node.args[0] for node in graph.nodes if node.target in _ASSERTIONS])
    graph.output_node().args = (tuple(outputs.computed),)
    _fix_floats(graph)
    _measure_sizes(graph, arguments)
    used = [node for node in arguments if node.users]
    for node in set(arguments) - set(used):
        graph.erase_node(node)
    tables, computed = {node for node in used if _is_table(node)}, [*map(example, outputs.computed)]
    exported = _export(torch.fx.GraphModule(module, graph), [*map(example, used)], computed)
    inputs = [
        Input(declared.name, arguments.index(node), _order(example(node)), _is_weight(node) and node not in tables)
        for node, declared in zip(used, exported.model.graph.inputs, strict=True)
    ]
    onnx = exported.model_proto.SerializeToString() if computed else None
    return Capture(onnx, inputs, attributes, [(x.dtype, _order(x) or ()) for x in computed], outputs)


def _check_graph(graph: Any, arguments: Sequence[Any], results: Sequence[Any]) -> None:
    tensors = [x for x in map(example, [*arguments, *results]) if isinstance(x, torch.Tensor)]
    # Without gradients, an argument or a view of one may still say that it requires them.
    made = [example(node) for node in results if node not in arguments and isinstance(example(node), torch.Tensor)]
    if any(x.requires_grad and (x.grad_fn or not x._is_view()) for x in made):
        raise UnsupportedError("it needs gradients; for inference, call it under torch.no_grad()")
    for x in tensors:
        if x.device.type != "cpu" or x.layout is not torch.strided or x.is_complex() or x.is_neg() or x.is_nested:
            raise UnsupportedError("it takes or gives a tensor that is not dense, real and on the CPU")
    for node in arguments:
        if not isinstance(example(node), torch._subclasses.FakeTensor | torch.SymInt):
            raise UnsupportedError(f"its argument {node.name!r} is neither a plain tensor nor an integer")
    # A module's weights would be copied into the model unwatched.
    if any(node.op == "call_module" for node in graph.nodes):
        raise UnsupportedError("it calls a module that Dynamo has not traced")


def _lift_attributes(graph: Any, module: Any) -> list[Any]:
    """Make further arguments of the graph's own tensors. Dynamo keeps weights so if Inductor's freezing is on."""
    attributes = []
    for node in graph.find_nodes(op="get_attr"):
        if isinstance(tensor := attrgetter(node.target)(module), torch.Tensor):
            with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
                argument = graph.placeholder(f"{node.name}_lifted")
            argument.meta = node.meta | {"tensor_dict": {"_dynamo_static_input_type": "guarded"}}
            node.replace_all_uses_with(argument)
            graph.erase_node(node)
            attributes.append(tensor)
    return attributes


def _fix_floats(graph: Any) -> None:
    """Have Dynamo guard the Python floats that it passes as tensors. ONNX wants most of them as attributes."""
    for node in graph.find_nodes(op="call_method", target="item"):
        if isinstance(value := example(node), torch.SymFloat) and value.node.has_hint():
            node.op, node.target, node.args = "call_function", float, (guard_scalar(value),)


def _measure_sizes(graph: Any, arguments: Sequence[Any]) -> None:
    """Take integer arguments from the tensors whose sizes they are, so that the compiler knows them for that."""
    sizes = {
        size.node.expr: (node, axis)
        for node in arguments
        for axis, size in enumerate(getattr(example(node), "shape", ()))
        if is_symbolic(size)
    }
    for node in arguments:
        if node.users and isinstance(value := example(node), torch.SymInt) and value.node.expr in sizes:
            with graph.inserting_after(arguments[-1]):
                node.replace_all_uses_with(graph.call_method("size", sizes[value.node.expr]))


def _is_weight(node: Any) -> bool:
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(is_static) and not any(map(is_symbolic, example(node).shape))


def _is_table(node: Any) -> bool:
    """Whether only embeddings read this tensor. It gains nothing as a constant, and would take long to watch."""
    return all(user.target in (torch.nn.functional.embedding, torch.embedding) for user in node.users)


def _order(value: Any) -> Order | None:
    if not isinstance(value, torch.Tensor):
        return None
    strides = [_hint(stride) for stride in value.stride()]
    if None in strides:
        return tuple(range(value.dim()))
    # Axes of length 1 or stride 0 may go anywhere, and stay where they are.
    free = [axis for axis, size in enumerate(value.shape) if _hint(size) == 1 or not strides[axis]]
    others = iter(sorted(set(range(value.dim())).difference(free), key=lambda axis: -strides[axis]))
    return tuple(axis if axis in free else next(others) for axis in range(value.dim()))


def _hint(size: Any) -> Any:
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _permuted(value: Any, order: Order | None) -> Any:
    return value if order is None or list(order) == sorted(order) else value.permute(order)


class _InMemoryOrder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        super().__init__()
        self.module = module
        self.inputs = [order and sorted(range(len(order)), key=order.__getitem__) for order in map(_order, inputs)]
        self.outputs = [*map(_order, outputs)]

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.is_inference_mode_enabled()
        results = self.module(*map(_permuted, inputs, self.inputs))
        if modes != (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.is_inference_mode_enabled()):
            raise UnsupportedError("it switches gradients or autocast for its caller")
        return tuple(map(_permuted, results, self.outputs))


def _export(module: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """The `ONNXProgram` of a graph with Dynamo's examples as its inputs and outputs."""
    samples, dynamic, auto = [], [], torch.export.Dim.AUTO
    for value, sizes in zip(inputs, given := [*map(_sizes, inputs)], strict=True):
        if isinstance(value, torch.Tensor):
            samples.append(torch.empty([*map(_hint, sizes)], dtype=value.dtype, device="cpu"))
            dynamic.append({axis: auto for axis, size in enumerate(sizes) if is_symbolic(size)})
        else:
            samples.append(_hint(value))
            dynamic.append(auto)
    wrapped = _InMemoryOrder(module, inputs, outputs)
    # Tracing runs the graph's own switches, so the mode is put back.
    with torch._guards.tracing(None), torch.set_grad_enabled(torch.is_grad_enabled()), quietly():
        program = torch.export.export(wrapped, tuple(samples), dynamic_shapes={"inputs": tuple(dynamic)})
        _check_operators(program)
        exported = translate(program, "it")
    if exported.exported_program.graph_signature.user_inputs_to_mutate:
        raise UnsupportedError("it changes its inputs or buffers; if it is a module, did you call eval()?")
    _share_guards(exported.exported_program, given)
    return exported


def _sizes(value: Any) -> list[Any]:
    return [value] if (order := _order(value)) is None else [value.shape[axis] for axis in order]


def _check_operators(program: Any) -> None:
    for operator, given in calls(program):
        is_off = given.get("train", True) is False or given.get("training", True) is False
        is_off |= "attention" in operator.name() and not given.get("dropout_p")
        is_off |= "dropout" in operator.name() and given.get("p") == 0
        if torch.Tag.nondeterministic_seeded in operator.tags and not is_off:
            raise UnsupportedError(f"it draws random numbers in {operator}; if it is a module, did you call eval()?")
        if "as_strided" in operator.name():
            raise UnsupportedError(f"{operator} depends on how tensors lie in memory")


def _share_guards(program: Any, given: Sequence[Sequence[Any]]) -> None:
    """Have Dynamo check what the export assumed about sizes. Evaluating a condition on its symbols does that."""
    values = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")][-len(given) :]
    traced = [size for value in values for size in getattr(value, "shape", [value])]
    pairs = [(ours, theirs) for ours, theirs in zip(traced, chain(*given), strict=True) if is_symbolic(theirs)]
    if open_sizes := [pair for pair in pairs if isinstance(pair[0], torch.SymInt)]:
        ours, theirs = zip(*open_sizes, strict=True)
        if not ours[0].node.shape_env.evaluate_guards_for_args(ours, theirs):
            raise UnsupportedError("its export does not hold for its own sizes")
    for ours, theirs in pairs:
        if not isinstance(ours, torch.SymInt):
            guard_scalar(theirs)
