"""Each damaged TFLite file ends in a result or a LissomError."""

from collections import Counter

from tests.mutation.campaign import trials
from tests.mutation.trial import FAULTS

COUNT = 150


def test_no_damaged_file_crashes():
    tried = list(trials("tflite", range(COUNT)))
    assert [(seed, description, outcome) for seed, description, outcome in tried if outcome.verdict in FAULTS] == []
    # Damage that every file survived, or none, would test little.
    counts = Counter(outcome.verdict for _, _, outcome in tried)
    assert min(counts["result"], counts["error"]) > COUNT / 4
