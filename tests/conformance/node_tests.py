"""The onnx package's node tests, run through `lissom.compat.onnx_backend`."""

import enum
import tomllib
import warnings
from functools import cache
from pathlib import Path

import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from lissom import UnsupportedError
from lissom.compat import onnx_backend


class Outcome(enum.IntEnum):
    FAILED = 0
    FALLBACK = 1
    # Some step runs by its NumPy meaning.
    NUMPY = 2
    NATIVE = 3


@cache
def cases():
    # Making the expected values overflows and divides by zero on purpose.
    with warnings.catch_warnings(action="ignore"):
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


@cache
def expected_failures():
    groups = tomllib.loads(Path(__file__).with_name("expected_failures.toml").read_text())["failure"]
    return {name: group for group in groups for name in group["cases"]}


def run(case):
    """Check a case at the suite's own tolerances, and say what it took to pass."""
    try:
        return _run(case, fallback=False)
    except UnsupportedError:
        _run(case, fallback=True)
        return Outcome.FALLBACK


def shares(outcomes):
    """For each claim, how many of the cases bear it out."""
    claims = {"pass": Outcome.FALLBACK, "pass with `fallback=False`": Outcome.NUMPY, "wholly native": Outcome.NATIVE}
    counts = {claim: sum(outcome >= least for outcome in outcomes) for claim, least in claims.items()}
    return {claim: f"{count} of {len(outcomes)} ({count / len(outcomes):.1%})" for claim, count in counts.items()}


def _run(case, fallback):
    prepared = onnx_backend.prepare(case.model, threads=1, fallback=fallback)
    steps = []
    for inputs, outputs in case.data_sets:
        feeds = prepared.feeds(_decoded(inputs))
        _compare(list(prepared.run(feeds)), _decoded(outputs), case)
        steps += prepared.model.profile(feeds)
    return Outcome.NATIVE if all(step.native for step in steps) else Outcome.NUMPY


def _decoded(items):
    return [onnx.numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item for item in items]


def _compare(actual, expected, case):
    """The suite's comparison, which by itself neither counts a sequence's elements nor takes scalars among them."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        for pair in zip(actual, expected, strict=True):
            _compare(*pair, case)
    else:
        Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)
