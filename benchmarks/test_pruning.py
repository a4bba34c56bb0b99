"""Pruning a real model keeps its embeddings: make zoo."""

import numpy as np

import lissom
from benchmarks import pruning, zoo
from lissom.builder.graph import unwrap
from lissom.calibration.layers import find_layers


def test_minilm_at_half_its_weights(tmp_path):
    calibration, unseen = pruning.sentences()
    lissom.write(lissom.prune(lissom.read(zoo.path("minilm")), 0.5, calibration), path := tmp_path / "pruned.onnx")
    np.testing.assert_allclose([layer.sparsity for layer in find_layers(unwrap(lissom.read(path)))], [0.5] * 36)
    ours, dense = (pruning.vectors("minilm", model, unseen) for model in (path, zoo.path("minilm")))
    assert pruning.mean_cosine(ours, dense) >= pruning.LEAST_COSINE
