"""Each damaged file ends in a result or a LissomError."""

from collections import Counter

import pytest

from tests.mutation.campaign import trials
from tests.mutation.trial import FAULTS


@pytest.mark.parametrize(("format_name", "count"), [("onnx", 200), ("tflite", 150)])
def test_no_damaged_file_crashes(format_name, count):
    tried = list(trials(format_name, range(count)))
    assert [(seed, description, outcome) for seed, description, outcome in tried if outcome.verdict in FAULTS] == []
    # Damage that every file survived, or none, would test little.
    counts = Counter(outcome.verdict for _, _, outcome in tried)
    assert min(counts["result"], counts["error"]) > count / 4
