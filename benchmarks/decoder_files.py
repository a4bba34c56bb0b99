"""Make one of the models of benchmarks.decoder: python -m benchmarks.decoder_files NAME TARGET

Each takes the packages of its exporter, and Hugging Face's weights.
"""

import ctypes
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

SMOLLM, WHISPER = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"
TOKENIZER = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
WEIGHTS = "config.json", "generation_config.json", "model.safetensors"

# For calibration: these modules' docstrings, which share no text with the reference manual that judges.
DOCUMENTED = (
    "argparse cmd configparser fileinput ftplib heapq http.client http.cookies json shelve socketserver statistics "
    "timeit unittest urllib.request uuid wave"
)
TEXTS, TOKENS = 32, 256


def download(repository: str, *names: str) -> Path:
    from huggingface_hub import hf_hub_download

    paths = [Path(hf_hub_download(repository, name)) for name in (*WEIGHTS, *TOKENIZER, *names)]
    return paths[0].parent


def by_builder(precision: str, target: Path) -> None:
    options = ["-i", download(SMOLLM), "-o", target, "-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", *options]
    subprocess.run(command, check=True, cwd=target.parent)


def by_lissom(target: Path) -> None:
    """Quantise the builder's float32 model, which must be in the zoo."""
    import lissom
    from benchmarks import zoo

    source = zoo.home() / "decoders" / "smol_fp32"
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("model.onnx*"))
    graph = lissom.quantize(lissom.read(source / "model.onnx"), calibration_texts(source), bits=4)
    lissom.write(graph, target / "model.onnx")


def calibration_texts(folder: Path) -> dict:
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    docstrings = (" ".join(importlib.import_module(name).__doc__.split()) for name in DOCUMENTED.split())
    tokens = [token for text in docstrings for token in tokenizer.encode(text).ids]
    return {"input_ids": np.int64(tokens[: TEXTS * TOKENS]).reshape(TEXTS, TOKENS)}


def by_optimum(target: Path) -> None:
    source = download(WHISPER, "preprocessor_config.json", "vocab.json", "merges.txt", "added_tokens.json")
    options = ["-m", source, "--task", "automatic-speech-recognition-with-past", target]
    subprocess.run([sys.executable, "-m", "optimum.exporters.onnx", *options], check=True)


def by_llama_cpp(target: Path) -> None:
    import llama_cpp

    write_gguf(download(SMOLLM), floats := target.with_name("floats.gguf"))
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    if llama_cpp.llama_model_quantize(bytes(floats), bytes(target), ctypes.byref(options)):
        raise SystemExit(f"llama.cpp could not quantise {floats}")


def write_gguf(source: Path, target: Path) -> None:
    """A Llama's weights in float32, without a tokenizer."""
    import gguf
    from safetensors.torch import load_file

    config, writer = json.loads((source / "config.json").read_text()), gguf.GGUFWriter(target, "llama")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(source / "model.safetensors").items():
        array = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring features, where transformers pairs the halves of a head.
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


MAKERS = {
    "smol_int4": partial(by_builder, "int4"),
    "smol_fp32": partial(by_builder, "fp32"),
    "smol_lissom_int4": by_lissom,
    "smol_q4_0.gguf": by_llama_cpp,
    "whisper": by_optimum,
}

if __name__ == "__main__":
    name, target = sys.argv[1], Path(sys.argv[2]).absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        MAKERS[name](draft := Path(scratch, name))
        draft.rename(target)
