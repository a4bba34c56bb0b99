"""What the builder of onnxruntime-genai writes for each family of language models, against ONNX Runtime: make zoo."""

import numpy as np
import onnx
import pytest

import lissom
from benchmarks.builders import FAMILIES, SHORT, VOCABULARY, export
from lissom.checking.agreement import TOLERANCE, worst_deviation
from lissom.checking.peers import PEERS
from lissom.model import programs

# The lengths of the prompts, and how many tokens each later call brings.
CONVERSATIONS = [([1], [1, 1]), ([5], [1, 4, 1, 1]), ([SHORT + 3], [1]), ([6, 6], [1] * 4)]
PADDED = [7, 2, 4], [1] * 3


def in_floats(path):
    """The model without permission to round activations to 8 bits, which each engine does in its own way."""
    proto = onnx.load(path)
    for attribute in (attribute for node in proto.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    onnx.save(proto, path)
    return proto


def empty_caches(proto, batch):
    """A past for each layer. A sliding cache has its full size from the start."""
    nodes = [node for node in proto.graph.node if node.op_type == "GroupQueryAttention"]
    shapes = {x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in proto.graph.value_info}
    caches = {}
    for node in nodes:
        given = {attribute.name: attribute.i for attribute in node.attribute}
        length = SHORT + 2 if given.get("sliding_window_cache") else 0
        shape = batch, given["kv_num_heads"], length, shapes[node.output[0]][2] // given["num_heads"]
        caches |= dict.fromkeys(node.input[3:5], np.zeros(shape, np.float32))
    return caches


def converse(run, proto, prompts, turns):
    """The logits of every real token. The engine gets its own caches back."""
    rng, caches = np.random.default_rng(0), empty_caches(proto, len(prompts))
    lengths = np.zeros((len(prompts), 1), int)
    for counts in [prompts, *([turn] * len(prompts) for turn in turns)]:
        counts = np.array(counts)[:, None]
        lengths = lengths + counts
        mask = (np.arange(lengths.max()) < lengths).astype(np.int64)
        tokens = rng.integers(VOCABULARY, size=(len(prompts), counts.max()))
        outputs = run({"input_ids": tokens, "attention_mask": mask, **caches})
        caches = {name: outputs[name.replace("past_key_values", "present")] for name in caches}
        yield {"logits": outputs["logits"][np.arange(counts.max()) < counts]}


@pytest.mark.parametrize("precision", ["fp32", "int4"])
@pytest.mark.parametrize("family", FAMILIES)
def test_one_native_program_agrees_at_every_length(family, precision, tmp_path):
    proto = in_floats(path := export(family, precision, tmp_path))
    sample = dict.fromkeys(["input_ids", "attention_mask"], np.int64([[1]])) | empty_caches(proto, 1)
    model, peer = lissom.load(path, fallback=False), PEERS["onnxruntime"].load(path, sample, threads=1)
    # ONNX Runtime refuses a padded prompt if a cache slides.
    slides = any(cache.size for cache in empty_caches(proto, 1).values())
    for prompts, turns in CONVERSATIONS if slides else [*CONVERSATIONS, PADDED]:
        ours, theirs = (converse(run, proto, prompts, turns) for run in (model.run, peer))
        for actual, expected in zip(ours, theirs, strict=True):
            assert worst_deviation(actual, expected) <= TOLERANCE
    assert len(programs(model)) == 1
    assert all(step.native for step in model.profile(sample))
