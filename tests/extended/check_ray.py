"""`make ray`: the Ray example, on a local cluster and the real MiniLM, beside ONNX Runtime."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from examples import ray_embeddings as example

WORDS = "the quick brown fox jumps over a lazy dog while naïve 编译器 turn zeros into speed".split()  # noqa: SIM905


def expected_embeddings(texts):
    """One text at a time, so with no padding."""
    session = onnxruntime.InferenceSession(example.local_file(example.MODEL))
    tokenizer = Tokenizer.from_file(example.local_file(example.TOKENIZER))
    tokenizer.no_padding()
    tokenizer.enable_truncation(example.MOST_TOKENS)
    for text in texts:
        ids = np.int64([tokenizer.encode(text or "").ids])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, feeds)[0][0].mean(axis=0)
        yield mean / np.linalg.norm(mean)


def test_the_embeddings_are_onnx_runtimes(tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, length)) for length in [0, 600, *rng.integers(1, 20, 97)]] + [None]
    expected = list(expected_embeddings(texts))
    table, source = pa.table({"id": range(len(texts)), "text": texts}), tmp_path / "texts"
    source.mkdir()
    for start in range(0, len(texts), 25):
        pq.write_table(table.slice(start, 25), source / f"{start}.parquet")

    command = [sys.executable, example.__file__, source, tmp_path / "embedded", "--actors", "2", "--batch-size", "4"]
    subprocess.run(command, check=True, timeout=600)

    result = pq.read_table(tmp_path / "embedded").sort_by("id").to_pydict()
    assert result["text"] == texts
    print("largest difference:", np.abs(np.subtract(result["embedding"], expected)).max())
    np.testing.assert_allclose(result["embedding"], expected, rtol=0, atol=1e-5)
