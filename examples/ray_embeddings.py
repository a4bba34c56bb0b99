"""Embed a column of text in Parquet files on Ray Data, with one model in each actor. Needs the `ray` extra.

python examples/ray_embeddings.py texts.parquet embedded/ --actors 4 --cpus-per-actor 2
"""

import contextlib
import os
import site
import tempfile
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import lissom

MODEL = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
TOKENIZER = "hf://Xenova/all-MiniLM-L6-v2/tokenizer.json"
MOST_TOKENS = 256


class Embedder:
    """Made once in each actor. Actors on one machine share the cached code and weights."""

    def __init__(self, model: str, tokenizer: str, column: str, threads: int) -> None:
        self.model, self.column = lissom.load(model, threads=threads), column
        self.tokenizer = Tokenizer.from_file(local_file(tokenizer))
        self.tokenizer.enable_truncation(MOST_TOKENS)
        # To the longest text of each batch: a new length compiles nothing.
        self.tokenizer.enable_padding()

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        texts = self.tokenizer.encode_batch([text if isinstance(text, str) else "" for text in batch[self.column]])
        tokens = {
            "input_ids": [text.ids for text in texts],
            "attention_mask": [text.attention_mask for text in texts],
            "token_type_ids": [text.type_ids for text in texts],
        }
        states, *_ = self.model.run({x.name: tokens[x.name] for x in self.model.inputs}).values()
        sums = np.einsum("btc,bt->bc", states, np.float32(tokens["attention_mask"]))
        return batch | {"embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True)}


def local_file(name: str) -> str:
    if not name.startswith("hf://"):
        return name
    owner, repo, file = name.removeprefix("hf://").split("/", 2)
    return hf_hub_download(f"{owner}/{repo}", file)


@contextlib.contextmanager
def cluster(address: str | None, cpus: int):
    """Join the cluster at `address`, or else start one that listens on loopback and contacts nobody."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with tempfile.TemporaryDirectory() as home:
        options = {"address": address}
        if address is None:
            options = {"address": "local", "num_cpus": cpus, "include_dashboard": False}
            # On Linux too, this keeps to 127.0.0.1. Ray would else take the address that has a route to 8.8.8.8.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
            # Even without usage statistics, Ray probes the clouds' metadata addresses unless this file is in its home.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
            os.environ |= {"PYTHONUSERBASE": site.getuserbase(), "HOME": home}

        # Ray reads its settings as it is imported.
        import ray

        with ray.init(**options):
            yield ray


@click.command(help=__doc__.splitlines()[0], context_settings={"show_default": True})
@click.argument("source")
@click.argument("destination")
@click.option("--column", default="text")
@click.option("--model", default=MODEL, help="An hf:// address, or an absolute path that every node has.")
@click.option("--tokenizer", default=TOKENIZER, help="Likewise.")
@click.option("--actors", default=2, type=click.IntRange(1))
@click.option("--cpus-per-actor", default=1, type=click.IntRange(1))
@click.option("--batch-size", default=32, type=click.IntRange(1))
@click.option("--address", help="Of a running cluster. Without it, a local one is started.")
def main(source, destination, column, model, tokenizer, actors, cpus_per_actor, batch_size, address) -> None:
    # One more CPU, for the tasks that read and write.
    with cluster(address, cpus=actors * cpus_per_actor + 1) as ray:
        # Actors take whole blocks, and one block of text as it is read may be all that there is.
        texts = ray.data.read_parquet(source).repartition(target_num_rows_per_block=8 * batch_size)
        texts.map_batches(
            Embedder,
            fn_constructor_args=(model, tokenizer, column, cpus_per_actor),
            compute=ray.data.ActorPoolStrategy(size=actors),
            num_cpus=cpus_per_actor,
            batch_size=batch_size,
            batch_format="numpy",
        ).write_parquet(destination, min_rows_per_file=50_000)


if __name__ == "__main__":
    main()
