"""Small models and data, under the names that the manual's examples use."""

import re
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import lissom
from decoding import decoders
from formats.onnx.models import model


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def classifier():
    g = lissom.Graph()
    features = g.relu(g.conv2d(g.input("image", ["batch", 3, 8, 8]), random(16, 3, 3, 3), padding="same"))
    g.output("scores", features.mean(axis=(2, 3)) @ random(16, 16))
    return g


def encoder():
    g = lissom.Graph()
    ids, mask = (g.input(name, ["batch", "length"], "int64") for name in ("input_ids", "attention_mask"))
    g.output("states", (ids * mask).astype("float32")[..., None] * random(4))
    return g


def embedder():
    g = lissom.Graph()
    names = "input_ids", "attention_mask", "token_type_ids"
    ids, mask, types = (g.input(name, ["batch", "length"], "int64") for name in names)
    g.output("states", ((ids + types) * mask).astype("float32")[..., None] * random(4))
    return g


def detector_of_objects():
    g = lissom.Graph()
    cells = g.avg_pool2d(g.input("images", [1, 3, 416, 416]), 32).reshape(1, 3, -1)
    g.output("anchors", g.sigmoid(cells.transpose(0, 2, 1) @ random(3, 85)))
    return g


def detector_of_speech():
    g = lissom.Graph()
    sound, state = g.input("input", ["batch", "samples"]), g.input("state", [2, "batch", 128])
    g.output("speech", g.sigmoid(sound.sum() / g.input("sr", [], "int64").astype("float32") + state))
    return g


def forest(path):
    tree = """
        nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_featureids = [0, 0, 0], nodes_values = [0.5, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 0],
        class_weights = [0.75, 0.0]"""
    labels = 'classlabels_strings = ["leaves", "stays"]'
    body = f"""
        output_label, scores = ai.onnx.ml.TreeEnsembleClassifier<{tree}, {labels}>(X)
        output_probability = ai.onnx.ml.ZipMap<{labels}>(scores)"""
    onnx.save(model(body, "float[n, 2] X", outputs="output_label, output_probability"), path)


def photos(folder):
    Path(folder).mkdir(exist_ok=True)
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 10, 12, 3), np.uint8)):
        Image.fromarray(pixels).save(Path(folder, f"{number}.jpg"))


FILES = {
    "model.onnx": lambda path: lissom.write(classifier(), path),
    "resnet18.onnx": lambda path: lissom.write(classifier(), path),
    "resnet50.onnx": lambda path: lissom.write(classifier(), path),
    "yolox_nano.onnx": lambda path: lissom.write(detector_of_objects(), path),
    "corners.onnx": lambda path: lissom.write(detector_of_objects(), path),
    "silero_vad.onnx": lambda path: lissom.write(detector_of_speech(), path),
    "forest.onnx": forest,
    "cat.jpg": lambda path: Image.new("RGB", (12, 10), "orange").save(path),
    "imagenet.txt": lambda path: Path(path).write_text("".join(f"class {i}\n" for i in range(16))),
    "cat.npy": lambda path: np.save(path, random(1, 3, 8, 8)),
    "ids.npy": lambda path: np.save(path, np.int64([[5, 7, 0]])),
    "mask.npy": lambda path: np.save(path, np.int64([[1, 1, 0]])),
    "samples.npz": lambda path: np.savez(path, image=random(16, 3, 8, 8)),
    "photos/": photos,
    "smollm/": lambda path: decoders.save_with_tokenizer(Path(path), context=1024),
}


def provide(example):
    """Put the files that an example names into the current folder."""
    for name in FILES.keys() & re.findall(r"[\w.]+/?", example):
        if name == "model.onnx" and "input_ids" in example:
            lissom.write(encoder(), name)
        else:
            FILES[name](name)


def download(repo_id, filename, **options):
    """Stands for huggingface_hub's `hf_hub_download`, with the files of a model that embeds text."""
    path = Path(repo_id, filename).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".onnx":
        lissom.write(embedder(), path)
    else:
        decoders.tokenizer().save(str(path))
    return str(path)


def variables():
    """What the examples take for granted."""
    return {"lissom": lissom, "np": np, "feeds": [{"image": random(16, 3, 8, 8)}]}
