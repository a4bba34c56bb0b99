"""Files that fix a batch of 1, loaded for a batch of 3: make zoo."""

import numpy as np
import pytest

import lissom
from benchmarks import zoo
from lissom.checking.agreement import TOLERANCE, deviation
from lissom.checking.peers import plain_for


@pytest.mark.parametrize("name", ["resnet18", "yolox_nano", "face_detection", "mnist_lstm", "wake_word_stream"])
def test_a_batch_equals_three_runs_of_the_formats_own_engine(name):
    path, first = zoo.path(name), zoo.feeds(name)
    shapes = {key: (3, *x.shape[1:]) for key, x in first.items()}
    model = lissom.load(path, shapes=shapes, exact=any(x.dtype == np.int8 for x in first.values()))
    # Each item has an engine of its own, since some models have a state. The second call reads it.
    singles = [plain_for(path).adapter(path, first, 1) for _ in range(3)]
    for call in range(2):
        items = [zoo.feeds(name, seed=3 * call + item) for item in range(3)]
        results = model.run({key: np.concatenate([feeds[key] for feeds in items]) for key in first})
        expected = [run(feeds) for run, feeds in zip(singles, items, strict=True)]
        for key, result in results.items():
            joined = np.concatenate([outputs[key] for outputs in expected])
            assert result.shape == joined.shape and deviation(result, joined) <= TOLERANCE, key
