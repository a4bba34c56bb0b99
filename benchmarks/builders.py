"""Tiny random language models, as the builder of onnxruntime-genai exports them."""

import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import tokenizers
import torch
import transformers

# The builder takes any layer with this many outputs for the last one.
VOCABULARY = 101
# Sliding windows and the short rotary table end here, so that a few tokens pass them.
SHORT = 8

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_WINDOWED = {"head_dim": 32, "sliding_window": SHORT, "query_pre_attn_scalar": 24}
_LONG_ROPE = {"type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [3.0] * 8}
# For Gemma 3, the builder reads this and `rope_local_base_freq` as transformers 4 had them.
_GEMMA_ROPE = {"rope_type": "default", "rope_theta": 1e6}
FAMILIES = {
    "llama": ("llama", {}),
    "tied llama": ("llama", {"tie_word_embeddings": True}),
    "mistral": ("mistral", {"sliding_window": SHORT}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma": ("gemma", {"head_dim": 32, "num_key_value_heads": 1}),
    "gemma2": ("gemma2", _WINDOWED | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", _WINDOWED | {"num_hidden_layers": 6, "rope_parameters": _GEMMA_ROPE}),
    "phi2": ("phi", {"hidden_size": 128, "num_key_value_heads": 4, "partial_rotary_factor": 0.5}),
    "phi3": ("phi3", {"original_max_position_embeddings": 64}),
    "long phi3": ("phi3", {"original_max_position_embeddings": SHORT, "rope_parameters": _LONG_ROPE}),
}


def export(family: str, precision: str, folder: Path, *options: str) -> Path:
    """Build a model in a folder, and return its file."""
    kind, settings = FAMILIES[family]
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **_SIZES | settings))
    for parameter in model.parameters():
        # Fresh biases are 0 and fresh norms 1, which would hide a mistake with either.
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(source := folder / "source")
    words = tokenizers.Tokenizer(tokenizers.models.BPE({str(number): number for number in range(VOCABULARY)}, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(source)

    script = Path(find_spec("onnxruntime_genai").origin).parent / "models" / "builder.py"
    paths = ["-i", source, "-o", folder, "-c", folder / "cache"]
    arguments = [script, *paths, "-p", precision, "-e", "cpu", "--extra_options", "hf_token=false", *options]
    # In this process, since importing PyTorch takes far longer than building.
    with (
        mock.patch.multiple(sys, argv=list(map(str, arguments)), path=[str(script.parent), *sys.path]),
        mock.patch.object(transformers.Gemma3TextConfig, "rope_local_base_freq", 1e4, create=True),
    ):
        runpy.run_path(str(script), run_name="__main__")
    return folder / "model.onnx"
