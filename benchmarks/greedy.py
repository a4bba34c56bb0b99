"""Greedy decoding with the zoo's decoder, on any engine."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks import zoo

DECODER = "distilgpt2"
# The same decoder, by the bits of its weights.
DECODERS = {32: DECODER, 4: "distilgpt2_4bit"}
TOKENS = 32
# "The quickest way to make a program faster is to", in GPT-2's vocabulary.
PROMPT = (464, 46264, 835, 284, 787, 257, 1430, 5443, 318, 284)


def generate(run, prompts: Sequence[Sequence[int]] = (PROMPT,)) -> Iterator[tuple[list[int], dict, dict]]:
    """For each call of the model: every prompt's next token, the feeds and the outputs. Prompts are padded in front."""
    longest = max(map(len, prompts))
    ids = np.array([[0] * (longest - len(prompt)) + list(prompt) for prompt in prompts], np.int64)
    mask = np.array([np.arange(longest) >= longest - len(prompt) for prompt in prompts], np.int64)
    positions = np.maximum(mask.cumsum(axis=1) - 1, 0)
    past = {name: empty.repeat(len(prompts), 0) for name, empty in zoo.feeds(DECODER).items() if "past" in name}
    for _ in range(TOKENS):
        feeds = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, **past}
        outputs = run(feeds)
        ids = outputs["logits"][:, -1:].argmax(axis=-1)
        yield ids[:, 0].tolist(), feeds, outputs
        mask, positions = np.concatenate([mask, np.ones_like(ids)], axis=1), positions[:, -1:] + 1
        past = {name: outputs[name.replace("past_key_values", "present")] for name in past}
