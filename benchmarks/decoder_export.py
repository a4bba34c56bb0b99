"""Export a causal language model with its key-value cache, under the names that Hugging Face Optimum uses."""

from pathlib import Path

import onnx
import torch
import transformers


class FlatCache(torch.nn.Module):
    """Takes and gives the cache as plain tensors: a key and a value for each layer."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        output = self.model(input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache)
        return output.logits, *(x for layer in output.past_key_values.layers for x in (layer.keys, layer.values))


def export(repository: str, target: Path) -> None:
    """Export one graph that serves both the prompt, whose cache is empty, and every later token."""
    model = transformers.AutoModelForCausalLM.from_pretrained(repository)
    config = model.config
    slots = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    # The tracer would bake in a size of 0 or 1, and may tie two sizes that are equal.
    rows, new, old, heads = 2, 3, 4, config.num_attention_heads
    example = (
        torch.ones(rows, new, dtype=torch.int64),
        torch.ones(rows, old + new, dtype=torch.int64),
        torch.arange(old, old + new).repeat(rows, 1),
        [torch.zeros(rows, heads, old, config.hidden_size // heads) for _ in slots],
    )
    batch, sequence, past, total = "batch_size", "sequence_length", "past_sequence_length", "total_sequence_length"
    tokens = {0: batch, 1: sequence}
    torch.onnx.export(
        FlatCache(model).eval(),
        example,
        target,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{slot}" for slot in slots)],
        output_names=["logits", *(f"present.{slot}" for slot in slots)],
        dynamic_shapes=(tokens, {0: batch, 1: total}, tokens, [{0: batch, 2: past} for _ in slots]),
        external_data=False,
        verbose=False,
    )


def with_plain_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """Every product as a MatMul by an initializer. ONNX Runtime's block quantiser leaves any other in float."""
    graph, nodes = model.graph, []
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Gemm":
            settings = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
            assert settings.items() <= {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}.items(), settings
            product = f"{node.output[0]}_product"
            nodes.append(onnx.helper.make_node("MatMul", node.input[:2], [product], node.name))
            nodes.append(onnx.helper.make_node("Add", [product, node.input[2]], node.output, f"{node.name}_bias"))
        elif node.op_type == "Transpose" and node.input[0] in weights:
            # The output layer shares the embedding's table.
            turned = onnx.numpy_helper.to_array(weights[node.input[0]]).T
            graph.initializer.append(onnx.numpy_helper.from_array(turned, node.output[0]))
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    return model
