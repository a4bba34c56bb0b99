"""From an `ExportedProgram` to an ONNX model and its external data, in memory."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import math
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from lissom.errors import UnsupportedError
from lissom.formats.files import MAPPED_BYTES
from lissom.formats.onnx.metadata import SIZE_CONDITIONS, SIZE_RANGES
from lissom.formats.pytorch.corrections import TRANSLATIONS, restore_bytes
from lissom.formats.pytorch.refusals import refuse_mistranslations

_LOCATION, _ALIGNMENT = "weights", 64
# PyTorch traces with global state, and its loggers and warnings are the process's.
_exporting = threading.RLock()


def to_onnx(program: Any, guards: Sequence[str], name: str) -> tuple[bytes, dict[str, bytes]]:
    """A serialised model, and its external data by location. `guards` are the program's conditions on sizes."""
    exported = translate(program, name)
    signature = exported.exported_program.graph_signature
    if changed := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise UnsupportedError(f"{name} changes its own {changed[0]!r} in each call; was it exported without eval()?")
    graph = exported.model.graph
    graph.metadata_props[SIZE_RANGES] = json.dumps(_size_ranges(program))
    graph.metadata_props[SIZE_CONDITIONS] = json.dumps(_size_conditions(program, guards))
    _name_interface(graph, program)
    beside = _move_weights_out(graph)
    return exported.model_proto.SerializeToString(), beside


def translate(program: Any, name: str) -> Any:
    """PyTorch's `ONNXProgram`, not optimised: Lissom's own passes are quicker, and keep to its rules for rounding."""
    try:
        with quietly():
            exported = torch.onnx.export(program, optimize=False, verbose=False, custom_translation_table=TRANSLATIONS)
    except torch.onnx.OnnxExporterError as error:
        raise UnsupportedError(f"PyTorch cannot export {name} to ONNX: {root_cause(error)}") from error
    refuse_mistranslations(exported.exported_program, name)
    restore_bytes(exported.model.graph)
    return exported


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide PyTorch's remarks on steps that the user did not ask for, such as that torchvision is not installed."""
    with _exporting, warnings.catch_warnings(action="ignore"):
        logger = logging.getLogger("torch.onnx")
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.setLevel(level)


def root_cause(error: BaseException) -> str:
    """The first line of the innermost error. PyTorch wraps it in pages of advice."""
    return root_cause(error.__cause__) if error.__cause__ else str(error).strip().partition("\n")[0] or repr(error)


def _size_ranges(program: Any) -> dict[str, tuple[int, int | None]]:
    """The sizes for which the trace is valid, by their names. As in PyTorch, a lower bound of 2 or less is none."""
    bounds = {str(size): (float(x.lower), float(x.upper)) for size, x in program.range_constraints.items()}
    return {
        size: (int(least) if least > 2 else 0, int(most) if math.isfinite(most) else None)
        for size, (least, most) in bounds.items()
    }


def _size_conditions(program: Any, guards: Sequence[str]) -> list[str]:
    """Guards with each size spelled by its input's name and its axis: `L['pair'][0].size()[2]` becomes `pair_0[2]`."""
    names = [x.arg.name for x in program.graph_signature.input_specs if x.kind is InputKind.USER_INPUT]
    known: dict[str, str] = {f"flat_args_{place}": name for place, name in enumerate(names)}

    def name_of(size: re.Match[str]) -> str:
        name = "_".join(re.findall(r"\w+", size[1])).lower()
        return known.get(name, name)

    return [re.sub(r"\bL((?:\[[^]]*\]|\.\w+)+)\.size\(\)", name_of, guard) for guard in dict.fromkeys(guards)]


def _name_interface(graph: Any, program: Any) -> None:
    """Name inputs as the program does, and outputs by their keys or places in its result."""
    signature = program.graph_signature
    arguments = [x.arg for x in signature.input_specs if x.kind is InputKind.USER_INPUT]
    results = [x.arg for x in signature.output_specs if x.kind is OutputKind.USER_OUTPUT]
    leaves = zip(_paths(program.call_spec.out_spec), results, strict=True)
    paths = [path for path, result in leaves if not isinstance(result, ConstantArgument)]
    names = [x.name for x in arguments if not isinstance(x, ConstantArgument)]
    for path in paths:
        name = "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))
        while name in names:
            name += "_"
        names.append(name)
    # A result may also be an input, or another result.
    for index, result in enumerate(graph.outputs):
        graph.outputs[index] = output = ir.Value(type=result.type, shape=result.shape)
        graph.append(ir.node("Identity", [result], outputs=[output]))
    for value in [*graph.initializers.values(), *(x for node in graph.all_nodes() for x in node.outputs)]:
        if value.name in names:
            value.name += "/inner"
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name


def _paths(tree: Any) -> Iterator[tuple[str | int, ...]]:
    """The keys or indices that lead to each leaf of a `TreeSpec`."""
    if tree.is_leaf():
        yield ()
    keys = tree.context if isinstance(tree.context, list) and len(tree.context) == tree.num_children else None
    for index, child in enumerate(tree.children()):
        key = keys[index] if keys and isinstance(keys[index], str) and keys[index].isidentifier() else index
        yield from ((key, *path) for path in _paths(child))


def _move_weights_out(graph: Any) -> dict[str, bytes]:
    """Make the large initializers external, since protobuf cannot write more than 2 GB."""
    weights = io.BytesIO()
    for value in graph.initializers.values():
        if (tensor := value.const_value).nbytes >= MAPPED_BYTES:
            start = weights.seek(-weights.tell() % _ALIGNMENT, io.SEEK_CUR)
            weights.write(tensor.tobytes())
            value.const_value = ir.ExternalTensor(
                _LOCATION, start, tensor.nbytes, tensor.dtype, shape=tensor.shape, name=value.name
            )
    return {_LOCATION: weights.getvalue()} if weights.tell() else {}
