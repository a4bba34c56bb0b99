"""A sample of ONNX's node tests, or all of them with LISSOM_CONFORMANCE=all."""

import os

import pytest

from conformance import node_tests
from lissom import LissomError

EVERY = 1 if os.environ.get("LISSOM_CONFORMANCE") == "all" else 23


def marked(name):
    failure = node_tests.expected_failures().get(name)
    if failure is None:
        return name
    errors, strict = (AssertionError, LissomError), not failure.get("by_chance")
    return pytest.param(name, marks=pytest.mark.xfail(reason=failure["reason"], raises=errors, strict=strict))


@pytest.mark.parametrize("name", [marked(name) for name in sorted(node_tests.cases())[::EVERY]])
def test_node(name, record_property):
    outcome = node_tests.Outcome.FAILED
    try:
        outcome = node_tests.run(node_tests.cases()[name])
    finally:
        record_property("conformance", int(outcome))


def test_every_expected_failure_is_a_case():
    assert not node_tests.expected_failures().keys() - node_tests.cases().keys()
