"""What the operators of one model mean: an importer, a function to inline, or the reference implementation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import onnx
from onnx import FunctionProto, NodeProto, TypeProto
from onnx.defs import OpSchema

from lissom.errors import UnsupportedError
from lissom.formats.onnx.order import every_node, subgraphs
from lissom.formats.onnx.read.registry import Importer, find_importer
from lissom.formats.onnx.tensors import TensorReader
from lissom.graph import Value
from lissom.ir.guards import OpError
from lissom.ir.limits import DEEPEST_NESTING, MOST_EXPANSION, MOST_NODES

# The version of each domain. ONNX's own is "".
Opsets: TypeAlias = Mapping[str, int]


def domain_of(proto: NodeProto | FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def opsets_of(proto: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in proto.opset_import}


def opset_for(node: NodeProto, opsets: Opsets) -> int:
    return opsets.get(domain_of(node), 1)


def schema_of(node: NodeProto, opsets: Opsets) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(str(node.op_type), min(opset_for(node, opsets), 2**31 - 1), domain_of(node))
    except (onnx.defs.SchemaError, TypeError):
        return None


def has_function(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def standard_function(schema: OpSchema, node: NodeProto, opset: int, types: Sequence[TypeProto]) -> FunctionProto:
    """The body that the standard gives an operator. Some are generated for the node and its input types."""
    fixed: list[int] = schema.function_opset_versions  # type: ignore[attr-defined]
    versions: list[int] = fixed or schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    version = max((v for v in versions if v <= opset), default=min(versions))
    if fixed:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        generate = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        try:
            body = generate(version, node.SerializeToString(), [known.SerializeToString() for known in types])
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError) as error:
            raise OpError(str(error)) from None
        if not body:
            raise OpError("the standard defines no function for these operands and attributes")
    function: FunctionProto = FunctionProto.FromString(body)
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function


class OperatorLibrary:
    def __init__(self, model: onnx.ModelProto, tensors: TensorReader, caches_grow: bool) -> None:
        self.tensors = tensors
        # Whether caches keep every position, even those that the file lets slide. A stream needs them to rewind.
        self.caches_grow = caches_grow
        # The results of the Fourier transforms so far.
        self.spectra: set[Value] = set()
        self._model = model
        self._functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        self._imported = 0
        # Functions that call each other, and loops within loops, can unfold a tiny file without end.
        stored = sum(1 for owner in (model.graph, *model.functions) for _ in every_node(owner.node))
        self._most_nodes = min(MOST_EXPANSION * stored, MOST_NODES)
        self._unfolded: dict[tuple[str, str, str], int] = {}

    @cached_property
    def hints(self) -> dict[str, TypeProto]:
        """The types that the file claims for its tensors."""
        return {declared.name: declared.type for declared in (*self._model.graph.value_info, *self._model.graph.output)}

    def importer(self, node: NodeProto, opsets: Opsets) -> Importer | None:
        return find_importer(domain_of(node), node.op_type, opset_for(node, opsets))

    def local_function(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((domain_of(node), node.op_type, node.overload))

    def count(self, nodes: Sequence[NodeProto]) -> None:
        """Note that these nodes are being imported, and refuse a model that unfolds to too many."""
        size = sum(self._unfolded_size(node, 0) for node in nodes) if self._functions else len(nodes)
        if self._imported + size > self._most_nodes:
            raise UnsupportedError(f"the model has more than {self._most_nodes} nodes once its functions are inlined")
        self._imported += len(nodes)

    def check_supported(self, nodes: Sequence[NodeProto], opsets: Opsets) -> None:
        """Refuse these nodes if one is unknown, naming every unknown operator of the model at once."""
        kinds = {(node.domain, node.op_type, node.overload): node for node in nodes}
        if all(self._is_known(node, opsets) for node in kinds.values()):
            return
        main = opsets_of(self._model)
        unknown = self._unknown(nodes, opsets) | self._unknown(self._model.graph.node, main)
        for function in self._functions.values():
            unknown |= self._unknown(function.node, main | opsets_of(function))
        raise UnsupportedError(f"unsupported operator{'s' * (len(unknown) > 1)}: {', '.join(sorted(unknown))}")

    def _unfolded_size(self, node: NodeProto, depth: int) -> int:
        key = (domain_of(node), node.op_type, node.overload)
        if key not in self._functions or depth > DEEPEST_NESTING:
            return 1
        if key not in self._unfolded:
            self._unfolded[key] = sum(self._unfolded_size(inner, depth + 1) for inner in self._functions[key].node)
        return self._unfolded[key]

    def _is_known(self, node: NodeProto, opsets: Opsets) -> bool:
        if self.importer(node, opsets) or self.local_function(node):
            return True
        schema = schema_of(node, opsets)
        if schema is None or has_function(schema):
            return schema is not None
        # It imports SciPy, which few models need.
        from lissom.formats.onnx import fallback

        return fallback.can_run(schema)

    def _unknown(self, nodes: Iterable[NodeProto], opsets: Opsets) -> set[str]:
        found = set()
        for node in nodes:
            if not self._is_known(node, opsets):
                found.add(f"{node.op_type} ({domain_of(node) or 'ai.onnx'} opset {opset_for(node, opsets)})")
            for graph in subgraphs(node):
                found |= self._unknown(graph.node, opsets)
        return found
