"""Importing the nodes of a graph or function: resolving their input names, and lowering them to core operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import NotImplementedType

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, TypeProto

from lissom.errors import UnsupportedError
from lissom.formats.onnx.attributes import Attributes
from lissom.formats.onnx.declarations import type_proto
from lissom.formats.onnx.order import initializers, label_of, needed_nodes
from lissom.formats.onnx.read import element_types
from lissom.formats.onnx.read.library import (
    OperatorLibrary,
    Opsets,
    domain_of,
    has_function,
    opset_for,
    opsets_of,
    schema_of,
    standard_function,
)
from lissom.formats.onnx.read.registry import Context, Results
from lissom.formats.registry import as_model_error
from lissom.graph import Graph, Value
from lissom.graph.control import Body
from lissom.ir.guards import OpError
from lissom.ir.limits import DEEPEST_NESTING


@dataclass
class Scope:
    """A graph, a subgraph or one call of a function."""

    graph: Graph
    library: OperatorLibrary
    opsets: Opsets
    # None stands for an optional input that a function was not given.
    names: dict[str, Value | None] = field(default_factory=dict)
    # Finds the names of the enclosing graphs.
    outer: Callable[[str], Value | None] | None = None
    # Inside a function: the attributes of the call, and the label of the outermost calling node.
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    caller: str | None = None
    depth: int = 0
    # The way here from the main graph, and the node being imported: together they name it in every reading.
    path: str = ""
    _current: str = field(default="", init=False)
    _initializers: dict[str, TensorProto | SparseTensorProto] = field(default_factory=dict, init=False)

    def run(self, proto: GraphProto | FunctionProto, outputs: Sequence[str]) -> list[Value]:
        """Import what `outputs` need, and give their values."""
        if self.depth > DEEPEST_NESTING:
            raise UnsupportedError(f"{self.graph.checks.origin}: nesting deeper than {DEEPEST_NESTING} levels")
        if isinstance(proto, GraphProto):
            self._initializers = initializers(proto)
        nodes = needed_nodes(proto.node, outputs)
        self.library.check_supported(nodes, self.opsets)
        self.library.count(nodes)
        for node in nodes:
            with self.graph.at(self.caller or label_of(node)):
                self._import(self._with_arguments(node))
        with self.graph.at(self.graph.checks.origin or "the outputs"):
            return [self._present(name) for name in outputs]

    def inline(self, subgraph: GraphProto, inputs: Sequence[Value] = (), into: Body | None = None) -> list[Value]:
        """Import a subgraph that sees this scope's names, here or `into` the body of a control-flow operator."""
        if len(inputs) != len(subgraph.input):
            raise OpError(f"the subgraph has {len(subgraph.input)} inputs, but is given {len(inputs)}")
        inner = self.within(into)
        inner.path += f"{subgraph.name}/"
        inner.names.update(zip((declared.name for declared in subgraph.input), inputs, strict=True))
        return inner.run(subgraph, [declared.name for declared in subgraph.output])

    def within(self, body: Body | None) -> Scope:
        def outer(name: str) -> Value | None:
            value = self.find(name)
            return body.capture(value) if body and value else value

        graph = body.graph if body else self.graph
        return replace(self, graph=graph, names={}, outer=outer, depth=self.depth + 1, path=f"{self.place}/")

    @property
    def place(self) -> str:
        """A name for the node being imported that no other node of the model has."""
        return self.path + self._current

    def find(self, name: str) -> Value | None:
        if name in self.names:
            return self.names[name]
        if (stored := self._initializers.get(name)) is not None:
            tensors = self.library.tensors
            with self.graph.at(f"initializer {name!r}"):
                array = tensors.dense(stored) if isinstance(stored, TensorProto) else tensors.sparse(stored)
            self._define(name, self.graph.constant(array))
            return self.names[name]
        if self.outer is None:
            raise OpError(f"nothing produces the tensor {name!r}")
        return self.outer(name)

    def _present(self, name: str) -> Value:
        if (value := self.find(name)) is None:
            raise OpError(f"the tensor {name!r} is absent")
        return value

    def _define(self, name: str, value: Value) -> None:
        self.names[name] = value
        if self.caller is None:
            value.name = value.name or str(name)

    def _import(self, node: NodeProto) -> None:
        inputs = [self.find(name) if name else None for name in node.input]
        self._current = str(next(filter(None, node.output)))
        with as_model_error(self.graph.checks.origin, "operands or attributes"):
            returned = self._lower(node, inputs)
        results = [returned] if isinstance(returned, Value) else returned
        for position, name in enumerate(node.output):
            if not name:
                continue
            if position >= len(results) or (result := results[position]) is None:
                raise OpError(f"there is no output {position} ({name!r})")
            self._define(name, result)

    def _lower(self, node: NodeProto, inputs: Sequence[Value | None]) -> Results:
        opset = opset_for(node, self.opsets)
        if importer := self.library.importer(node, self.opsets):
            element_types.check_operands(domain_of(node), node.op_type, inputs)
            context = Context(self.graph, node.op_type, opset, tuple(map(bool, node.output)), self, node.metadata_props)
            results = importer(context, inputs, Attributes(node.attribute, self.library.tensors))
            if not isinstance(results, NotImplementedType):
                return results
        elif function := self.library.local_function(node):
            return self._call(function, node, inputs)
        schema = schema_of(node, self.opsets)
        if schema is None:
            raise UnsupportedError(f"{self.graph.checks.origin}: these operands are not supported")
        if unknown := sorted({str(attribute.name) for attribute in node.attribute} - schema.attributes.keys()):
            raise UnsupportedError(f"{self.graph.checks.origin}: attribute {unknown[0]!r} is not supported")
        if has_function(schema):
            types = [type_proto(x.type) if x else TypeProto() for x in inputs]
            return self._call(standard_function(schema, node, opset, types), node, inputs)
        from lissom.formats.onnx import fallback

        return fallback.add(self.graph, schema, node, inputs, self.library.hints)

    def _call(self, function: FunctionProto, node: NodeProto, inputs: Sequence[Value | None]) -> list[Value | None]:
        if len(inputs) > len(function.input):
            raise OpError(f"expected at most {len(function.input)} inputs, not {len(inputs)}")
        inner = Scope(
            self.graph,
            self.library,
            {**self.opsets, **opsets_of(function)},
            dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False)),
            arguments={attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)},
            caller=self.graph.checks.origin,
            depth=self.depth + 1,
            path=f"{self.place}/",
        )
        wanted = [formal for formal, actual in zip(function.output, node.output, strict=False) if actual]
        results = dict(zip(wanted, inner.run(function, wanted), strict=True))
        return [results.get(formal) for formal in function.output]

    def _with_arguments(self, node: NodeProto) -> NodeProto:
        """The node with each reference to a function's attribute filled in, or dropped if the call has none."""
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        resolved = NodeProto()
        resolved.CopyFrom(node)
        del resolved.attribute[:]
        for attribute in node.attribute:
            if source := self.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
                resolved.attribute.append(source)
                resolved.attribute[-1].name = attribute.name
        return resolved
