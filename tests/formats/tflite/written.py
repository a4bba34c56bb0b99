"""Writing graphs, and looking at the files with LiteRT's own copy of the schema."""

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from formats.tflite.compare import PLAIN
from lissom.conversion.for_tflite import to_tflite
from lissom.formats.storage import Storage
from lissom.passes import simplify

_KINDS = {number: name for name, number in vars(schema.BuiltinOperator).items()}


def written(graph, **storage):
    graph = graph.copy()
    simplify(graph)
    return to_tflite(graph, Storage(**storage))


def run_in_litert(data, feeds, kernels=PLAIN):
    interpreter = Interpreter(model_content=data, num_threads=1, experimental_op_resolver_type=kernels)
    for given in interpreter.get_input_details():
        interpreter.resize_tensor_input(given["index"], feeds[given["name"]].shape, strict=True)
    interpreter.allocate_tensors()
    for given in interpreter.get_input_details():
        interpreter.set_tensor(given["index"], feeds[given["name"]])
    interpreter.invoke()
    return {found["name"]: interpreter.get_tensor(found["index"]) for found in interpreter.get_output_details()}


def tree(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


def kinds(data):
    """The operators of the main subgraph, in order."""
    model = tree(data)
    return [_KINDS[model.operatorCodes[x.opcodeIndex].builtinCode] for x in model.subgraphs[0].operators]
